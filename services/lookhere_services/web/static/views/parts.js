// Pieces that several views use.

import { tinted } from "../colours.js";
import { h } from "../dom.js";
import { retryAll } from "../jobs.js";
import { state, update } from "../state.js";
import { percent, sentence } from "../words.js";

const ICONS = {
  point: "M6 3l13 8-6 1.5L10.5 19z",
  box: "M4 8V5h4M16 5h4v3M20 16v3h-4M8 19H4v-3M11 5h2M11 19h2M4 11v2M20 11v2",
  paint: "M20 4l-9.5 9.5M10.5 13.5c-3-1.5-5 .5-5 2.5 0 1.5-1 2.5-2 3 4 1.5 9 .5 7-5.5z",
  erase: "M9 19l-5-5L14 4l7 7-8 8zM8.5 9.5l7 7M9 19h11",
  undo: "M8 5L4 9l4 4M4 9h10a5 5 0 0 1 0 10h-3",
  redo: "M16 5l4 4-4 4M20 9H10a5 5 0 0 0 0 10h3",
  open: "M4 5h16v14H4zM4 16l5-5 4 4 2.5-2.5L20 17M15.5 9h.01",
  download: "M12 4v11M7.5 10.5L12 15l4.5-4.5M5 19h14",
  find: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6",
  add: "M12 6v12M6 12h12",
  close: "M7 7l10 10M17 7L7 17",
  tick: "M6 12.5l4 4 8-9",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));

export const button = (name, props, ...children) =>
  h(name, { type: "button", ...props }, ...children);

export const iconButton = (name, label, props) =>
  button("button.square", { "aria-label": label, title: label, ...props }, icon(name));

export const badge = (number) => h("span.badge", tinted(number), number);

export const sureness = (confidence, isUnsure) =>
  h(
    "span.sureness",
    { class: isUnsure && "unsure" },
    isUnsure ? `unsure, ${percent(confidence)}` : `${percent(confidence)} sure`,
  );

export const waiting = () => h("p.waiting", null, h("span.unseen", null, "On its way"));

export const failed = (failure) =>
  h(
    "p.failed",
    null,
    sentence(failure),
    " ",
    button("button.link", { onclick: retryAll }, "Try again"),
  );

// Arrow keys move within a group that has one tab stop. Gives the element moved to.
export function roam(event, selector) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return null;
  event.preventDefault();
  const all = [...event.currentTarget.querySelectorAll(selector)];
  const next = all.at((all.indexOf(event.target) + step) % all.length);
  next.focus();
  return next;
}

// A caption, or why there is none yet. Each word of a `live` one shows where the model looked.
export function captionLine({ caption, failure }, live = true) {
  if (!caption) return failure ? failed(failure) : waiting();
  const ending = caption.cut_off && "…";
  if (!live || !caption.words.length) return h("p.caption", null, caption.text, ending);
  let rest = caption.text;
  const parts = caption.words.map((each, index) => {
    const at = rest.indexOf(each.word);
    if (at < 0) return null;
    const before = rest.slice(0, at);
    rest = rest.slice(at + each.word.length);
    return [before, word(each, index)];
  });
  const group = {
    role: "group",
    "aria-label": caption.text,
    onkeydown: (event) => roam(event, ".word"),
  };
  return h("p.caption", group, parts, rest, ending);
}

function word(each, index) {
  const isPinned = state.pinned === each;
  const peek = () => update({ peeked: each });
  const leave = () => state.peeked === each && update({ peeked: null });
  const props = {
    tabindex: index ? -1 : 0,
    "aria-pressed": isPinned,
    onpointerenter: (event) => event.pointerType === "mouse" && peek(),
    onpointerleave: leave,
    onfocus: (event) => event.target.matches(":focus-visible") && peek(),
    onblur: leave,
    onclick: () => update({ pinned: isPinned ? null : each, peeked: null }),
  };
  return button("button.word", props, each.word);
}
