// All that the page knows. Actions change it through `update` and `commit`; views only read it.

const UNDO_STEPS = 100;
const ANNOUNCEMENTS_KEPT = 20;

// What the user has made of one photo. A sheet is never changed in place, so undo keeps old ones.
export const BLANK = {
  photo: null, // { id, name, file, outcomes }
  // `drawn` is a shape, and `outlined` asks for its mask. `name` is the user's own, if any, and
  // `found` identifies a thing that describing found. `match` is the { query, score } of a search's.
  regions: [], // { id, number, drawn, outlined, name, found, match }
  questions: [], // { id, text, level, about }
  story: [], // ids of the regions to tell as one sentence, in order
  count: 0, // regions ever numbered, so that a removed number is not given out again
};

// What is being pointed at or drawn, which means nothing once the sheet has been swapped.
export const AT_REST = {
  editing: null, // { id, painted }: the region whose shape the next one drawn replaces
  renaming: null, // { id, typed }
  draft: null, // the box or stroke under way
  hovered: null,
  peeked: null, // { word, attention } under the pointer or the focus
  pinned: null, // the same, clicked
};

export const state = {
  ...AT_REST,
  sheet: BLANK,
  past: [], // { what, sheet }
  future: [],
  // Like a photo, the server has the outcomes of its jobs by key: { value } or { error }.
  server: { outcomes: new Map() },
  describing: null, // the job
  searching: null, // likewise
  recent: [], // a summary of each photo, the latest first
  deleting: null, // the id of the photo whose deletion awaits a yes
  cannotKeep: false, // the browser's storage has failed
  settings: {
    policy: "",
    strengths: {},
    zoom: true,
    outline: true,
    ground: false,
    instruction: "",
  },
  tab: "regions",
  tool: "point",
  region: null, // the selected ids
  question: null,
  compared: "region", // which of those two was chosen last
  cursor: null, // the keyboard's place on the photo
  typed: "", // the question box
  sought: "", // the search field
  about: "", // the region that the next question points at
  sliding: null, // { kind, amount } of a strength that has not been let go
  instructing: null, // an instruction that has not been applied
  locked: false, // the server wants a token
  waited: 0, // seconds, for the oldest call under way
  problem: "",
  notice: "",
  // These two are for screen readers alone.
  guidance: "", // for drawing by keyboard, where only the latest matters
  announcements: [], // { number, text }
  following: null, // the element to keep in view as it fills
  focus: null, // the element to focus once it is drawn
};

let listener, scheduled;

export function onChange(callback) {
  listener = callback;
  update();
}

export function update(changes) {
  Object.assign(state, changes);
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    listener();
  });
}

// A change to the sheet that can be undone. `what` completes "Undo …".
export function commit(what, sheetChanges, changes) {
  update({
    past: [...state.past, { what, sheet: state.sheet }].slice(-UNDO_STEPS),
    future: [],
    sheet: { ...state.sheet, ...sheetChanges },
    peeked: null,
    pinned: null,
    problem: "",
    notice: "",
    ...changes,
  });
}

// Each is a new line, so that replies which come together are all read out, and so is a repeat.
export function announce(text) {
  const number = (state.announcements.at(-1)?.number ?? 0) + 1;
  update({ announcements: [...state.announcements, { number, text }].slice(-ANNOUNCEMENTS_KEPT) });
}

function travel(from, to, verb) {
  const step = state[from].at(-1);
  if (!step) return;
  update({
    ...AT_REST,
    [from]: state[from].slice(0, -1),
    [to]: [...state[to], { what: step.what, sheet: state.sheet }],
    sheet: step.sheet,
    notice: `${verb} ${step.what}.`,
  });
}

export const undo = () => travel("past", "future", "Undid");
export const redo = () => travel("future", "past", "Redid");
export const regionWith = (id) => state.sheet.regions.find((each) => each.id === id);
export const questionWith = (id) => state.sheet.questions.find((each) => each.id === id);
