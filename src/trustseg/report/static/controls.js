// The panel beside the picture: passes choices to the viewer, and shows the viewer's state.

class Controls {
  constructor(viewer) {
    this.viewer = viewer;
    this.layers = [...document.querySelectorAll("[data-layer]")];
    this.outlines = [...document.querySelectorAll("[data-outline]")];
    const onInput = (id, action) => byId(id).addEventListener("input", ({ target }) => action(target.value));
    const onClick = (id, action) => byId(id).addEventListener("click", action);

    for (const button of this.layers) button.onclick = () => viewer.choose({ layer: button.dataset.layer });
    for (const group of this.outlines) group.querySelector("input").onchange = () => this.toggle(group.dataset.outline);
    for (const id of ["structure", "class", "channel"]) onInput(id, (value) => viewer.choose({ [id]: Number(value) }));
    onInput("opacity", (value) => viewer.choose({ opacity: value / 100 }));
    onInput("slice", (value) => viewer.goTo(Number(value)));
    onInput("level", (value) => this.setWindow({ level: Number(value) }));
    onInput("window", (value) => this.setWindow({ width: Math.exp(value) }));
    onInput("preset", (value) => {
      const [level, width] = value.split(" ").map(Number);
      if (value) this.setWindow({ level, width });
    });
    onClick("reset-window", () => viewer.choose({ channel: viewer.choices.channel }));
    onClick("to-doubt", () => viewer.goToDoubt());
    onClick("zoom-in", () => viewer.stage.zoomBy(1.5));
    onClick("zoom-out", () => viewer.stage.zoomBy(1 / 1.5));
    onClick("fit", () => viewer.stage.fit());
  }

  toggle(kind) {
    this.viewer.choose({ [kind]: !this.viewer.choices[kind], only: null });
  }

  nextStructure() {
    const { description, choices } = this.viewer;
    if (description) this.viewer.choose({ structure: (choices.structure + 1) % description.structures.length });
  }

  setWindow(change) {
    if (!this.viewer.description) return;
    Object.assign(this.viewer.window, change, { chosen: true });
    this.viewer.choose({});
  }

  refresh() {
    this.showLayer();
    const { description, choices } = this.viewer;
    byId("to-doubt").disabled = !(description && this.viewer.structure.doubt.centre);
    if (!description) return;
    const { structure } = this.viewer;
    fillSelect("structure", description.structures.map(({ name }) => name), choices.structure);
    byId("structure-group").hidden = description.structures.length < 2;
    fillSelect("class", structure.classes, choices.class);
    byId("class").hidden = choices.layer !== "probability" || structure.classes.length === 2;
    fillSelect("channel", description.channels.map((_, n) => `Channel ${n + 1}`), choices.channel);
    byId("channel").hidden = description.channels.length < 2;
    for (const group of this.outlines) this.showOutline(group);
    this.showWindow();
    this.showSlices();
  }

  showLayer() {
    const { layer } = this.viewer.choices;
    for (const button of this.layers) button.setAttribute("aria-pressed", button.dataset.layer === layer);
    const scale = REPORT.layers.find(({ key }) => key === layer);
    byId("legend").hidden = !scale;
    if (!scale) return;
    const stops = scale.colours.map(([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`);
    byId("scale").style.backgroundImage = `linear-gradient(to right, ${stops})`;
    byId("scale-low").textContent = `0: ${scale.low}`;
    byId("scale-high").textContent = `1: ${scale.high}`;
    byId("meaning").textContent = scale.meaning;
  }

  showOutline(group) {
    const { structure, choices } = this.viewer;
    const kind = group.dataset.outline;
    const present = { mask: true, outer: structure.outer, doubt: structure.doubt.centre }[kind];
    group.hidden = !(present || structure[kind].length);
    group.querySelector("input").checked = choices[kind];
    const binary = structure.classes.length === 2;
    group.style.setProperty("--structure", binary ? this.viewer.colourOf(choices.structure, 1) : "#fff");
    const key = group.querySelector(".key");
    key.hidden = !choices[kind];
    if (kind === "mask") key.replaceChildren(...this.classKey());
    if (kind === "raters" || kind === "references") this.showRaters(key, kind);
  }

  classKey() {
    const entries = this.viewer.description.structures.flatMap(({ name, classes }, structure) =>
      classes.slice(1).map((label, n) => {
        return element("span", "", swatch(this.viewer.colourOf(structure, n + 1)), classes.length > 2 ? label : name);
      }),
    );
    return entries.length > 1 ? entries : [];
  }

  showRaters(key, kind) {
    const { viewer } = this;
    refill(key, viewer.structure[kind], (label, n) => {
      const button = element("button", "", swatch(cycle(REPORT.raterColours, n)), label);
      button.title = "Show this rater alone, or all again";
      button.onclick = () => viewer.choose({ only: viewer.choices.only === `${kind}/${n}` ? null : `${kind}/${n}` });
      return button;
    });
    [...key.children].forEach((button, n) => button.setAttribute("aria-pressed", viewer.choices.only === `${kind}/${n}`));
  }

  showWindow() {
    const { level, width } = this.viewer.window;
    const [low, high] = this.viewer.channel.window;
    const span = high - low;
    Object.assign(byId("level"), { min: low - span / 4, max: high + span / 4, value: level });
    Object.assign(byId("window"), { min: Math.log(span / 50), max: Math.log(span * 3), value: Math.log(width) });
    byId("level-value").value = amount(level);
    byId("window-value").value = amount(width);
    const preset = byId("preset");
    preset.hidden = !this.viewer.description.ct;
    preset.selectedIndex = Math.max(0, [...preset.options].findIndex(({ value }) => value === `${level} ${width}`));
  }

  showSlices() {
    const { description: { shape: [count], fullShape, steps }, index, structure } = this.viewer;
    byId("slices").hidden = count < 2;
    if (count < 2) return;
    Object.assign(byId("slice"), { max: count - 1, value: index });
    byId("slice-label").textContent = `Slice ${index * steps[0] + 1} of ${fullShape[0]}`;
    const doubts = structure.doubt.by_slice;
    const top = Math.max(...doubts, 0.25);
    const points = doubts.map((doubt, n) => `${n / (count - 1)},${1 - doubt / top}`);
    byId("slice-doubt").setAttribute("points", `0,1 ${points.join(" ")} 1,1`);
  }
}

function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

// Children are remade only when their labels change, so that they keep the keyboard's focus.
function refill(parent, labels, make) {
  const signature = JSON.stringify(labels);
  if (parent.dataset.labels !== signature) parent.replaceChildren(...labels.map(make));
  parent.dataset.labels = signature;
}

function fillSelect(id, labels, selected) {
  refill(byId(id), labels, (label, n) => new Option(label, n));
  byId(id).value = selected;
}
