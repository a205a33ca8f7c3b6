// Going from photo to photo. Each has its own work and its own undo, and is kept in the browser.
// The entries of the browser's history say which one is shown, so reloading and Back return to it.

import { outcome } from "./jobs.js";
import { picture, settingsJob } from "./results.js";
import { AT_REST, BLANK, state, update } from "./state.js";
import { erasePhoto, readParts, readSummaries, writePhoto } from "./storage.js";

const setAside = new Map(); // by photo's id: { sheet, settings, past, future, describing }
const lastKept = new WeakMap(); // by photo: { sheet, settings, count, written }
const otherTabs = new BroadcastChannel("photos");
let turns = 0;

function turnTo(work, changes) {
  const { sheet, settings, past, future, describing } = state;
  if (picture()) setAside.set(sheet.photo.id, { sheet, settings, past, future, describing });
  turns++;
  const view = { region: null, question: null, cursor: null, tool: "point", about: "" };
  const messages = { problem: "", notice: "", deleting: null };
  const focus = work.sheet.photo ? !sheet.photo && `tab-${state.tab}` : sheet.photo && "welcome";
  const jobs = { describing: null, searching: null };
  const fresh = { ...AT_REST, ...view, ...messages, ...jobs, past: [], future: [], focus };
  update({ ...fresh, ...work, ...changes });
}

// `source` is { name, file }, or { name, url } for a sample. The sheet turns at once, so that
// whatever is asked while the photo loads is asked of this photo.
export function openPhoto(source) {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  turnTo({ sheet: { ...BLANK, photo: { ...source, id, outcomes: new Map() } } });
}

export function openFiles([first, ...others]) {
  if (!first) return;
  openPhoto({ name: first.name, file: first });
  if (others.length) update({ notice: `One photo at a time: this is “${first.name}”.` });
}

// A photo joins the history only once it has opened, so a broken file leaves no trace.
export const onOpened = ({ id }) => history.pushState({ photo: id }, "");

export function abandon(problem) {
  const typed = state.typed || (state.sheet.questions.at(-1)?.text ?? "");
  showCurrent({ typed, problem });
}

// With no id, to the welcome page.
export function goTo(id) {
  history.pushState({ photo: id }, "");
  showCurrent();
}

async function showCurrent(changes) {
  const id = history.state?.photo;
  if (!id) return turnTo({ sheet: BLANK }, changes);
  const turn = ++turns;
  if (id === state.sheet.photo?.id) return;
  const work = setAside.get(id) ?? (await load(id));
  if (turn !== turns) return; // the user has gone elsewhere meanwhile
  if (work) return turnTo(work, changes);
  history.replaceState(null, "");
  turnTo({ sheet: BLANK }, { problem: "That photo is not kept in this browser." });
}

// Beside "file" and "work", each part is a job's result, under the job's key.
async function load(id) {
  const { file, work, ...results } = await readParts(id).catch(() => ({}));
  if (!work) return null;
  const { name, settings, ...made } = work;
  const outcomes = new Map(Object.entries(results).map(([key, value]) => [key, { value }]));
  const sheet = { ...made, photo: { id, name, file, outcomes } };
  const written = new Set(["file", "work", ...outcomes.keys()]);
  lastKept.set(sheet.photo, { sheet, settings, count: outcomes.size, written });
  return { sheet, settings };
}

function list(summaries) {
  const byId = new Map([...state.recent, ...summaries].map((summary) => [summary.id, summary]));
  update({ recent: [...byId.values()].sort((one, other) => other.changed - one.changed) });
}

const unlist = (id) => update({ recent: state.recent.filter((summary) => summary.id !== id) });
const listStored = () => readSummaries().then(list, () => update({ cannotKeep: true }));

// Called after every change of state. It writes what is new of the photo that is shown.
export async function keep() {
  const { sheet, settings } = state;
  const server = outcome(settingsJob()).value;
  if (!picture() || !server) return;
  const { photo, ...made } = sheet;
  const results = [...photo.outcomes].filter(([, { value }]) => value);
  const { written = new Set(), ...last } = lastKept.get(photo) ?? {};
  const isEdited = last.sheet !== sheet || last.settings !== settings;
  if (!isEdited && last.count === results.length) return;
  lastKept.set(photo, { sheet, settings, count: results.length, written });

  const { id, name, file } = photo;
  const counts = { regions: sheet.regions.length, questions: sheet.questions.length };
  const summary = { id, name, thumbnail: picture().thumbnail, changed: Date.now(), ...counts };
  list([summary]);
  if (server.no_store) return;
  const parts = results.map(([key, { value }]) => [key, value]);
  parts.push(["file", file], ["work", { name, settings, ...made }]);
  if (isEdited) written.delete("work");
  const unwritten = parts.filter(([key]) => !written.has(key));
  try {
    await writePhoto(summary, unwritten);
    for (const [key] of unwritten) written.add(key);
    if (isEdited) otherTabs.postMessage(id);
    update({ cannotKeep: false });
  } catch {
    written.delete("work"); // an earlier write may have ended since this one began
    update({ cannotKeep: true });
  }
}

export async function deletePhoto({ id, name }) {
  try {
    await erasePhoto(id);
    otherTabs.postMessage(id);
  } catch {
    update({ problem: `This browser's storage failed, and may still hold “${name}”.` });
  }
  setAside.delete(id);
  unlist(id);
  update({ deleting: null, focus: "welcome" });
}

// Another tab has changed or deleted a photo. Writing our old copy would undo that.
async function catchUp({ data: id }) {
  const work = await load(id);
  if (id === state.sheet.photo?.id) turnTo(work ?? { sheet: BLANK });
  setAside.delete(id);
  if (work) listStored();
  else unlist(id);
}

export function resume() {
  otherTabs.onmessage = catchUp;
  addEventListener("popstate", () => showCurrent());
  listStored();
  showCurrent();
}
