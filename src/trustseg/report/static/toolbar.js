// The editor's buttons and sliders.
/** @import { Server } from "trustseg/server.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { buttonById, byId, clamp, element, fillSelect, findAll, inputById, onClick, onInput } from "trustseg/dom.js";
import { refill, required, selectById, setPressed, showField } from "trustseg/dom.js";
import { Editor } from "trustseg/editor.js";
import { twoPlaces } from "trustseg/report.js";

export const BRUSH_SIZES = [1, 2, 3, 5, 7, 9, 13, 17, 25, 35, 51, 75, 111, 161];
/** @type {Record<string, string | undefined>} */
const MENDS = { swapped: "Swap them back", shifted: "Shift it back", mirrored: "Flip it back" };

export class Toolbar {
  tools = findAll("[data-tool]");

  /** @param {Viewer} viewer @param {Server} server */
  constructor(viewer, server) {
    const editor = new Editor(viewer, server, () => this.refresh());
    this.viewer = viewer;
    this.editor = editor;
    viewer.addEventListener("change", () => this.refresh());
    for (const button of this.tools) button.onclick = () => editor.set({ tool: button.dataset.tool });
    inputById("size").max = String(BRUSH_SIZES.length - 1);
    onInput("size", (value) => editor.set({ size: BRUSH_SIZES[Number(value)] }));
    onInput("paint-class", (value) => {
      viewer.choose({ class: Number(value) + 1, alone: null });
      if (["eraser", "remove", "move"].includes(editor.tool)) editor.set({ tool: "brush" });
    });
    onInput("scope", (value) => viewer.choose({ allSlices: value === "volume" }));
    onInput("threshold", (value) => {
      editor.tryThreshold(Number(value) / 100);
      byId("threshold-value").textContent = twoPlaces(Number(value) / 100);
    });
    byId("threshold").addEventListener("change", () => editor.applyThreshold());
    onClick("undo-edit", () => editor.reverse(false));
    onClick("redo-edit", () => editor.reverse(true));
    onClick("reset-mask", () => editor.apply({ op: "reset", ...editor.scope }));
    onClick("swap", () => editor.apply({ op: "swap", classes: [editor.value, Number(selectById("swap-with").value)], ...editor.scope }));
    onClick("fill-slice", () => editor.apply({ op: "neighbours" }));
    onClick("interpolate", () => editor.apply({ op: "interpolate", steps: this.strokes().map(({ id }) => id) }));
    onClick("take-reader", () => editor.apply({ op: "reader", ...editor.scope }));
    onClick("take-reader-class", () => editor.apply({ op: "reader", class: editor.value, ...editor.scope }));
    onClick("mend", () => {
      editor.start();
      editor.apply({ op: "mend" });
    });
    onClick("done", () => editor.stop());
  }

  toggle() {
    if (this.editor.active) this.editor.stop();
    else this.editor.start();
  }

  strokes() {
    return required(this.editor.edits).strokes(this.viewer.choices.structure, this.viewer.axis);
  }

  /** @param {number} steps */
  resize(steps) {
    const at = clamp(BRUSH_SIZES.indexOf(this.editor.size) + steps, 0, BRUSH_SIZES.length - 1);
    this.editor.set({ size: BRUSH_SIZES[at] });
  }

  refresh() {
    const { editor, viewer } = this;
    document.body.classList.toggle("editing", editor.active);
    byId("canvas").dataset.using = editor.active ? editor.tool : "";
    buttonById("edit").disabled = !viewer.isOpen;
    this.showMend();
    if (!editor.active) return;
    const { classes } = viewer.structure;
    const { done, undone, structures } = required(editor.edits);
    for (const button of this.tools) setPressed(button, button.dataset.tool === editor.tool);
    inputById("size").valueAsNumber = BRUSH_SIZES.indexOf(editor.size);
    byId("size-value").textContent = `${editor.size} px`;
    fillSelect("paint-class", classes.slice(1), editor.value - 1);
    showField("paint-class", classes.length > 2);
    required(byId("size").parentElement).classList.toggle("unused", !editor.hasBrush);
    showField("scope", viewer.grid.isVolume);
    selectById("scope").value = viewer.choices.allSlices ? "volume" : "slice";
    findAll("[data-tool=relabel], #take-reader-class").forEach((button) => (button.hidden = classes.length < 3));
    const { samples = 0, reader = false } = structures[viewer.choices.structure] ?? {};
    byId("reader").hidden = !reader;
    byId("take-reader").textContent = classes.length > 2 ? "All classes" : "Take it";
    this.showSwap();
    this.showSliceTools();
    buttonById("undo-edit").disabled = !done.length;
    buttonById("redo-edit").disabled = !undone.length;
    if (!editor.preview) {
      const level = done.findLast((entry) => entry.level && entry.structure === viewer.choices.structure)?.level ?? 0.5;
      inputById("threshold").valueAsNumber = level * 100;
      byId("threshold-value").textContent = twoPlaces(level);
    }
    const numbers = Array.from({ length: samples }, (_, n) => n + 1);
    showField("plausible", numbers.length > 0);
    refill(byId("plausible"), numbers, (number) => {
      const button = element("button", "", String(number));
      button.setAttribute("aria-label", `Start from plausible outline ${number}`);
      button.onclick = () => editor.apply({ op: "sample", sample: number - 1, ...editor.scope });
      return button;
    });
  }

  /** The fault is one of the model's mask, so its mend is offered only until the reviewer has changed that. */
  showMend() {
    const { editor, viewer } = this;
    const label = viewer.isOpen && MENDS[viewer.item?.fault?.kind ?? ""];
    const isOffered = label && !viewer.corrected.length && !(editor.active && editor.edits?.done.at(-1)?.op === "mend");
    Object.assign(byId("mend"), { hidden: !isOffered, textContent: label || "" });
  }

  showSwap() {
    const { classes } = this.viewer.structure;
    const others = [...classes.entries()].filter(([value]) => value && value !== this.editor.value);
    const { value: before } = selectById("swap-with");
    refill(byId("swap-with"), others, ([value, name]) => new Option(name, String(value), false, String(value) === before));
    byId("swapping").hidden = !others.length;
    byId("swapped").textContent = classes[this.editor.value];
  }

  showSliceTools() {
    const { grid, axis } = this.viewer;
    const indices = this.strokes().map(({ plane }) => required(plane)[1]);
    const [first, last] = [Math.min(...indices), Math.max(...indices)];
    const [low, high] = [first, last].map((index) => grid.sliceNumber(axis, index)).sort((a, b) => a - b);
    const hasGap = last - first >= new Set(indices).size;
    byId("slice-tools").hidden = !grid.isVolume;
    const textContent = hasGap ? `Interpolate slices ${low} to ${high}` : "Interpolate";
    Object.assign(byId("interpolate"), { disabled: !hasGap, textContent });
  }
}
