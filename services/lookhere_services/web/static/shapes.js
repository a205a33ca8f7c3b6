// Geometry of the API's regions: { point }, { box } and { mask }. Positions are in pixels of the
// original photo, whose `size` is passed in. A mask spans the photo, whatever its own size.

const PAINTED_SIDE = 512;
const BRUSH = 0.06; // of the photo's longer side
const LEAST_BOX = 0.02;
const POINT_SIDE = 0.16;
const ANCHOR_GRID = 48;

const longer = (size) => Math.max(size.width, size.height);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const brushWidth = (size) => BRUSH * longer(size);
export const strokePath = (points) => `M${points.map(({ x, y }) => `${x} ${y}`).join("L")}h0.01`;

function remembered(compute) {
  const known = new WeakMap();
  return (mask, size) => {
    if (!known.has(mask)) known.set(mask, compute(mask, size));
    return known.get(mask);
  };
}

// However thin the drag, it stays a box.
export function boxBetween(from, to, size) {
  const along = (axis, side) => {
    const length = Math.max(Math.abs(to[axis] - from[axis]), LEAST_BOX * side);
    return [clamp((from[axis] + to[axis] - length) / 2, 0, side - length), length];
  };
  const [[x, width], [y, height]] = [along("x", size.width), along("y", size.height)];
  return { x, y, width, height };
}

// Runs go down each column in turn, starting with zeros, and so do the cells.
const cellsOf = remembered(({ width, height, runs }) => {
  const cells = new Uint8Array(width * height);
  let at = 0;
  runs.forEach((length, index) => cells.fill(index % 2, at, (at += length)));
  return (x, y) => (x >= 0 && y >= 0 && x < width && y < height ? cells[x * height + y] : 0);
});

export function covers({ mask }, { x, y }, size) {
  const [across, down] = [mask.width / size.width, mask.height / size.height];
  return Boolean(cellsOf(mask)(Math.floor(x * across), Math.floor(y * down)));
}

// The same mask with a cell for each of the photo's pixels.
export function inPixels(mask, { width, height }) {
  const inside = cellsOf(mask);
  const firstPixel = (row) => Math.round((row * height) / mask.height);
  const runs = [0];
  for (let x = 0; x < width; x++) {
    const column = Math.floor(((x + 0.5) * mask.width) / width);
    for (let row = 0; row < mask.height; row++) {
      const length = firstPixel(row + 1) - firstPixel(row);
      if (length && inside(column, row) === runs.length % 2) runs.push(0);
      runs[runs.length - 1] += length;
    }
  }
  return { width, height, runs };
}

export const areaOf = ({ mask }) =>
  mask.runs.reduce((sum, length, index) => sum + (index % 2) * length, 0) /
  mask.width /
  mask.height;

const maskBounds = remembered(({ width, height, runs }, size) => {
  let [left, top, right, bottom, at] = [width, height, 0, 0, 0];
  runs.forEach((length, index) => {
    const [first, last] = [at, (at += length) - 1];
    if (index % 2 === 0 || !length) return;
    const wraps = Math.floor(first / height) < Math.floor(last / height);
    left = Math.min(left, Math.floor(first / height));
    right = Math.floor(last / height) + 1;
    top = Math.min(top, wraps ? 0 : first % height);
    bottom = Math.max(bottom, wraps ? height : (last % height) + 1);
  });
  const [across, down] = [size.width / width, size.height / height];
  const [x, y] = [left * across, top * down];
  return { x, y, width: Math.max(right * across - x, 0), height: Math.max(bottom * down - y, 0) };
});

export function boundsOf({ point, box, mask }, size) {
  if (!point) return box ?? maskBounds(mask, size);
  const side = POINT_SIDE * longer(size);
  return { x: point.x - side / 2, y: point.y - side / 2, width: side, height: side };
}

// Intersection over union, of two boxes.
export function overlap(one, other) {
  const along = (axis, side) =>
    Math.min(one[axis] + one[side], other[axis] + other[side]) - Math.max(one[axis], other[axis]);
  const shared = Math.max(along("x", "width"), 0) * Math.max(along("y", "height"), 0);
  return shared / (one.width * one.height + other.width * other.height - shared);
}

// Walks each border with the inside on its right, through the middles of the cells' edges.
const maskPath = remembered((mask, size) => {
  const [inside, walked, loops] = [cellsOf(mask), new Set(), []];
  const [across, down] = [size.width / mask.width, size.height / mask.height];
  const walk = (x, y) => {
    const points = [];
    for (let [dx, dy] = [1, 0]; dx !== 1 || !walked.has(x * mask.height + y);) {
      if (dx === 1) walked.add(x * mask.height + y);
      const middle = [(x + (1 + dy) / 2) * across, (y + (1 - dx) / 2) * down];
      points.push(middle.map((value) => value.toFixed(1)).join(" "));
      if (!inside(x + dx, y + dy)) [dx, dy] = [-dy, dx];
      else if (!inside(x + dx + dy, y + dy - dx)) [x, y] = [x + dx, y + dy];
      else [x, y, dx, dy] = [x + dx + dy, y + dy - dx, dy, -dx];
    }
    return `M${points.join("L")}Z`;
  };
  for (let x = 0; x < mask.width; x++) {
    for (let y = 0; y < mask.height; y++) {
      const isTop = inside(x, y) && !inside(x, y - 1);
      if (isTop && !walked.has(x * mask.height + y)) loops.push(walk(x, y));
    }
  }
  return loops.join("");
});

// As SVG path data, to be filled by the even-odd rule.
export function pathOf({ point, box, mask }, size) {
  if (mask) return maskPath(mask, size);
  if (box) return `M${box.x} ${box.y}h${box.width}v${box.height}h${-box.width}Z`;
  const r = brushWidth(size) / 2;
  return `M${point.x - r} ${point.y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0Z`;
}

// The spot deepest inside a mask, found by peeling a coarse grid. Its centre may lie outside it.
const maskAnchor = remembered((mask, size) => {
  const box = maskBounds(mask, size);
  const stride = ANCHOR_GRID + 1; // a spare column keeps the rows apart
  const spot = (cell) => ({
    x: box.x + (((cell % stride) + 0.5) / ANCHOR_GRID) * box.width,
    y: box.y + ((Math.floor(cell / stride) + 0.5) / ANCHOR_GRID) * box.height,
  });
  const grid = [...Array(stride * ANCHOR_GRID).keys()];
  let cells = grid.filter(
    (cell) => cell % stride < ANCHOR_GRID && covers({ mask }, spot(cell), size),
  );
  for (;;) {
    const left = new Set(cells);
    const inner = cells.filter((cell) =>
      [1, -1, stride, -stride].every((to) => left.has(cell + to)),
    );
    if (!inner.length) return spot(cells[cells.length >> 1] ?? 0);
    cells = inner;
  }
});

// Where a region's number goes: on a large mask, and else at the top, so as not to hide it.
export function anchorOf(shape, size) {
  if (shape.point) return { x: shape.point.x, y: shape.point.y - brushWidth(size) / 2 };
  const box = boundsOf(shape, size);
  if (shape.mask && Math.min(box.width, box.height) > 0.12 * longer(size)) {
    return maskAnchor(shape.mask, size);
  }
  return { x: box.x + box.width / 2, y: box.y };
}

// `shape`, if there is one, with a stroke added or rubbed out. Null if nothing is left.
export function painted(shape, points, erases, size) {
  const scale = PAINTED_SIDE / longer(size);
  const { width, height } = shape?.mask ?? {
    width: Math.ceil(size.width * scale),
    height: Math.ceil(size.height * scale),
  };
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.scale(width / size.width, height / size.height);
  if (shape) context.fill(new Path2D(pathOf(shape, size)), "evenodd");
  context.globalCompositeOperation = erases ? "destination-out" : "source-over";
  Object.assign(context, { lineWidth: brushWidth(size), lineCap: "round", lineJoin: "round" });
  context.stroke(new Path2D(strokePath(points)));
  const { data } = context.getImageData(0, 0, width, height);
  const runs = [0];
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) {
      if (Number(data[4 * (y * width + x) + 3] > 127) === runs.length % 2) runs.push(0);
      runs[runs.length - 1]++;
    }
  }
  return runs.length > 1 ? { mask: { width, height, runs } } : null;
}
