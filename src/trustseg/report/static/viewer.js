// What is shown of the current case. Choices of layer and outlines carry over from case to case.

class Viewer {
  constructor(onChange) {
    this.onChange = onChange;
    this.stage = new Stage(byId("canvas"), (point) => this.describe(point));
    this.choices = {
      layer: "aleatoric",
      opacity: 0.4,
      structure: 0,
      class: 1,
      channel: 0,
      mask: true,
      outer: true,
      samples: false,
      raters: false,
      references: false,
      doubt: true,
      only: null, // the one rater's outline to show, such as "raters/2"
    };
    Object.assign(this, { item: null, description: null, slice: null, ticket: 0 });
  }

  get structure() {
    return this.description.structures[this.choices.structure];
  }

  get channel() {
    return this.description.channels[this.choices.channel];
  }

  async open(item) {
    const wasCt = this.description?.ct ?? this.wasCt;
    Object.assign(this, { item, description: null, slice: null, wasCt, ticket: this.ticket + 1 });
    this.stage.reset(null);
    this.describe(null);
    this.say(item && !item.pictures ? "This case has no picture." : "");
    this.onChange();
    if (!item?.pictures) return;
    const description = await loadFile(item, 0).catch((error) => this.fail(item, error));
    if (description && item === this.item) this.begin(description);
  }

  begin(description) {
    const { choices } = this;
    const { shape: [, rows, columns], pixel, millimetres, structures, channels } = description;
    this.description = description;
    if (choices.structure >= structures.length) choices.structure = 0;
    if (choices.channel >= channels.length) choices.channel = 0;
    if (!(description.ct && this.wasCt && this.window.chosen)) this.resetWindow(); // only CT values mean the same
    this.stage.reset({ rows, columns, pixel, millimetres });
    this.goTo(this.structure.doubt.slice);
  }

  resetWindow() {
    const [low, high] = this.channel.window;
    this.window = { level: (low + high) / 2, width: high - low, chosen: false };
  }

  choose(change) {
    Object.assign(this.choices, change);
    if (!this.description) return this.onChange();
    if ("channel" in change) this.resetWindow();
    if ("structure" in change) Object.assign(this.choices, { class: 1, only: null });
    this.goTo("structure" in change ? this.structure.doubt.slice : this.index);
  }

  goTo(index) {
    if (!this.description) return;
    this.index = clamp(index, 0, this.description.shape[0] - 1);
    this.onChange();
    const { item } = this;
    this.render().catch((error) => this.fail(item, error));
  }

  goToDoubt() {
    const doubt = this.description && this.structure.doubt;
    if (!doubt?.centre) return;
    this.stage.look(3, [doubt.centre[1], doubt.centre[0]]);
    this.goTo(doubt.slice);
  }

  // Unpacking takes time, so a render gives up as soon as a later one has begun.
  async render() {
    const ticket = ++this.ticket;
    const { choices, index } = this;
    const slice = this.slice?.index === index ? this.slice : await Slice.load(this.item, this.description, index);
    if (ticket !== this.ticket) return;
    this.slice = slice;
    const scale = REPORT.layers.find(({ key }) => key === choices.layer);
    const [image, layer, ...strokes] = await Promise.all([
      slice.windowed(choices.channel, this.channel.levels, this.window),
      scale && slice.coloured(choices.structure, this.planeOf(scale.key), scale.colours),
      ...this.wantedOutlines().map(async ({ structure, name, colour, ...style }) => {
        const paths = await slice.outlines(structure, name);
        return [...paths].map(([value, path]) => ({ path, colour: colour ?? this.colourOf(structure, value), ...style }));
      }),
    ]);
    if (ticket !== this.ticket) return;
    const { doubt } = this.structure;
    const marked = choices.doubt && doubt.centre && doubt.slice === index;
    this.stage.show({ image, layer, opacity: choices.opacity, strokes: strokes.flat(), doubt: marked && doubt });
    this.say("");
    this.describe(this.point);
    this.stage.canvas.setAttribute("aria-busy", false);
  }

  planeOf(layer) {
    return layer === "probability" ? `probability/${Math.min(this.choices.class, this.structure.classes.length - 1)}` : layer;
  }

  // Colours run on across structures, so that no two share one.
  colourOf(structure, value) {
    const before = this.description.structures.slice(0, structure);
    return cycle(REPORT.classColours, before.reduce((sum, { classes }) => sum + classes.length - 1, value - 1));
  }

  // From the lowest to the topmost.
  wantedOutlines() {
    const { choices } = this;
    const wanted = [];
    const add = (name, style) => wanted.push({ structure: choices.structure, name, ...style });
    const binary = this.structure.classes.length === 2;
    if (choices.samples) {
      this.structure.samples.forEach((_, n) => add(`samples/${n}`, { colour: binary ? "#fffa" : null, width: 1 }));
    }
    if (choices.outer && this.structure.outer) {
      add("outer", { colour: binary ? null : "#fff", width: 1.25, dash: [5, 5], halo: true });
    }
    for (const kind of ["raters", "references"].filter((key) => choices[key])) {
      this.structure[kind].forEach((_, n) => {
        const [name, colour] = [`${kind}/${n}`, cycle(REPORT.raterColours, n)];
        if (choices.only === name) add(name, { colour, width: 2, halo: true });
        else if (!choices.only?.startsWith(kind)) add(name, { colour, width: 1.25 });
      });
    }
    if (choices.mask) {
      this.description.structures.forEach((_, structure) => {
        add("mask", { structure, width: structure === choices.structure ? 2 : 1, halo: true });
      });
    }
    return wanted;
  }

  // The values under the pointer; without one, whether the picture is reduced.
  async describe(point) {
    this.point = point;
    const { slice, choices } = this;
    const [x, y] = point ?? [-1, -1];
    if (!slice || x < 0 || y < 0 || x >= slice.columns || y >= slice.rows) {
      const step = Math.max(...(this.description?.steps ?? [1]));
      byId("readout").textContent = step > 1 ? `Shown at 1/${step} of full resolution` : "";
      return;
    }
    const { classes } = this.structure;
    const names = ["mask", ...REPORT.layers.map(({ key }) => this.planeOf(key))];
    const planes = await Promise.all(names.map((name) => slice.plane(choices.structure, name)));
    if (point !== this.point) return;
    const [label, ...hundredths] = planes.map((plane) => plane[y * slice.columns + x]);
    const values = hundredths.map((value) => twoPlaces(value / 100));
    const parts = REPORT.layers.map(({ title }, n) => `${title} ${values[n]}`);
    if (classes.length > 2) parts.splice(0, 1, classes[label], `Probability of ${classes[choices.class]} ${values[0]}`);
    byId("readout").textContent = parts.join(" · ");
  }

  say(text) {
    Object.assign(byId("message"), { textContent: text, hidden: !text });
    this.stage.canvas.setAttribute("aria-busy", !text);
  }

  fail(item, error) {
    if (item !== this.item) return;
    this.stage.show(null);
    this.say(`${error.message} Keep report.html beside its folder “report”; if they came in a zip file, unpack it first.`);
  }
}
