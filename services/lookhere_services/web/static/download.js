// The results as files.

import { annotatedPhoto } from "./annotated.js";
import { outcome } from "./jobs.js";
import {
  overallJob,
  pendingJobs,
  phrasesOf,
  picture,
  readQuestion,
  readRegion,
  readStory,
} from "./results.js";
import { boundsOf, inPixels } from "./shapes.js";
import { state, update } from "./state.js";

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

function shapeRecord(shape) {
  if (shape.point) return { point: rounded([shape.point.x, shape.point.y]) };
  const { x, y, width, height } = boundsOf(shape, picture());
  const mask = shape.mask && inPixels(shape.mask, picture());
  return {
    bbox: rounded([x, y, width, height]),
    mask: mask && { size: [mask.height, mask.width], counts: mask.runs },
  };
}

const evidenceRecord = ({ name, box, mask }) => ({
  name: name || null,
  ...shapeRecord(mask ? { mask } : { box }),
});

function phraseRecords(caption) {
  const phrases = phrasesOf(caption).map(({ text, box }) => ({ text, ...shapeRecord({ box }) }));
  return phrases.length ? phrases : undefined;
}

const regionRecord = ({ number, shape, name, confidence, caption, match }) => ({
  number,
  name: name || null,
  name_confidence: confidence ?? null,
  caption: caption?.text ?? null,
  phrases: phraseRecords(caption),
  ...match,
  ...shapeRecord(shape),
});

export function downloadJson() {
  const { photo, regions, questions } = state.sheet;
  const story = readStory();
  const content = {
    file: photo.name,
    width: picture().width,
    height: picture().height,
    caption: outcome(overallJob()).value?.text ?? null,
    phrases: phraseRecords(outcome(overallJob()).value),
    regions: regions.map(readRegion).map(regionRecord),
    sentence: story.caption && {
      text: story.caption.text,
      regions: story.regions.map((each) => each.number),
    },
    questions: questions.map(readQuestion).map(({ text, about, answer, level }) => ({
      question: text,
      region: about?.number,
      ...(about && shapeRecord(about.shape)),
      answer: answer?.answer ?? null,
      confidence: answer?.confidence ?? null,
      sure: answer?.sure ?? null,
      missing: answer?.missing || null,
      level,
      caption: answer?.caption || null,
      evidence: answer?.box ? evidenceRecord(answer) : null,
    })),
  };
  save(new Blob([JSON.stringify(content)], { type: "application/json" }), "json");
}

export const downloadPicture = async () => save(await annotatedPhoto(), "png");
