// The photo, and the box, point or mask drawn on it. Positions are fractions of its sides.

const MASK_SIDE = 96;
const BRUSH_CELLS = 4;
const LEAST_BOX = 0.01;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value) => Math.min(Math.max(value, 0), 1);

function drawCells(context, width, height, colourAt) {
  const cells = new OffscreenCanvas(width, height);
  const pixels = new ImageData(width, height);
  for (let index = 0; index < width * height; index++) pixels.data.set(colourAt(index), 4 * index);
  cells.getContext("2d").putImageData(pixels, 0, 0);
  context.drawImage(cells, 0, 0, context.canvas.width, context.canvas.height);
}

// The photo, darkened where `attention` is low.
export function drawPhoto(canvas, picture, attention) {
  const context = canvas.getContext("2d");
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  if (attention) {
    const peak = Math.max(...attention.weights);
    const shade = (index) => [0, 0, 0, 215 * (1 - Math.sqrt(attention.weights[index] / peak))];
    drawCells(context, attention.width, attention.height, shade);
  }
  return context;
}

export class Stage {
  tool = "box";
  #cursor = { x: 0.5, y: 0.5 };
  #byKeyboard = false;
  #drawing = false;
  #shape = null;
  #attention = null;
  #resting = null;

  // `onRegion` gets each finished shape as the API's Region.
  constructor(canvas, onRegion) {
    this.canvas = canvas;
    this.onRegion = onRegion;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#follow(event);
      this.#start();
    });
    canvas.addEventListener("pointermove", (event) => this.#drawing && this.#follow(event));
    canvas.addEventListener("pointerup", () => this.#finish());
    canvas.addEventListener("pointercancel", () => this.clear());
    canvas.addEventListener("keydown", (event) => this.#onKey(event));
    canvas.addEventListener("blur", () => this.#draw());
  }

  // `size` is the original's, which the API's coordinates refer to.
  setPhoto(picture, size) {
    this.picture = picture;
    this.size = size;
    const scale = Math.max(1, 720 / Math.max(picture.width, picture.height));
    this.canvas.width = Math.round(picture.width * scale);
    this.canvas.height = Math.round(picture.height * scale);
    this.clear();
  }

  // `resting` is the attention to show while no word is pointed at.
  clear(resting = null) {
    this.#shape = null;
    this.#drawing = false;
    this.#resting = resting;
    this.showAttention(null);
  }

  showAttention(attention) {
    this.#attention = attention;
    this.#draw();
  }

  #follow(event) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    this.#byKeyboard = false;
    this.#moveTo((event.clientX - left) / width, (event.clientY - top) / height);
  }

  #onKey(event) {
    if (event.key in ARROWS) {
      const [x, y] = ARROWS[event.key].map((sign) => sign * (event.shiftKey ? 0.1 : 0.02));
      this.#byKeyboard = true;
      this.#moveTo(this.#cursor.x + x, this.#cursor.y + y);
    } else if (event.key === "Enter" || event.key === " ") {
      this.#byKeyboard = true;
      const wasDrawing = this.#drawing;
      if (!wasDrawing) this.#start();
      if (wasDrawing || this.tool === "point") this.#finish();
    } else {
      return;
    }
    event.preventDefault();
  }

  #start() {
    const earlier = this.tool === "mask" && this.#shape?.cells;
    const cells = this.tool === "mask" && (earlier || new Uint8Array(MASK_SIDE ** 2));
    this.clear();
    this.#shape = { kind: this.tool, from: this.#cursor, to: this.#cursor, cells };
    this.#drawing = true;
    this.#moveTo(this.#cursor.x, this.#cursor.y);
  }

  #moveTo(x, y) {
    const before = this.#cursor;
    this.#cursor = { x: clamp(x), y: clamp(y) };
    if (this.#drawing) {
      this.#shape.to = this.#cursor;
      if (this.#shape.cells) this.#paint(before, this.#cursor);
    }
    this.#draw();
  }

  #paint(from, to) {
    const steps = Math.ceil((Math.hypot(to.x - from.x, to.y - from.y) * MASK_SIDE) / 2) || 1;
    for (let step = 1; step <= steps; step++) {
      const [x, y] = ["x", "y"].map((k) => (from[k] + ((to[k] - from[k]) * step) / steps) * MASK_SIDE);
      this.#shape.cells.forEach((_, index, cells) => {
        const [column, row] = [index % MASK_SIDE, Math.floor(index / MASK_SIDE)];
        if (Math.hypot(column + 0.5 - x, row + 0.5 - y) <= BRUSH_CELLS) cells[index] = 1;
      });
    }
  }

  #finish() {
    if (!this.#drawing) return;
    this.#drawing = false;
    const { kind, from, to } = this.#shape;
    // A click with the box tool means that spot.
    if (kind === "box" && Math.min(Math.abs(to.x - from.x), Math.abs(to.y - from.y)) < LEAST_BOX) {
      this.#shape.kind = "point";
    }
    this.#draw();
    this.onRegion(this.#region(this.size));
  }

  #region({ width, height }) {
    const { kind, from, to, cells } = this.#shape;
    if (kind === "point") return { point: { x: to.x * width, y: to.y * height } };
    if (kind === "mask") return { mask: { width: MASK_SIDE, height: MASK_SIDE, runs: runs(cells) } };
    return {
      box: {
        x: Math.min(from.x, to.x) * width,
        y: Math.min(from.y, to.y) * height,
        width: Math.abs(to.x - from.x) * width,
        height: Math.abs(to.y - from.y) * height,
      },
    };
  }

  #draw() {
    if (!this.picture) return;
    const context = drawPhoto(this.canvas, this.picture, this.#attention ?? this.#resting);
    const { width, height } = this.canvas;
    const unit = Math.max(width, height) / 200;
    const path = new Path2D();
    const { box, point, mask } = this.#shape ? this.#region(this.canvas) : {};
    if (box) path.rect(box.x, box.y, box.width, box.height);
    if (point) path.arc(point.x, point.y, 3 * unit, 0, 2 * Math.PI);
    if (mask && !this.#attention) {
      drawCells(context, MASK_SIDE, MASK_SIDE, (i) => [255, 190, 0, 130 * this.#shape.cells[i]]);
    }
    if (this.#byKeyboard && document.activeElement === this.canvas) {
      const [x, y, arm] = [this.#cursor.x * width, this.#cursor.y * height, 5 * unit];
      path.addPath(new Path2D(`M${x - arm} ${y}h${2 * arm}M${x} ${y - arm}v${2 * arm}`));
    }
    for (const [colour, lineWidth] of [["black", 1.6 * unit], ["#ffbe00", 0.9 * unit]]) {
      Object.assign(context, { strokeStyle: colour, lineWidth }).stroke(path);
    }
  }
}

// COCO's run lengths: down each column in turn, starting with a run of zeros.
function runs(cells) {
  const lengths = [0];
  for (let column = 0; column < MASK_SIDE; column++) {
    for (let row = 0; row < MASK_SIDE; row++) {
      if (cells[row * MASK_SIDE + column] === lengths.length % 2) lengths.push(0);
      lengths[lengths.length - 1]++;
    }
  }
  return lengths;
}
