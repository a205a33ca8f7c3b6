// Drawing one region's card.
const sure = Number(document.body.dataset.sure);
const FINDINGS = {
  "wrong-class": "Wrong class",
  empty: "Box on nothing",
  duplicate: "Duplicate",
  loose: "Loose box",
  missing: "Missing box",
};
const isUnsure = (region) => region.confidence !== null && region.confidence < sure;
const differs = (region) => Boolean(region.label && region.category) && region.label !== region.category;
const isFinding = (region) => Object.hasOwn(FINDINGS, region.finding);

// Two digits that count, since the most doubtful labels all lie under one percent.
function percent(share) {
  if (share < 0.00001) return "under 0.001%";
  return `${share < 0.01 ? Number((100 * share).toPrecision(2)) : Math.round(100 * share)}%`;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const jpeg = (base64) => `data:image/jpeg;base64,${base64}`;
const placed = ([x, y, width, height]) => ({ x, y, width, height });

// The part `view` of the photo, in the photo's pixels, with the region's boxes on it.
function drawing(region, view) {
  const image = (base64, xywh) => shape("image", { href: jpeg(base64), ...placed(xywh), preserveAspectRatio: "none" });
  const outlined = (xywh, kind) => ["edge", kind].map((name) => shape("rect", { class: name, ...placed(xywh) }));
  const parts = [image(region.photo.holder.value, [0, 0, ...region.photo.size])];
  if (region.crop) parts.push(image(region.crop, region.window));
  if (region.other) parts.push(...outlined(region.other, "other"));
  if (region.xywh) parts.push(...outlined(region.xywh, region.was ? "own" : "other"));
  return shape("svg", { viewBox: view.join(" "), role: "img", "aria-label": region.photo.file }, ...parts);
}

function closeUp(region) {
  if (!region.photo.holder.value) return element("div", "frame faint", "no photograph");
  return element("div", "frame", drawing(region, region.window ?? [0, 0, ...region.photo.size]));
}

// Where in the photo the close-up is.
function inset({ photo, xywh }) {
  if (!photo.holder.value || !xywh) return "";
  const box = element("div", "box");
  const [left, top, width, height] = xywh.map((value, at) => `${(100 * value) / photo.size[at % 2]}%`);
  Object.assign(box.style, { left, top, width, height });
  return element("div", "photo", Object.assign(new Image(), { src: jpeg(photo.holder.value), alt: "" }), box);
}

function inWords({ action, category }, region) {
  if (action === "keep") return region.was ? "keep it" : "add nothing";
  if (action === "relabel") return `relabel it as ${category}`;
  if (action === "add") return `add it as ${category}`;
  return action === "move" ? "move it to the dashed box" : "delete it";
}

function texts(region, decision) {
  const said = element("div", "");
  const say = (className, text) => text && said.append(element("p", className, text));
  if (isFinding(region)) {
    const suggested = inWords(region.suggestion, region);
    say("finding doubt", `${FINDINGS[region.finding]} (${percent(region.finding_score)}): ${suggested}?`);
  }
  if (region.category && region.was) {
    const chance = "category_probability" in region ? ` (${percent(region.category_probability)})` : "";
    const instead = differs(region) ? `, looks like ${region.label}` : "";
    say(instead && !region.finding ? "doubt" : "", `labelled ${region.category}${chance}${instead}`);
  } else if (region.label && region.was) {
    say("", `best label: ${region.label}`);
  }
  say("", region.question);
  if (region.confidence !== null) {
    const text = `${region.name ?? region.answer ?? "found"} ${percent(region.confidence)}`;
    say(isUnsure(region) && !region.finding ? "doubt" : "", isUnsure(region) ? `${text}, unsure` : text);
  }
  say(region.error ? "doubt" : "", region.error ?? region.caption);
  say("faint", `${region.photo.file} ${region.id ?? ""}`);
  if (decision) say("decision", `Decided: ${inWords(decision, region)}`);
  return said;
}

// Which of a card's buttons a decision came from.
function choiceOf(decision, { suggestion }) {
  if (!decision) return null;
  if (decision.action === suggestion?.action && decision.category === suggestion.category) return "accept";
  return decision.action === "add" ? "relabel" : decision.action;
}

function buttons(region, decision) {
  const choices = { accept: "Accept", keep: region.was ? "Keep" : "Reject", relabel: "Relabel", delete: "Delete" };
  if (!region.suggestion) delete choices.accept;
  if (!region.was || region.suggestion?.action === "delete") delete choices.delete;
  if (region.suggestion?.action === "delete") choices.accept = "Delete";
  const made = Object.entries(choices).map(([value, text]) => {
    const button = Object.assign(element("button", "", text), { value });
    button.setAttribute("aria-pressed", value === choiceOf(decision, region));
    return button;
  });
  return element("div", "actions deciding", ...made);
}

function card(region, decision) {
  const caption = element("figcaption", "", texts(region, decision), inset(region));
  const made = element("figure", decision ? "decided" : "", closeUp(region), caption, buttons(region, decision));
  made.tabIndex = -1;
  return made;
}
