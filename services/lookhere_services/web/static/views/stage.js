// The photo with its regions and attention, the tools, and the line that says what is going on.

import { chooseTool, finishEditing, stop } from "../actions.js";
import { HEAT_SCALE, heatUrl, tinted } from "../colours.js";
import { h } from "../dom.js";
import { drawingHandlers } from "../drawing.js";
import { outcome } from "../jobs.js";
import {
  can,
  otherPhrasesOf,
  overallJob,
  pendingJobs,
  phrasesOf,
  picture,
  readComparison,
  readQuestion,
  readRegion,
} from "../results.js";
import { anchorOf, boxBetween, brushWidth, pathOf, strokePath } from "../shapes.js";
import { questionWith, redo, regionWith, state, undo } from "../state.js";
import { button, icon, iconButton } from "./parts.js";

const TOOLS = { point: "Point", box: "Box", paint: "Paint", erase: "Erase" };
const CORNERS = ["top left", "top right", "bottom left", "bottom right"];
const SLOW_SECONDS = { describe: 90, usual: 30 };
const MOST_NAMED = 8; // more names than this would hide the photo
const KEYS =
  "Arrow keys move the cursor, faster with Shift. Enter points, or starts and ends a box or a stroke.";

const placed = ({ x, y }, size) => ({
  "--x": `${(100 * x) / size.width}%`,
  "--y": `${(100 * y) / size.height}%`,
});

export function stage() {
  const [size, pending] = [picture(), pendingJobs()];
  const attention = size && attentionShown();
  return h(
    "section.stage",
    { id: "stage", "aria-label": "Photo", "--ratio": size ? size.width / size.height : 4 / 3 },
    h(
      "div.easel",
      null,
      size ? photo(size, attention, pending) : h("div.photo.blank"),
      attention && legend(attention),
    ),
    tools(),
    progress(pending),
    h("p", { id: "keys", hidden: true }, KEYS),
  );
}

function questionShown() {
  const question = questionWith(state.question);
  const isAsked =
    state.tab === "questions" || (state.tab === "advanced" && readComparison().isOfQuestion);
  return question && isAsked ? readQuestion(question) : null;
}

function attentionShown() {
  const word = state.peeked ?? state.pinned;
  if (word) return { map: word.attention, title: `Attention for “${word.word}”` };
  const question = questionShown();
  return (
    question?.shape && {
      map: question.shape.map,
      title: `Attention at the ${question.level} level`,
    }
  );
}

const legend = ({ title }) =>
  h(
    "p.legend",
    { id: "legend" },
    h("span.title", null, title),
    "less",
    h("span.scale", { "--scale": HEAT_SCALE }),
    "more",
  );

function photo(size, attention, pending) {
  const all = state.sheet.regions.map(readRegion);
  const chosen = state.tab === "questions" ? state.about : state.region;
  const lit = all.find(({ id }) => id === state.hovered) ?? all.find(({ id }) => id === chosen);
  // Attention comes with the outline of its own subject alone.
  const question = questionShown();
  const subject = question ? question.about : all.find(({ id }) => id === chosen);
  const shown = attention ? [subject].filter(Boolean) : all;
  const phrases = attention || question || state.draft ? [] : phrasesShown(lit, all);
  const isDescribing = pending.some(({ route }) => route === "describe");
  const frame = `M0 0H${size.width}V${size.height}H0Z`;
  const props = {
    id: "photo",
    tabindex: 0,
    role: "application",
    "aria-label": "The photo",
    "aria-describedby": "keys",
  };
  return h(
    "div.photo",
    { ...props, ...drawingHandlers, "data-tool": state.tool, class: isDescribing && "scanning" },
    h("img", { src: size.url, alt: "", draggable: "false" }),
    attention && h("img", { id: "heat", src: heatUrl(attention.map), alt: "", draggable: "false" }),
    h(
      "svg",
      {
        viewBox: `0 0 ${size.width} ${size.height}`,
        preserveAspectRatio: "none",
        "aria-hidden": true,
      },
      lit &&
        !lit.shape.point &&
        !attention &&
        !state.draft &&
        h("path.veil", { d: frame + pathOf(lit.shape, size) }),
      shown.map((region) => outline(region, size, attention ? region : lit)),
      question?.evidence && evidence(question, size),
      phrases.map((phrase) => phraseOutline(phrase, size)),
      state.draft && draft(state.draft, size),
    ),
    h(
      "div.marks",
      { "aria-hidden": true },
      !attention &&
        shown.map((region) =>
          mark(region, size, region === lit || (!lit && all.length <= MOST_NAMED), region === lit),
        ),
      !attention &&
        !state.draft &&
        lit?.id === state.region &&
        lit?.shape.box &&
        handles(lit, size),
      phrases.map(({ text, box }) => h("span.phrase", placed(box, size), text)),
      state.cursor && h("span.cursor", placed(state.cursor, size)),
    ),
  );
}

function outline({ id, number, shape, isUnsure }, size, lit) {
  const d = pathOf(shape, size);
  const emphasis = lit ? (lit.id === id ? "lit" : "dimmed") : !shape.box && "tinted";
  const classes = [emphasis, isUnsure && "unsure"];
  return h(
    "g.outline",
    { id: `${id}-outline`, class: classes, ...tinted(number) },
    h("path.halo", { d }),
    h("path", { d }),
  );
}

// The thing that an answer is about.
function evidence({ evidence: shape, answer }, size) {
  const d = pathOf(shape, size);
  return h(
    "g.evidence",
    { id: "evidence", class: !answer.sure && "unsure" },
    h("path.halo", { d }),
    h("path", { d }),
  );
}

// Those of the lit region's caption. Before there is any region, those of the whole photo's.
function phrasesShown(lit, all) {
  if (!lit) return all.length ? [] : phrasesOf(outcome(overallJob()).value);
  return otherPhrasesOf(lit);
}

function phraseOutline({ box }, size) {
  const d = pathOf({ box }, size);
  return h("g.phrase-box", null, h("path.halo", { d }), h("path", { d }));
}

function draft({ from, to, points, erases }, size) {
  if (!points) return h("path.draft", { d: pathOf({ box: boxBetween(from, to, size) }, size) });
  const number = regionWith(state.editing?.id)?.number ?? state.sheet.count + 1;
  return h("path.stroke", {
    d: strokePath(points),
    "stroke-width": brushWidth(size),
    class: erases && "erases",
    ...tinted(number),
  });
}

function mark({ id, number, shape, name, isUnsure }, size, isNamed, isLit) {
  const at = anchorOf(shape, size);
  const classes = [isLit && "lit", isUnsure && "unsure", at.x > 0.85 * size.width && "leftward"];
  return h(
    "span.mark",
    { key: id, "data-region": id, class: classes, ...placed(at, size), ...tinted(number) },
    h("b", null, number),
    isNamed && name && h("span", null, name, isUnsure && "?"),
  );
}

const handles = ({ id, shape: { box } }, size) =>
  CORNERS.map((corner) => {
    const at = {
      x: box.x + (corner.includes("right") ? box.width : 0),
      y: box.y + (corner.includes("bottom") ? box.height : 0),
    };
    return h("span.handle", { "data-region": id, "data-corner": corner, ...placed(at, size) });
  });

function tools() {
  const tool = ([name, title]) =>
    h(
      "label",
      null,
      h("input.unseen", {
        type: "radio",
        name: "tool",
        checked: name === state.tool,
        onchange: () => chooseTool(name),
      }),
      icon(name),
      title,
    );
  // Not `disabled`, which would drop the focus on the last step.
  const step = (name, verb, steps, onclick) =>
    iconButton(name, [verb, steps.at(-1)?.what].join(" ").trim(), {
      onclick,
      "aria-disabled": !steps.length,
    });
  return h(
    "div.tools",
    null,
    h("div.choices", { role: "radiogroup", "aria-label": "Tool" }, Object.entries(TOOLS).map(tool)),
    step("undo", "Undo", state.past, undo),
    step("redo", "Redo", state.future, redo),
  );
}

function hint() {
  const isTouch = matchMedia("(pointer: coarse)").matches;
  const editing = regionWith(state.editing?.id);
  if (document.activeElement?.matches("#photo:focus-visible") && state.cursor) return KEYS;
  if (state.tool === "erase") return "Rub out part of the selected region.";
  if (state.tool === "paint")
    return editing ? `Strokes add to region ${editing.number}.` : "Paint over a thing.";
  if (editing) return `Draw the new shape of region ${editing.number}.`;
  if (state.tool === "box") return "Drag a box around a thing.";
  const verb = can("segment") && state.settings.outline ? "outline and name" : "name";
  return isTouch
    ? `Tap a thing to ${verb} it.`
    : `Click a thing to ${verb} it, or drag a box around it.`;
}

function progress(pending) {
  const [first] = pending;
  const isSlow = first && state.waited >= (SLOW_SECONDS[first.route] ?? SLOW_SECONDS.usual);
  const doing =
    first && `${first.doing}…${isSlow ? " This is slow: the server may be busy or stuck." : ""}`;
  return h(
    "div.progress",
    { id: "progress" },
    first && h("span.spinner", { role: "progressbar", "aria-label": "Working" }),
    h(
      "p",
      null,
      h("span", { id: "status", role: "status" }, [doing, state.notice].filter(Boolean).join(" ")),
      !first && !state.notice && h("span.hint", null, hint()),
    ),
    first && state.waited >= 3 && h("span.seconds", { "aria-hidden": true }, `${state.waited} s`),
    first && button("button.pill", { onclick: stop }, "Stop"),
    state.editing && button("button.pill.bright", { onclick: finishEditing }, "Done"),
  );
}
