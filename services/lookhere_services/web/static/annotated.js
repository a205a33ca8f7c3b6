// The results as one picture: the photo in its own pixels, with its outlines, over lines of text.

import { fullSizeUrl } from "./api.js";
import { colourOf, inkOn } from "./colours.js";
import { outcome } from "./jobs.js";
import {
  otherPhrasesOf,
  overallJob,
  phrasesOf,
  picture,
  readQuestion,
  readRegion,
  readStory,
} from "./results.js";
import { anchorOf, boundsOf, clamp, pathOf } from "./shapes.js";
import { state } from "./state.js";
import { percent } from "./words.js";

// Marks and text are laid out for a photo of SIDE pixels, and grow with a larger one.
const [SIDE, LEAST_WIDTH, MARGIN, LINE, RADIUS] = [1000, 900, 28, 40, 15];
const [INK, PAPER] = ["#1d1b18", "#fff"];

export async function annotatedPhoto() {
  const size = picture();
  const regions = state.sheet.regions.map(readRegion);
  const questions = state.sheet.questions.map(readQuestion);
  const overall = outcome(overallJob()).value;
  const lines = linesOf(overall, regions, questions);
  const photo = await sharpest(size);
  const scale = Math.max(1, Math.max(size.width, size.height) / SIDE);
  const canvas = new OffscreenCanvas(
    Math.max(size.width, LEAST_WIDTH * scale),
    size.height + scale * (2 * MARGIN + LINE * lines.length),
  );
  const pen = new Pen(canvas, size, scale);
  pen.drawPhoto(photo);
  const phrases = regions.length ? regions.flatMap(otherPhrasesOf) : phrasesOf(overall);
  const labelled = [
    ...phrases.map(({ text, box }) => ({ text, shape: { box } })),
    ...questions
      .filter(({ evidence }) => evidence)
      .map(({ text, evidence, answer }) => ({ text, shape: evidence, isUnsure: !answer.sure })),
  ];
  for (const { number, shape, isUnsure } of regions) pen.outline(shape, colourOf(number), isUnsure);
  for (const { shape, isUnsure } of labelled) pen.outline(shape, PAPER, isUnsure);
  for (const { text, shape } of labelled) pen.label(text, shape);
  for (const { number, shape } of regions) pen.mark(number, shape);
  lines.forEach((line, row) => pen.write(line, row));
  return canvas.convertToBlob();
}

// The page holds a copy that fits a screen, which must also do while the server is away.
async function sharpest(size) {
  const shown = await decoded(size.url);
  if (shown.naturalWidth === size.width) return shown;
  return fullSizeUrl(state.sheet.photo).then(decoded, () => shown);
}

async function decoded(src) {
  const image = Object.assign(new Image(), { src });
  await image.decode();
  return image;
}

// Each is { text }, with a `number` if it is a region's.
function linesOf(overall, regions, questions) {
  const joined = (...parts) => parts.filter(Boolean).join(": ");
  const ofRegion = ({ number, name, confidence, isUnsure, caption }) => {
    const sureness = `${isUnsure ? "?" : ""}${confidence ? ` (${percent(confidence)})` : ""}`;
    return { number, text: joined(name && name + sureness, caption?.text) };
  };
  const ofQuestion = ({ text, answer }) => {
    const said = answer && `${answer.answer}${answer.sure ? "" : " (unsure)"}`;
    return { text: `${text} → ${joined(said, answer?.caption)}` };
  };
  const sentence = readStory().caption?.text;
  return [
    { text: overall?.text ?? "" },
    ...regions.map(ofRegion),
    ...(sentence ? [{ text: `In one sentence: ${sentence}` }] : []),
    ...questions.map(ofQuestion),
  ];
}

// Takes shapes in the photo's pixels, and draws in the units of the layout.
class Pen {
  constructor(canvas, size, scale) {
    Object.assign(this, { size, scale, context: canvas.getContext("2d") });
    [this.width, this.height] = [size.width / scale, size.height / scale];
    this.rightEdge = canvas.width / scale;
    this.with({ fillStyle: PAPER }).fillRect(0, 0, canvas.width, canvas.height);
    this.with({ textBaseline: "middle", lineJoin: "round" }).scale(scale, scale);
  }

  with(style) {
    return Object.assign(this.context, style);
  }

  drawPhoto(image) {
    this.context.drawImage(image, 0, 0, this.width, this.height);
  }

  outline(shape, colour, isDashed = false) {
    const path = new Path2D();
    path.addPath(new Path2D(pathOf(shape, this.size)), new DOMMatrix().scale(1 / this.scale));
    this.context.setLineDash(isDashed ? [9, 7] : []);
    this.with({ strokeStyle: "#0009", lineWidth: 5 }).stroke(path); // for a light photo
    this.with({ strokeStyle: colour, lineWidth: 3 }).stroke(path);
  }

  label(text, shape) {
    const { x, y } = boundsOf(shape, this.size);
    const context = this.with({ font: "15px sans-serif", textAlign: "left" });
    const width = Math.min(context.measureText(text).width + 8, this.width);
    const left = clamp(x / this.scale, 0, this.width - width);
    const top = clamp(y / this.scale, 0, this.height - 20);
    this.with({ fillStyle: PAPER }).fillRect(left, top, width, 20);
    this.with({ fillStyle: INK }).fillText(text, left + 4, top + 11, width - 8);
  }

  mark(number, shape) {
    const { x, y } = anchorOf(shape, this.size);
    const inside = (value, side) => clamp(value / this.scale, RADIUS, side - RADIUS);
    this.disc(number, inside(x, this.width), inside(y, this.height));
  }

  write({ number, text }, row) {
    const y = this.height + MARGIN + LINE * (row + 0.5);
    const left = MARGIN + (number ? 3 * RADIUS : 0);
    if (number) this.disc(number, MARGIN + RADIUS, y);
    const context = this.with({ fillStyle: INK, font: "22px sans-serif", textAlign: "left" });
    context.fillText(text, left, y, this.rightEdge - left - MARGIN);
  }

  disc(number, x, y) {
    const colour = colourOf(number);
    this.context.beginPath();
    this.context.arc(x, y, RADIUS, 0, 2 * Math.PI);
    this.with({ fillStyle: colour }).fill();
    const style = { fillStyle: inkOn(colour), font: "bold 17px sans-serif", textAlign: "center" };
    this.with(style).fillText(number, x, y + 1);
  }
}
