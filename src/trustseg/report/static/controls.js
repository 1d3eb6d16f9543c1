// The controls around the picture: pass choices to the viewer, and show the viewer's state.

class Controls {
  constructor(viewer) {
    this.viewer = viewer;
    this.layers = [...document.querySelectorAll("[data-layer]")];
    this.outlines = [...document.querySelectorAll("[data-outline]")];
    this.planes = [...document.querySelectorAll("[data-axis]")];
    viewer.addEventListener("change", () => this.refresh());

    for (const button of this.layers) button.onclick = () => viewer.choose({ layer: button.dataset.layer });
    for (const button of this.planes) button.onclick = () => viewer.choose({ axis: Number(button.dataset.axis) });
    for (const group of this.outlines) group.querySelector("input").onchange = () => this.toggle(group.dataset.outline);
    for (const id of ["structure", "class", "channel"]) onInput(id, (value) => viewer.choose({ [id]: Number(value) }));
    onInput("opacity", (value) => viewer.choose({ opacity: value / 100 }));
    onInput("slice", (value) => viewer.goTo(Number(value)));
    onInput("level", (value) => viewer.setWindow({ level: Number(value) }));
    onInput("window", (value) => viewer.setWindow({ width: Math.exp(value) }));
    onInput("level-value", (value) => value !== "" && viewer.setWindow({ level: Number(value) }));
    onInput("window-value", (value) => value > 0 && viewer.setWindow({ width: Number(value) }));
    for (const id of ["level-value", "window-value"]) byId(id).addEventListener("blur", () => this.refresh());
    onInput("preset", (value) => {
      const [level, width] = value.split(" ").map(Number);
      viewer.setWindow(value ? { level, width } : null);
    });
    onClick("reset-window", () => viewer.setWindow(null));
    onClick("slice-down", () => viewer.stepSlice(-1));
    onClick("slice-up", () => viewer.stepSlice(1));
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

  nextPlane() {
    if (this.viewer.grid?.isVolume) this.viewer.choose({ axis: (this.viewer.axis + 1) % 3 });
  }

  refresh() {
    const { description, choices, stage } = this.viewer;
    this.showLayer();
    byId("to-doubt").disabled = !(description && this.viewer.structure.doubt.centre);
    [...byId("letters").children].forEach((letter, n) => (letter.textContent = stage.plane?.letters[n] ?? ""));
    if (!description) return;
    const { structure } = this.viewer;
    fillSelect("structure", description.structures.map(({ name }) => name), choices.structure);
    byId("structure").parentElement.hidden = description.structures.length < 2;
    fillSelect("class", structure.classes, choices.class);
    byId("class").hidden = choices.layer !== "probability" || structure.classes.length === 2;
    fillSelect("channel", description.channels.map((_, n) => `Channel ${n + 1}`), choices.channel);
    byId("channel").hidden = description.channels.length < 2;
    for (const group of this.outlines) this.showOutline(group);
    this.showClasses();
    this.showWindow();
    this.showSlices();
  }

  showLayer() {
    const { viewer } = this;
    const knows = (key) => !key || !viewer.description || viewer.knows(key);
    const scale = REPORT.layers.find(({ key }) => key === viewer.choices.layer && knows(key));
    for (const button of this.layers) {
      button.setAttribute("aria-pressed", button.dataset.layer === (scale?.key ?? ""));
      button.hidden = !knows(button.dataset.layer);
    }
    const unknown = REPORT.layers.filter(({ key }) => !knows(key)).map(({ title }) => title.toLowerCase());
    byId("unknown").textContent = unknown.length ? `Not known for these outputs: ${new Intl.ListFormat("en-GB").format(unknown)}.` : "";
    byId("legend").hidden = !scale;
    if (!scale) return;
    const stops = scale.colours.map(([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`);
    byId("scale").style.backgroundImage = `linear-gradient(to right, ${stops})`;
    byId("scale-low").textContent = `0: ${scale.low}`;
    byId("scale-high").textContent = `1: ${scale.high}`;
    byId("meaning").textContent = scale.meaning;
    byId("opacity").value = viewer.choices.opacity * 100;
  }

  showOutline(group) {
    const { viewer } = this;
    const { structure, choices, editing } = viewer;
    const kind = group.dataset.outline;
    const corrected = viewer.isCorrected(choices.structure);
    const present = {
      mask: true,
      fill: editing || !viewer.layer,
      model: corrected,
      outer: structure.outer && !editing,
      doubt: structure.doubt.centre && !editing,
    };
    group.hidden = !(kind in present ? present[kind] : structure[kind].length);
    group.querySelector("input").checked = choices[kind];
    const binary = structure.classes.length === 2;
    group.style.setProperty("--structure", binary ? viewer.colourOf(choices.structure, 1) : "#fff");
    const original = structure.references.length ? "Given outline" : "Model's outline";
    const label = { mask: corrected ? "Your outline" : original, model: original }[kind];
    if (label) group.querySelector("span").textContent = label;
    if (kind === "raters" || kind === "references") this.showRaters(group.querySelector(".key"), kind);
  }

  showClasses() {
    const { viewer } = this;
    const entries = viewer.description.structures.flatMap(({ name, classes }, structure) =>
      classes.slice(1).map((label, n) => [structure, n + 1, classes.length > 2 ? label : name]),
    );
    const isAlone = ([structure, value]) => Boolean(viewer.choices.alone) && viewer.isShown(structure, value);
    byId("class-group").hidden = entries.length < 2;
    refill(byId("classes"), entries, ([structure, value, label]) => {
      const button = element("button", "", swatch(viewer.colourOf(structure, value)), label);
      button.title = "Show this class alone, or all again";
      button.onclick = () => viewer.choose({ structure, class: value, alone: isAlone([structure, value]) ? null : [structure, value] });
      return button;
    });
    [...byId("classes").children].forEach((button, n) => button.setAttribute("aria-pressed", isAlone(entries[n])));
  }

  showRaters(key, kind) {
    const { viewer } = this;
    key.hidden = !viewer.choices[kind];
    refill(key, viewer.structure[kind], (label, n) => {
      const button = element("button", "", swatch(cycle(REPORT.raterColours, n)), label);
      button.title = "Show this outline alone, or all again";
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
    for (const [field, value] of [[byId("level-value"), level], [byId("window-value"), width]]) {
      if (field !== document.activeElement) field.value = Math.abs(value) < 100 ? Number(value.toPrecision(3)) : Math.round(value);
    }
    const preset = byId("preset");
    preset.hidden = !this.viewer.isCt;
    preset.selectedIndex = Math.max(0, [...preset.options].findIndex(({ value }) => value === `${level} ${width}`));
  }

  showSlices() {
    const { grid, axis, index, structure, sliceStep } = this.viewer;
    byId("slices").hidden = !grid.isVolume;
    if (!grid.isVolume) return;
    this.planes.forEach((button, n) => {
      button.textContent = grid.planeName(n);
      button.setAttribute("aria-pressed", n === axis);
    });
    Object.assign(byId("slice"), { max: grid.shape[axis] - 1, step: sliceStep, value: index });
    byId("slice-label").textContent = grid.sliceLabel(axis, index);
    const doubts = axis ? [] : structure.doubt.by_slice;
    const top = Math.max(...doubts, 0.25);
    const points = doubts.map((doubt, n) => `${n / (doubts.length - 1)},${1 - doubt / top}`);
    byId("slice-doubt").setAttribute("points", `0,1 ${points.join(" ")} 1,1`);
  }
}
