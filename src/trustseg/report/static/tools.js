// The tools that are used on the picture. Each gesture makes one edit.
/** @import { Point } from "trustseg/types.js" */
/** @import { Editor } from "trustseg/editor.js" */
/** @import { Plane } from "trustseg/plane.js" */
import { enclosed, objectAt, sweep } from "trustseg/brush.js";
import { required, toast } from "trustseg/dom.js";
import { strokePath } from "trustseg/stage.js";

const LARGE_PLANE = 1e6; // pixels; beyond, outlines are traced when a stroke ends, and only the server finds objects

/** Pixels of the slice in view that get one class. They show as soon as the slice does, and spare hidden classes. */
class Paint {
  /** @type {Set<number>} */ covered = new Set();
  /** @type {Map<number, number>} */ before = new Map();
  /** @type {Plane | null} */ mask = null;

  /** @param {Editor} editor @param {number} value */
  constructor(editor, value) {
    this.editor = editor;
    this.value = value;
  }

  /** @param {Iterable<number>} pixels */
  cover(pixels) {
    const { editor, before, covered } = this;
    const { stage, choices } = editor.viewer;
    for (const index of pixels) covered.add(index);
    const due = this.mask ? pixels : covered;
    const mask = (this.mask ??= editor.mask);
    if (!mask) return;
    let [first, last] = [Infinity, -1];
    for (const index of due) {
      const old = mask.values[index];
      if (old === this.value || (old && !editor.viewer.isShown(choices.structure, old))) continue;
      before.set(index, old);
      mask.values[index] = this.value;
      [first, last] = [Math.min(first, index), Math.max(last, index)];
    }
    mask.untraced = choices.fill && mask.values.length > LARGE_PLANE;
    if (last >= 0) mask.changed(Math.floor(first / mask.columns), Math.floor(last / mask.columns) + 1);
    stage.drawSoon();
  }

  /** Stop painting, and return the pixels' former values, with which an undo shows without the server. */
  end() {
    if (!this.mask) return undefined;
    this.mask.untraced = false;
    return { indices: [...this.before.keys()], values: [...this.before.values()] };
  }

  send() {
    const { editor } = this;
    const { grid, axis, index } = editor.viewer;
    const pixels = this.end();
    if (!this.covered.size || (pixels && !pixels.indices.length && !editor.outdated)) return;
    editor.add({ op: "runs", runs: grid.runs(axis, index, [...this.covered].sort((a, b) => a - b), this.value) }, { pixels });
  }

  cancel() {
    for (const [index, value] of this.before) required(this.mask).values[index] = value;
    this.end();
    this.mask?.changed();
  }
}

/** What is drawn between the press and the release of a pointer. */
export class Stroke {
  /** @param {Editor} editor @param {Point} point @param {number} value */
  constructor(editor, point, value) {
    this.editor = editor;
    this.points = [point];
    this.paint = new Paint(editor, value);
  }

  get last() { return this.points[this.points.length - 1]; }

  /** @param {Point} point */
  extend(point) {
    this.points.push(point);
  }

  finish() {
    this.paint.send();
  }

  /** @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix */
  draw(context, matrix) {
    const line = new Path2D();
    line.addPath(new Path2D(`M${this.points.join("L")}`), matrix);
    strokePath(context, line, "#fff", { width: 1.5, halo: true });
  }
}

class Brush extends Stroke {
  /** @param {Point} point */
  extend(point) {
    this.paint.cover(sweep(this.editor.viewer.stage.plane, this.last, point, this.editor.radius()));
    this.points = [point];
  }
}

class Outline extends Stroke {
  finish() {
    this.paint.cover(enclosed(this.editor.viewer.stage.plane, this.points));
    super.finish();
  }
}

class Cut extends Stroke {
  /** @param {Point} point */
  extend(point) {
    this.points = [this.points[0], point];
  }

  finish() {
    this.editor.add({ op: "cut", line: this.points.map(([x, y]) => [y, x]), ...this.editor.scope });
  }
}

/** Give the clicked object the class `value`. 0 removes it. @param {Editor} editor @param {Point} point @param {number} value */
function relabel(editor, point, value) {
  const { mask, viewer } = editor;
  const old = mask?.at(point);
  if (mask && !(old && viewer.isShown(viewer.choices.structure, old))) {
    return toast(`There is no object of ${viewer.structure.name} here.`);
  }
  const paint = new Paint(editor, value);
  const isQuick = mask && mask.values.length <= LARGE_PLANE;
  if (isQuick) paint.cover(objectAt(mask, Math.floor(point[1]) * mask.columns + Math.floor(point[0])));
  const at = viewer.grid.voxel(viewer.axis, viewer.index, point);
  editor.add({ ...(value ? { op: "relabel", class: value } : { op: "remove" }), at, ...editor.scope }, { pixels: paint.end() });
}

/** @param {Editor} editor @param {Point} point */
function fillHole(editor, point) {
  const { grid, axis, index } = editor.viewer;
  editor.add({ op: "hole", class: editor.value, at: grid.voxel(axis, index, point), ...editor.scope });
}

/** @type {Record<string, typeof Stroke | undefined>} */
export const DRAWN = { brush: Brush, eraser: Brush, outline: Outline, cut: Cut };

/** @type {Record<string, ((editor: Editor, point: Point) => void) | undefined>} */
export const CLICKED = {
  hole: fillHole,
  relabel: (editor, point) => relabel(editor, point, editor.value),
  remove: (editor, point) => relabel(editor, point, 0),
};
