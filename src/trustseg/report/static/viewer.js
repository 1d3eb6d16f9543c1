// What is shown of the current case. Choices of layer, outlines and window carry over from case to case.

const PATIENCE = 300; // milliseconds before the picture says that it is loading
const AIR_BELOW = -500; // pictures of version 0.1.0 know only DICOM to be CT

// Events: "change", and "leave" just before the case, the slice or the structure is another.
class Viewer extends EventTarget {
  // `server` is null in a page that was opened from disk.
  constructor(decisions, server) {
    super();
    this.stage = new Stage(byId("canvas"));
    this.choices = {
      layer: "",
      opacity: 0.4,
      structure: 0,
      class: 1,
      channel: 0,
      axis: 0,
      mask: true,
      fill: true,
      model: false,
      outer: true,
      samples: false,
      raters: false,
      references: true,
      doubt: true,
      only: null, // the one rater's outline to show, such as "raters/2"
      alone: null, // the one class to show, as [structure, class]
      windows: {}, // those that the reviewer has set, by kind of image and channel
    };
    Object.assign(this, { decisions, server, item: null, description: null, grid: null, editing: false, ticket: 0 });
  }

  tell(type) {
    this.dispatchEvent(new Event(type));
  }

  get structure() {
    return this.description.structures[this.choices.structure];
  }

  get channel() {
    return this.description.channels[this.choices.channel];
  }

  get axis() {
    return this.grid.isVolume ? this.choices.axis : 0;
  }

  get index() {
    return this.position[this.axis];
  }

  get layer() {
    return REPORT.layers.find(({ key }) => key === this.choices.layer && this.knows(key));
  }

  get isCt() {
    return this.description.ct || (!this.description.spacing && this.channel.levels[0] < AIR_BELOW);
  }

  // The previews show neither corrections nor every pixel.
  get needsExact() {
    return this.editing || this.decisions.of(this.item).corrected.length > 0;
  }

  get sliceStep() {
    return this.needsExact ? 1 : this.grid.steps[this.axis];
  }

  knows(layer) {
    return this.structure.maps?.includes(layer) ?? layer !== "novelty";
  }

  isCorrected(structure) {
    return this.decisions.of(this.item).corrected.includes(structure);
  }

  isShown(structure, value) {
    const { alone } = this.choices;
    return !alone || (alone[0] === structure && alone[1] === value);
  }

  get windowKey() {
    return `${this.isCt ? "ct" : this.description.colour ? "colour" : "grey"} ${this.choices.channel}`;
  }

  // A window that was set on another case is passed over if this image has no values within it.
  get window() {
    const { window: [low, high], levels } = this.channel;
    const set = this.choices.windows[this.windowKey];
    const overlaps = set && set.level - set.width / 2 < levels.at(-1) && set.level + set.width / 2 > levels[0];
    return overlaps || set?.case === this.item.name ? set : { level: (low + high) / 2, width: high - low };
  }

  // null goes back to each image's own window.
  setWindow(change) {
    if (!this.description) return;
    this.choices.windows[this.windowKey] = change && { ...this.window, ...change, case: this.item.name };
    this.update();
  }

  // `place` is where the reviewer was in this case before a reload.
  async open(item, place) {
    this.tell("leave");
    const blank = { description: null, grid: null, slice: null, shown: null, picked: false, editing: false };
    Object.assign(this, { item, ...blank, failed: false, ticket: this.ticket + 1 });
    this.stage.reset(null);
    this.describe(null);
    this.say(item && !item.pictures ? "This case has no picture." : "", Boolean(item?.pictures));
    this.tell("change");
    if (!item?.pictures) return;
    const { ticket } = this;
    const pictures = await Pictures.of(item).catch((error) => this.fail(ticket, error));
    if (pictures && ticket === this.ticket) this.begin(pictures, place);
  }

  begin(pictures, place) {
    const { choices } = this;
    const { description } = pictures;
    const { structures, channels } = description;
    Object.assign(this, { pictures, description, grid: new Grid(description) });
    const about = place ? -1 : structures.findIndex(({ name }) => name === this.item.structure);
    if (about >= 0) choices.structure = about;
    if (choices.structure >= structures.length) choices.structure = 0;
    if (choices.channel >= channels.length) choices.channel = 0;
    if (choices.class >= this.structure.classes.length) choices.class = 1;
    Object.assign(choices, { alone: null, only: null }); // nobody should accept a case of which a part was hidden
    this.position = (place?.position ?? this.opening()).map((value, axis) => clamp(value, 0, this.grid.shape[axis] - 1));
    this.showPlane();
    if (place?.centre) this.stage.look(place.zoom, place.centre);
    this.update();
  }

  doubtVoxel() {
    const { slice, centre } = this.structure.doubt;
    const { steps, shape } = this.grid;
    return centre && [slice, ...centre].map((value, axis) => Math.min(Math.floor(value) * steps[axis], shape[axis] - 1));
  }

  opening() {
    const { steps, shape } = this.grid;
    const middle = [1, 2].map((axis) => Math.floor(shape[axis] / 2 / steps[axis]) * steps[axis]);
    return this.doubtVoxel() ?? [this.structure.doubt.slice * steps[0], ...middle];
  }

  showPlane() {
    this.shown = null;
    this.stage.reset(this.grid.plane(this.axis));
  }

  choose(change) {
    const { choices } = this;
    const [turns, switches] = ["axis", "structure"].map((key) => key in change && change[key] !== choices[key]);
    if (turns || switches) this.tell("leave");
    Object.assign(choices, switches && { class: 1, only: null, alone: null }, change);
    if (!this.description) return this.tell("change");
    if (switches && !this.editing) this.position = this.opening();
    if (turns) this.showPlane();
    this.update();
  }

  goTo(index) {
    if (!this.description) return;
    this.tell("leave");
    this.position[this.axis] = clamp(index, 0, this.grid.shape[this.axis] - 1);
    this.update();
  }

  stepSlice(direction) {
    if (this.description) this.goTo(this.index + direction * this.sliceStep);
  }

  // The other two planes pass through the point that was picked last.
  pick(point, marked = true) {
    if (!this.grid.isVolume) return;
    this.position = this.grid.voxel(this.axis, this.index, point);
    this.picked = marked;
    if (marked) this.update();
  }

  goToDoubt() {
    const voxel = this.description && this.doubtVoxel();
    if (!voxel) return;
    this.tell("leave");
    Object.assign(this, { position: voxel, picked: false });
    this.stage.look(3, axesBeside(this.axis).map((axis) => voxel[axis] + 0.5).reverse());
    this.update();
  }

  update() {
    if (!this.description) return;
    const exact = this.needsExact;
    if (!exact) this.position[this.axis] -= this.index % this.sliceStep;
    const { axis, index, slice, pictures } = this;
    if (slice?.axis !== axis || slice.index !== index || slice.exact !== exact) {
      this.slice = exact ? new ExactSlice(pictures, axis, index, this.server) : new Slice(pictures, axis, index);
    }
    this.stage.canvas.setAttribute("aria-busy", true);
    this.tell("change");
    this.render(++this.ticket);
  }

  // Unpacking takes time, so a render gives up as soon as a later one has begun.
  async render(ticket) {
    const { slice } = this;
    const waiting = setTimeout(() => {
      if (ticket === this.ticket && slice !== this.shown?.slice) this.say(this.server?.trouble || "Loading…", true);
    }, PATIENCE);
    try {
      const { structure } = this.choices;
      const [scene, mask] = await Promise.all([composeScene(this, slice), slice.exact && slice.plane(structure, "mask")]);
      if (ticket !== this.ticket) return;
      Object.assign(this, { shown: { slice, structure, mask }, failed: false });
      this.stage.show(scene);
      this.say("", false);
      this.describe(this.point);
      this.tell("change");
    } catch (error) {
      this.fail(ticket, error);
    } finally {
      clearTimeout(waiting);
    }
  }

  // After the server was away, or has a correction that this page did not know of.
  catchUp() {
    if (this.failed && !this.description) this.open(this.item);
    else if (this.description && (this.failed || this.slice.exact !== this.needsExact)) this.update();
  }

  planeOf(layer) {
    return layer === "probability" ? `probability/${this.choices.class}` : layer;
  }

  // Colours run on across structures, so that no two share one.
  colourOf(structure, value) {
    const before = this.description.structures.slice(0, structure);
    return cycle(REPORT.classColours, before.reduce((sum, { classes }) => sum + classes.length - 1, value - 1));
  }

  // The values under the pointer; without one, whether the picture is reduced.
  async describe(point) {
    this.point = point;
    const { shown, choices } = this;
    if (!shown || !point || !this.stage.contains(point)) {
      const step = shown && !shown.slice.exact ? Math.max(...this.grid.steps) : 1;
      byId("readout").textContent = step > 1 ? `Shown at 1/${step} of full resolution` : "";
      return;
    }
    const { classes } = this.structure;
    // Across the stored slices, each map costs the unpacking of a whole volume.
    const layers = REPORT.layers.filter((layer) => (this.axis || this.editing ? layer === this.layer : this.knows(layer.key)));
    const names = ["mask", ...layers.map(({ key }) => this.planeOf(key))];
    const planes = await Promise.all(names.map((name) => shown.slice.plane(choices.structure, name))).catch(() => null);
    if (!planes || point !== this.point) return;
    const [mask, ...maps] = planes;
    const parts = layers.map(({ key, title }, n) => {
      const of = key === "probability" && classes.length > 2 ? ` of ${classes[choices.class]}` : "";
      return `${title}${of} ${twoPlaces(maps[n].at(point) / maps[n].top)}`;
    });
    if (classes.length > 2) parts.unshift(classes[mask.at(point)]);
    byId("readout").textContent = parts.join(" · ");
  }

  say(text, isBusy) {
    Object.assign(byId("message"), { textContent: text, hidden: !text });
    this.stage.canvas.setAttribute("aria-busy", isBusy);
  }

  fail(ticket, error) {
    if (ticket !== this.ticket) return;
    Object.assign(this, { shown: null, failed: true });
    this.stage.show(null);
    this.say(error.message ?? "The picture is damaged. Run predict again.", false);
    this.tell("change");
  }
}
