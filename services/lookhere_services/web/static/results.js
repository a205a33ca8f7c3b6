// What the state asks of the models, and what has come back. Nothing here changes the state.

import { isSettled, job, outcome } from "./jobs.js";
import { STRENGTHS, spelled } from "./words.js";
import { boundsOf, overlap } from "./shapes.js";
import { questionWith, regionWith, state } from "./state.js";

export const SURE = 0.6; // as on the command line
const SMALL = 0.25; // of the photo's longer side: what the captioner zooms on
const SAME_THING = 0.85; // the overlap of two outlines' boxes
const USUAL_LIMIT = 64 * 2 ** 20;
const LEAST_SHOWN = 0.01;
export const MOST_MATCHES = 12; // of one search. Each is then captioned

export const infoJob = () => job(state.server, "info", {}, "Connecting");
export const samplesJob = () => job(state.server, "samples", {});
export const settingsJob = () => job(state.server, "settings", {});
export const info = () => outcome(infoJob()).value;
export const can = (ability, model = "captioner") =>
  Boolean(info()?.[model]?.abilities.includes(ability));

export function previewJob(photo = state.sheet.photo) {
  const limit = Number(info()?.captioner?.limits.max_image_bytes ?? USUAL_LIMIT);
  return photo && { ...job(photo, "preview", { limit }, `Opening ${photo.name}`), key: "preview" };
}

// { url, thumbnail, width, height } once the photo has opened. The size is the original's.
export const picture = () => outcome(previewJob()).value;
const isReady = () => picture() && isSettled(infoJob());

export function policies() {
  const { policies: kinds = [], default_policy: usual = "" } = info()?.captioner ?? {};
  const [, usualKind, usualAmount] = usual.match(/^(.*?)(?:-([\d.,]+))?$/);
  const listed = kinds.map((kind) => {
    const isUsual = kind === usualKind;
    const amount =
      state.settings.strengths[kind] ?? (isUsual ? usualAmount : STRENGTHS[kind]?.usual);
    const name = spelled(kind, amount);
    const inUse = kind === (state.settings.policy || usualKind);
    // The model's default goes unnamed, so that every view shares one caption for it.
    return { kind, amount, name, isUsual, inUse, sent: name === usual ? undefined : name };
  });
  return listed.reverse().sort((one, other) => other.isUsual - one.isUsual);
}

export const policyInUse = () => policies().find((each) => each.inUse)?.sent;

function target(shapes, { policy, name, settings = state.settings }) {
  const instruction = (can("instruct") && settings.instruction) || undefined;
  return {
    regions: shapes,
    name,
    // With a name and no policy, the service would not use the model's default.
    policy: policy ?? (name && info()?.captioner?.default_policy),
    decoding: instruction && { instruction },
    zoom: (can("zoom") && settings.zoom && shapes.length === 1 && isSmall(shapes[0])) || undefined,
    ground: (can("ground") && settings.ground) || undefined,
    return_attention: true,
  };
}

function isSmall(shape) {
  if (!shape.box && !shape.mask) return false;
  const [box, photo] = [boundsOf(shape, picture()), picture()];
  return Math.max(box.width, box.height) <= SMALL * Math.max(photo.width, photo.height);
}

export function captionJob(shapes, label, options = {}) {
  if (!isReady()) return null;
  const item = { ...target(shapes, options), in_order: options.inOrder };
  return job(state.sheet.photo, "caption", item, item.zoom ? "Zooming in" : "Captioning", label);
}

export const overallJob = () => captionJob([], "The whole photo");

export function describeJob() {
  const { settings, sheet } = state;
  // The finder's things are named before they are captioned, so a zoom would only cost time.
  const like = { ...target([], {}), zoom: can("zoom") && settings.zoom && !can("find") };
  return { ...job(sheet.photo, "describe", { like }, "Finding everything in the photo"), settings };
}

export const searchJob = (texts) =>
  job(state.sheet.photo, "find", { texts, max_regions: MOST_MATCHES }, "Searching the photo");

// What describing found that is not in the list; undefined until it has found anything.
export function unlisted(describing) {
  const things = outcome(describing).value?.regions;
  if (!things) return undefined;
  const regions = state.sheet.regions.map(readRegion);
  const bounds = (shape) => boundsOf(shape, picture());
  const isListed = ({ box, mask }) =>
    regions.some(({ found, shape }) =>
      found
        ? found === JSON.stringify(box)
        : shape.mask && overlap(bounds(shape), bounds({ mask })) > SAME_THING,
    );
  return things.filter((each) => !isListed(each));
}

// The segmenter reads the photo while the user does, so that the first click is quick.
function warmingJob() {
  const isIdle = can("segment") && state.settings.outline && outcome(overallJob()).value;
  return isIdle && job(state.sheet.photo, "warm", {});
}

// The first of `jobs` that failed, with its error.
export function failureOf(...jobs) {
  const failed = jobs.find((each) => outcome(each).error);
  return failed && { job: failed, error: outcome(failed).error };
}

const worthShowing = (alternatives = []) =>
  alternatives.filter((each) => each.confidence >= LEAST_SHOWN);

// A region as it is shown. Its name is the default policy's, whichever policy captions it.
export function readRegion(region) {
  const label = `Region ${region.number}`;
  const outlining = region.outlined
    ? job(state.sheet.photo, "segment", region.drawn, "Outlining")
    : null;
  const mask = outcome(outlining).value?.mask;
  const shape = mask ? { mask } : region.drawn;
  const isShaped = !outlining || isSettled(outlining);
  const options = { policy: policyInUse(), name: region.name };
  const naming = isShaped ? captionJob([shape], label) : null;
  const captioning = isShaped ? captionJob([shape], label, options) : null;
  const named = outcome(naming).value;
  const confidence = region.name ? undefined : named?.name_confidence;
  const first = named?.name ? [{ text: named.name, confidence: named.name_confidence }] : [];
  const name = region.name || named?.name;
  return {
    ...region,
    label,
    shape,
    isShaped,
    name,
    isRenamed: Boolean(region.name),
    confidence,
    isUnsure: confidence < SURE,
    alternatives: worthShowing([...first, ...(named?.name_alternatives ?? [])])
      .filter((each) => each.text !== name)
      .slice(0, 3),
    caption: outcome(captioning).value,
    failure: failureOf(captioning, naming),
    outlineFailure: failureOf(outlining),
    jobs: [outlining, naming, captioning],
  };
}

// `answer` is the reply of /v1/ask, and `shape` the chosen one of the answerer's maps.
export function readQuestion(question) {
  const { photo } = state.sheet;
  const regions = question.about && [question.about.shape];
  const asking = isReady()
    ? job(photo, "ask", { question: question.text, regions }, "Answering", "Answer")
    : null;
  const answer = outcome(asking).value;
  const mapping = answer && job(photo, "answer", { text: question.text, regions }, "Answering");
  const levels = outcome(mapping).value?.levels ?? [];
  const level = levels.find((each) => each.level === question.level) ?? levels.at(-1);
  return {
    ...question,
    isRegionGone: Boolean(question.about) && !regionWith(question.about.id),
    answer,
    evidence: answer?.box && (answer.mask ? { mask: answer.mask } : { box: answer.box }),
    levels,
    level: level?.level,
    shape: level && { map: level.image },
    alternatives: worthShowing(answer?.alternatives),
    failure: failureOf(asking, mapping),
    jobs: [asking, mapping],
  };
}

export function readStory() {
  const regions = state.sheet.story.map((id) => readRegion(regionWith(id)));
  const canTell = regions.length > 1 && regions.every((each) => each.isShaped);
  const shapes = regions.map((each) => each.shape);
  const telling = canTell ? captionJob(shapes, "In one sentence", { inOrder: true }) : null;
  const told = outcome(telling).value;
  const isNamed = regions.every((region) => !region.isRenamed || region.caption || region.failure);
  const caption = told && isNamed ? withOwnNames(told, regions) : undefined;
  return { regions, caption, failure: failureOf(telling), jobs: [telling] };
}

// A sentence as { text, pieces }. A piece that speaks of a region has that region's number.
function withOwnNames({ text, spans }, regions) {
  const pieces = [];
  let at = 0;
  for (const { region: index, start, end } of spans) {
    const region = regions[index];
    const phrase = region.isRenamed ? ownPhrase(region) : cut(text, start, end);
    pieces.push({ text: cut(text, at, start) }, { text: phrase, number: region.number });
    at = end;
  }
  pieces.push({ text: cut(text, at) });
  return { text: pieces.map((piece) => piece.text).join(""), pieces };
}

// The region's own caption has its name with the right article: "an owl", "a pair of scissors".
function ownPhrase({ name, caption }) {
  const [span] = caption?.spans ?? [];
  return span ? cut(caption.text, span.start, span.end) : name;
}

// Each phrase of a grounded caption, with its box.
export const phrasesOf = ({ text, spans = [] } = {}) =>
  spans
    .filter(({ bbox }) => bbox)
    .map(({ start, end, bbox }) => ({ text: cut(text, start, end), box: bbox }));

// Those of a region's caption, but for the one that names it, which has the region's own outline.
export const otherPhrasesOf = ({ caption }) => phrasesOf(caption).slice(caption?.name ? 1 : 0);

// Spans count code points.
const cut = (text, start, end) => [...text].slice(start, end).join("");

// The selected region or question, captioned under every policy.
export function readComparison() {
  const [region, question] = [regionWith(state.region), questionWith(state.question)];
  const isOfQuestion = question && (state.compared === "question" || !region);
  const subject = isOfQuestion ? readQuestion(question) : region && readRegion(region);
  const shape = subject?.isShaped === false ? null : subject?.shape;
  const rows = policies().map((policy) => {
    const options = { policy: policy.sent, name: isOfQuestion ? undefined : region?.name };
    const each = shape ? captionJob([shape], policy.name, options) : null;
    return { ...policy, job: each, caption: outcome(each).value, failure: failureOf(each) };
  });
  return { subject, isOfQuestion, rows, jobs: rows.map((row) => row.job) };
}

export function wantedJobs() {
  const { sheet, describing, searching, tab } = state;
  const jobs = [previewJob(), infoJob(), samplesJob(), settingsJob()];
  if (picture()) {
    const read = [
      ...sheet.regions.map(readRegion),
      ...sheet.questions.map(readQuestion),
      readStory(),
    ];
    if (tab === "advanced") read.push(readComparison());
    if (describing?.owner === sheet.photo) jobs.push(describing);
    if (searching?.owner === sheet.photo) jobs.push(searching);
    jobs.push(...read.flatMap((each) => each.jobs), overallJob(), warmingJob());
  }
  return jobs.filter(Boolean);
}

export const pendingJobs = () => wantedJobs().filter((each) => each.doing && !isSettled(each));
