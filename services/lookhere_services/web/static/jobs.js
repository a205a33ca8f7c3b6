// Runs the jobs that the state calls for. An outcome is filed under the request that it answers,
// so a late reply cannot land in the wrong place, and going back to an earlier request is free.

import { Failure, send, takesList } from "./api.js";
import { state, update } from "./state.js";

const BATCH = 32;
const running = new Set(); // of { jobs, controller, started }
const digests = new WeakMap();

// `owner` is the photo or the server. `doing` is shown meanwhile, and `label` is said with the result.
export function job(owner, route, item, doing, label) {
  return { owner, route, item, doing, label, key: route + JSON.stringify(item, shortened) };
}

// Masks and maps are long and never change, so a digest stands for each in a key.
// Keys are stored with their results: a change to their form needs a new version in storage.js.
function shortened(_, value) {
  if (!value?.runs && !value?.weights) return value;
  if (!digests.has(value)) digests.set(value, fnv1a(JSON.stringify(value)));
  return digests.get(value);
}

// The browser's own digests are asynchronous, and missing on a page served over plain HTTP.
function fnv1a(text) {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash.toString(36);
}

// { value }, { error }, or neither while the job waits or runs.
export const outcome = (each) => each?.owner.outcomes.get(each.key) ?? {};
export const isSettled = (each) => Boolean(each?.owner.outcomes.has(each.key));
export const file = (each, result) => each.owner.outcomes.set(each.key, result);
const same = (one) => (other) => one.owner === other.owner && one.key === other.key;

// Starts what is wanted, and drops a request only once none of its jobs is wanted any more.
export function run(wanted, onSettled) {
  for (const request of running) {
    if (!request.jobs.some((each) => wanted.some(same(each)))) end(request);
  }
  const taken = [...running].flatMap((request) => request.jobs);
  const batches = [];
  for (const each of wanted) {
    if (isSettled(each) || taken.some(same(each))) continue;
    taken.push(each);
    const fits = (batch) => batch[0].route === each.route && batch.length < BATCH;
    const batch = takesList(each.route) && batches.find(fits);
    if (batch) batch.push(each);
    else batches.push([each]);
  }
  for (const jobs of batches) start(jobs, onSettled);
}

async function start(jobs, onSettled) {
  const request = { jobs, onSettled, controller: new AbortController(), started: Date.now() };
  const [{ route, owner }] = jobs;
  running.add(request);
  const items = jobs.map((each) => each.item);
  const results = await send(route, owner, items, request.controller.signal).catch((error) =>
    jobs.map(() => ({ error })),
  );
  if (running.has(request)) settle(request, results);
}

function end(request) {
  running.delete(request);
  request.controller.abort();
}

function settle(request, results) {
  end(request);
  request.jobs.forEach((each, index) => file(each, results[index]));
  request.onSettled(request.jobs);
  update({ waited: waited() });
}

export function stopAll() {
  const error = new Failure({ reason: "STOPPED" });
  for (const request of [...running])
    settle(
      request,
      request.jobs.map(() => ({ error })),
    );
}

// What failed is forgotten, and so runs again if it is still wanted.
export function retryAll() {
  for (const { outcomes } of [state.server, state.sheet.photo].filter(Boolean)) {
    for (const [key, { error }] of outcomes) if (error) outcomes.delete(key);
  }
  update({ problem: "", notice: "" });
}

function waited() {
  const starts = [...running].filter(({ jobs }) => jobs[0].doing).map(({ started }) => started);
  return starts.length ? Math.floor((Date.now() - Math.min(...starts)) / 1000) : 0;
}

export function tick() {
  if (waited() !== state.waited) update({ waited: waited() });
}
