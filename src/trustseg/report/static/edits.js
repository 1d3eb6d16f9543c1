// The edits of one case: sends each to the server, and keeps the order in which they are undone and redone.
/** @import { Case, ServedCase } from "trustseg/types.js" */
/** @import { Server } from "trustseg/server.js" */

/** @typedef {{ op: string } & Record<string, unknown>} Edit as the server's tools take it */
/** @typedef {{ indices: number[], values: number[] }} Pixels of one plane, with the values that an undo gives them */
/** @typedef {{ pixels?: Pixels, threshold?: string, level?: number }} EditDetails what only this page knows of an edit */
/** @typedef {{ id: string, op: string, structure: number, plane: number[] | null } & EditDetails} Step */

export class Edits {
  /** @type {Step[]} */ done = [];
  /** @type {Step[]} */ undone = [];
  /** @type {ServedCase["structures"]} */ structures = []; // empty until the server has described the case

  /** @param {Server} server @param {Case} item */
  constructor(server, item) {
    this.server = server;
    this.item = item;
  }

  /** To the server, redoing is undoing an undo. So a step moves between the two lists, and takes the latest id.
   * @param {ServedCase} described */
  follow({ history, structures }) {
    this.structures = structures;
    this.done = [];
    this.undone = [];
    for (const { target, ...step } of history) {
      const from = step.op === "undo" && [this.done, this.undone].find((list) => list.some(({ id }) => id === target));
      const [reversed] = from ? from.splice(from.findIndex(({ id }) => id === target), 1) : [step];
      if (!from) this.undone.length = 0;
      (from === this.done ? this.undone : this.done).push({ ...reversed, id: step.id });
    }
  }

  /** The strokes that stand on a structure's slices across `axis`. @param {number} structure @param {number} axis */
  strokes(structure, axis) {
    return this.done.filter((step) => step.op === "runs" && step.structure === structure && step.plane?.[0] === axis);
  }

  /** @param {number} structure @param {Edit} edit */
  send(structure, edit) {
    const id = this.server.newKey();
    const { name, digest } = this.item;
    this.server.send("edit", { case: name, digest, id, structure, ...edit }, id);
    return id;
  }

  /** @param {number} structure @param {number[]} plane @param {Edit} edit @param {EditDetails} details */
  add(structure, plane, edit, details) {
    this.done.push({ id: this.send(structure, { ...edit, plane }), op: edit.op, structure, plane, ...details });
    this.undone.length = 0;
  }

  /** Undo, or with `again` redo, and return the step. `inView` is the plane for a step that was made in none.
   * @param {boolean} again @param {number[]} inView */
  reverse(again, inView) {
    const [from, to] = again ? [this.undone, this.done] : [this.done, this.undone];
    const step = from.pop();
    if (!step) return null;
    step.id = this.send(step.structure, { op: "undo", target: step.id, plane: step.plane ?? inView, again });
    to.push(step);
    return step;
  }
}
