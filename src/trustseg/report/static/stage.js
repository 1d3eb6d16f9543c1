// The canvas: draws a scene, zoomed and panned. Points of the image are the plane's (column, row) at full resolution.

const MAX_ZOOM = 40;

class Stage {
  constructor(canvas) {
    Object.assign(this, { canvas, scene: null, plane: null, marks: () => {} });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  // Width and height on screen. clientWidth is rounded, which would put a stroke up to half a pixel off.
  get size() {
    const { width, height } = this.canvas.getBoundingClientRect();
    return [width, height];
  }

  get middle() {
    return this.size.map((side) => side / 2);
  }

  // `plane` is one of a Grid's; null empties the canvas.
  reset(plane) {
    Object.assign(this, { plane, scene: null });
    this.fit();
  }

  fit() {
    this.look(1, this.plane ? [this.plane.columns / 2, this.plane.rows / 2] : null);
  }

  // A large image may be zoomed until its pixels can be told apart.
  limited(zoom) {
    return clamp(zoom, 1, Math.max(MAX_ZOOM, this.plane ? Math.max(this.plane.rows, this.plane.columns) / 30 : 0));
  }

  // Put this point of the image in the middle of the canvas.
  look(zoom, centre) {
    this.zoom = this.limited(zoom);
    this.centre = centre && [clamp(centre[0], 0, this.plane.columns), clamp(centre[1], 0, this.plane.rows)];
    this.draw();
  }

  // Screen pixels per unit of `plane.pixel`.
  scale() {
    const { rows, columns, upright } = this.plane;
    const { x, y } = upright.transformPoint({ x: columns, y: rows });
    const [width, height] = this.size;
    return this.zoom * Math.min(width / Math.abs(x), height / Math.abs(y));
  }

  // From the image's points to the screen's.
  matrix() {
    return new DOMMatrix()
      .translate(...this.middle)
      .scale(this.scale())
      .multiply(this.plane.upright)
      .translate(-this.centre[0], -this.centre[1]);
  }

  toImage([x, y]) {
    const point = this.matrix().inverse().transformPoint({ x, y });
    return [point.x, point.y];
  }

  contains([x, y]) {
    return x >= 0 && y >= 0 && x < this.plane.columns && y < this.plane.rows;
  }

  // Zoom by `factor`, moving whatever was under the screen point `from` to the screen point `to`.
  zoomBy(factor, from = this.middle, to = from) {
    if (!this.plane) return;
    const held = this.toImage(from);
    this.zoom = this.limited(this.zoom * factor);
    const under = this.toImage(to);
    if (this.zoom === 1 && factor < 1) this.fit();
    else this.look(this.zoom, this.centre.map((value, axis) => value + held[axis] - under[axis]));
  }

  show(scene) {
    this.scene = scene;
    this.draw();
  }

  // For what changes more often than the screen does.
  drawSoon() {
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    const { canvas, scene, size } = this;
    const [width, height] = size.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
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
        const placed = new Path2D();
        placed.addPath(path, matrix.multiply(plane.placement));
        if (colourOf(value)) stroke(context, placed, { colour: colourOf(value), ...style });
      }
    }
    if (scene.doubt) drawCorners(context, matrix.transformPoint(scene.doubt), scene.doubt.radius * this.scale());
    if (scene.cross) drawCross(context, matrix.transformPoint(scene.cross));
    if (this.plane.millimetres) drawRuler(context, this.scale(), size[1] - 14);
    this.marks(context, matrix);
  }
}

const WHITE_LINE = { colour: "#fff", width: 2, halo: true };

function drawCorners(context, { x, y }, half) {
  const arm = Math.min(half / 2.5, 18);
  const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([right, down]) => {
    return `M${x + right * (half - arm)} ${y + down * half}h${right * arm}v${-down * arm}`;
  });
  stroke(context, new Path2D(corners.join("")), WHITE_LINE);
}

function drawCross(context, { x, y }) {
  stroke(context, new Path2D(`M${x - 12} ${y}h7m10 0h7M${x} ${y - 12}v7m0 10v7`), { ...WHITE_LINE, width: 1 });
}

function drawRuler(context, scale, bottom) {
  const most = 110 / scale;
  const power = 10 ** Math.floor(Math.log10(most));
  const length = power * [5, 2, 1].find((factor) => factor * power <= most * 1.0001);
  stroke(context, new Path2D(`M14 ${bottom}h${length * scale}`), WHITE_LINE);
  context.save();
  Object.assign(context, { fillStyle: "#fff", font: "12px sans-serif", shadowColor: "#000", shadowBlur: 3 });
  context.fillText(`${amount(length)} mm`, 14, bottom - 7);
  context.restore();
}

function stroke(context, path, { colour, width, dash = [], halo = false }) {
  Object.assign(context, { lineJoin: "round", lineCap: "round" });
  context.setLineDash(dash);
  if (halo) Object.assign(context, { strokeStyle: "#0008", lineWidth: width + 2 }).stroke(path);
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke(path);
}
