// Which pixels of a plane a stroke covers, and which make up an object. Pixel (x, y) has its centre at (x + ½, y + ½).
/** @import { Point } from "trustseg/types.js" */
/** @import { PlaneLayout } from "trustseg/grid.js" */
/** @import { Plane } from "trustseg/plane.js" */
import { clamp } from "trustseg/dom.js";

/** The pixels whose centres lie within `radius` of the line from a to b, in the units of `pixel`, and those under the line
 * itself, so that the thinnest brush leaves no gaps.
 * @param {PlaneLayout} plane @param {Point} a @param {Point} b @param {number} radius */
export function sweep({ rows, columns, pixel: [height, width] }, a, b, radius) {
  const covered = [];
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
      if ((px - along * dx) ** 2 + (py - along * dy) ** 2 <= radius * radius) covered.push(y * columns + x);
    }
  }
  const count = Math.ceil(Math.max(Math.abs(b[0] - a[0]), Math.abs(b[1] - a[1]))) || 1;
  for (let step = 0; step <= count; step++) {
    const [x, y] = a.map((start, axis) => Math.floor(start + ((b[axis] - start) * step) / count));
    if (x >= 0 && y >= 0 && x < columns && y < rows) covered.push(y * columns + x);
  }
  return covered;
}

/** The pixels whose centres lie inside the closed line through the points. @param {PlaneLayout} plane @param {Point[]} points */
export function enclosed({ rows, columns }, points) {
  const inside = [];
  for (let row = 0; row < rows; row++) {
    const y = row + 0.5;
    const crossings = points.flatMap(([x1, y1], n) => {
      const [x2, y2] = points[(n + 1) % points.length];
      return y1 <= y === y2 <= y ? [] : { x: x1 + ((y - y1) * (x2 - x1)) / (y2 - y1), turn: Math.sign(y2 - y1) };
    });
    let winding = 0; // so that a line which goes on past its start leaves no hole
    for (const [n, { x, turn }] of crossings.sort((a, b) => a.x - b.x).entries()) {
      winding += turn;
      const end = winding ? Math.min(columns, Math.round(crossings[n + 1].x)) : 0;
      for (let column = Math.max(0, Math.round(x)); column < end; column++) inside.push(row * columns + column);
    }
  }
  return inside;
}

/** The pixels of the 8-connected object at `start`. @param {Plane} mask @param {number} start */
export function objectAt({ values, rows, columns }, start) {
  const found = new Set([start]);
  for (const index of found) {
    const [x, y] = [index % columns, Math.floor(index / columns)];
    for (let row = Math.max(0, y - 1); row <= Math.min(rows - 1, y + 1); row++) {
      for (let column = Math.max(0, x - 1); column <= Math.min(columns - 1, x + 1); column++) {
        if (values[row * columns + column] === values[start]) found.add(row * columns + column);
      }
    }
  }
  return found;
}
