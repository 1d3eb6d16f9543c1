// The controls around the picture: pass choices to the viewer, and show the viewer's state.
/** @import { Viewer } from "trustseg/viewer.js" */
import { buttonById, byId, fillSelect, findAll, inputById, onClick, onInput } from "trustseg/dom.js";
import { refill, required, selectById, setPressed, showField } from "trustseg/dom.js";
import { keyButton } from "trustseg/legend.js";
import { REPORT, raterColour } from "trustseg/report.js";

/** @typedef {"mask" | "fill" | "model" | "outer" | "samples" | "raters" | "references" | "doubt"} OutlineKind */
const kindOf = (/** @type {HTMLElement} */ group) => /** @type {OutlineKind} */ (group.dataset.outline);

export class Controls {
  layers = findAll("[data-layer]");
  outlines = findAll("[data-outline]");
  planes = findAll("[data-axis]");

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    viewer.addEventListener("change", () => this.refresh());
    for (const button of this.layers) button.onclick = () => viewer.choose({ layer: button.dataset.layer });
    for (const button of this.planes) button.onclick = () => viewer.choose({ axis: Number(button.dataset.axis) });
    for (const group of this.outlines) group.onchange = () => this.toggle(kindOf(group));
    for (const id of ["structure", "class", "channel"]) onInput(id, (value) => viewer.choose({ [id]: Number(value) }));
    onInput("opacity", (value) => viewer.choose({ opacity: Number(value) / 100 }));
    onInput("slice", (value) => viewer.goTo(Number(value)));
    onInput("level", (value) => viewer.setWindow({ level: Number(value) }));
    onInput("window", (value) => viewer.setWindow({ width: Math.exp(Number(value)) }));
    onInput("level-value", (value) => value !== "" && viewer.setWindow({ level: Number(value) }));
    onInput("window-value", (value) => Number(value) > 0 && viewer.setWindow({ width: Number(value) }));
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

  /** @param {OutlineKind} kind */
  toggle(kind) {
    this.viewer.choose({ [kind]: !this.viewer.choices[kind], only: null });
  }

  nextStructure() {
    const { viewer } = this;
    if (viewer.isOpen) viewer.choose({ structure: (viewer.choices.structure + 1) % viewer.description.structures.length });
  }

  nextPlane() {
    const { viewer } = this;
    if (viewer.isOpen && viewer.grid.isVolume) viewer.choose({ axis: (viewer.axis + 1) % 3 });
  }

  refresh() {
    const { isOpen, choices, stage } = this.viewer;
    buttonById("to-doubt").disabled = !(isOpen && this.viewer.structure.doubt.centre);
    findAll("#letters > *").forEach((letter, n) => (letter.textContent = stage.layout?.letters[n] ?? ""));
    if (!isOpen) return;
    const { description, structure } = this.viewer;
    // For a mask without probabilities, the styles hide every control and word that would need them.
    document.body.classList.toggle("has-probability", this.viewer.hasMap("probability"));
    document.body.classList.toggle("has-doubt", ["probability", "difference"].some((map) => this.viewer.hasMap(map)));
    fillSelect("structure", description.structures.map(({ name }) => name), choices.structure);
    showField("structure", description.structures.length > 1);
    fillSelect("class", structure.classes, choices.class);
    byId("class").hidden = choices.layer !== "probability" || structure.classes.length === 2;
    fillSelect("channel", description.channels.map((_, n) => `Channel ${n + 1}`), choices.channel);
    byId("channel").hidden = description.channels.length < 2;
    for (const group of this.outlines) this.showOutline(group);
    this.showLayer();
    this.showWindow();
    this.showSlices();
  }

  showLayer() {
    const { viewer } = this;
    const { layer } = viewer;
    byId("layer-group").hidden = !viewer.structure.maps.length;
    for (const button of this.layers) {
      const key = required(button.dataset.layer);
      setPressed(button, key === (layer?.key ?? ""));
      button.hidden = key !== "" && !viewer.hasMap(key);
    }
    const unknown = REPORT.layers
      .filter(({ key }) => key !== "difference" && !viewer.hasMap(key))
      .map(({ title }) => title.toLowerCase());
    byId("unknown").textContent = unknown.length ? `Not known for these outputs: ${new Intl.ListFormat("en-GB").format(unknown)}.` : "";
    byId("legend").hidden = !layer;
    if (!layer) return;
    const stops = layer.colours.map(([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`);
    byId("scale").style.backgroundImage = `linear-gradient(to right, ${stops})`;
    byId("scale-low").textContent = `0: ${layer.low}`;
    byId("scale-high").textContent = `1: ${layer.high}`;
    byId("meaning").textContent = layer.meaning;
    inputById("opacity").valueAsNumber = viewer.choices.opacity * 100;
  }

  /** @param {HTMLElement} group */
  showOutline(group) {
    const { viewer } = this;
    const { structure, choices, editing } = viewer;
    const kind = kindOf(group);
    const corrected = viewer.corrected.includes(choices.structure);
    const present = {
      mask: true,
      fill: editing || !viewer.layer,
      model: corrected,
      outer: structure.outer && !editing,
      doubt: structure.doubt.centre && !editing,
      samples: structure.samples.length,
      raters: structure.raters.length,
      references: structure.references.length,
    };
    group.hidden = !present[kind];
    required(group.querySelector("input")).checked = choices[kind];
    group.style.setProperty("--structure", structure.classes.length === 2 ? viewer.colourOf(choices.structure, 1) : "#fff");
    const original = structure.references.length ? "Given outline" : "Model's outline";
    const label = required(group.querySelector("span"));
    if (kind === "mask") label.textContent = corrected ? "Your outline" : original;
    if (kind === "model") label.textContent = original;
    if (kind === "raters" || kind === "references") this.showRaters(required(group.querySelector("div")), kind);
  }

  /** @param {HTMLElement} key @param {"raters" | "references"} kind */
  showRaters(key, kind) {
    const { viewer } = this;
    key.hidden = !viewer.choices[kind];
    refill(key, viewer.structure[kind], (label, n) => {
      const onclick = () => viewer.choose({ only: viewer.choices.only === `${kind}/${n}` ? null : `${kind}/${n}` });
      return keyButton(raterColour(n), label, "Show this outline alone, or all again", onclick);
    });
    [...key.children].forEach((button, n) => setPressed(button, viewer.choices.only === `${kind}/${n}`));
  }

  showWindow() {
    const { level, width } = this.viewer.window;
    const [low, high] = this.viewer.channel.window;
    const span = high - low;
    Object.assign(byId("level"), { min: low - span / 4, max: high + span / 4, value: level });
    Object.assign(byId("window"), { min: Math.log(span / 50), max: Math.log(span * 3), value: Math.log(width) });
    for (const [id, value] of Object.entries({ "level-value": level, "window-value": width })) {
      const rounded = Math.abs(value) < 100 ? Number(value.toPrecision(3)) : Math.round(value);
      if (byId(id) !== document.activeElement) inputById(id).value = String(rounded);
    }
    const preset = selectById("preset");
    preset.hidden = !this.viewer.description.ct;
    preset.selectedIndex = Math.max(0, [...preset.options].findIndex(({ value }) => value === `${level} ${width}`));
  }

  showSlices() {
    const { grid, axis, index, structure, sliceStep } = this.viewer;
    byId("slices").hidden = !grid.isVolume;
    if (!grid.isVolume) return;
    this.planes.forEach((button, n) => {
      button.textContent = grid.planeName(n);
      setPressed(button, n === axis);
    });
    Object.assign(byId("slice"), { max: grid.shape[axis] - 1, step: sliceStep, value: index });
    byId("slice-label").textContent = grid.sliceLabel(axis, index);
    const doubts = axis ? [] : structure.doubt.by_slice;
    const top = Math.max(...doubts, 0.25);
    const points = doubts.map((doubt, n) => `${n / (doubts.length - 1)},${1 - doubt / top}`);
    byId("slice-doubt").setAttribute("points", `0,1 ${points.join(" ")} 1,1`);
  }
}
