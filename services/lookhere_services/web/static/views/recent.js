// The photos that the user has worked on, and whether that work is being kept.

import { h } from "../dom.js";
import { outcome } from "../jobs.js";
import { deletePhoto, goTo } from "../photos.js";
import { settingsJob } from "../results.js";
import { state, update } from "../state.js";
import { counted } from "../words.js";
import { button, iconButton } from "./parts.js";

const LATEST = 6;

// Nothing, while work is being kept.
export function unkeptNote() {
  const cause = outcome(settingsJob()).value?.no_store
    ? "This server asks that no photo be stored"
    : state.cannotKeep && "This browser's storage is full or switched off";
  if (!cause) return null;
  return h("p.note", { id: "unkept" }, `${cause}, so download your work before you leave.`);
}

export function recent() {
  if (!state.recent.length) return null;
  const cards = (summaries) => h("ul.recent", null, summaries.map(card));
  const older = state.recent.slice(LATEST);
  return h(
    "section",
    { "aria-labelledby": "recent" },
    h("h3.eyebrow", { id: "recent" }, "Your photos"),
    cards(state.recent.slice(0, LATEST)),
    older.length > 0 &&
      h("details", null, h("summary", null, counted(older.length, "older photo")), cards(older)),
    unkeptNote() || h("p.help", null, "They are kept in this browser until you delete them."),
  );
}

function card(summary) {
  const { id, name, thumbnail, regions, questions } = summary;
  const counts = [counted(regions, "region"), questions && counted(questions, "question")];
  const onclick = () => update({ deleting: id, focus: "keep-photo" });
  return h(
    "li",
    { key: id },
    state.deleting === id
      ? confirmation(summary)
      : [
          button(
            "button.photo-link",
            { onclick: () => goTo(id) },
            h("img", { src: thumbnail, alt: "" }),
            h("strong", null, name),
            h("small", null, counts.filter(Boolean).join(", ")),
          ),
          iconButton("close", `Delete “${name}”`, { id: `delete-${id}`, onclick }),
        ],
  );
}

function confirmation(summary) {
  const cancel = () => update({ deleting: null, focus: `delete-${summary.id}` });
  return [
    h("p", { id: "deleting" }, `Delete “${summary.name}” and its work?`),
    button("button.quiet.danger", { onclick: () => deletePhoto(summary) }, "Delete"),
    button(
      "button.quiet",
      { id: "keep-photo", "aria-describedby": "deleting", onclick: cancel },
      "Keep",
    ),
  ];
}
