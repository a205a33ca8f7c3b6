// The list of regions, and the sentence that tells the chosen ones in order.

import * as actions from "../actions.js";
import { tinted } from "../colours.js";
import { h } from "../dom.js";
import { isSettled, outcome } from "../jobs.js";
import {
  can,
  describeJob,
  failureOf,
  info,
  overallJob,
  picture,
  policyInUse,
  readRegion,
  readStory,
  unlisted,
} from "../results.js";
import { boundsOf, clamp, pathOf } from "../shapes.js";
import { state, update } from "../state.js";
import { NO_SEGMENTER, percent } from "../words.js";
import {
  badge,
  button,
  captionLine,
  failed,
  icon,
  iconButton,
  sureness,
  waiting,
} from "./parts.js";
import { searchForm } from "./search.js";

export function regions() {
  const all = picture() ? state.sheet.regions.map(readRegion) : [];
  const overall = overallJob();
  return [
    h(
      "div.overall",
      { id: "regions-start" },
      h("h2.eyebrow", null, "The whole photo"),
      captionLine({ caption: outcome(overall).value, failure: failureOf(overall) }),
    ),
    searchForm(),
    describeButton(),
    all.length > 0 && h("ol.cards", { "aria-label": "Regions" }, all.map(card)),
    all.length > 0
      ? footer(all)
      : h("p.help", null, "Whatever you point at is listed here, with its name and a caption."),
    state.sheet.story.length > 0 && story(readStory()),
  ];
}

function describeButton() {
  if (can("segment") && !can("describe")) {
    return h(
      "p.note",
      null,
      "This captioner does not name things, so it cannot describe everything at once.",
    );
  }
  if (info() && !can("describe")) {
    return h(
      "p.note",
      { id: "no-segmenter" },
      NO_SEGMENTER,
      " To add one, install lookhere's ",
      h("code", null, "describe"),
      " extra, and serve with ",
      h("code", null, "--describe"),
      ".",
    );
  }
  if (
    picture() &&
    unlisted(describeJob())?.length === 0 &&
    state.sheet.regions.some((each) => each.found)
  )
    return null;
  const describing = state.describing?.owner === state.sheet.photo ? state.describing : null;
  const isBusy = Boolean(describing) && !isSettled(describing);
  const failure = failureOf(describing);
  const props = { id: "describe", disabled: !info() || !picture(), "aria-disabled": isBusy };
  return h(
    "div.describe",
    null,
    button(
      "button.primary.wide",
      { ...props, onclick: () => isBusy || actions.describe() },
      icon("find"),
      isBusy ? "Describing everything…" : "Describe everything",
    ),
    failure && failed(failure),
  );
}

function card(region) {
  const { id, number, label, name, confidence, isUnsure, match } = region;
  const isSelected = id === state.region;
  const select = () => actions.selectRegion(isSelected ? null : id);
  const props = {
    id,
    class: isSelected && "selected",
    ...tinted(number),
    onclick: (event) => isSelected || event.target.closest("button, input") || select(),
    onpointerenter: (event) => event.pointerType === "mouse" && update({ hovered: id }),
    onpointerleave: () => state.hovered === id && update({ hovered: null }),
  };
  const heading = { id: `${id}-select`, "aria-expanded": isSelected, onclick: select };
  return h(
    "li.card.region",
    props,
    h("div.thumb", { "aria-hidden": true }, thumbnail(region.shape), badge(number)),
    h(
      "div.text",
      null,
      h(
        "h3",
        null,
        button(
          "button.heading",
          heading,
          name && h("span.unseen", null, `${label}: `),
          h("span.name", { class: isUnsure && "unsure" }, name || label, isUnsure && "?"),
          " ",
          confidence !== undefined && sureness(confidence, isUnsure),
          region.isRenamed && h("span.sureness", null, "your name"),
        ),
      ),
      captionLine(region, isSelected),
      match && h("p.help.match", null, `Found as “${match.query}”, ${percent(match.score)} sure`),
      policyInUse() && h("p.help", null, `Policy ${policyInUse()}`),
    ),
    can("in-order") && storyToggle(region),
    isSelected && details(region),
  );
}

function thumbnail(shape) {
  const size = picture();
  const box = boundsOf(shape, size);
  const side = Math.min(1.15 * Math.max(box.width, box.height, 1), size.width, size.height);
  const x = clamp(box.x + (box.width - side) / 2, 0, size.width - side);
  const y = clamp(box.y + (box.height - side) / 2, 0, size.height - side);
  return h(
    "svg",
    { viewBox: `${x} ${y} ${side} ${side}` },
    h("image", {
      href: size.url,
      width: size.width,
      height: size.height,
      preserveAspectRatio: "none",
    }),
    !shape.point &&
      h("path.veil", { d: `M0 0H${size.width}V${size.height}H0Z${pathOf(shape, size)}` }),
  );
}

function storyToggle({ id, number }) {
  const isIn = state.sheet.story.includes(id);
  const props = { "aria-pressed": isIn, class: "toggle", onclick: () => actions.toggleInStory(id) };
  return iconButton(isIn ? "tick" : "add", `Tell region ${number} in the sentence`, props);
}

function details(region) {
  const { id, name, shape, caption, alternatives, outlineFailure } = region;
  const action = (title, onclick, props) => button("button.quiet", { onclick, ...props }, title);
  const other = ({ text, confidence }) =>
    button(
      "button.chip",
      { key: text, onclick: () => actions.rename(region, text) },
      text,
      " ",
      h("small", null, percent(confidence)),
    );
  return h(
    "div.details",
    null,
    outlineFailure &&
      h("div", null, h("p.help", null, "It could not be outlined."), failed(outlineFailure)),
    caption?.zoomed && h("p.help", null, "It is small, so the model zoomed in on it."),
    caption?.note && h("p.help", null, `Note: ${caption.note}.`),
    region.isUnsure &&
      h(
        "p.help",
        null,
        "The name is a guess, so the caption may leave it out. ",
        button("button.link", { onclick: () => actions.rename(region, name) }, "Confirm the name"),
      ),
    alternatives.length > 0 &&
      h("div.others", null, h("span.help", null, "Or is it"), alternatives.map(other)),
    state.renaming?.id === id
      ? renameForm(region)
      : h(
          "div.actions",
          null,
          action("Rename", () => update({ renaming: { id, typed: name ?? "" }, focus: "new-name" })),
          action("Reshape", () => actions.reshape(region)),
          !shape.mask &&
            !region.outlined &&
            can("segment") &&
            action("Outline", () => actions.outline(region)),
          action("Remove", () => actions.removeRegion(id), { class: "danger" }),
        ),
  );
}

function renameForm(region) {
  const cancel = () => update({ renaming: null, focus: `${region.id}-select` });
  const onsubmit = (event) => {
    event.preventDefault();
    actions.rename(region, state.renaming.typed);
  };
  return h(
    "form.field",
    { onsubmit, onkeydown: (event) => event.key === "Escape" && cancel() },
    h("input", {
      id: "new-name",
      type: "text",
      "aria-label": "Name",
      placeholder: "Empty: the model's name",
      value: state.renaming.typed,
      onfocus: ({ target }) => target.select(),
      oninput: ({ target }) => update({ renaming: { id: region.id, typed: target.value } }),
      maxlength: 60,
      autocomplete: "off",
    }),
    h("button.primary", null, "Save"),
    button("button.quiet", { onclick: cancel }, "Cancel"),
  );
}

function footer(all) {
  return h(
    "div.footer",
    null,
    button("button.quiet.danger", { onclick: actions.clearRegions }, "Remove all"),
    h(
      "p.help",
      null,
      all.some((each) => each.confidence) &&
        "A percentage is the model's estimate that the name is right. ",
      "Point at a word of the selected caption to see where the model looked.",
      can("in-order") && " Press + on two or more regions to tell them as one sentence.",
    ),
  );
}

function story({ regions: told, caption, failure }) {
  const lone = told.length < 2 && h("p.help", null, "Press + on another region to join them.");
  return h(
    "section.story",
    { id: "story", "aria-labelledby": "story-title" },
    h(
      "div.title",
      null,
      h("h2.eyebrow", { id: "story-title" }, "In one sentence"),
      told.map(({ number }) => badge(number)),
      iconButton("close", "Clear the sentence", { onclick: actions.clearStory }),
    ),
    lone ||
      (caption
        ? h("p.caption", null, caption.pieces.map(coloured))
        : failure
          ? failed(failure)
          : waiting()),
  );
}

const coloured = ({ text, number }) =>
  number ? h("mark", { ...tinted(number), "data-number": number }, text) : text;
