// The results as files.

import { colourOf, inkOn } from "./colours.js";
import { outcome } from "./jobs.js";
import {
  overallJob,
  pendingJobs,
  picture,
  readQuestion,
  readRegion,
  readStory,
} from "./results.js";
import { anchorOf, boundsOf, clamp, pathOf } from "./shapes.js";
import { state, update } from "./state.js";
import { percent } from "./words.js";

const [SIDE, MARGIN, LINE, RADIUS] = [1200, 28, 40, 15];
const rounded = (values) => values.map((value) => Math.round(10 * value) / 10);

function save(blob, extension) {
  const name = `${state.sheet.photo.name.replace(/\.\w+$/, "")}-described.${extension}`;
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(blob),
    download: name,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  const lacks = pendingJobs().length ? ", without what is still on its way" : "";
  update({ notice: `Downloaded “${name}”${lacks}.` });
}

function regionRecord({ number, shape, name, confidence, caption }) {
  const { point, mask } = shape;
  const { x, y, width, height } = boundsOf(shape, picture());
  return {
    number,
    ...(point ? { point: rounded([point.x, point.y]) } : { bbox: rounded([x, y, width, height]) }),
    name: name || null,
    name_confidence: confidence ?? null,
    caption: caption?.text ?? null,
    mask: mask && { size: [mask.height, mask.width], counts: mask.runs },
  };
}

export function downloadJson() {
  const { photo, regions, questions } = state.sheet;
  const story = readStory();
  const content = {
    file: photo.name,
    width: picture().width,
    height: picture().height,
    caption: outcome(overallJob()).value?.text ?? null,
    regions: regions.map(readRegion).map(regionRecord),
    sentence: story.caption && {
      text: story.caption.text,
      regions: story.regions.map((each) => each.number),
    },
    questions: questions.map(readQuestion).map(({ text, about, answer, level, caption }) => ({
      question: text,
      region: about?.number,
      answer: answer?.text ?? null,
      confidence: answer?.confidence ?? null,
      level,
      caption: caption?.text ?? null,
    })),
  };
  save(new Blob([JSON.stringify(content)], { type: "application/json" }), "json");
}

function drawNumber(context, number, x, y) {
  context.beginPath();
  context.arc(x, y, RADIUS, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: colourOf(number) }).fill();
  Object.assign(context, {
    fillStyle: inkOn(colourOf(number)),
    font: "bold 17px sans-serif",
    textAlign: "center",
  });
  context.fillText(number, x, y + 1);
}

// The photo with its regions outlined, over a line for each.
export async function downloadPicture() {
  const [size, regions] = [picture(), state.sheet.regions.map(readRegion)];
  const overall = outcome(overallJob()).value?.text ?? "";
  const photo = Object.assign(new Image(), { src: size.url });
  await photo.decode();
  const scale = SIDE / Math.max(size.width, size.height);
  const [width, height] = [size.width * scale, size.height * scale];
  const canvas = new OffscreenCanvas(
    Math.max(width, SIDE * 0.75),
    height + 2 * MARGIN + LINE * (regions.length + 1),
  );
  const context = Object.assign(canvas.getContext("2d"), {
    fillStyle: "#fff",
    textBaseline: "middle",
  });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(photo, 0, 0, width, height);
  for (const { number, shape } of regions) {
    const path = new Path2D();
    path.addPath(new Path2D(pathOf(shape, size)), new DOMMatrix().scale(scale));
    Object.assign(context, {
      strokeStyle: colourOf(number),
      lineWidth: 3,
      lineJoin: "round",
    }).stroke(path);
  }
  const write = (text, left, row) => {
    Object.assign(context, { fillStyle: "#1d1b18", font: "22px sans-serif", textAlign: "left" });
    context.fillText(
      text,
      left,
      height + MARGIN + LINE * (row + 0.5),
      canvas.width - left - MARGIN,
    );
  };
  write(overall, MARGIN, 0);
  regions.forEach(({ number, shape, name, confidence, isUnsure, caption }, index) => {
    const { x, y } = anchorOf(shape, size);
    drawNumber(
      context,
      number,
      clamp(x * scale, RADIUS, width - RADIUS),
      clamp(y * scale, RADIUS, height - RADIUS),
    );
    drawNumber(context, number, MARGIN + RADIUS, height + MARGIN + LINE * (index + 1.5));
    const named =
      name && `${name}${isUnsure ? "?" : ""}${confidence ? ` (${percent(confidence)})` : ""}`;
    write([named, caption?.text].filter(Boolean).join(": "), MARGIN + 3 * RADIUS, index + 1);
  });
  save(await canvas.convertToBlob(), "png");
}
