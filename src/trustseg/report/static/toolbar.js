// The editor's buttons and sliders.

const BRUSH_SIZES = [1, 2, 3, 5, 7, 9, 13, 17, 25, 35, 51, 75, 111, 161];

class Toolbar {
  constructor(viewer, server) {
    const editor = new Editor(viewer, server, () => this.refresh());
    Object.assign(this, { viewer, editor, tools: [...document.querySelectorAll("[data-tool]")] });
    viewer.addEventListener("change", () => this.refresh());
    for (const button of this.tools) button.onclick = () => editor.set({ tool: button.dataset.tool });
    byId("size").max = BRUSH_SIZES.length - 1;
    onInput("size", (value) => editor.set({ size: BRUSH_SIZES[value] }));
    onInput("paint-class", (value) => {
      viewer.choose({ class: Number(value) + 1, alone: null });
      editor.set({ tool: "brush" });
    });
    onInput("scope", (value) => editor.set({ wholeVolume: value === "volume" }));
    onInput("threshold", (value) => {
      editor.tryThreshold(value / 100);
      byId("threshold-value").value = twoPlaces(value / 100);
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

  resize(steps) {
    const at = clamp(BRUSH_SIZES.indexOf(this.editor.size) + steps, 0, BRUSH_SIZES.length - 1);
    this.editor.set({ size: BRUSH_SIZES[at] });
  }

  refresh() {
    const { editor, viewer } = this;
    document.body.classList.toggle("editing", editor.active);
    byId("canvas").dataset.using = editor.active ? editor.tool : "";
    byId("edit").disabled = !viewer.description || Boolean(editor.starting);
    byId("edit").firstChild.data = editor.starting ? "Loading… " : "Edit outline ";
    if (!editor.active) return;
    const { classes } = viewer.structure;
    const { done, undone } = editor.edits;
    for (const button of this.tools) button.setAttribute("aria-pressed", button.dataset.tool === editor.tool);
    byId("size").value = BRUSH_SIZES.indexOf(editor.size);
    byId("size-value").value = `${editor.size} px`;
    fillSelect("paint-class", classes.slice(1), editor.value - 1);
    byId("paint-class").parentElement.hidden = classes.length < 3;
    byId("scope").parentElement.hidden = !viewer.grid.isVolume;
    byId("undo-edit").disabled = !done.length;
    byId("redo-edit").disabled = !undone.length;
    if (!editor.preview) {
      const level = done.findLast((entry) => entry.level && entry.structure === viewer.choices.structure)?.level ?? 0.5;
      byId("threshold").value = level * 100;
      byId("threshold-value").value = twoPlaces(level);
    }
    const numbers = Array.from({ length: editor.plausible[viewer.choices.structure] }, (_, n) => n + 1);
    byId("plausible").parentElement.hidden = !numbers.length;
    refill(byId("plausible"), numbers, (number) => {
      const button = element("button", "", number);
      button.setAttribute("aria-label", `Start from plausible outline ${number}`);
      button.onclick = () => editor.startFrom(number - 1);
      return button;
    });
  }
}
