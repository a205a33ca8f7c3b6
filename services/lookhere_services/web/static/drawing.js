// Pointing, dragging and painting on the photo, by mouse, finger or keyboard.

import { chooseTool, paint, placeShape, pointAt, selectRegion } from "./actions.js";
import { picture } from "./results.js";
import { boxBetween, clamp } from "./shapes.js";
import { regionWith, state, update } from "./state.js";
import { percent } from "./words.js";

const SLOP = 8; // screen pixels that a click may wander
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let press = null; // the pointer that is down

function spotAt(across, down) {
  const { width, height } = picture();
  return { x: clamp(across, 0, 0.9999) * width, y: clamp(down, 0, 0.9999) * height };
}

function spotOf(event) {
  const { left, top, width, height } = event.currentTarget.getBoundingClientRect();
  return spotAt((event.clientX - left) / width, (event.clientY - top) / height);
}

function begin(spot) {
  const isBox = state.tool === "point" || state.tool === "box";
  update({
    draft: isBox ? { from: spot, to: spot } : { points: [spot], erases: state.tool === "erase" },
  });
}

function extend(spot) {
  const { draft } = state;
  update({
    draft: draft.points ? { ...draft, points: [...draft.points, spot] } : { ...draft, to: spot },
  });
}

function finish() {
  const { from, to, points, erases, id } = state.draft;
  update({ draft: null });
  if (points) paint(points, erases);
  else placeShape({ box: boxBetween(from, to, picture()) }, id);
}

function abandon() {
  press = null;
  update({ draft: null });
}

function onpointerdown(event) {
  if (!event.isPrimary) return abandon(); // a second finger: this is a pinch
  if (event.button !== 0) return;
  const { region, corner } = event.target.closest("[data-region]")?.dataset ?? {};
  const isTouch = event.pointerType !== "mouse";
  // A finger that moves is scrolling, unless a drawing tool was chosen for it.
  const mayDraw = !isTouch || state.tool !== "point";
  press = { x: event.clientX, y: event.clientY, spot: spotOf(event), region, isTouch, mayDraw };
  event.currentTarget.setPointerCapture(event.pointerId);
  update({ cursor: null, draft: null });
  if (corner && mayDraw)
    press.resizing = { id: region, from: opposite(regionWith(region).drawn.box, corner) };
  else if (state.tool === "paint" || state.tool === "erase") begin(press.spot);
}

function opposite({ x, y, width, height }, corner) {
  return { x: corner.includes("left") ? x + width : x, y: corner.includes("top") ? y + height : y };
}

function onpointermove(event) {
  if (!press || !event.isPrimary) return;
  if (!state.draft) {
    if (Math.hypot(event.clientX - press.x, event.clientY - press.y) < SLOP) return;
    if (!press.mayDraw) return abandon();
    if (press.resizing) update({ draft: press.resizing });
    else begin(press.spot);
  }
  extend(spotOf(event));
}

function onpointerup() {
  if (!press) return;
  const { spot, region, isTouch } = press;
  press = null;
  if (state.draft) finish();
  else if (region && !state.editing) selectRegion(region);
  else pointAt(spot);
  if (isTouch && state.tool === "box") chooseTool("point"); // so that the next swipe scrolls
}

function onkeydown(event) {
  const { width, height } = picture();
  const cursor = state.cursor ?? spotAt(0.5, 0.5);
  if (event.key in ARROWS) {
    const [x, y] = ARROWS[event.key].map((sign) => sign * (event.shiftKey ? 0.1 : 0.02));
    const moved = spotAt(cursor.x / width + x, cursor.y / height + y);
    update({
      cursor: moved,
      guidance: `${percent(moved.x / width)} across, ${percent(moved.y / height)} down`,
    });
    if (state.draft) extend(moved);
  } else if (event.key === "Enter" || event.key === " ") {
    update({ cursor });
    if (state.draft) finish();
    else if (state.tool === "point") pointAt(cursor);
    else {
      begin(cursor);
      update({ guidance: "Started. Move, then press Enter to finish or Escape to give up." });
    }
  } else if (event.key === "Escape" && state.draft) {
    abandon();
    event.stopPropagation();
  } else {
    return;
  }
  event.preventDefault();
}

function onfocus({ currentTarget }) {
  if (currentTarget.matches(":focus-visible")) update({ cursor: state.cursor ?? spotAt(0.5, 0.5) });
}

export const drawingHandlers = {
  onpointerdown,
  onpointermove,
  onpointerup,
  onpointercancel: abandon,
  onkeydown,
  onfocus,
  onblur: () => press || abandon(),
};
