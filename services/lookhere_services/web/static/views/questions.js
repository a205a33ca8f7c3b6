// Questions, their answers with the evidence, and the three levels of attention behind each.

import { ask, chooseLevel, removeQuestion, selectQuestion } from "../actions.js";
import { heatUrl } from "../colours.js";
import { h } from "../dom.js";
import { can, picture, readQuestion, readRegion } from "../results.js";
import { regionWith, state, update } from "../state.js";
import { LEVEL_HELP, percent } from "../words.js";
import { badge, button, failed, iconButton, sureness, waiting } from "./parts.js";

const EXAMPLES = ["What is in the background?", "Where is this?", "What time of day is it?"];

export function questions() {
  const all = state.sheet.questions.map(readQuestion).reverse();
  const example = (text) =>
    button("button.chip", { onclick: () => (update({ typed: text }), ask()) }, text);
  return [
    form(),
    all.length
      ? h("ol.cards", { "aria-label": "Questions" }, all.map(card))
      : h("div.others", null, EXAMPLES.map(example)),
    h(
      "p.help",
      null,
      "Ask in English. The model does not read text in a photo reliably.",
    ),
  ];
}

function form() {
  const onsubmit = (event) => {
    event.preventDefault();
    ask();
  };
  const oninput = ({ target }) => update({ typed: target.value, problem: "" });
  const box = {
    id: "question",
    type: "text",
    dir: "auto",
    autocomplete: "off",
    enterkeyhint: "send",
  };
  return h(
    "form.ask",
    { id: "questions-start", onsubmit },
    h(
      "div.field",
      null,
      h("input", {
        ...box,
        "aria-label": "Question",
        placeholder: "Ask about the photo",
        value: state.typed,
        oninput,
      }),
      h("button.primary", null, "Ask"),
    ),
    can("regions", "vqa") && picture() && state.sheet.regions.length > 0 && aboutChoice(),
  );
}

function aboutChoice() {
  const option = ({ id, number, name }) =>
    h("option", { key: id, value: id }, `region ${number}${name ? `, ${name}` : ""}`);
  return h(
    "label.about",
    null,
    "About",
    h(
      "select",
      {
        value: regionWith(state.about)?.id ?? "",
        onchange: ({ target }) => update({ about: target.value }),
      },
      h("option", { value: "" }, "the whole photo"),
      state.sheet.regions.map(readRegion).map(option),
    ),
  );
}

function card(question) {
  const { id, text, about, answer, alternatives, failure } = question;
  const isSelected = id === state.question;
  const select = () => selectQuestion(isSelected ? null : id);
  const onclick = (event) => isSelected || event.target.closest("button") || select();
  const others = alternatives
    .map((each) => `${each.text} (${percent(each.confidence)})`)
    .join(", ");
  return h(
    "li.card.question",
    { id, class: isSelected && "selected", onclick },
    h(
      "div.text",
      null,
      h(
        "h3",
        null,
        button(
          "button.heading",
          { id: `${id}-select`, "aria-expanded": isSelected, onclick: select },
          about && badge(about.number),
          h("span.asked", { dir: "auto" }, text),
        ),
      ),
      question.isRegionGone && h("p.help", null, `Region ${about.number} has since been removed.`),
      answer
        ? h(
            "p.answer",
            null,
            h("strong", { class: !answer.sure && "unsure" }, answer.answer),
            " ",
            sureness(answer.confidence, !answer.sure),
          )
        : failure
          ? failed(failure)
          : waiting(),
      others && h("p.help", null, `Or: ${others}`),
      answer?.caption && h("p.caption", null, answer.caption),
      isSelected && answer?.name && h("p.help", null, `Outlined: ${answer.name}`),
      answer && failure && failed(failure),
    ),
    iconButton("close", "Remove this question", { onclick: () => removeQuestion(id) }),
    isSelected && answer && question.shape && details(question),
  );
}

function details(question) {
  const { id, levels } = question;
  const { url, width, height } = picture();
  const level = ({ level: name, image }) =>
    h(
      "label.level",
      null,
      h("input.unseen", {
        type: "radio",
        name: "level",
        checked: name === question.level,
        onchange: () => chooseLevel(id, name),
      }),
      h(
        "span.map",
        { "--ratio": width / height },
        h("img", { src: url, alt: "" }),
        h("img", { src: heatUrl(image), alt: "" }),
      ),
      h("strong", null, name),
      " ",
      h("small", null, LEVEL_HELP[name]),
    );
  return h(
    "div.details",
    null,
    h("h4.eyebrow", null, "Where it looked"),
    h(
      "div.levels",
      { role: "radiogroup", "aria-label": "Level of attention" },
      levels.map(level),
    ),
  );
}
