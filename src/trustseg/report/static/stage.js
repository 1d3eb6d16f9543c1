// The canvas: draws a scene, zoomed and panned. Points of the image are the plane's (column, row) at full resolution.
/** @import { Point } from "trustseg/types.js" */
/** @import { PlaneLayout } from "trustseg/grid.js" */
/** @import { LineStyle, Scene } from "trustseg/scene.js" */
import { clamp, required } from "trustseg/dom.js";
import { amount } from "trustseg/report.js";

const MAX_ZOOM = 40;

export class Stage {
  /** @type {Scene | null} */ scene = null;
  /** @type {PlaneLayout | null} */ layout = null;
  /** @type {(context: CanvasRenderingContext2D, matrix: DOMMatrix) => void} */ drawOnTop = () => {};
  zoom = 1;
  centre = [0, 0];
  frame = 0; // the animation frame that is requested

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  /** Width and height on screen. clientWidth is rounded, which would put a stroke up to half a pixel off. */
  get size() {
    const { width, height } = this.canvas.getBoundingClientRect();
    return [width, height];
  }

  get middle() { return this.size.map((side) => side / 2); }
  get plane() { return required(this.layout); }

  /** null empties the canvas. @param {PlaneLayout | null} layout */
  reset(layout) {
    this.layout = layout;
    this.show(null);
    this.fit();
  }

  fit() {
    if (this.layout) this.look(1, [this.layout.columns / 2, this.layout.rows / 2]);
  }

  /** A large image may be zoomed until its pixels can be told apart. @param {number} zoom */
  limited(zoom) {
    return clamp(zoom, 1, Math.max(MAX_ZOOM, this.plane.rows / 30, this.plane.columns / 30));
  }

  /** Put a point of the image in the middle of the canvas. @param {number} zoom @param {Point} centre */
  look(zoom, centre) {
    this.zoom = this.limited(zoom);
    this.centre = [clamp(centre[0], 0, this.plane.columns), clamp(centre[1], 0, this.plane.rows)];
    this.draw();
  }

  /** Screen pixels per unit of `plane.pixel`. */
  scale() {
    const { rows, columns, upright } = this.plane;
    const { x, y } = upright.transformPoint({ x: columns, y: rows });
    const [width, height] = this.size;
    return this.zoom * Math.min(width / Math.abs(x), height / Math.abs(y));
  }

  /** The transform from the image's points to the screen's. */
  matrix() {
    return new DOMMatrix()
      .translate(...this.middle)
      .scale(this.scale())
      .multiply(this.plane.upright)
      .translate(-this.centre[0], -this.centre[1]);
  }

  /** @param {Point} point */
  toImage([x, y]) {
    const point = this.matrix().inverse().transformPoint({ x, y });
    return [point.x, point.y];
  }

  /** @param {Point} point */
  contains([x, y]) {
    return x >= 0 && y >= 0 && x < this.plane.columns && y < this.plane.rows;
  }

  /** Whether a point of the image is on screen. @param {Point} point */
  shows(point) {
    const { x, y } = this.matrix().transformPoint(new DOMPoint(...point));
    return [x, y].every((value, axis) => value >= 0 && value <= this.size[axis]);
  }

  /** Zoom, moving whatever was under the screen point `from` to the screen point `to`. @param {number} factor */
  zoomBy(factor, from = this.middle, to = from) {
    if (!this.layout) return;
    const held = this.toImage(from);
    this.zoom = this.limited(this.zoom * factor);
    const under = this.toImage(to);
    if (this.zoom === 1 && factor < 1) this.fit();
    else this.look(this.zoom, this.centre.map((value, axis) => value + held[axis] - under[axis]));
  }

  /** @param {Scene | null} scene */
  show(scene) {
    this.scene = scene;
    this.draw();
  }

  /** Draw at the next frame, for what changes more often than the screen does. */
  drawSoon() {
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    const { canvas, scene, size } = this;
    const [width, height] = size.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = required(canvas.getContext("2d"));
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    if (!scene) return;
    const matrix = this.matrix();
    context.scale(width / size[0], height / size[1]);
    for (const { plane, bitmap, opacity = 1, smooth = true } of scene.bitmaps) {
      const { a, b, c, d, e, f } = matrix.multiply(plane.placement);
      context.save();
      context.transform(a, b, c, d, e, f);
      Object.assign(context, { globalAlpha: opacity, imageSmoothingEnabled: smooth }).drawImage(bitmap(), 0, 0);
      context.restore();
    }
    for (const { plane, colourOf, ...style } of scene.outlines) {
      for (const [value, path] of plane.untraced ? [] : plane.outlines()) {
        const colour = colourOf(value);
        if (!colour) continue;
        const placed = new Path2D();
        placed.addPath(path, matrix.multiply(plane.placement));
        strokePath(context, placed, colour, style);
      }
    }
    if (scene.doubt) drawCorners(context, matrix.transformPoint(new DOMPoint(...scene.doubt.point)), scene.doubt.radius * this.scale());
    for (const { number, point, radius } of scene.numbers) {
      const { x, y } = matrix.transformPoint(new DOMPoint(...point));
      const reach = 0.75 * radius * this.scale() + 3;
      drawText(context, String(number), x + reach, y - reach);
    }
    if (scene.cross) drawCross(context, matrix.transformPoint(new DOMPoint(...scene.cross)));
    if (this.plane.millimetres) drawRuler(context, this.scale(), size[1] - 14);
    this.drawOnTop(context, matrix);
  }
}

/** @param {CanvasRenderingContext2D} context @param {DOMPoint} centre @param {number} half */
function drawCorners(context, { x, y }, half) {
  const arm = Math.min(half / 2.5, 18);
  const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([right, down]) => {
    return `M${x + right * (half - arm)} ${y + down * half}h${right * arm}v${-down * arm}`;
  });
  strokePath(context, new Path2D(corners.join("")), "#fff", { width: 2, halo: true });
}

/** @param {CanvasRenderingContext2D} context @param {DOMPoint} centre */
function drawCross(context, { x, y }) {
  strokePath(context, new Path2D(`M${x - 12} ${y}h7m10 0h7M${x} ${y - 12}v7m0 10v7`), "#fff", { width: 1, halo: true });
}

/** @param {CanvasRenderingContext2D} context @param {number} scale @param {number} bottom */
function drawRuler(context, scale, bottom) {
  const most = 110 / scale;
  const power = 10 ** Math.floor(Math.log10(most));
  const length = power * ([5, 2].find((factor) => factor * power <= most * 1.0001) ?? 1);
  strokePath(context, new Path2D(`M14 ${bottom}h${length * scale}`), "#fff", { width: 2, halo: true });
  drawText(context, `${amount(length)} mm`, 14, bottom - 7);
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} x @param {number} y */
function drawText(context, text, x, y) {
  context.save();
  Object.assign(context, { fillStyle: "#fff", font: "12px sans-serif", shadowColor: "#000", shadowBlur: 3 });
  context.fillText(text, x, y);
  context.restore();
}

/** @param {CanvasRenderingContext2D} context @param {Path2D} path @param {string} colour @param {LineStyle} style */
export function strokePath(context, path, colour, { width, dash = [], halo = false }) {
  Object.assign(context, { lineJoin: "round", lineCap: "round" });
  context.setLineDash(dash);
  if (halo) Object.assign(context, { strokeStyle: "#0008", lineWidth: width + 2 }).stroke(path);
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke(path);
}
