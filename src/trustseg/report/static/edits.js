// The edits of one case: sends each to the server, and keeps the order in which they are undone and redone.
/** @import { Case, ServedCase } from "trustseg/types.js" */
/** @import { Server } from "trustseg/server.js" */

/** @typedef {{ op: string } & Record<string, unknown>} Edit as the server's tools take it */
/** @typedef {{ axis: number, index: number, indices: number[], values: number[], isLost?: boolean }} Pixels */
/** @typedef {{ pixels?: Pixels, threshold?: string, level?: number }} EditDetails what only this page knows of an edit */
/** @typedef {{ id: string, structure: number } & EditDetails} Step */

export class Edits {
  /** @type {Step[]} */ done = [];
  /** @type {Step[]} */ undone = [];
  revision = 0;

  /** @param {Server} server @param {Case} item @param {ServedCase} described */
  constructor(server, item, described) {
    this.server = server;
    this.item = item;
    this.sampleCounts = described.structures.map(({ samples }) => samples);
    this.follow(described);
  }

  /** To the server, redoing is undoing an undo. So a step moves between the two lists, and takes the latest id.
   * @param {ServedCase} described */
  follow({ history, revision }) {
    this.revision = revision;
    this.done = [];
    this.undone = [];
    for (const { id, op, structure, target } of history) {
      const from = op === "undo" && [this.done, this.undone].find((list) => list.some((step) => step.id === target));
      if (from) from.splice(from.findIndex((step) => step.id === target), 1);
      else this.undone.length = 0;
      (from === this.done ? this.undone : this.done).push({ id, structure });
    }
  }

  /** @param {number} structure @param {Edit} edit */
  send(structure, edit) {
    const id = this.server.newKey();
    const { name, digest } = this.item;
    this.server.send("edit", { case: name, digest, revision: this.revision, id, structure, ...edit }, id);
    return id;
  }

  /** @param {number} structure @param {Edit} edit @param {EditDetails} details */
  add(structure, edit, details) {
    this.done.push({ id: this.send(structure, edit), structure, ...details });
    this.undone.length = 0;
  }

  /** Undo, or with `again` redo, and return the step. @param {boolean} again */
  reverse(again) {
    const [from, to] = again ? [this.undone, this.done] : [this.done, this.undone];
    const step = from.pop();
    if (!step) return null;
    step.id = this.send(step.structure, { op: "undo", target: step.id });
    to.push(step);
    return step;
  }
}
