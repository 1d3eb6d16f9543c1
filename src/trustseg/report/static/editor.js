// Correcting a mask on the image's own grid. A change shows at once on the slice in view, and goes to the server.
/** @import { Case, Point } from "trustseg/types.js" */
/** @import { Edit, EditDetails } from "trustseg/edits.js" */
/** @import { Plane } from "trustseg/plane.js" */
/** @import { Server } from "trustseg/server.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { clearObject, sweep } from "trustseg/brush.js";
import { closableBanner, messageOf, required, toast } from "trustseg/dom.js";
import { Edits } from "trustseg/edits.js";
import { ExactSlice } from "trustseg/slices.js";
import { strokePath } from "trustseg/stage.js";

/** @typedef {{ axis?: number, index?: number }} Scope one plane, or the whole case if it is empty */
const LIVE_OUTLINE = 1e6; // pixels; a larger plane's outline is traced when the stroke ends
const LARGEST_PLANE = 2 ** 27; // pixels that a browser's canvas can be trusted to hold
const LONGEST_SIDE = 2 ** 15 - 1;
const UNFINISHED = "Accept the case when its outline is finished. Only then is it trained on.";

export class Editor {
  /** @type {Edits | null} */ edits = null;
  /** @type {Case | null} */ starting = null;
  /** @type {{ mask: Plane, value: number, last: Point, before: Map<number, number> } | null} */ stroke = null;
  /** @type {{ value: number, scope: Scope, base: ArrayLike<number>, level: number } | null} */ preview = null; // of a threshold
  /** @type {Point | null} */ cursor = null;
  /** @type {Map<string, number>} */ revisions = new Map(); // the last that was seen of each case
  tool = "brush";
  size = 9;
  wholeVolume = true;
  outdated = false; // whether the server's masks may differ from those on screen

  /** @param {Viewer} viewer @param {Server} server @param {() => void} onChange */
  constructor(viewer, server, onChange) {
    this.viewer = viewer;
    this.server = server;
    this.onChange = onChange;
    viewer.addEventListener("leave", () => this.finish());
    viewer.stage.drawOnTop = (context, matrix) => this.drawCursor(context, matrix);
    server.on("sent", ({ job, answer }) => job.path === "edit" && this.noteRevision(job.body.case, answer.revision, 1));
    server.on("refused", () => this.resync());
    server.on("back", () => this.outdated && this.refresh());
    server.on("state", ({ cases }) => {
      for (const [name, { revision }] of Object.entries(cases)) this.noteRevision(name, revision, 0);
    });
  }

  get active() { return this.viewer.editing; }
  get draws() { return this.active && (this.tool === "brush" || this.tool === "eraser"); }
  get value() { return this.viewer.choices.class || 1; } // the class that is painted

  /** The mask on screen, if it is the one that the controls say. Nothing is drawn on a slice that has yet to appear. */
  get mask() {
    const { shown, slice, choices } = this.viewer;
    return this.active && shown?.slice === slice && shown.structure === choices.structure ? shown.mask : null;
  }

  /** Where a threshold, a fresh start or a removal acts. @returns {Scope} */
  get scope() {
    return this.wholeVolume || !this.viewer.grid.isVolume ? {} : { axis: this.viewer.axis, index: this.viewer.index };
  }

  /** @param {{ tool?: string, size?: number, wholeVolume?: boolean, starting?: Case | null }} change */
  set(change) {
    this.finish();
    Object.assign(this, change);
    this.viewer.stage.drawSoon();
    this.onChange();
  }

  async start() {
    const { viewer, server } = this;
    const { item } = viewer;
    if (!item || !viewer.isOpen || this.starting === item) return;
    const { shape } = viewer.grid;
    if (shape[1] * shape[2] > LARGEST_PLANE || Math.max(...shape) > LONGEST_SIDE) {
      return toast("This image is too large to correct in a browser. Edit its mask in another program.");
    }
    this.set({ starting: item });
    try {
      if (server.trouble) throw new Error(server.trouble);
      const described = await server.describeCase(item.name);
      if (item !== viewer.item || !viewer.isOpen) return;
      this.edits = new Edits(server, item, described);
      viewer.editing = true;
      viewer.update();
    } catch (error) {
      closableBanner("editor", `${item.name} can't be corrected now. ${messageOf(error)}`);
    } finally {
      this.set({ starting: null });
    }
  }

  stop() {
    this.finish();
    const { decision } = this.viewer.decisions.of(required(this.viewer.item));
    if (this.edits?.done.length && decision !== "accepted") toast(UNFINISHED);
    this.viewer.editing = false;
    this.viewer.update();
  }

  /** A revision beyond this page's own edits comes from another tab, or from another program.
   * @param {string} name @param {number} revision @param {number} ownEdits */
  noteRevision(name, revision, ownEdits) {
    const before = this.revisions.get(name) ?? revision;
    this.revisions.set(name, revision);
    if (name !== this.viewer.item?.name) return;
    if (this.edits?.item === this.viewer.item) this.edits.revision = revision;
    if (revision < before || revision > before + ownEdits) this.resync();
  }

  async resync() {
    const { edits } = this;
    this.refresh();
    if (!this.active || !edits) return;
    const described = await this.server.describeCase(edits.item.name).catch(() => null);
    if (described) edits.follow(described);
    this.onChange();
  }

  /** Show the server's masks. While a stroke is drawn or the server is away, that has to wait. */
  async refresh() {
    const { slice, stage } = this.viewer;
    if (!(slice instanceof ExactSlice)) return;
    const isBusy = () => Boolean(this.stroke || this.preview);
    this.outdated = !(await slice.refresh(isBusy).catch(() => false));
    stage.draw();
  }

  /** @param {Edit} edit @param {EditDetails} details */
  add(edit, details = {}) {
    required(this.edits).add(this.viewer.choices.structure, edit, details);
    if (edit.op !== "runs" || this.outdated) this.refresh();
    this.onChange();
  }

  /** Record pixels' former values, so that an undo shows without the server.
   * @param {number[]} indices @param {number[]} values */
  changedHere(indices, values) {
    const { axis, index } = this.viewer;
    return { pixels: { axis, index, indices, values } };
  }

  /** @param {Point} point @param {boolean} erases */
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

  /** The eraser spares the classes that are hidden. @param {Point} point */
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
    const stroke = required(this.stroke);
    this.stroke = null;
    stroke.mask.untraced = false;
    this.viewer.stage.drawSoon();
    return stroke;
  }

  finish() {
    this.applyThreshold();
    if (!this.stroke) return;
    const { value, before, last } = this.endStroke();
    const { viewer } = this;
    if (!before.size || ([...before.values()].every((old) => old === value) && !this.outdated)) return;
    const indices = [...before.keys()].sort((a, b) => a - b);
    const runs = viewer.grid.runs(viewer.axis, viewer.index, indices, value);
    this.add({ op: "runs", runs }, this.changedHere(indices, indices.map((index) => required(before.get(index)))));
    viewer.pick(last, false);
  }

  cancel() {
    if (!this.stroke) return;
    const { mask, before } = this.endStroke();
    for (const [index, value] of before) mask.values[index] = value;
    mask.changed();
  }

  /** Returns whether the tap was the editor's to take. @param {Point} point */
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

  /** Show the class wherever its probability reaches `level`. Nothing is sent until the slider is let go.
   * @param {number} level */
  async tryThreshold(level) {
    const { mask, value, viewer, scope } = this;
    if (!mask) return;
    const preview = (this.preview ??= { value, scope, base: mask.values.slice(), level });
    preview.level = level;
    const probability = await viewer.slice?.plane(viewer.choices.structure, `probability/${value}`).catch(() => null);
    if (!probability || preview !== this.preview) return;
    const least = Math.round(preview.level * 255);
    for (let index = 0; index < mask.values.length; index++) {
      const other = preview.base[index] === value ? 0 : preview.base[index];
      mask.values[index] = probability.values[index] >= least ? value : other;
    }
    mask.changed();
    viewer.stage.drawSoon();
  }

  /** Moving the slider again replaces its last move, which may have covered other classes. */
  applyThreshold() {
    if (!this.preview) return;
    const { value, scope, level } = this.preview;
    this.preview = null;
    const threshold = JSON.stringify([this.viewer.choices.structure, value, scope]);
    if (this.edits?.done.at(-1)?.threshold === threshold) this.edits.reverse(false);
    this.add({ op: "threshold", level: Math.round(level * 255) / 255, class: value, ...scope }, { threshold, level });
  }

  /** `sample` is the number of a plausible outline, or null for the model's own. @param {number | null} sample */
  startFrom(sample) {
    this.finish();
    if (this.mask) this.add(sample === null ? { op: "reset", ...this.scope } : { op: "sample", sample, ...this.scope });
  }

  /** Undo, or with `again` redo. The picture goes to where that happens. @param {boolean} again */
  reverse(again) {
    this.finish();
    const { viewer, mask } = this;
    const entry = this.active && this.edits?.reverse(again);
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

  /** The brush is round in millimetres. Its size is its width in the plane's finer pixels. */
  radius() {
    return (this.size / 2) * Math.min(...this.viewer.stage.plane.pixel);
  }

  /** @param {Point | null} point */
  hover(point) {
    this.cursor = point;
    if (this.draws) this.viewer.stage.drawSoon();
  }

  /** @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix */
  drawCursor(context, matrix) {
    if (!this.cursor || !this.draws) return;
    const { x, y } = matrix.transformPoint(new DOMPoint(...this.cursor));
    const ring = new Path2D();
    ring.arc(x, y, this.radius() * this.viewer.stage.scale(), 0, 2 * Math.PI);
    const colour = this.tool === "brush" ? this.viewer.colourOf(this.viewer.choices.structure, this.value) : "#fff";
    strokePath(context, ring, colour, { width: 1.25, halo: true });
  }
}
