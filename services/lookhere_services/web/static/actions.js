// What the user can do, and what follows when a job ends.

import { setToken } from "./api.js";
import { file, outcome, retryAll, stopAll } from "./jobs.js";
import { abandon, onOpened } from "./photos.js";
import {
  MOST_MATCHES,
  SURE,
  can,
  captionJob,
  describeJob,
  failureOf,
  info,
  pendingJobs,
  picture,
  readRegion,
  searchJob,
  unlisted,
} from "./results.js";
import { areaOf, covers, painted } from "./shapes.js";
import { AT_REST, announce, commit, regionWith, state, update } from "./state.js";
import { counted, sentence, spokenResult } from "./words.js";

const MOST_SPOKEN = 3;
const isBrush = (tool) => tool === "paint" || tool === "erase";
const changed = (list, id, changes) =>
  list.map((each) => (each.id === id ? { ...each, ...changes } : each));

export function selectRegion(id) {
  const tab = id && state.tab === "questions" ? "regions" : state.tab;
  const editing = state.editing?.id === id ? state.editing : null;
  const view = { region: id, compared: "region", following: id, renaming: null, pinned: null };
  update({ ...view, tab, editing, notice: "" });
}

// A click picks an outlined thing. In the one already picked, it points at something within it.
export function pointAt(point) {
  const [under] = state.sheet.regions
    .map(readRegion)
    .filter(({ shape }) => shape.mask && covers(shape, point, picture()))
    .sort((one, other) => areaOf(one.shape) - areaOf(other.shape));
  if (under && under.id !== state.region && !state.editing) selectRegion(under.id);
  else placeShape({ point });
}

export function placeShape(drawn, id = state.editing?.id) {
  const outlined = Boolean(drawn.point) && state.settings.outline && can("segment");
  const { regions, count } = state.sheet;
  if (regionWith(id)) {
    const reshaped = changed(regions, id, { drawn, outlined, match: undefined });
    commit(`reshaping region ${regionWith(id).number}`, { regions: reshaped });
  } else {
    const number = count + 1;
    id = `region-${number}`;
    const added = [...regions, { id, number, drawn, outlined }];
    commit(`adding region ${number}`, { regions: added, count: number });
  }
  selectRegion(id);
  update({ editing: drawn.mask ? { id, painted: true } : null });
}

export function paint(points, erases) {
  const region = regionWith(state.editing?.id ?? (erases ? state.region : null));
  if (erases && !region) return update({ notice: "Select a region to erase from." });
  const shape = painted(region && readRegion(region).shape, points, erases, picture());
  if (shape) placeShape(shape, region?.id);
  else if (region) removeRegion(region.id);
}

export function chooseTool(tool) {
  const isFinished = state.editing?.painted && !isBrush(tool);
  update({ tool, draft: null, notice: "", editing: isFinished ? null : state.editing });
}

export function reshape({ id, shape }) {
  const tool = shape.mask ? "paint" : shape.box ? "box" : "point";
  update({ tool, editing: { id }, notice: "", pinned: null, focus: "photo" });
}

export const finishEditing = () =>
  update({ editing: null, draft: null, tool: "point", focus: "photo" });

export function outline({ id, number }) {
  commit(`outlining region ${number}`, {
    regions: changed(state.sheet.regions, id, { outlined: true }),
  });
  update({ focus: `${id}-select` });
}

// No name, or the one that the model is sure of, goes back to the model's caption.
export function rename({ id, number, jobs: [, naming] }, typed) {
  const named = outcome(naming).value;
  const isModels = typed.trim() === named?.name && named.name_confidence >= SURE;
  const name = isModels ? undefined : typed.trim() || undefined;
  if (name !== regionWith(id).name) {
    commit(`renaming region ${number}`, { regions: changed(state.sheet.regions, id, { name }) });
  }
  update({ renaming: null, focus: `${id}-select` });
}

export function removeRegion(id) {
  const { regions, story } = state.sheet;
  const at = regions.findIndex((each) => each.id === id);
  const next = regions[at + 1] ?? regions[at - 1];
  const left = { regions: regions.toSpliced(at, 1), story: story.filter((each) => each !== id) };
  const notice = `Removed region ${regions[at].number}.`;
  const focus = next ? `${next.id}-select` : "tab-regions";
  commit(`removing region ${regions[at].number}`, left, {
    ...AT_REST,
    region: null,
    notice,
    focus,
  });
}

export function clearRegions() {
  const notice = `Removed ${counted(state.sheet.regions.length, "region")}.`;
  const view = { ...AT_REST, region: null, about: "", notice, focus: "tab-regions" };
  commit("removing all regions", { regions: [], story: [] }, view);
}

export function toggleInStory(id) {
  const { story } = state.sheet;
  const toggled = story.includes(id) ? story.filter((each) => each !== id) : [...story, id];
  commit("changing the sentence", { story: toggled });
}

export const clearStory = () =>
  commit("clearing the sentence", { story: [] }, { focus: "tab-regions" });

export function describe() {
  const describing = describeJob();
  if (outcome(describing).value) return addFound(describing);
  describing.owner.outcomes.delete(describing.key);
  update({ describing, problem: "", notice: "" });
}

// Each thing comes with its caption, which is filed so that it is not asked for again.
function addFound(describing) {
  const { regions, count } = state.sheet;
  const found = outcome(describing).value.regions;
  const added = unlisted(describing).map(({ box, mask, caption }, index) => {
    const number = count + index + 1;
    file(captionJob([{ mask }], "", { settings: describing.settings }), { value: caption });
    return { id: `region-${number}`, number, drawn: { mask }, found: JSON.stringify(box) };
  });
  if (!added.length) {
    const notice = found.length ? "Found nothing new." : "Found nothing that it could name.";
    return update({ describing: null, notice });
  }
  const notice = `Found ${counted(added.length, "thing")}. Select one to see more.`;
  const sheet = { regions: [...regions, ...added], count: count + added.length };
  commit("describing everything", sheet, { describing: null, notice, problem: state.problem });
  // The button goes once it has nothing to add.
  if (document.activeElement.id === "describe")
    update({ focus: `${added[0].id}-select`, following: added[0].id });
  if (!state.editing && !state.renaming && state.tab === "regions") update({ region: null });
}

export function search() {
  const texts = [...new Set(state.sought.split(",").map((text) => text.trim()))].filter(Boolean);
  if (!texts.length) return update({ problem: "Type what to find first." });
  const searching = searchJob(texts);
  if (outcome(searching).value) return addMatches(searching);
  searching.owner.outcomes.delete(searching.key);
  update({ searching, problem: "", notice: "" });
}

// The model names each box by itself, so that a wrong match is plain to see.
function addMatches(searching) {
  const { regions, count } = state.sheet;
  const matches = outcome(searching).value.regions;
  const sought = `“${searching.item.texts.join(", ")}”`;
  const isListed = ({ query, score }) =>
    regions.some(({ match }) => match?.query === query && match.score === score);
  const added = matches
    .filter((each) => !isListed(each))
    .map(({ query, box, score }, index) => {
      const number = count + index + 1;
      return { id: `region-${number}`, number, drawn: { box }, match: { query, score } };
    });
  if (!added.length) {
    const notice = `Found nothing ${matches.length ? "new " : ""}for ${sought}.`;
    return update({ searching: null, notice });
  }
  const cut = matches.length === MOST_MATCHES ? " There may be more." : "";
  const notice = `Found ${counted(added.length, "thing")} for ${sought}.${cut}`;
  const sheet = { regions: [...regions, ...added], count: count + added.length };
  commit("searching", sheet, { searching: null, notice, problem: state.problem });
  if (!state.editing && !state.renaming && state.tab === "regions") {
    update({ region: null, following: added[0].id });
  }
}

export function ask() {
  const text = state.typed.trim();
  const limit = info()?.vqa?.limits.max_text_characters ?? Infinity;
  if (!text) return update({ problem: "Type a question first." });
  if ([...text].length > limit) {
    return update({ problem: `That question is too long. Keep it to ${limit} characters.` });
  }
  // The question keeps the shape that it was asked about, whatever becomes of the region.
  const region = regionWith(state.about);
  const about = region && { id: region.id, number: region.number, shape: readRegion(region).shape };
  const { questions } = state.sheet;
  const number = (questions.at(-1)?.number ?? 0) + 1;
  const question = { id: `question-${number}`, number, text, about, level: "question" };
  commit("asking a question", { questions: [...questions, question] }, { typed: "" });
  selectQuestion(question.id);
  // On a phone the keyboard would cover the answer.
  if (matchMedia("(pointer: coarse)").matches) update({ focus: `${question.id}-select` });
}

export const selectQuestion = (id) =>
  update({ question: id, compared: "question", following: id, pinned: null });

export const chooseLevel = (id, level) =>
  commit("changing the level", { questions: changed(state.sheet.questions, id, { level }) });

export function removeQuestion(id) {
  const questions = state.sheet.questions.filter((each) => each.id !== id);
  commit(
    "removing a question",
    { questions },
    { notice: "Removed the question.", focus: "tab-questions" },
  );
}

export const showTab = (tab) =>
  update({
    tab,
    pinned: null,
    peeked: null,
    problem: "",
    notice: "",
    following: `${tab}-start`,
    focus: `tab-${tab}`,
  });

export const configure = (changes) =>
  update({ settings: { ...state.settings, ...changes }, pinned: null, peeked: null });

// Stopping one step of a region starts its next, so this goes on until nothing is left.
export function stop() {
  stopAll();
  for (let jobs; (jobs = pendingJobs()).length;) {
    for (const each of jobs) file(each, { error: { reason: "STOPPED", message: "" } });
  }
  update({ notice: "Stopped." });
}

export function signIn(token) {
  if (!/^[!-~]+$/.test(token.trim()))
    return update({ problem: "That is not this server's token." });
  setToken(token.trim());
  update({ locked: false });
  retryAll();
}

export function onSettled(jobs) {
  const [first] = jobs;
  const failure = failureOf(...jobs);
  if (failure?.error.reason === "UNAUTHENTICATED") {
    if (!state.locked) update({ locked: true, focus: "token" });
  } else if (first.route === "preview") {
    if (failure) return abandon(failure.error.reason === "STOPPED" ? "" : sentence(failure));
    onOpened(first.owner);
    announce(`Opened ${first.owner.name}.`);
  } else if (failure) {
    if (first.owner !== state.server && first.doing) announce(sentence(failure));
  } else if (first.route === "describe") {
    addFound(first);
  } else if (first.route === "find") {
    addMatches(first);
  } else if (first.label) {
    const each = jobs.map((one) => spokenResult(one, outcome(one).value));
    announce(each.length > MOST_SPOKEN ? `${each.length} captions are ready.` : each.join(" "));
  }
}
