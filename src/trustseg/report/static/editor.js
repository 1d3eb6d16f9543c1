// Correcting a mask on the image's own grid. A change shows at once on the slice in view, and goes to the server.

const LIVE_OUTLINE = 1e6; // pixels; a larger plane's outline is traced when the stroke ends
const LARGEST_PLANE = 2 ** 27; // pixels that a browser's canvas can be trusted to hold
const LONGEST_SIDE = 2 ** 15 - 1;

class Editor {
  constructor(viewer, server, onChange) {
    Object.assign(this, { viewer, server, onChange, edits: null, stroke: null, cursor: null, preview: null });
    Object.assign(this, { tool: "brush", size: 9, wholeVolume: true, seen: new Map(), outdated: false });
    viewer.addEventListener("leave", () => this.finish());
    viewer.stage.marks = (context, matrix) => this.drawCursor(context, matrix);
    server.on("sent", ({ job, answer }) => job.path === "edit" && this.noteRevision(job.body.case, answer.revision, 1));
    server.on("refused", () => this.resync());
    server.on("back", () => this.outdated && this.refresh());
    server.on("state", ({ cases }) => {
      for (const [name, { revision }] of Object.entries(cases)) this.noteRevision(name, revision, 0);
    });
  }

  get active() {
    return this.viewer.editing;
  }

  // The class that is painted.
  get value() {
    return this.viewer.choices.class || 1;
  }

  // The mask on screen, if it is the one that the controls say. Nothing is drawn on a slice that has yet to appear.
  get mask() {
    const { shown, slice, choices } = this.viewer;
    return this.active && shown?.slice === slice && shown.structure === choices.structure ? shown.mask : null;
  }

  // Where a threshold, a fresh start or a removal acts.
  get scope() {
    return this.wholeVolume || !this.viewer.grid.isVolume ? {} : { axis: this.viewer.axis, index: this.viewer.index };
  }

  draws() {
    return this.active && (this.tool === "brush" || this.tool === "eraser");
  }

  set(change) {
    this.finish();
    Object.assign(this, change);
    this.viewer.stage.drawSoon();
    this.onChange();
  }

  async start() {
    const { viewer } = this;
    const { item, grid } = viewer;
    if (!grid || this.starting === item) return;
    if (grid.shape[1] * grid.shape[2] > LARGEST_PLANE || Math.max(...grid.shape) > LONGEST_SIDE) {
      return toast("This image is too large to correct in a browser. Edit its mask in another program.");
    }
    this.set({ starting: item });
    try {
      const described = await this.describe(item);
      if (item !== viewer.item || !viewer.description) return;
      this.edits = new Edits(this.server, item, described);
      this.plausible = described.structures.map(({ samples }) => samples);
      viewer.editing = true;
      viewer.update();
    } catch (error) {
      banner("editor", `${item.name} can't be corrected now. ${error.message}`, ["Close", () => banner("editor", "")]);
    } finally {
      this.set({ starting: null });
    }
  }

  stop() {
    this.finish();
    this.viewer.editing = false;
    this.viewer.update();
  }

  describe(item) {
    if (this.server.trouble) throw new Error(this.server.trouble);
    return this.server.settled(() => ask("case", { query: { case: item.name } }));
  }

  // A revision beyond this page's `own` edits comes from another tab, or from another program.
  noteRevision(name, revision, own) {
    const before = this.seen.get(name) ?? revision;
    this.seen.set(name, revision);
    if (name !== this.viewer.item?.name) return;
    if (this.edits?.item === this.viewer.item) this.edits.revision = revision;
    if (revision < before || revision > before + own) this.resync();
  }

  async resync() {
    const { edits } = this;
    this.refresh();
    if (!this.active) return;
    await this.server.drained();
    await this.server.settled(() => ask("case", { query: { case: edits.item.name } })).then((now) => edits.follow(now), () => {});
    this.onChange();
  }

  // Show the server's masks. While a stroke is drawn or the server is away, that has to wait.
  async refresh() {
    const { slice, stage } = this.viewer;
    if (!slice?.exact) return;
    const isBusy = () => Boolean(this.stroke || this.preview);
    this.outdated = !(await slice.refresh(isBusy).catch(() => false));
    stage.draw();
  }

  add(edit, known) {
    const { viewer } = this;
    this.edits.add(viewer.choices.structure, edit, known);
    if (edit.op !== "runs" || this.outdated) this.refresh();
    this.onChange();
  }

  // What it takes to show a change's undoing without the server.
  changedHere(indices, values) {
    const { axis, index } = this.viewer;
    return { pixels: { axis, index, indices, values } };
  }

  begin(point, erases) {
    const { mask, viewer } = this;
    if (!mask) return;
    const value = erases || this.tool === "eraser" ? 0 : this.value;
    if (value && !viewer.isShown(viewer.choices.structure, value)) viewer.choose({ alone: null });
    if (!viewer.choices.mask) viewer.choose({ mask: true });
    this.stroke = { mask, value, last: point, before: new Map() };
    mask.untraced = viewer.choices.fill && mask.values.length > LIVE_OUTLINE;
    this.extend(point);
  }

  // The eraser spares the classes that are hidden.
  extend(point) {
    if (!this.stroke) return;
    const { mask, value, last, before } = this.stroke;
    const { stage, choices } = this.viewer;
    const [top, bottom] = sweep(stage.plane, last, point, this.radius(), (index) => {
      if (before.has(index) || !(value || this.viewer.isShown(choices.structure, mask.values[index]))) return;
      before.set(index, mask.values[index]);
      mask.values[index] = value;
    });
    this.stroke.last = point;
    if (top < bottom) mask.changed(top, bottom);
    stage.drawSoon();
  }

  endStroke() {
    const { stroke } = this;
    this.stroke = null;
    if (stroke) stroke.mask.untraced = false;
    this.viewer.stage.drawSoon();
    return stroke;
  }

  finish() {
    this.applyThreshold();
    if (!this.stroke) return;
    const { value, before, last } = this.endStroke();
    const { viewer } = this;
    if ([...before.values()].every((old) => old === value) && !this.outdated) return;
    const indices = Uint32Array.from(before.keys()).sort();
    if (!indices.length) return;
    const runs = viewer.grid.runs(viewer.axis, viewer.index, indices, value);
    this.add({ op: "runs", runs }, this.changedHere(indices, Uint8Array.from(indices, (index) => before.get(index))));
    viewer.pick(last, false);
  }

  cancel() {
    if (!this.stroke) return;
    const { mask, before } = this.endStroke();
    for (const [index, value] of before) mask.values[index] = value;
    mask.changed();
  }

  // Whether the tap was the editor's to take.
  tap(point) {
    const { mask, viewer } = this;
    if (!mask || this.tool !== "remove") return false;
    const value = mask.at(point);
    if (!value || !viewer.isShown(viewer.choices.structure, value)) {
      toast(`There is no object of ${viewer.structure.name} here.`);
      return true;
    }
    const indices = clearObject(mask, Math.floor(point[1]) * mask.columns + Math.floor(point[0]));
    mask.changed();
    viewer.stage.drawSoon();
    const at = viewer.grid.voxel(viewer.axis, viewer.index, point);
    this.add({ op: "remove", at, axis: this.scope.axis }, this.changedHere(indices, indices.map(() => value)));
    return true;
  }

  // Show the class wherever its probability reaches `level`. Nothing is sent until the slider is let go.
  async tryThreshold(level) {
    const { mask, value, viewer, scope } = this;
    if (!mask) return;
    const preview = (this.preview ??= { mask, value, scope, base: mask.values.slice() });
    preview.level = level;
    const probability = await viewer.slice.plane(viewer.choices.structure, `probability/${value}`).catch(() => null);
    if (!probability || preview !== this.preview) return;
    const least = Math.round(preview.level * 255);
    preview.base.forEach((old, index) => {
      mask.values[index] = probability.values[index] >= least ? value : old === value ? 0 : old;
    });
    mask.changed();
    viewer.stage.drawSoon();
  }

  // Moving the slider again replaces its last move, which may have covered other classes.
  applyThreshold() {
    if (!this.preview) return;
    const { value, scope, level } = this.preview;
    this.preview = null;
    const threshold = JSON.stringify([this.viewer.choices.structure, value, scope]);
    if (this.edits.done.at(-1)?.threshold === threshold) this.edits.reverse(false);
    this.add({ op: "threshold", level: Math.round(level * 255) / 255, class: value, ...scope }, { threshold, level });
  }

  // `sample` is the number of a plausible outline, or null for the model's own.
  startFrom(sample) {
    this.finish();
    if (this.mask) this.add({ ...(sample === null ? { op: "reset" } : { op: "sample", sample }), ...this.scope });
  }

  // Undo, or with `again` redo. The picture goes to where that happens.
  reverse(again) {
    this.finish();
    const { viewer, mask } = this;
    const entry = this.active && this.edits.reverse(again);
    if (!entry) return;
    const { structure, pixels } = entry;
    const isElsewhere = pixels && (pixels.axis !== viewer.axis || pixels.index !== viewer.index);
    if (isElsewhere || structure !== viewer.choices.structure) {
      viewer.choose({ structure, axis: pixels?.axis ?? viewer.choices.axis });
      if (pixels) viewer.goTo(pixels.index);
    }
    if (pixels && mask && mask === this.mask && !pixels.isLost) {
      pixels.indices.forEach((index, n) => ([mask.values[index], pixels.values[n]] = [pixels.values[n], mask.values[index]]));
      mask.changed();
      viewer.stage.drawSoon();
    } else if (pixels) {
      pixels.isLost = true; // its values were not swapped, so only the server can show it from now on
    }
    this.refresh();
    this.onChange();
  }

  // The brush is round in millimetres. Its size is its width in the plane's finer pixels.
  radius() {
    return (this.size / 2) * Math.min(...this.viewer.stage.plane.pixel);
  }

  hover(point) {
    this.cursor = point;
    if (this.draws()) this.viewer.stage.drawSoon();
  }

  drawCursor(context, matrix) {
    if (!this.cursor || !this.draws()) return;
    const { x, y } = matrix.transformPoint({ x: this.cursor[0], y: this.cursor[1] });
    const ring = new Path2D();
    ring.arc(x, y, this.radius() * this.viewer.stage.scale(), 0, 2 * Math.PI);
    const colour = this.tool === "brush" ? this.viewer.colourOf(this.viewer.choices.structure, this.value) : "#fff";
    stroke(context, ring, { colour, width: 1.25, halo: true });
  }
}
