// The axes of a case, (slices, rows, columns) at full resolution, and how each of its three planes stands on screen.
/** @import { Description, Point, Voxel } from "trustseg/types.js" */
import { clamp } from "trustseg/dom.js";

/** @typedef {ReturnType<Grid["plane"]>} PlaneLayout */
/** For a plane across each of the patient's axes: its name, and the directions that run down and to the right.
 * @type {Record<string, string[]>} */
const PLANES = {
  IS: ["Axial", "AP", "RL"],
  AP: ["Coronal", "SI", "RL"],
  LR: ["Sagittal", "SI", "AP"],
};
const UNNAMED_PLANES = ["XY", "XZ", "YZ"];

const unsigned = (/** @type {string} */ direction) => [...direction].sort().join("");
export const axesBeside = (/** @type {number} */ axis) => [0, 1, 2].filter((other) => other !== axis);
/** A voxel's centre in the plane across `axis`. @param {Voxel} voxel @param {number} axis */
export const pointOf = (voxel, axis) => axesBeside(axis).map((each) => voxel[each] + 0.5).reverse();

/** The cosine between two of the patient's directions, such as "RL" and "LR". @param {string} a @param {string} b */
function cosine(a, b) {
  if (unsigned(a) !== unsigned(b)) return 0;
  return a === b ? 1 : -1;
}

export class Grid {
  /** @param {Description} description */
  constructor({ fullShape, steps, spacing, courses, numbers, millimetres }) {
    this.shape = fullShape;
    this.steps = steps;
    this.spacing = spacing;
    this.directions = courses;
    this.numbers = numbers;
    this.millimetres = millimetres;
    this.isVolume = fullShape[0] > 1;
  }

  /** @param {number} axis */
  planeName(axis) {
    return this.directions ? PLANES[unsigned(this.directions[axis])][0] : UNNAMED_PLANES[axis];
  }

  /** @param {number} axis @param {number} index */
  sliceNumber(axis, index) {
    return this.numbers?.[axis][index] ?? index + 1;
  }

  /** @param {number} axis @param {number} index */
  sliceLabel(axis, index) {
    return `Slice ${this.sliceNumber(axis, index)} of ${this.numbers ? Math.max(...this.numbers[axis]) : this.shape[axis]}`;
  }

  /** A plane's size and pixel. `upright` takes its (column, row) to the screen, in true proportions. @param {number} axis */
  plane(axis) {
    const axes = axesBeside(axis);
    const [rows, columns] = axes.map((each) => this.shape[each]);
    const pixel = axes.map((each) => this.spacing[each]);
    const { directions, millimetres } = this;
    let [downColumn, alongRow] = [[0, axis ? -1 : 1], [1, 0]];
    let letters = "";
    if (directions) {
      const [, down, right] = PLANES[unsigned(directions[axis])];
      [downColumn, alongRow] = axes.map((each) => [cosine(directions[each], right), cosine(directions[each], down)]);
      letters = down + right; // top, bottom, left, right
    }
    const upright = new DOMMatrix([...alongRow.map((v) => v * pixel[1]), ...downColumn.map((v) => v * pixel[0]), 0, 0]);
    return { axis, rows, columns, pixel, upright, letters, millimetres };
  }

  /** The voxel at a plane's point. @param {number} axis @param {number} index @param {Point} point */
  voxel(axis, index, [x, y]) {
    const voxel = [y, x];
    voxel.splice(axis, 0, index);
    return voxel.map((value, each) => clamp(Math.floor(value), 0, this.shape[each] - 1));
  }

  /** A plane's pixels, in rising order, as (start, length, value) over the flattened volume.
   * @param {number} axis @param {number} index @param {number[]} pixels @param {number} value */
  runs(axis, index, pixels, value) {
    const strides = [this.shape[1] * this.shape[2], this.shape[2], 1];
    const [down, across] = axesBeside(axis);
    const columns = this.shape[across];
    /** @type {number[]} */ const runs = [];
    for (const pixel of pixels) {
      const at = index * strides[axis] + Math.floor(pixel / columns) * strides[down] + (pixel % columns) * strides[across];
      if (runs[runs.length - 3] + runs[runs.length - 2] === at) runs[runs.length - 2]++;
      else runs.push(at, 1, value);
    }
    return runs;
  }
}
