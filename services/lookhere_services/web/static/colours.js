// The colours of regions and of attention. They are those of lookhere/render.py.

// Okabe and Ito's, which stay distinct for colour-blind readers.
const COLOURS = ["#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2"];
const NEEDS_WHITE = "#0072B2";
// RGBA from the least attention to the most. It gains light, so a dark thing stands out too.
const HEAT = [
  [15, 15, 60, 130],
  [130, 40, 140, 120],
  [240, 110, 40, 130],
  [255, 240, 70, 150],
];
const pictures = new WeakMap();

export const HEAT_SCALE = HEAT.map(([red, green, blue]) => `rgb(${red} ${green} ${blue})`).join();
export const colourOf = (number) => COLOURS[(number - 1) % COLOURS.length];
export const inkOn = (colour) => (colour === NEEDS_WHITE ? "#fff" : "#000");
export const tinted = (number) => ({
  "--colour": colourOf(number),
  "--on-colour": inkOn(colourOf(number)),
});

// A pixel for each cell of an attention map, as a URL, to stretch over the photo.
export function heatUrl(attention) {
  if (!pictures.has(attention)) pictures.set(attention, drawHeat(attention));
  return pictures.get(attention);
}

function drawHeat({ width, height, weights }) {
  const low = weights.reduce((one, other) => Math.min(one, other));
  const high = weights.reduce((one, other) => Math.max(one, other));
  const isFlat = high - low <= 1e-6 * high; // rounding noise is no pattern
  const pixels = new ImageData(width, height);
  weights.forEach((weight, cell) => {
    const place = (isFlat ? 0.5 : (weight - low) / (high - low)) * (HEAT.length - 1);
    const stop = Math.min(Math.floor(place), HEAT.length - 2);
    const mixed = HEAT[stop].map((from, at) => from + (HEAT[stop + 1][at] - from) * (place - stop));
    pixels.data.set(mixed, 4 * cell);
  });
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas.toDataURL();
}
