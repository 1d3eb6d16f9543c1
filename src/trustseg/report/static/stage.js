// The canvas: draws a scene, and zooms and pans it by mouse, wheel or fingers.

const MAX_ZOOM = 40;

class Stage {
  constructor(canvas, onPoint) {
    Object.assign(this, { canvas, onPoint, scene: null, grid: null, pointers: new Map() });
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("dblclick", () => this.fit());
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
      this.move(event);
    });
    canvas.addEventListener("pointermove", (event) => this.move(event));
    for (const type of ["pointerup", "pointercancel"]) {
      canvas.addEventListener(type, (event) => this.pointers.delete(event.pointerId));
    }
    canvas.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && onPoint(null));
  }

  // `grid` has the rows, columns and pixel size of what follows; null empties the canvas.
  reset(grid) {
    Object.assign(this, { grid, scene: null });
    this.fit();
  }

  fit() {
    this.look(1, this.grid ? [this.grid.columns / 2, this.grid.rows / 2] : null);
  }

  // Put the image's point (column, row) in the middle of the canvas.
  look(zoom, centre) {
    this.zoom = clamp(zoom, 1, MAX_ZOOM);
    this.centre = centre && [clamp(centre[0], 0, this.grid.columns), clamp(centre[1], 0, this.grid.rows)];
    this.draw();
  }

  // Screen pixels per unit of `grid.pixel`.
  scale() {
    const { rows, columns, pixel } = this.grid;
    const { clientWidth, clientHeight } = this.canvas;
    return this.zoom * Math.min(clientWidth / (columns * pixel[1]), clientHeight / (rows * pixel[0]));
  }

  // From the image's pixels to the screen's.
  matrix() {
    return new DOMMatrix()
      .translate(this.canvas.clientWidth / 2, this.canvas.clientHeight / 2)
      .scale(this.scale() * this.grid.pixel[1], this.scale() * this.grid.pixel[0])
      .translate(-this.centre[0], -this.centre[1]);
  }

  toImage([x, y]) {
    const point = this.matrix().inverse().transformPoint({ x, y });
    return [point.x, point.y];
  }

  // Zoom by `factor`, moving whatever was under the screen point `from` to the screen point `to`.
  zoomBy(factor, from = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2], to = from) {
    if (!this.grid) return;
    const held = this.toImage(from);
    this.zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    const under = this.toImage(to);
    if (this.zoom === 1 && factor < 1) this.fit();
    else this.look(this.zoom, this.centre.map((value, axis) => value + held[axis] - under[axis]));
  }

  wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoomBy(Math.exp(-pixels / 400), [event.offsetX, event.offsetY]);
  }

  move(event) {
    if (!this.grid) return;
    const now = [event.offsetX, event.offsetY];
    const before = this.pointers.get(event.pointerId);
    if (before) {
      const other = [...this.pointers.values()].find((point) => point !== before);
      const gap = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
      const middle = (point) => point.map((value, axis) => (value + other[axis]) / 2);
      if (other) this.zoomBy(gap(now) / gap(before), middle(before), middle(now));
      else this.zoomBy(1, before, now);
      this.pointers.set(event.pointerId, now);
    }
    this.onPoint(this.toImage(now).map(Math.floor));
  }

  show(scene) {
    this.scene = scene;
    this.draw();
  }

  draw() {
    const { canvas, scene } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!scene) return;
    const context = canvas.getContext("2d");
    const matrix = this.matrix();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.save();
    context.transform(matrix.a, 0, 0, matrix.d, matrix.e, matrix.f);
    context.drawImage(scene.image, 0, 0);
    context.globalAlpha = scene.opacity;
    if (scene.layer) context.drawImage(scene.layer, 0, 0);
    context.restore();
    for (const { path, ...style } of scene.strokes) {
      const placed = new Path2D();
      placed.addPath(path, matrix);
      stroke(context, placed, style);
    }
    if (scene.doubt) this.drawDoubt(context, matrix, scene.doubt);
    if (this.grid.millimetres) this.drawRuler(context);
  }

  drawDoubt(context, matrix, { centre: [y, x], radius }) {
    const centre = matrix.transformPoint({ x, y });
    const half = radius * this.scale();
    const arm = Math.min(half / 2.5, 18);
    const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([right, down]) => {
      return `M${centre.x + right * (half - arm)} ${centre.y + down * half}h${right * arm}v${-down * arm}`;
    });
    stroke(context, new Path2D(corners.join("")), { colour: "#fff", width: 2, halo: true });
  }

  drawRuler(context) {
    const most = 110 / this.scale();
    const power = 10 ** Math.floor(Math.log10(most));
    const length = power * [5, 2, 1].find((factor) => factor * power <= most * 1.0001);
    const bottom = this.canvas.clientHeight - 14;
    stroke(context, new Path2D(`M14 ${bottom}h${length * this.scale()}`), { colour: "#fff", width: 2, halo: true });
    Object.assign(context, { fillStyle: "#fff", font: "12px sans-serif", shadowColor: "#000", shadowBlur: 3 });
    context.fillText(`${amount(length)} mm`, 14, bottom - 7);
  }
}

function stroke(context, path, { colour, width, dash = [], halo = false }) {
  Object.assign(context, { lineJoin: "round", lineCap: "round" });
  context.setLineDash(dash);
  if (halo) Object.assign(context, { strokeStyle: "#0008", lineWidth: width + 2 }).stroke(path);
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke(path);
}
