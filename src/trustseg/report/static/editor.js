// Correcting a mask on the image's own grid. A change shows at once on the slice in view, and goes to the server.
/** @import { Case, EditAnswer, Job, Point } from "trustseg/types.js" */
/** @import { Edit, EditDetails } from "trustseg/edits.js" */
/** @import { Server } from "trustseg/server.js" */
/** @import { Stroke } from "trustseg/tools.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { banner, closableBanner, messageOf, required, toast } from "trustseg/dom.js";
import { Edits } from "trustseg/edits.js";
import { describeEffect } from "trustseg/effects.js";
import { pointOf } from "trustseg/grid.js";
import { ExactSlice } from "trustseg/slices.js";
import { strokePath } from "trustseg/stage.js";
import { CLICKED, DRAWN } from "trustseg/tools.js";
import { PATIENCE } from "trustseg/viewer.js";

/** @typedef {{ axis?: number, index?: number }} Scope one plane, or the whole case if it is empty */
const LARGEST_PLANE = 2 ** 27; // pixels that a browser's canvas can be trusted to hold
const LONGEST_SIDE = 2 ** 15 - 1;
const UNFINISHED = "Accept the case when its outline is finished. Only then is it trained on.";

export class Editor {
  /** @type {Edits | null} */ edits = null;
  /** @type {Stroke | null} */ stroke = null;
  /** @type {{ item: Case, decisions: number } | null} */ latest = null; // the last edit's case, and the decisions before it
  /** @type {{ value: number, scope: Scope, base: ArrayLike<number>, level: number } | null} */ preview = null; // of a threshold
  /** @type {Point | null} */ cursor = null;
  /** @type {Map<string, number>} */ revisions = new Map(); // the last that was seen of each case
  tool = "brush";
  size = 9;
  outdated = false; // whether the server's masks may differ from those on screen

  /** @param {Viewer} viewer @param {Server} server @param {() => void} onChange */
  constructor(viewer, server, onChange) {
    this.viewer = viewer;
    this.server = server;
    this.onChange = onChange;
    viewer.addEventListener("leave", () => this.finish());
    viewer.stage.drawOnTop = (context, matrix) => this.drawCursor(context, matrix);
    server.on("sent", ({ job, answer }) => {
      if (job.path !== "edit") return;
      this.noteRevision(job.body.case, answer.revision, 1);
      this.tell(job, answer);
    });
    server.on("refused", () => this.resync());
    server.on("back", () => {
      banner("editor", "");
      if (this.outdated) this.refresh();
    });
    server.on("state", ({ cases }) => {
      for (const [name, { revision }] of Object.entries(cases)) this.noteRevision(name, revision, 0);
    });
  }

  get active() { return this.viewer.editing; }
  get draws() { return this.active && this.tool in DRAWN; }
  get hasBrush() { return this.active && (this.tool === "brush" || this.tool === "eraser"); }
  get value() { return this.viewer.choices.class || 1; } // the class that is painted

  /** The mask on screen, if it is the one that the controls say. */
  get mask() {
    const { shown, slice, choices } = this.viewer;
    return this.active && shown?.slice === slice && shown.structure === choices.structure ? shown.mask : null;
  }

  /** Where the tools act, but for those that paint. @returns {Scope} */
  get scope() {
    const { choices, grid, axis, index } = this.viewer;
    return choices.allSlices || !grid.isVolume ? {} : { axis, index };
  }

  get hidden() { return this.hiddenIn(this.viewer.choices.structure); }

  /** A structure's classes that no tool may change. @param {number} structure */
  hiddenIn(structure) {
    const { classes } = this.viewer.description.structures[structure];
    return [...classes.keys()].filter((value) => value && !this.viewer.isShown(structure, value));
  }

  /** @param {{ tool?: string, size?: number }} change */
  set(change) {
    this.finish();
    Object.assign(this, change);
    this.viewer.stage.drawSoon();
    this.onChange();
  }

  /** Strokes are taken at once, while the server may still be opening the case. */
  async start() {
    const { viewer, server } = this;
    const { item } = viewer;
    if (!item || !viewer.isOpen || this.active) return;
    const { shape } = viewer.grid;
    if (shape[1] * shape[2] > LARGEST_PLANE || Math.max(...shape) > LONGEST_SIDE) {
      return toast("This image is too large to correct in a browser. Edit its mask in another program.");
    }
    const edits = (this.edits = new Edits(server, item));
    viewer.editing = true;
    viewer.say("", true);
    viewer.emit("change");
    const waiting = setTimeout(() => item === viewer.item && viewer.say("Loading…", true), PATIENCE);
    try {
      if (server.trouble) throw new Error(server.trouble);
      edits.follow(await server.describeCase(item.name));
      banner("editor", "");
    } catch (error) {
      closableBanner("editor", `${item.name} can't be corrected now. ${messageOf(error)}`);
      if (edits === this.edits) viewer.editing = false;
    }
    clearTimeout(waiting);
    viewer.update();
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
    const { viewer } = this;
    const { choices, axis, index, item, decisions } = viewer;
    required(this.edits).add(choices.structure, [axis, index], { ...edit, hidden: this.hidden }, details);
    this.latest = { item: required(item), decisions: decisions.past.length };
    if (!choices.mask) viewer.choose({ mask: true });
    if (edit.op !== "runs" || !details.pixels || this.outdated) this.refresh();
    this.onChange();
  }

  /** Make an edit that a button asks for. @param {Edit} edit */
  apply(edit) {
    this.finish();
    const { item, description } = this.viewer;
    const swapped = /** @type {number[]} */ (edit.classes ?? []);
    const mended = edit.op === "mend" ? required(item?.fault).structures : [];
    const reachesHidden = swapped.some((value) => this.hidden.includes(value))
      || description.structures.some(({ name }, structure) => mended.includes(name) && this.hiddenIn(structure).length);
    if (reachesHidden) toast("That would change a class that is hidden. Show all classes first.");
    else if (this.active) this.add(edit);
  }

  /** Say what an edit did, unless it was a stroke. After an undo, bring that into view.
   * @param {Job} job @param {Partial<EditAnswer>} answer */
  tell({ body }, { effect = null }) {
    const { viewer, edits } = this;
    if (body.case !== viewer.item?.name || !viewer.isOpen || body.op === "runs") return;
    toast(describeEffect(body.again ? "redo" : String(body.op), effect, viewer));
    if (!effect && edits && body.op !== "undo") edits.done = edits.done.filter(({ id }) => id !== body.id);
    this.onChange();
    const hasMovedOn = String(body.plane) !== String([viewer.axis, viewer.index]) || this.stroke || this.server.jobs.length;
    if (body.op !== "undo" || !effect || hasMovedOn) return;
    if (effect.classes.some((value) => this.hidden.includes(value))) viewer.choose({ alone: null });
    const { stage, axis } = viewer;
    if (effect.voxel[axis] !== viewer.index) viewer.goTo(effect.voxel[axis]);
    if (!stage.shows(pointOf(effect.voxel, axis))) stage.look(stage.zoom, pointOf(effect.voxel, axis));
  }

  /** @param {Point} point @param {boolean} erases */
  begin(point, erases) {
    if (!this.viewer.choices.mask) this.viewer.choose({ mask: true });
    this.stroke = new (required(DRAWN[this.tool]))(this, point, erases || this.tool === "eraser" ? 0 : this.value);
    this.extend(point);
  }

  /** @param {Point} point */
  extend(point) {
    this.stroke?.extend(point);
    this.viewer.stage.drawSoon();
  }

  finish() {
    this.applyThreshold();
    const { stroke, viewer } = this;
    if (!stroke) return;
    this.stroke = null;
    stroke.finish();
    viewer.pick(stroke.last, false);
    viewer.stage.drawSoon();
  }

  cancel() {
    this.stroke?.paint.cancel();
    this.stroke = null;
    this.viewer.stage.drawSoon();
  }

  /** Returns whether the tap was the editor's to take. @param {Point} point */
  tap(point) {
    const tool = this.active ? CLICKED[this.tool] : undefined;
    tool?.(this, point);
    return Boolean(tool);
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
    const hidden = new Set(this.hidden);
    for (let index = 0; index < mask.values.length; index++) {
      const other = preview.base[index] === value ? 0 : preview.base[index];
      mask.values[index] = probability.values[index] >= least && !hidden.has(other) ? value : other;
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
    if (this.edits?.done.at(-1)?.threshold === threshold) this.edits.reverse(false, []);
    this.add({ op: "threshold", level: Math.round(level * 255) / 255, class: value, ...scope }, { threshold, level });
  }

  /** Undo, or with `again` redo. The picture goes to where that happens. @param {boolean} again */
  reverse(again) {
    this.finish();
    const { viewer, mask } = this;
    const step = this.active && this.edits?.reverse(again, [viewer.axis, viewer.index]);
    if (!step) return;
    const { structure, pixels, plane } = step;
    const [axis, index] = plane ?? [viewer.axis, viewer.index];
    if (structure !== viewer.choices.structure || axis !== viewer.axis) viewer.choose({ structure, axis });
    if (step.op === "mend") viewer.choose({ alone: null }); // it may have reached any structure
    if (index !== viewer.index) viewer.goTo(index);
    if (pixels && mask && mask === this.mask) {
      pixels.indices.forEach((at, n) => ([mask.values[at], pixels.values[n]] = [pixels.values[n], mask.values[at]]));
      mask.changed();
      viewer.stage.drawSoon();
    } else {
      delete step.pixels; // their values were not swapped, so only the server can show them from now on
    }
    if (!this.edits?.done.length) this.latest = null;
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
    if (this.hasBrush) this.viewer.stage.drawSoon();
  }

  /** @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix */
  drawCursor(context, matrix) {
    if (!this.hasBrush) return this.stroke?.draw(context, matrix);
    if (!this.cursor) return;
    const { x, y } = matrix.transformPoint(new DOMPoint(...this.cursor));
    const ring = new Path2D();
    ring.arc(x, y, this.radius() * this.viewer.stage.scale(), 0, 2 * Math.PI);
    const colour = this.tool === "brush" ? this.viewer.colourOf(this.viewer.choices.structure, this.value) : "#fff";
    strokePath(context, ring, colour, { width: 1.25, halo: true });
  }
}
