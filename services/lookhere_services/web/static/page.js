// Wires the controls to the API. Whatever a user or a model wrote is set as text, never as HTML.

import { Photo, call, setToken } from "./api.js";
import { Stage, drawPhoto } from "./stage.js";

const $ = (id) => document.getElementById(id);
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const percent = (share) => `${Math.round(100 * share)}%`;

const STRENGTHS = {
  tapered: { name: "Steps", max: 16, step: 1, value: 4 },
  limited: { name: "Steps", max: 16, step: 1, value: 6 },
  additive: { name: "Weight", max: 10, step: 0.5, value: 3 },
};

const stage = new Stage($("stage"), (drawn) => {
  $("answer-card").hidden = true;
  steer(drawn);
});
let info, photo, region, running, retry;

// One thing at a time: a new action cancels the one before it.
async function run(doing, action) {
  running?.abort();
  const { signal } = (running = new AbortController());
  $("error").textContent = "";
  $("status").textContent = doing;
  $("busy").hidden = false;
  try {
    await action(signal);
  } catch (error) {
    if (signal.aborted) return;
    $("error").textContent = error.message;
    if (error.reason === "UNAUTHENTICATED") {
      $("error").textContent = "This server needs its token.";
      retry = () => run(doing, action);
      $("sign-in").hidden = false;
      $("token").focus();
    }
    $("error").scrollIntoView({ block: "nearest" });
  }
  if (signal.aborted) return;
  $("status").textContent = "";
  $("busy").hidden = true;
}

async function loadInfo(signal) {
  if (info) return;
  info = await call("info", null, signal);
  const { policies, default_policy: usual } = info.captioner;
  $("policy").replaceChildren(...policies.map((kind) => new Option(kind)));
  const [, kind, amount] = usual.match(/^(.*?)(?:-([\d.]+))?$/);
  $("policy").value = kind;
  showStrength(amount);
}

function showStrength(amount) {
  const scale = STRENGTHS[$("policy").value];
  for (const id of ["strength", "strength-name", "strength-value"]) $(id).hidden = !scale;
  if (!scale) return;
  const { name, max, step, value } = scale;
  Object.assign($("strength"), { min: 0, max, step, value: amount ?? value });
  $("strength-name").textContent = name;
  $("strength-value").value = $("strength").value;
}

function openPhoto(file) {
  if (!file) return;
  run("Reading the photo…", async (signal) => {
    await loadInfo(signal);
    const limit = Number(info.captioner.limits.max_image_bytes);
    if (file.size > limit) throw new Error(`${file.name} is over the limit of ${limit} bytes.`);
    const chosen = await Photo.read(file);
    const preview = await call("preview", { data: chosen.data }, signal);
    const picture = element("img", { src: `data:image/jpeg;base64,${preview.jpeg}` });
    await picture.decode();
    signal.throwIfAborted();
    [photo, region] = [chosen, null];
    $("file-name").textContent = file.name;
    $("empty").hidden = $("answer-card").hidden = true;
    $("stage").hidden = $("tools").disabled = false;
    $("unforced").replaceChildren();
    stage.setPhoto(picture, preview);
    await caption(signal);
  });
}

function steer(wanted) {
  region = wanted;
  if (photo) run("Captioning…", caption);
}

async function caption(signal) {
  $("status").textContent = "Captioning…";
  $("steered").replaceChildren();
  const kind = $("policy").value;
  const policy = kind in STRENGTHS ? `${kind}-${$("strength").value}` : kind;
  const wanted = [[$("steered"), region && { regions: [region], policy }]];
  wanted.push([$("unforced"), !$("unforced").hasChildNodes() && {}]);
  const missing = wanted.filter(([, target]) => target);
  if (!missing.length) return;
  const targets = missing.map(([, target]) => ({ ...target, return_attention: true }));
  const captions = await photo.send("caption", { targets }, signal);
  missing.forEach(([place], index) => showCaption(place, captions[index]));
}

function showCaption(place, caption) {
  const { text, words, cut_off: cutOff } = caption;
  const spans = words.flatMap(({ word, attention }, index) => {
    const span = element("span", { className: "word", tabIndex: 0 }, word);
    span.onpointerenter = span.onfocus = () => stage.showAttention(attention);
    span.onpointerleave = span.onblur = () => stage.showAttention(null);
    return index && !/^[.,!?]$/.test(word) ? [" ", span] : [span];
  });
  place.replaceChildren(...(spans.length ? spans : [text]), cutOff ? "…" : "");
  if (!caption.name) return;
  const others = caption.name_alternatives.slice(0, 2).map((other) => `, or ${other.text}`);
  const sure = `${caption.name} (${percent(caption.name_confidence)} sure)${others.join("")}`;
  place.append(element("br"), element("small", { className: "faint" }, sure));
}

function ask(text) {
  run("Answering…", async (signal) => {
    if (!photo) throw new Error("Choose a photo first.");
    const [answer] = await photo.send("answer", { questions: [{ text }] }, signal);
    $("asked").textContent = text;
    $("answer").textContent = `${answer.text} (${percent(answer.confidence)})`;
    $("alternatives").textContent = answer.alternatives
      .map((other) => `or ${other.text} (${percent(other.confidence)})`)
      .join(", ");
    $("levels").replaceChildren($("levels").firstElementChild, ...answer.levels.map(levelChoice));
    $("answer-card").hidden = false;
    const { image } = answer.levels.find(({ level }) => level === "question");
    stage.clear(image);
    region = { map: image };
    await caption(signal);
  });
}

function levelChoice({ level, image }) {
  const height = Math.ceil((240 * stage.size.height) / stage.size.width);
  const canvas = element("canvas", { width: 240, height: Math.min(height, 480) });
  drawPhoto(canvas, stage.picture, image);
  const radio = element("input", { type: "radio", name: "level", checked: level === "question" });
  radio.onchange = () => {
    stage.clear(image);
    steer({ map: image });
  };
  return element("label", {}, canvas, radio, ` ${level}`);
}

$("file").onchange = () => openPhoto($("file").files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  openPhoto(event.dataTransfer.files[0]);
};
document.onpaste = (event) => openPhoto(event.clipboardData.files[0]);
$("tools").onchange = (event) => (stage.tool = event.target.value);
$("clear").onclick = () => {
  stage.clear();
  $("answer-card").hidden = true;
  steer(null);
};
$("policy").onchange = () => {
  showStrength();
  steer(region);
};
$("strength").oninput = () => ($("strength-value").value = $("strength").value);
$("strength").onchange = () => steer(region);
$("ask").onsubmit = (event) => {
  event.preventDefault();
  ask($("question").value);
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken($("token").value);
  $("sign-in").hidden = true;
  retry();
};

run("Connecting…", loadInfo);
