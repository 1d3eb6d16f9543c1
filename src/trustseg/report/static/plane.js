// A plane of values, and the bitmaps and paths that are made from it. Each is kept until the values change.
/** @import { Point } from "trustseg/types.js" */
import { makeCanvas, required } from "trustseg/dom.js";

/** @typedef {{ level: number, width: number }} Window */
/** @typedef {(bytes: Uint8ClampedArray, start: number) => void} Painter fills RGBA bytes, from the pixel `start` on */
const IGNORED = 255;
const HEADINGS = [[1, 0], [0, 1], [-1, 0], [0, -1]]; // (x, y): right, down, left, up

const littleEndian = (/** @type {number[]} */ [red, green, blue, alpha]) => ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;

export class Plane {
  /** @type {Map<number, Path2D> | null} */ paths = null;
  /** @type {{ key: string, fill: Painter, canvas: HTMLCanvasElement } | null} */ bitmap = null;
  /** @type {number[] | null} */ levels = null; // the image's values, where `values` are indices of them
  untraced = false; // whether its outlines are left out for now

  /** `steps` are the rows and columns of the full grid that one value stands for. A map runs from 0 to `top`.
   * @param {Uint8Array | Int16Array | Float32Array} values @param {number} rows @param {number} columns */
  constructor(values, rows, columns, steps = [1, 1], top = 100) {
    this.values = values;
    this.rows = rows;
    this.columns = columns;
    this.steps = steps;
    this.top = top;
    this.placement = new DOMMatrix([steps[1], 0, 0, steps[0], (1 - steps[1]) / 2, (1 - steps[0]) / 2]);
  }

  /** The value at a point of the full grid. @param {Point} point */
  at([x, y]) {
    const row = Math.min(Math.round(Math.floor(y) / this.steps[0]), this.rows - 1);
    const column = Math.min(Math.round(Math.floor(x) / this.steps[1]), this.columns - 1);
    return this.values[row * this.columns + column];
  }

  /** The path around each class, by its index. */
  outlines() {
    return (this.paths ??= traceOutlines(this));
  }

  /** Say that the values of these rows have changed. */
  changed(from = 0, to = this.rows) {
    this.paths = null;
    this.paint(from, to);
  }

  paint(from = 0, to = this.rows) {
    if (!this.bitmap) return;
    const { canvas, fill } = this.bitmap;
    const pixels = new ImageData(this.columns, to - from);
    fill(pixels.data, from * this.columns);
    required(canvas.getContext("2d")).putImageData(pixels, 0, from);
  }

  /** The bitmap, which is painted again only if `key` has changed. @param {string} key @param {Painter} fill */
  painted(key, fill) {
    if (this.bitmap?.key !== key) {
      this.bitmap = { key, fill, canvas: this.bitmap?.canvas ?? makeCanvas(this.columns, this.rows) };
      this.paint();
    }
    return this.bitmap.canvas;
  }

  /** `colours` has an RGBA colour for each value. @param {(number[] | null)[]} colours */
  coloured(colours) {
    const table = Uint32Array.from({ length: 256 }, (_, value) => littleEndian(colours[value] ?? [0, 0, 0, 0]));
    const { values } = this;
    return this.painted(table.join(), (bytes, start) => {
      const pixels = new Uint32Array(bytes.buffer);
      for (let index = 0; index < pixels.length; index++) pixels[index] = table[values[start + index]];
    });
  }

  /** The image as seen through a window. A colour image has three values for each pixel. @param {Window} window */
  windowed({ level, width }) {
    const { values, levels } = this;
    const grey = (/** @type {number} */ value) => 255 * ((value - level) / width + 0.5);
    const table = levels && Float32Array.from({ length: 256 }, (_, code) => grey(levels[Math.min(code, levels.length - 1)]));
    const depth = values.length / (this.rows * this.columns);
    return this.painted(`${level} ${width}`, (bytes) => {
      for (let from = 0, to = 0; to < bytes.length; from += depth, to += 4) {
        for (let n = 0; n < 3; n++) {
          const value = values[depth > 1 ? from + n : from];
          bytes[to + n] = table ? table[value] : grey(value);
        }
        bytes[to + 3] = 255;
      }
    });
  }
}

/** Trace the paths around each class of a mask. @param {Plane} mask */
function traceOutlines({ values, rows, columns }) {
  /** @param {number} x @param {number} y */
  const at = (x, y) => (x >= 0 && y >= 0 && x < columns && y < rows ? values[y * columns + x] : 0);
  const traced = new Uint8Array(values.length); // pixels whose top edge is already in a path
  /** @type {Map<number, Path2D>} */ const paths = new Map();

  for (let start = 0; start < values.length; start++) {
    const value = values[start];
    if (value === 0 || value === IGNORED || traced[start] || values[start - columns] === value) continue;
    const path = paths.get(value) ?? new Path2D();
    paths.set(value, path);
    // Walk along pixel edges with the class on the right hand, joining the middles of the edges.
    let [x, y] = [start % columns, Math.floor(start / columns)];
    let heading = 0;
    path.moveTo(x + 0.5, y);
    do {
      if (heading === 0) traced[y * columns + x] = 1;
      const [dx, dy] = HEADINGS[heading];
      if (at(x + dx, y + dy) !== value) {
        heading = (heading + 1) % 4; // turn right
      } else if (at(x + dx + dy, y + dy - dx) !== value) {
        [x, y] = [x + dx, y + dy];
      } else {
        [x, y] = [x + dx + dy, y + dy - dx];
        heading = (heading + 3) % 4; // turn left
      }
      path.lineTo(x + 0.5 + HEADINGS[heading][1] / 2, y + 0.5 - HEADINGS[heading][0] / 2);
    } while (y * columns + x !== start || heading !== 0);
  }
  return paths;
}
