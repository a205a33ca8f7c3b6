// After each change of state: start the jobs that it calls for, draw it, and keep it.

import { finishEditing, onSettled, selectRegion } from "./actions.js";
import { patch } from "./dom.js";
import { run, tick } from "./jobs.js";
import { keep, openFiles, resume } from "./photos.js";
import { wantedJobs } from "./results.js";
import { onChange, redo, state, undo, update } from "./state.js";
import { app } from "./views/app.js";

let followed = "";

// A card that grows as its results come stays in view, until the user scrolls away.
function follow() {
  const element = document.getElementById(state.following);
  const now = `${state.following} ${element?.offsetHeight}`;
  if (now !== followed) element?.scrollIntoView({ block: "nearest" });
  followed = now;
}

// Scrolling must clear whatever is stuck to the top and the bottom of the list.
function measureBars() {
  for (const id of ["stage", "story"]) {
    const height = document.getElementById(id)?.offsetHeight ?? 0;
    document.documentElement.style.setProperty(`--${id}-height`, `${height}px`);
  }
}

onChange(() => {
  run(wantedJobs(), onSettled);
  patch(document.getElementById("app"), app());
  measureBars();
  document.getElementById(state.focus)?.focus({ preventScroll: true });
  state.focus = null;
  follow();
  keep();
});

resume();
setInterval(tick, 1000);
addEventListener("resize", () => update());
for (const type of ["wheel", "touchmove"]) {
  addEventListener(type, () => (state.following = null), { passive: true });
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  openFiles(event.dataTransfer.files);
});
addEventListener("paste", (event) => openFiles(event.clipboardData.files));
addEventListener("keydown", (event) => {
  if (event.target.matches("input[type=text], input[type=password]")) return;
  if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
    event.preventDefault();
    (event.shiftKey ? redo : undo)();
  } else if (event.key === "Escape" && !document.querySelector(":popover-open")) {
    if (state.pinned || state.peeked) update({ pinned: null, peeked: null });
    else if (state.editing) finishEditing();
    else if (state.tab === "regions") selectRegion(null);
  }
});
