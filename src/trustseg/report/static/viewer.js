// What is shown of the current case. Choices of layer, outlines and window carry over from case to case.
/** @import { Case, Entry, Point, Voxel } from "trustseg/types.js" */
/** @import { Decisions } from "trustseg/decisions.js" */
/** @import { Listed } from "trustseg/lesions.js" */
/** @import { Plane, Window } from "trustseg/plane.js" */
/** @import { Server } from "trustseg/server.js" */
import { byId, clamp, required } from "trustseg/dom.js";
import { Grid, pointOf } from "trustseg/grid.js";
import { Pictures } from "trustseg/pictures.js";
import { REPORT, twoPlaces } from "trustseg/report.js";
import { composeScene } from "trustseg/scene.js";
import { ExactSlice, Slice } from "trustseg/slices.js";
import { Stage } from "trustseg/stage.js";

/** @typedef {{ position: Voxel, zoom: number, centre: Point }} View */
/** @typedef {Viewer["choices"]} Choices */
export const PATIENCE = 300; // milliseconds before the picture says that it is loading

/** Events: "change", and "leave" just before the case, the slice or the structure is another. */
export class Viewer extends EventTarget {
  stage = new Stage(/** @type {HTMLCanvasElement} */ (byId("canvas")));
  choices = {
    layer: "",
    opacity: 0.4,
    structure: 0,
    class: 1,
    channel: 0,
    axis: 0,
    allSlices: true, // whether a tool acts on them all, or on the one in view
    mask: true,
    fill: true,
    model: false,
    outer: true,
    samples: false,
    raters: false,
    references: true,
    doubt: true,
    /** @type {string | null} */ only: null, // the one rater's outline to show, such as "raters/2"
    /** @type {string | null} */ colleague: "", // whose outline to show, if they have one; null for nobody's
    /** @type {number[] | null} */ alone: null, // the one class to show, as [structure, class]
    /** @type {Record<string, (Window & { case: string }) | null>} */ windows: {}, // by kind of image and channel
  };
  /** @type {Case | undefined} */ item;
  /** @type {Pictures | null} */ pictures = null; // null until the case's first file has loaded
  /** @type {Slice | null} */ slice = null; // the one that the controls ask for
  /** @type {{ slice: Slice, structure: number, mask: Plane | null } | null} */ shown = null; // the one on screen
  /** @type {Point | null} */ pointer = null;
  /** @type {Listed[]} */ lesions = []; // those that are numbered in the picture
  position = [0, 0, 0];
  picked = false; // whether `position` is marked with a cross
  editing = false;
  failed = false;
  overlaid = ""; // the colleague and the revision of the outline that was last asked for
  opened = Promise.resolve(); // when the case's first file has loaded, or failed to
  ticket = 0; // rises with each request for a picture, so that earlier ones give up

  /** `server` is null in a page that was opened from disk. @param {Decisions} decisions @param {Server | null} server */
  constructor(decisions, server) {
    super();
    this.decisions = decisions;
    this.server = server;
  }

  /** @param {"change" | "leave"} type */
  emit(type) {
    this.dispatchEvent(new Event(type));
  }

  get isOpen() { return this.pictures !== null; }
  // These need an open case.
  get description() { return required(this.pictures).description; }
  get grid() { return new Grid(this.description); }
  get structure() { return this.description.structures[this.choices.structure]; }
  get channel() { return this.description.channels[this.choices.channel]; }
  get axis() { return this.grid.isVolume ? this.choices.axis : 0; }
  get index() { return this.position[this.axis]; }
  get layer() { return REPORT.layers.find(({ key }) => key === this.choices.layer && this.hasMap(key)); }
  get corrected() { return this.server ? this.decisions.of(required(this.item)).corrected : []; } // only it has corrections
  get needsExact() { return this.editing || this.corrected.length > 0 || Boolean(this.colleague); } // previews lack corrections, and some pixels
  get overlay() { return this.colleague ? `theirs/${this.colleague.revision}/${this.colleague.reviewer}` : ""; } // a plane's name
  get sliceStep() { return this.needsExact ? 1 : this.grid.steps[this.axis]; }

  /** The other reviewer whose outline is shown. */
  get colleague() {
    if (!this.item || this.choices.colleague === null) return undefined;
    const others = this.decisions.shownOthersOn(this.item).filter((entry) => this.differsFrom(entry));
    return others.find(({ reviewer }) => reviewer === this.choices.colleague) ?? others[0];
  }

  /** Whether there is an outline of another reviewer's to show, which may differ from one's own. @param {Entry} entry */
  differsFrom({ corrected, decision }) {
    return Boolean(this.server) && this.isOpen && (corrected.length > 0 || (decision === "accepted" && this.corrected.length > 0));
  }

  /** @param {number} structure @param {number} value */
  className(structure, value) {
    const { name, classes } = this.description.structures[structure];
    return classes.length > 2 ? classes[value] : name;
  }

  /** @param {string} layer */
  hasMap(layer) {
    return this.structure.maps.includes(layer);
  }

  /** @param {number} structure @param {number} value */
  isShown(structure, value) {
    const { alone } = this.choices;
    return !alone || (alone[0] === structure && alone[1] === value);
  }

  get windowKey() {
    const kind = this.description.colour ? "colour" : "grey";
    return `${this.description.ct ? "ct" : kind} ${this.choices.channel}`;
  }

  /** A window that was set on another case is passed over if this image has no values within it. @returns {Window} */
  get window() {
    const { window: [low, high], levels } = this.channel;
    const set = this.choices.windows[this.windowKey];
    const overlaps = set && set.level - set.width / 2 < levels[levels.length - 1] && set.level + set.width / 2 > levels[0];
    return set && (overlaps || set.case === this.item?.name) ? set : { level: (low + high) / 2, width: high - low };
  }

  /** null goes back to each image's own window. @param {Partial<Window> | null} change */
  setWindow(change) {
    if (!this.isOpen) return;
    this.choices.windows[this.windowKey] = change && { ...this.window, ...change, case: required(this.item).name };
    this.update();
  }

  /** `view` is where the reviewer was in this case before a reload. @param {Case | undefined} item @param {View | null} view */
  open(item, view = null) {
    this.emit("leave");
    this.item = item;
    this.pictures = this.slice = this.shown = null;
    this.picked = this.editing = this.failed = false;
    const ticket = ++this.ticket;
    this.stage.reset(null);
    this.showReadout(null);
    this.say(item && !item.pictures ? "This case has no picture." : "", Boolean(item?.pictures));
    this.emit("change");
    if (!item?.pictures) return;
    this.opened = Pictures.of(item).then(
      (pictures) => void (ticket === this.ticket && this.begin(pictures, view)),
      (error) => this.fail(ticket, error),
    );
  }

  /** @param {Pictures} pictures @param {View | null} view */
  begin(pictures, view) {
    const { choices } = this;
    const { structures, channels } = pictures.description;
    this.pictures = pictures;
    const ofReason = structures.findIndex(({ name }) => name === pictures.item.structure);
    if (ofReason >= 0 && !view) choices.structure = ofReason;
    if (choices.structure >= structures.length) choices.structure = 0;
    if (choices.channel >= channels.length) choices.channel = 0;
    if (choices.class >= this.structure.classes.length) choices.class = 1;
    choices.alone = choices.only = null; // nobody should accept a case of which a part was hidden
    this.position = (view?.position ?? this.firstVoxel()).map((value, axis) => clamp(value, 0, this.grid.shape[axis] - 1));
    this.showPlane();
    if (view) this.stage.look(view.zoom, view.centre);
    this.update();
  }

  doubtVoxel() {
    const { slice, centre } = this.structure.doubt;
    const { steps, shape } = this.grid;
    return centre && [slice, ...centre].map((value, axis) => Math.min(Math.floor(value) * steps[axis], shape[axis] - 1));
  }

  /** The voxel that a structure opens on. */
  firstVoxel() {
    const { steps, shape } = this.grid;
    const middle = [1, 2].map((axis) => Math.floor(shape[axis] / 2 / steps[axis]) * steps[axis]);
    return this.doubtVoxel() ?? [this.structure.doubt.slice * steps[0], ...middle];
  }

  showPlane() {
    this.shown = null;
    this.stage.reset(this.grid.plane(this.axis));
  }

  /** @param {Partial<Choices>} change */
  choose(change) {
    const { choices } = this;
    const turns = "axis" in change && change.axis !== choices.axis;
    const switches = "structure" in change && change.structure !== choices.structure;
    if (turns || switches) this.emit("leave");
    if (turns && this.isOpen && !this.stage.shows(pointOf(this.position, this.axis))) this.pick(this.stage.centre, false);
    if (switches) Object.assign(choices, { class: 1, only: null, alone: null });
    Object.assign(choices, change);
    if (choices.alone && choices.class && "class" in change) choices.alone = [choices.structure, choices.class];
    if (!this.isOpen) return this.emit("change");
    if (switches && !this.editing) this.position = this.firstVoxel();
    if (turns) {
      const { zoom } = this.stage;
      this.showPlane();
      if (zoom > 1) this.stage.look(zoom, pointOf(this.position, this.axis));
    }
    this.update();
  }

  /** @param {number} index */
  goTo(index) {
    if (!this.isOpen) return;
    this.emit("leave");
    this.position[this.axis] = clamp(index, 0, this.grid.shape[this.axis] - 1);
    this.update();
  }

  /** @param {number} direction */
  stepSlice(direction) {
    if (this.isOpen) this.goTo(this.index + direction * this.sliceStep);
  }

  /** The other two planes pass through the point that was picked last. @param {Point} point */
  pick(point, marked = true) {
    if (!this.grid.isVolume) return;
    this.position = this.grid.voxel(this.axis, this.index, point);
    this.picked = marked;
    if (marked) this.update();
  }

  /** @param {Voxel} voxel @param {number} zoom */
  goToVoxel(voxel, zoom, marked = false) {
    this.emit("leave");
    this.position = [...voxel];
    this.picked = marked;
    this.stage.look(zoom, pointOf(voxel, this.axis));
    this.update();
  }

  goToDoubt() {
    const voxel = this.isOpen && this.doubtVoxel();
    if (voxel) this.goToVoxel(voxel, 3);
  }

  update() {
    if (!this.pictures) return;
    const exact = this.needsExact;
    this.overlaid = this.overlay;
    if (!exact) this.position[this.axis] -= this.index % this.sliceStep;
    const { axis, index, pictures } = this;
    if (this.slice?.axis !== axis || this.slice.index !== index || this.slice.exact !== exact) {
      this.slice = exact ? new ExactSlice(pictures, axis, index, required(this.server)) : new Slice(pictures, axis, index);
    }
    this.stage.canvas.setAttribute("aria-busy", "true");
    this.emit("change");
    this.render(this.slice, ++this.ticket);
  }

  /** Unpacking takes time, so a render gives up as soon as a later one has begun. @param {Slice} slice @param {number} ticket */
  async render(slice, ticket) {
    const waiting = setTimeout(() => {
      if (ticket === this.ticket && slice !== this.shown?.slice) this.say(this.server?.trouble || "Loading…", true);
    }, PATIENCE);
    try {
      const { structure } = this.choices;
      const [scene, mask] = await Promise.all([composeScene(this, slice), slice.exact ? slice.plane(structure, "mask") : null]);
      if (ticket !== this.ticket) return;
      this.shown = { slice, structure, mask };
      this.failed = false;
      this.stage.show(scene);
      this.say("", false);
      this.showReadout(this.pointer);
      this.emit("change");
    } catch (error) {
      this.fail(ticket, error);
    } finally {
      clearTimeout(waiting);
    }
  }

  /** Load again after the server was away, or when it has a correction that this page did not know of. */
  catchUp() {
    if (this.failed && !this.isOpen) this.open(this.item);
    else if (this.isOpen && (this.failed || this.slice?.exact !== this.needsExact || this.overlaid !== this.overlay)) this.update();
    else this.emit("change");
  }

  /** @param {string} layer */
  planeOf(layer) {
    return layer === "probability" ? `probability/${this.choices.class}` : layer;
  }

  /** Colours run on across structures, so that no two share one. @param {number} structure @param {number} value */
  colourOf(structure, value) {
    const before = this.description.structures.slice(0, structure).reduce((sum, { classes }) => sum + classes.length - 1, 0);
    return REPORT.classColours[(before + value - 1) % REPORT.classColours.length];
  }

  /** Show the values under the pointer; without one, whether the picture is reduced. @param {Point | null} point */
  async showReadout(point) {
    this.pointer = point;
    const { shown, choices } = this;
    if (!shown || !point || !this.stage.contains(point)) {
      const step = shown && !shown.slice.exact ? Math.max(...this.grid.steps) : 1;
      byId("readout").textContent = step > 1 ? `Shown at 1/${step} of full resolution` : "";
      return;
    }
    const { classes } = this.structure;
    // Across the stored slices, each map costs the unpacking of a whole volume.
    const layers = REPORT.layers.filter((layer) => (this.axis || this.editing ? layer === this.layer : this.hasMap(layer.key)));
    const names = ["mask", ...layers.map(({ key }) => this.planeOf(key))];
    const planes = await Promise.all(names.map((name) => shown.slice.plane(choices.structure, name))).catch(() => null);
    if (!planes || point !== this.pointer) return;
    const [mask, ...maps] = planes;
    const parts = layers.map(({ key, title }, n) => {
      const of = key === "probability" && classes.length > 2 ? ` of ${classes[choices.class]}` : "";
      return `${title}${of} ${twoPlaces(maps[n].at(point) / maps[n].top)}`;
    });
    if (classes.length > 2) parts.unshift(classes[mask.at(point)]);
    byId("readout").textContent = parts.join(" · ");
  }

  /** @param {string} text @param {boolean} isBusy */
  say(text, isBusy) {
    Object.assign(byId("message"), { textContent: text, hidden: !text });
    this.stage.canvas.setAttribute("aria-busy", String(isBusy));
  }

  /** @param {number} ticket @param {unknown} error */
  fail(ticket, error) {
    if (ticket !== this.ticket) return;
    this.shown = null;
    this.failed = true;
    this.stage.show(null);
    this.say(error instanceof Error ? error.message : "The picture is damaged. Run predict again.", false);
    this.emit("change");
  }
}
