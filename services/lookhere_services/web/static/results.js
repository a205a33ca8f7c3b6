// What the state asks of the models, and what has come back. Nothing here changes the state.

import { isSettled, job, outcome } from "./jobs.js";
import { STRENGTHS, spelled, withArticle } from "./words.js";
import { boundsOf, overlap } from "./shapes.js";
import { questionWith, regionWith, state } from "./state.js";

const SURE = 0.6; // as on the command line
const SMALL = 0.25; // of the photo's longer side: what the captioner zooms on
const SAME_THING = 0.85; // the overlap of two outlines' boxes
const USUAL_LIMIT = 64 * 2 ** 20;
const LEAST_SHOWN = 0.01;

export const infoJob = () => job(state.server, "info", {}, "Connecting");
export const samplesJob = () => job(state.server, "samples", {});
export const info = () => outcome(infoJob()).value;
export const can = (ability, model = "captioner") =>
  Boolean(info()?.[model]?.abilities.includes(ability));

export function previewJob(photo = state.sheet.photo) {
  const limit = Number(info()?.captioner?.limits.max_image_bytes ?? USUAL_LIMIT);
  return photo && { ...job(photo, "preview", { limit }, `Opening ${photo.name}`), key: "preview" };
}

// { url, width, height } once the photo has opened. The size is the original's.
export const picture = () => outcome(previewJob()).value;
const isReady = () => picture() && isSettled(infoJob());

export function policies() {
  const { policies: kinds = [], default_policy: usual = "" } = info()?.captioner ?? {};
  const [, usualKind, usualAmount] = usual.match(/^(.*?)(?:-([\d.]+))?$/);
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
  const prefix = name && withArticle(name);
  const instruction = (can("instruct") && settings.instruction) || undefined;
  return {
    regions: shapes,
    policy,
    decoding: (prefix || instruction) && { prefix, instruction },
    zoom: (can("zoom") && settings.zoom && shapes.length === 1 && isSmall(shapes[0])) || undefined,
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
  const like = { ...target([], {}), zoom: can("zoom") && settings.zoom };
  return { ...job(sheet.photo, "describe", { like }, "Finding everything in the photo"), settings };
}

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

export function readQuestion(question) {
  const item = { text: question.text, regions: question.about && [question.about.shape] };
  const answering = isReady()
    ? job(state.sheet.photo, "answer", item, "Answering", "Answer")
    : null;
  const answer = outcome(answering).value;
  const level =
    answer?.levels.find((each) => each.level === question.level) ?? answer?.levels.at(-1);
  const shape = level && { map: level.image };
  const captioning = shape && captionJob([shape], "Where it looked", { policy: policyInUse() });
  return {
    ...question,
    answer,
    level: level?.level,
    shape,
    alternatives: worthShowing(answer?.alternatives),
    caption: outcome(captioning).value,
    failure: failureOf(answering, captioning),
    jobs: [answering, captioning],
  };
}

export function readStory() {
  const regions = state.sheet.story.map((id) => readRegion(regionWith(id)));
  const canTell = regions.length > 1 && regions.every((each) => each.isShaped);
  const shapes = regions.map((each) => each.shape);
  const telling = canTell ? captionJob(shapes, "In one sentence", { inOrder: true }) : null;
  return { regions, caption: outcome(telling).value, failure: failureOf(telling), jobs: [telling] };
}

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
  const { sheet, describing, tab } = state;
  const jobs = [previewJob(), infoJob(), samplesJob()];
  if (picture()) {
    const read = [
      ...sheet.regions.map(readRegion),
      ...sheet.questions.map(readQuestion),
      readStory(),
    ];
    if (tab === "advanced") read.push(readComparison());
    if (describing?.owner === sheet.photo) jobs.push(describing);
    jobs.push(...read.flatMap((each) => each.jobs), overallJob(), warmingJob());
  }
  return jobs.filter(Boolean);
}

export const pendingJobs = () => wantedJobs().filter((each) => each.doing && !isSettled(each));
