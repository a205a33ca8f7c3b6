// The page's explanations, and its errors as plain sentences.

export const POLICY_HELP = {
  named: "Names the thing first, then describes it.",
  tapered: "Looks only there for the first words, then partly.",
  limited: "Looks only there for the first words, then freely.",
  additive: "Mixes the region into its own attention throughout.",
  schedule: "Your own: the region's share of each word, from 0 to 1. The last repeats.",
  unlimited: "Looks only there, for every word.",
  "self-attending": "Ignores the region: the ordinary caption.",
};

export const STRENGTHS = {
  tapered: { name: "Steps", max: 16, step: 1, usual: 4 },
  limited: { name: "Steps", max: 16, step: 1, usual: 6 },
  additive: { name: "Weight", max: 10, step: 0.5, usual: 3 },
  schedule: { name: "Shares", usual: "1,1,0.5" },
};

export const LEVEL_HELP = {
  word: "A first, broad look, as it reads each word.",
  phrase: "The things that the question names.",
  question: "Where it finds the answer.",
};

export const NO_SEGMENTER =
  "This server has no segmenter, so it cannot list or outline things by itself.";

const SERVICES = {
  answer: "The model that answers questions",
  ask: "The model that answers questions, or the captioner,",
  caption: "The captioner",
  describe: "The captioner or its segmenter",
  find: "The finder",
  segment: "The segmenter",
  info: "One of the models",
};

export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const spelled = (kind, amount) => (kind in STRENGTHS ? `${kind}-${amount}` : kind);

export function sentence({ job, error }) {
  const service = SERVICES[job.route] ?? "The server";
  const name = `“${job.owner.name}”`;
  const problem = error.message.replace(/\.$/, "");
  switch (error.reason) {
    case "STOPPED":
      return "Stopped before it finished.";
    case "OFFLINE":
      return "The server cannot be reached. Check your connection, and that it is running.";
    case "UNAVAILABLE":
      return `${service} is not answering. It may be down, or still starting.`;
    case "OVERLOADED":
      return `${service} is too busy just now.`;
    case "UNAUTHENTICATED":
      return "This server needs its token.";
    case "FORBIDDEN":
      return `The server refuses this page: ${problem}.`;
    case "UNREADABLE":
      return `${name} could not be read. It may have been moved or changed.`;
    case "REFUSED":
      return `${name} is too large for this server.`;
    case "INVALID_INPUT":
    case "LIMIT_EXCEEDED":
      if (error.field === "question")
        return `This cannot be answered: ${unaddressed(error, problem)}.`;
      if (error.field !== "image")
        return `${service} could not use this: ${unaddressed(error, problem)}.`;
      // What follows is the decoder's own wording.
      return `${name} ${problem.replace(/^is damaged.*/s, "is damaged, and cannot be opened")}.`;
    default:
      return `${service} failed on this. Its log has the cause.`;
  }
}

// The API's messages go on from a field's name, as in "prefix is too long".
function unaddressed({ field }, problem) {
  const subject = field
    .split(".")
    .at(-1)
    .replace(/\[\d+\]/, "")
    .replaceAll("_", " ");
  return /^(is|has|must|needs|takes|holds) /.test(problem) ? `the ${subject} ${problem}` : problem;
}

export function spokenResult({ label, route }, value) {
  if (route === "ask") {
    const doubt = value.sure ? "" : "perhaps ";
    return `${label}: ${doubt}${value.answer}, ${percent(value.confidence)} sure.`;
  }
  const name = value.name ? `${value.name}, ${percent(value.name_confidence ?? 0)} sure. ` : "";
  return `${label}: ${name}${value.text}.`;
}
