// The keyboard's shortcuts.
/** @import { Case } from "trustseg/types.js" */
/** @import { Editor } from "trustseg/editor.js" */
/** @import { Controls } from "trustseg/controls.js" */
/** @import { Toolbar } from "trustseg/toolbar.js" */
/** @import { Verdict } from "trustseg/verdict.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
/** @import { Worklist } from "trustseg/worklist.js" */
import { byId } from "trustseg/dom.js";

/** `toolbar` is null where nothing can be corrected. @param {{ worklist: Worklist, viewer: Viewer, controls: Controls,
 *   verdict: Verdict, toolbar: Toolbar | null, toggleEditor: () => void }} parts */
export function bindKeys({ worklist, viewer, controls, verdict, toolbar, toggleEditor }) {
  const editor = toolbar?.editor;
  /** @param {number} direction */
  const upOrDown = (direction) => (byId("slices").hidden ? worklist.step(-direction) : viewer.stepSlice(direction));
  /** @type {Record<string, () => unknown>} */
  const repeating = {
    arrowright: () => worklist.step(1),
    arrowleft: () => worklist.step(-1),
    j: () => worklist.step(1),
    k: () => worklist.step(-1),
    arrowup: () => upOrDown(1),
    arrowdown: () => upOrDown(-1),
    "+": () => viewer.stage.zoomBy(1.5),
    "=": () => viewer.stage.zoomBy(1.5),
    "-": () => viewer.stage.zoomBy(1 / 1.5),
    "[": () => toolbar?.resize(-1),
    "]": () => toolbar?.resize(1),
  };
  const tool = (/** @type {string} */ name) => () => editor?.active && editor.set({ tool: name });
  /** Held down, these act once. @type {Record<string, () => unknown>} */
  const single = {
    a: () => verdict.decide("accepted"),
    c: () => verdict.decide("correct"),
    u: () => verdict.decide(null),
    n: () => byId("note").focus(),
    enter: () => verdict.goOn(),
    o: () => controls.toggle("mask"),
    i: () => controls.toggle("fill"),
    g: () => controls.toggle("outer"),
    p: () => controls.toggle("samples"),
    r: () => controls.toggle("raters"),
    m: () => controls.toggle("doubt"),
    s: () => controls.nextStructure(),
    v: () => controls.nextPlane(),
    d: () => viewer.goToDoubt(),
    f: () => viewer.stage.fit(),
    e: toggleEditor,
    b: tool("brush"),
    x: tool("eraser"),
    l: tool("outline"),
    q: tool("hole"),
    y: tool("cut"),
    t: tool("relabel"),
    w: tool("remove"),
    h: tool("move"),
    escape: () => editor?.active && editor.stop(),
    "/": () => {
      document.body.classList.add("listing");
      byId("search").focus();
    },
    "?": () => /** @type {HTMLDialogElement} */ (byId("about")).showModal(),
    ...Object.fromEntries(controls.layers.map((button, n) => [n + 1, () => button.hidden || button.click()])),
  };

  let tabbed = false; // whether the focus is where Tab put it, rather than where a click left it
  let held = ""; // the key that moved the focus into a field, while it is down
  addEventListener("pointerdown", () => (tabbed = false));
  addEventListener("keyup", () => (held = ""));

  /** @param {KeyboardEvent} event @param {string} key */
  function undo(event, key) {
    const again = key === "y" || event.shiftKey;
    event.preventDefault();
    if (editor?.active) editor.reverse(again);
    else if (again || event.repeat) return;
    else if (editor?.latest && editor.latest.decisions >= viewer.decisions.past.length) undoEditOf(editor, editor.latest.item);
    else verdict.undo();
  }

  /** @param {Editor} editor @param {Case} item */
  async function undoEditOf(editor, item) {
    worklist.select(item);
    await viewer.opened;
    if (item !== viewer.item) return;
    await editor.start();
    editor.reverse(false);
  }

  /** Returns whether the field keeps the key. @param {HTMLInputElement} target @param {string} key */
  function inField(target, key) {
    if (target.id === "note" && !target.value && key.startsWith("arrow")) {
      target.blur(); // an empty note has no use for the arrows
      return false;
    }
    if (key === "enter" || key === "escape") target.blur();
    if (key === "enter" && target.id === "note") verdict.goOn();
    if (key === "enter" && target.id === "search" && target.value && worklist.items.length) worklist.select(worklist.items[0]);
    return true;
  }

  addEventListener("keydown", (event) => {
    if (event.isComposing || !event.key || document.querySelector("dialog[open]")) return;
    const target = /** @type {HTMLElement} */ (event.target);
    const key = event.key.toLowerCase();
    const field = target instanceof HTMLInputElement && ["text", "search", "number"].includes(target.type) ? target : null;
    if (event.repeat && (key === held || key === "enter")) return event.preventDefault();
    if ((event.ctrlKey || event.metaKey) && !event.altKey) {
      if ((key === "z" || key === "y") && !field?.value) undo(event, key);
      return;
    }
    if (event.altKey && !"[]".includes(key)) return; // some keyboards need Alt for the brackets
    if (key === "tab") tabbed = true;
    if (field && inField(field, key)) return;
    if (tabbed && key.startsWith("arrow") && target.matches("select, [type=range]")) return;
    if ((key === "arrowleft" || key === "arrowright") && target.matches("[type=range]")) return;
    if (tabbed && key === "enter" && target.matches("button, select")) return;
    if (key === " " && !tabbed) return event.preventDefault(); // it would press the button that was clicked last
    const action = repeating[key] ?? single[key];
    if (!action) return;
    event.preventDefault();
    if (event.repeat && !(key in repeating)) return;
    action();
    if (document.activeElement !== target) held = key;
  });
}
