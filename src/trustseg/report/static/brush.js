// Which pixels of a plane a stroke covers, and which make up an object. Pixel (x, y) has its centre at (x + ½, y + ½).
/** @import { Point } from "trustseg/types.js" */
/** @import { PlaneLayout } from "trustseg/grid.js" */
/** @import { Plane } from "trustseg/plane.js" */
import { clamp } from "trustseg/dom.js";

/** Visit the pixels whose centres lie within `radius` of the line from a to b, in the units of `pixel`, and those under
 * the line itself, so that the thinnest brush leaves no gaps. Returns the range of rows.
 * @param {PlaneLayout} plane @param {Point} a @param {Point} b @param {number} radius @param {(index: number) => void} visit */
export function sweep({ rows, columns, pixel: [height, width] }, a, b, radius, visit) {
  const [dx, dy] = [(b[0] - a[0]) * width, (b[1] - a[1]) * height];
  const length = dx * dx + dy * dy || 1;
  /** @type {(axis: number, size: number, limit: number) => number[]} */
  const span = (axis, size, limit) => [
    Math.max(0, Math.floor(Math.min(a[axis], b[axis]) - radius / size)),
    Math.min(limit - 1, Math.floor(Math.max(a[axis], b[axis]) + radius / size)),
  ];
  const [left, right] = span(0, width, columns);
  const [top, bottom] = span(1, height, rows);
  for (let y = top; y <= bottom; y++) {
    for (let x = left; x <= right; x++) {
      const [px, py] = [(x + 0.5 - a[0]) * width, (y + 0.5 - a[1]) * height];
      const along = clamp((px * dx + py * dy) / length, 0, 1);
      if ((px - along * dx) ** 2 + (py - along * dy) ** 2 <= radius * radius) visit(y * columns + x);
    }
  }
  const count = Math.ceil(Math.max(Math.abs(b[0] - a[0]), Math.abs(b[1] - a[1]))) || 1;
  for (let step = 0; step <= count; step++) {
    const [x, y] = a.map((start, axis) => Math.floor(start + ((b[axis] - start) * step) / count));
    if (x >= 0 && y >= 0 && x < columns && y < rows) visit(y * columns + x);
  }
  return [top, bottom + 1];
}

/** Clear the 8-connected object at `start`, and return its pixels. @param {Plane} mask @param {number} start */
export function clearObject({ values, rows, columns }, start) {
  const value = values[start];
  const found = [start];
  values[start] = 0;
  for (const index of found) {
    const [x, y] = [index % columns, Math.floor(index / columns)];
    for (let row = Math.max(0, y - 1); row <= Math.min(rows - 1, y + 1); row++) {
      for (let column = Math.max(0, x - 1); column <= Math.min(columns - 1, x + 1); column++) {
        if (values[row * columns + column] !== value) continue;
        values[row * columns + column] = 0;
        found.push(row * columns + column);
      }
    }
  }
  return found;
}
