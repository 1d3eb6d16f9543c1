// What mouse, pen, fingers and wheel do on the canvas: draw, pan, zoom, pick a point, or go through the slices.
/** @import { Point } from "trustseg/types.js" */
/** @import { Editor } from "trustseg/editor.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { byId } from "trustseg/dom.js";

const TAP = 5; // screen pixels that a pointer may move and still tap
const PINCH_DELAY = 350; // milliseconds within which a second finger makes a pinch of a stroke
const WHEEL_PER_SLICE = 40; // pixels
const PEN_ERASER = 32; // among `buttons`

/** @param {Point} a @param {Point} b */
const gap = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) || 1;
/** @param {Point} a @param {Point} b */
const middle = (a, b) => a.map((value, axis) => (value + b[axis]) / 2);

export class Gestures {
  /** @type {Map<number, { at: Point, start: Point, taps: boolean }>} */ pointers = new Map();
  /** @type {{ id: number, isTouch: boolean, since: number } | null} */ drawing = null;
  hasPen = false;
  rolled = 0; // pixels of the wheel since the last change of slice

  /** `editor` is null where nothing can be corrected. @param {Viewer} viewer @param {Editor | null} editor */
  constructor(viewer, editor) {
    this.viewer = viewer;
    this.editor = editor;
    this.stage = viewer.stage;
    const { canvas } = viewer.stage;
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("dblclick", () => (editor?.active && editor.tool !== "move") || this.stage.fit());
    canvas.addEventListener("contextmenu", (event) => editor?.active && event.preventDefault());
    canvas.addEventListener("pointerdown", (event) => this.down(event));
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.onpointerup = canvas.onpointercancel = (event) => this.up(event);
    canvas.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && this.hover(null));
  }

  /** offsetX is rounded to whole pixels in some browsers. @param {MouseEvent} event */
  onCanvas({ clientX, clientY }) {
    const { left, top } = this.stage.canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  /** @param {PointerEvent} event */
  down(event) {
    const closesList = document.body.classList.contains("listing") && byId("show-list").offsetWidth > 0;
    if (!this.stage.layout || closesList) return;
    const { editor, drawing } = this;
    const isTouch = event.pointerType === "touch";
    this.hasPen ||= event.pointerType === "pen";
    if (drawing && !drawing.isTouch) return; // the hand that holds the pen
    if (drawing) {
      if (!isTouch || event.timeStamp - drawing.since < PINCH_DELAY) editor?.cancel();
      else editor?.finish();
      this.drawing = null;
    }
    if (!isTouch) this.pointers.clear();
    this.stage.canvas.setPointerCapture(event.pointerId);
    const at = this.onCanvas(event);
    const erases = Boolean(event.buttons & PEN_ERASER);
    const isTool = (event.button === 0 || erases) && !(isTouch && this.hasPen) && !this.pointers.size;
    for (const other of this.pointers.values()) other.taps = false;
    this.pointers.set(event.pointerId, { at, start: at, taps: isTool });
    if (isTool && editor?.draws) {
      this.drawing = { id: event.pointerId, isTouch, since: event.timeStamp };
      editor.begin(this.stage.toImage(at), erases);
    }
    this.hover(at);
  }

  /** @param {PointerEvent} event */
  move(event) {
    if (!this.stage.layout) return;
    const now = this.onCanvas(event);
    const pointer = this.pointers.get(event.pointerId);
    if (this.drawing?.id === event.pointerId) {
      const passed = event.getCoalescedEvents?.() ?? [];
      for (const each of passed.length ? passed : [event]) this.editor?.extend(this.stage.toImage(this.onCanvas(each)));
    } else if (this.drawing) {
      return;
    } else if (pointer) {
      pointer.taps &&= gap(now, pointer.start) < TAP;
      if (pointer.taps) return;
      const other = [...this.pointers.values()].find((each) => each !== pointer)?.at;
      if (other) this.stage.zoomBy(gap(now, other) / gap(pointer.at, other), middle(pointer.at, other), middle(now, other));
      else this.stage.zoomBy(1, pointer.at, now);
    }
    if (pointer) pointer.at = now;
    this.hover(now);
  }

  /** @param {PointerEvent} event */
  up(event) {
    const pointer = this.pointers.get(event.pointerId);
    this.pointers.delete(event.pointerId);
    if (this.drawing?.id === event.pointerId) {
      this.drawing = null;
      this.editor?.finish();
    } else if (pointer?.taps && event.type === "pointerup" && this.stage.layout) {
      const point = this.stage.toImage(pointer.at);
      if (this.stage.contains(point) && !this.editor?.tap(point)) this.viewer.pick(point);
    }
    if (event.pointerType === "touch") this.editor?.hover(null);
  }

  /** @param {Point | null} at */
  hover(at) {
    const point = at && this.stage.toImage(at);
    this.viewer.showReadout(point);
    this.editor?.hover(point);
  }

  /** A touchpad's pinch arrives as the wheel with Ctrl held. @param {WheelEvent} event */
  wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? WHEEL_PER_SLICE : 1);
    if (!this.viewer.isOpen || !this.viewer.grid.isVolume || event.ctrlKey || event.metaKey) {
      return this.stage.zoomBy(Math.exp(-pixels / 400), this.onCanvas(event));
    }
    this.rolled += pixels;
    if (Math.abs(this.rolled) < WHEEL_PER_SLICE) return;
    this.viewer.stepSlice(-Math.sign(this.rolled));
    this.rolled = 0;
  }
}
