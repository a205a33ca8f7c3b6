// Choosing, paging and deciding. Only one page is ever drawn, so ten thousand cards are as quick as ten.
const PAGE = 60;
const $ = (id) => document.getElementById(id);
const { classes, head } = JSON.parse(document.body.dataset.about);
const regions = [...$("photos").children].flatMap((holder) => {
  const { regions: own, ...facts } = JSON.parse(holder.textContent);
  const photo = { ...facts, holder };
  return own.map((region) => ({ ...region, photo }));
});
const notify = (text) => ($("notice").textContent = text);
const decisions = new Decisions(head ? regions : [], notify);

// Each entry is its words and its test. Only those that some region passes are offered.
const SHOWN = {
  all: ["everything", () => true],
  findings: ["all findings", isFinding],
  ...Object.fromEntries(
    Object.entries(FINDINGS).map(([kind, words]) => [kind, [words.toLowerCase(), (region) => region.finding === kind]]),
  ),
  unsure: ["unsure", isUnsure],
  differs: ["another label fits better", differs],
  errors: ["errors", (region) => region.error],
};
const SHOWN_BY_DECISION = {
  undecided: ["undecided", (region) => !decisions.of(region)],
  decided: ["decided", (region) => decisions.of(region)],
};
// Each entry is its words and a rank, which is undefined for a region that has nothing to rank by.
const ORDERS = {
  finding: ["surest finding", (region) => region.finding && (isFinding(region) ? -1 : 1) * region.finding_score],
  doubtful: ["most doubtful label", (region) => region.category_probability],
  file: ["as in the file", () => 0],
  unsure: ["least sure", (region) => region.confidence ?? undefined],
  sure: ["surest", (region) => (region.confidence === null ? undefined : -region.confidence)],
};
const FILTERS = ["find", "category", "show", "order"];
const SEARCHED = ["caption", "name", "category", "label", "question", "answer", "error", "id"];

let chosen = regions;
let current = 0; // a place in `chosen`
const pageStart = () => current - (current % PAGE);
const currentCard = () => $("regions").children[current % PAGE];

function choose() {
  const [sought, category] = [$("find").value.trim().toLowerCase(), $("category").value];
  const [, passes] = { ...SHOWN, ...SHOWN_BY_DECISION }[$("show").value];
  const rankOf = ORDERS[$("order").value][1];
  const rank = (region) => (Number.isFinite(rankOf(region)) ? rankOf(region) : 2);
  const holds = (region) =>
    [region.photo.file, ...SEARCHED.map((key) => region[key])].some((text) => text?.toLowerCase().includes(sought));
  chosen = regions
    .filter((region) => (!category || region.category === category) && passes(region) && holds(region))
    .sort((one, other) => rank(one) - rank(other));
}

function drawPage() {
  const start = pageStart();
  const page = chosen.slice(start, start + PAGE);
  $("regions").replaceChildren(...page.map((region) => card(region, decisions.of(region))));
  $("count").textContent = page.length ? `${start + 1} to ${start + page.length} of ${chosen.length}` : "none";
  $("previous").disabled = start === 0;
  $("next").disabled = start + PAGE >= chosen.length;
  Object.assign($("page"), { value: start / PAGE + 1, max: Math.max(Math.ceil(chosen.length / PAGE), 1) });
  showState();
}

function showState() {
  $("regions").querySelector(".current")?.classList.remove("current");
  if (head) currentCard()?.classList.add("current");
  const open = regions.filter((region) => isFinding(region) && !decisions.of(region)).length;
  $("progress").textContent = `${decisions.count} decided${regions.some(isFinding) ? `, ${open} findings to go` : ""}`;
  $("undo").disabled = !decisions.canUndo;
  $("download").disabled = decisions.count === 0;
}

// So that Back and a reload return to the same list and place.
function remember() {
  history.replaceState({ filters: FILTERS.map((id) => $(id).value), current }, "");
}

function goTo(place) {
  const before = pageStart();
  current = Math.max(Math.min(place, chosen.length - 1), 0);
  if (pageStart() === before) showState();
  else drawPage();
  remember();
  if ($("large").open) enlarge();
  else currentCard()?.focus({ preventScroll: true });
  currentCard()?.scrollIntoView({ block: "nearest" });
}

function turnTo(page) {
  const last = Math.max(Math.ceil(chosen.length / PAGE), 1);
  current = (Math.min(Math.max(Math.round(page) || 1, 1), last) - 1) * PAGE;
  drawPage();
  remember();
  scrollTo(0, 0);
}

function enlarge() {
  const region = chosen[current];
  if (!region?.photo.holder.value) return;
  const views = [region.window, [0, 0, ...region.photo.size]].filter(Boolean);
  $("enlarged").replaceChildren(...views.map((view) => drawing(region, view)), texts(region, decisions.of(region)));
  if (!$("large").open) $("large").showModal();
}

function decide(decision) {
  const region = chosen[current];
  decisions.decide([[region, decision]]);
  currentCard().replaceWith(card(region, decision));
  goTo(decision ? current + 1 : current);
}

// `choice` is one of a card's buttons. A box that is only proposed cannot be deleted, but rejected.
function act(choice) {
  const region = chosen[current];
  if (!head || !region) return;
  if (choice === "relabel") askForClass(region);
  else if (choice === "accept") region.suggestion && decide(region.suggestion);
  else decide({ action: region.was ? choice : "keep" });
}

function askForClass(region) {
  Object.assign($("class"), { value: "", placeholder: region.label ?? "" }).setCustomValidity("");
  $("relabel").showModal();
}

// By its whole name, or by a start that only one class has.
function classNamed(typed) {
  const lower = typed.trim().toLowerCase();
  const starting = classes.filter((name) => name.toLowerCase().startsWith(lower));
  const whole = classes.find((name) => name === typed) ?? starting.find((name) => name.toLowerCase() === lower);
  return whole ?? (starting.length === 1 ? starting[0] : undefined);
}

function relabel(event) {
  event.preventDefault();
  const [region, category] = [chosen[current], classNamed($("class").value)];
  if (category === undefined) {
    $("class").setCustomValidity("Choose one of the data set's classes");
    $("class").reportValidity();
    return;
  }
  $("relabel").close();
  if (!region.was) decide({ action: "add", category, xywh: region.xywh });
  else decide(category === region.category ? { action: "keep" } : { action: "relabel", category });
}

function undo() {
  const region = decisions.undo();
  if (!region) return;
  drawPage();
  if (chosen.includes(region)) goTo(chosen.indexOf(region));
  else notify(`Took back a decision on ${region.photo.file}, which the filters hide.`);
}

function download() {
  const href = URL.createObjectURL(new Blob([decisions.asFile(head)], { type: "application/json" }));
  const name = `${head.lines.replace(/\.[^.]*$/, "")}.decisions.json`;
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

async function openDecisions() {
  const [file] = $("file").files;
  try {
    const strangers = decisions.takeFrom(await file.text(), head);
    notify(strangers ? `${strangers} of the decisions in ${file.name} are about no card here, and are left out.` : "");
  } catch {
    notify(`${file.name} is not a file of decisions that this gallery can read.`);
  }
  $("file").value = "";
  drawPage();
}

function onClick({ target }) {
  const clicked = target.closest("figure");
  if (!clicked) return;
  goTo(pageStart() + [...$("regions").children].indexOf(clicked));
  if (target.matches("[aria-pressed=true]")) decide(null);
  else if (target.matches("button")) act(target.value);
  else if (target.closest(".frame, .photo")) enlarge();
}

function onKey(event) {
  if (event.target.matches("input, select") || $("relabel").open || event.altKey) return;
  const columns = getComputedStyle($("regions")).gridTemplateColumns.split(" ").length;
  const plain = {
    a: () => act("accept"),
    k: () => act("keep"),
    r: () => act("relabel"),
    d: () => act("delete"),
    u: undo,
    arrowleft: () => goTo(current - 1),
    arrowright: () => goTo(current + 1),
    arrowup: () => goTo(current - columns),
    arrowdown: () => goTo(current + columns),
    enter: !event.target.matches("button") && enlarge,
  };
  const key = event.key.toLowerCase();
  const action = event.ctrlKey || event.metaKey ? key === "z" && !event.shiftKey && undo : plain[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action(); // a key held down must not decide unseen cards
}

function offer(select, entries) {
  select.append(...entries.map(([value, [words]]) => new Option(words, value)));
}

function start() {
  document.body.classList.toggle("decides", Boolean(head));
  const categories = [...new Set(regions.map((region) => region.category).filter(Boolean))];
  $("category").append(...categories.sort().map((name) => new Option(name, name)));
  $("category").parentElement.hidden = categories.length === 0;
  $("classes").append(...classes.map((name) => new Option("", name)));
  offer($("show"), Object.entries(SHOWN).filter(([key, [, passes]]) => key === "all" || regions.some(passes)));
  offer($("show"), head ? Object.entries(SHOWN_BY_DECISION) : []);
  const ranks = ([key, [, rankOf]]) => key === "file" || regions.some((region) => Number.isFinite(rankOf(region)));
  offer($("order"), Object.entries(ORDERS).filter(ranks));
  history.state?.filters.forEach((value, at) => {
    const field = $(FILTERS[at]);
    if (!field.options || [...field.options].some((option) => option.value === value)) field.value = value;
  });
  choose();
  current = Math.max(Math.min(history.state?.current ?? 0, chosen.length - 1), 0);
  drawPage();

  for (const id of FILTERS) {
    $(id).oninput = () => {
      choose();
      turnTo(1);
    };
  }
  $("filters").onsubmit = (event) => event.preventDefault();
  $("previous").onclick = () => turnTo(pageStart() / PAGE);
  $("next").onclick = () => turnTo(pageStart() / PAGE + 2);
  $("page").onchange = () => turnTo(Number($("page").value));
  $("regions").onclick = onClick;
  $("regions").addEventListener("focusin", ({ target }) => {
    current = pageStart() + [...$("regions").children].indexOf(target.closest("figure"));
    showState();
  });
  $("undo").onclick = undo;
  $("download").onclick = download;
  $("open").onclick = () => $("file").click();
  $("file").onchange = openDecisions;
  $("relabelling").onsubmit = relabel;
  $("class").oninput = () => $("class").setCustomValidity("");
  $("cancel").onclick = () => $("relabel").close();
  addEventListener("keydown", onKey);
  addEventListener("storage", ({ key }) => {
    if (!decisions.regions.has(key)) return;
    decisions.reload(key); // another tab decided
    drawPage();
  });
}

start();
