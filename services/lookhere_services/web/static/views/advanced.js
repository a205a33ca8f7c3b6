// The policies side by side, and the other settings.

import { configure, selectQuestion, selectRegion } from "../actions.js";
import { h } from "../dom.js";
import { can, picture, readComparison, readRegion } from "../results.js";
import { state, update } from "../state.js";
import { NO_SEGMENTER, POLICY_HELP, STRENGTHS } from "../words.js";
import { captionLine } from "./parts.js";

export function advanced() {
  const { subject, rows } = readComparison();
  return [
    h(
      "div",
      { id: "advanced-start" },
      h("h2.eyebrow", null, "Policies"),
      h("p.help", null, "How firmly the model is held to a region."),
    ),
    subjectChoice(subject),
    h(
      "div.policies",
      { role: "group", "aria-label": "Policies" },
      rows.map((row) => policy(row, subject)),
    ),
    h("p.help", null, "The policy that you choose captions every region."),
    h("h2.eyebrow", null, "Settings"),
    can("zoom") &&
      setting(
        "zoom",
        "Zoom in on small regions",
        "Surer names for small things. The model reads each on its own, which is slower.",
      ),
    can("segment")
      ? setting(
          "outline",
          "Outline what I point at",
          "A click becomes the mask of the thing under it.",
        )
      : h("p.help", null, NO_SEGMENTER),
    can("ground") &&
      setting(
        "ground",
        "Show where each phrase is",
        "Each thing that a caption mentions gets a box. What cannot be placed is not said.",
      ),
    can("instruct") && instruction(),
    h(
      "p.help",
      null,
      "All of this is also in the ",
      h("a", { href: "openapi.json" }, "HTTP API"),
      ".",
    ),
  ];
}

function subjectChoice(subject) {
  const regions = picture() ? state.sheet.regions.map(readRegion) : [];
  const { questions } = state.sheet;
  if (!regions.length && !questions.length) {
    return h(
      "p.note",
      null,
      "Point at something in the photo to see its caption under each policy.",
    );
  }
  const onchange = ({ target: { value } }) =>
    (value.startsWith("region") ? selectRegion : selectQuestion)(value);
  return h(
    "label.about",
    null,
    "Compare on",
    h(
      "select",
      { value: subject?.id ?? "", onchange },
      !subject && h("option", { value: "", disabled: true }, "choose…"),
      regions.map(({ id, number, name }) =>
        h("option", { key: id, value: id }, `region ${number}${name ? `, ${name}` : ""}`),
      ),
      questions.map(({ id, text, about }) =>
        h("option", { key: id, value: id }, about ? `${text} (region ${about.number})` : text),
      ),
    ),
  );
}

function policy(row, subject) {
  const { kind, inUse, isUsual } = row;
  const radio = {
    type: "radio",
    name: "policy",
    checked: inUse,
    "aria-describedby": `${kind}-help`,
  };
  return h(
    "div.policy",
    { id: `policy-${kind}`, class: inUse && "selected" },
    h(
      "label",
      null,
      h("input", { ...radio, onchange: () => configure({ policy: kind }) }),
      h("strong", null, kind),
      isUsual && [" ", h("small", null, "default")],
    ),
    subject && captionLine(row),
    h("p.help", { id: `${kind}-help` }, POLICY_HELP[kind]),
    kind in STRENGTHS && (kind === "schedule" ? shares(row) : strength(row)),
  );
}

function shares({ kind, amount }) {
  const { name, usual } = STRENGTHS[kind];
  const value = state.sliding?.kind === kind ? state.sliding.amount : amount;
  const oninput = ({ target }) => update({ sliding: { kind, amount: target.value } });
  const onchange = ({ target }) => {
    const typed = target.value.trim() || usual;
    configure({ strengths: { ...state.settings.strengths, [kind]: typed } });
    update({ sliding: null });
  };
  const field = h("input", { type: "text", value, oninput, onchange });
  return h("label.strength", null, h("span", null, name), field);
}

// The number follows the slider, and the caption waits until it is let go.
function strength({ kind, amount }) {
  const { name, max, step } = STRENGTHS[kind];
  const shown = String(state.sliding?.kind === kind ? state.sliding.amount : amount);
  const oninput = ({ target }) => update({ sliding: { kind, amount: target.value } });
  const onchange = ({ target }) => {
    configure({ strengths: { ...state.settings.strengths, [kind]: target.value } });
    update({ sliding: null });
  };
  return h(
    "div.strength",
    null,
    h("span", { "aria-hidden": true }, `${name} ${shown}`),
    h("input", {
      type: "range",
      "aria-label": `${name} of ${kind}`,
      min: 0,
      max,
      step,
      value: shown,
      oninput,
      onchange,
    }),
  );
}

const setting = (name, title, help) =>
  h(
    "label.setting",
    null,
    h("input", {
      type: "checkbox",
      checked: state.settings[name],
      onchange: ({ target }) => configure({ [name]: target.checked }),
    }),
    h("span", null, title, " ", h("small", null, help)),
  );

function instruction() {
  const value = state.instructing ?? state.settings.instruction;
  const oninput = ({ target }) => update({ instructing: target.value });
  const onchange = ({ target }) => {
    configure({ instruction: target.value.trim() });
    update({ instructing: null });
  };
  return h(
    "label.instruction",
    null,
    h(
      "span",
      null,
      "Instruction ",
      h(
        "small",
        null,
        "What to ask the captioner for, in your own words. Press Enter to apply it.",
      ),
    ),
    h("input", {
      type: "text",
      placeholder: "Describe its colour and material.",
      value,
      oninput,
      onchange,
    }),
  );
}
