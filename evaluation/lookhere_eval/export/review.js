// Only one page of regions is ever drawn, so that ten thousand are as quick as ten.
const PAGE = 60;
const $ = (id) => document.getElementById(id);
const sure = Number(document.body.dataset.sure);
const regions = [...$("photos").children].flatMap((photo) =>
  JSON.parse(photo.textContent).map((region) => ({ ...region, photo })),
);
const isUnsure = (region) => region.confidence !== null && region.confidence < sure;
const differs = (region) => Boolean(region.label && region.category) && region.label !== region.category;
const percent = (share) => `${Math.round(100 * share)}%`;
const SHOWN = { all: () => true, unsure: isUnsure, differs, errors: (region) => region.error };
const ORDERS = {
  file: () => 0,
  doubtful: (region) => region.category_probability ?? 2,
  unsure: (region) => region.confidence ?? 2,
  sure: (region) => -(region.confidence ?? -1),
};
let chosen = regions;
let start = 0;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function picture({ photo, box, file }) {
  if (!photo.value) return element("div", "frame faint", "no photograph");
  const image = Object.assign(new Image(), { src: `data:image/jpeg;base64,${photo.value}`, alt: file });
  const shown = element("div", "photo", image);
  if (box) {
    const [left, top, width, height] = box.map((share) => `${100 * share}%`);
    Object.assign(shown.appendChild(element("div", "box")).style, { left, top, width, height });
  }
  return element("div", "frame", shown);
}

function card(region) {
  const said = element("figcaption", "", element("p", region.error ? "doubt" : "", region.error ?? region.caption));
  if (region.confidence !== null) {
    const text = `${region.name ?? region.answer} ${percent(region.confidence)}`;
    said.append(isUnsure(region) ? element("p", "doubt", `${text}, unsure`) : element("p", "", text));
  }
  if (region.category) {
    const chance = "category_probability" in region ? ` (${percent(region.category_probability)})` : "";
    const instead = differs(region) ? `, looks like ${region.label}` : "";
    said.append(element("p", instead && "doubt", `labelled ${region.category}${chance}${instead}`));
  }
  said.append(element("p", "faint", `${region.file} ${region.id}`));
  return element("figure", "", picture(region), said);
}

function turnTo(first) {
  start = first;
  const page = chosen.slice(start, start + PAGE);
  $("regions").replaceChildren(...page.map(card));
  $("count").textContent = page.length ? `${start + 1} to ${start + page.length} of ${chosen.length}` : "none";
  $("previous").disabled = start === 0;
  $("next").disabled = start + PAGE >= chosen.length;
  scrollTo(0, 0);
}

function choose() {
  const [sought, category, rank] = [$("find").value.toLowerCase(), $("category").value, ORDERS[$("order").value]];
  const holds = (region) =>
    [region.caption, region.name, region.file, region.id].some((text) => text?.toLowerCase().includes(sought));
  chosen = regions
    .filter((region) => (!category || region.category === category) && holds(region))
    .filter(SHOWN[$("show").value])
    .sort((one, other) => rank(one) - rank(other));
  turnTo(0);
}

const categories = new Set(regions.map((region) => region.category).filter(Boolean));
$("category").append(...[...categories].sort().map((name) => new Option(name, name)));
if (regions.some((region) => "category_probability" in region)) $("order").value = "doubtful";
for (const id of ["find", "category", "show", "order"]) $(id).oninput = choose;
$("previous").onclick = () => turnTo(start - PAGE);
$("next").onclick = () => turnTo(start + PAGE);
choose();
