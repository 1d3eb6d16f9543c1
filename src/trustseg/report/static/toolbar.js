// The editor's buttons and sliders.
/** @import { Server } from "trustseg/server.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { buttonById, byId, clamp, element, fillSelect, findAll, inputById, onClick, onInput } from "trustseg/dom.js";
import { refill, required, setPressed, showField } from "trustseg/dom.js";
import { Editor } from "trustseg/editor.js";
import { twoPlaces } from "trustseg/report.js";

export const BRUSH_SIZES = [1, 2, 3, 5, 7, 9, 13, 17, 25, 35, 51, 75, 111, 161];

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
      editor.set({ tool: "brush" });
    });
    onInput("scope", (value) => editor.set({ wholeVolume: value === "volume" }));
    onInput("threshold", (value) => {
      editor.tryThreshold(Number(value) / 100);
      byId("threshold-value").textContent = twoPlaces(Number(value) / 100);
    });
    byId("threshold").addEventListener("change", () => editor.applyThreshold());
    onClick("undo-edit", () => editor.reverse(false));
    onClick("redo-edit", () => editor.reverse(true));
    onClick("reset-mask", () => editor.startFrom(null));
    onClick("done", () => editor.stop());
  }

  toggle() {
    if (this.editor.active) this.editor.stop();
    else this.editor.start();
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
    buttonById("edit").disabled = !viewer.isOpen || Boolean(editor.starting);
    required(byId("edit").firstChild).textContent = editor.starting ? "Loading… " : "Edit outline ";
    if (!editor.active) return;
    const { classes } = viewer.structure;
    const { done, undone, sampleCounts } = required(editor.edits);
    for (const button of this.tools) setPressed(button, button.dataset.tool === editor.tool);
    inputById("size").valueAsNumber = BRUSH_SIZES.indexOf(editor.size);
    byId("size-value").textContent = `${editor.size} px`;
    fillSelect("paint-class", classes.slice(1), editor.value - 1);
    showField("paint-class", classes.length > 2);
    showField("scope", viewer.grid.isVolume);
    buttonById("undo-edit").disabled = !done.length;
    buttonById("redo-edit").disabled = !undone.length;
    if (!editor.preview) {
      const level = done.findLast((entry) => entry.level && entry.structure === viewer.choices.structure)?.level ?? 0.5;
      inputById("threshold").valueAsNumber = level * 100;
      byId("threshold-value").textContent = twoPlaces(level);
    }
    const numbers = Array.from({ length: sampleCounts[viewer.choices.structure] }, (_, n) => n + 1);
    showField("plausible", numbers.length > 0);
    refill(byId("plausible"), numbers, (number) => {
      const button = element("button", "", String(number));
      button.setAttribute("aria-label", `Start from plausible outline ${number}`);
      button.onclick = () => editor.startFrom(number - 1);
      return button;
    });
  }
}
