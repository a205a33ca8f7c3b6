
for (const heading of document.querySelectorAll("thead th")) {
  heading.onclick = () => {
    const byName = heading.classList.contains("label");
    const was = heading.ariaSort;
    const rising = was ? was === "descending" : byName;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = rising ? "ascending" : "descending";
    const sign = rising ? 1 : -1;
    const compare = (a, b) => {
      if (byName) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      const missing = !("value" in a.dataset) - !("value" in b.dataset); // always last
      return missing || sign * (a.dataset.value - b.dataset.value) || 0;
    };
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    body.append(...[...body.rows].sort((a, b) => compare(cell(a), cell(b))));
  };
}

for (const figure of document.querySelectorAll("figure")) {
  const overlay = figure.querySelector(".overlay");
  const whole = overlay.src;
  for (const word of figure.querySelectorAll("[data-overlay]")) {
    word.onpointerenter = word.onfocus = () => (overlay.src = word.dataset.overlay);
    word.onpointerleave = word.onblur = () => (overlay.src = whole);
  }
}

// A table that is cut at the edge of the screen would otherwise look whole.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    target.previousElementSibling.hidden = target.scrollWidth <= target.clientWidth;
    target.style.setProperty("--first-column", `${target.querySelector("th").offsetWidth}px`);
  }
});
for (const table of document.querySelectorAll(".scroll")) widths.observe(table);
