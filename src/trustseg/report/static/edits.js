// The edits of one case: sends each to the server, and keeps the order in which they are undone and redone.

class Edits {
  constructor(server, item, { history, revision }) {
    Object.assign(this, { server, item });
    this.follow({ history, revision });
  }

  // To the server, redoing is undoing an undo. So an entry moves between the two lists, and takes the latest id.
  follow({ history, revision }) {
    Object.assign(this, { revision, done: [], undone: [] });
    for (const { id, op, structure, target } of history) {
      const from = op === "undo" && [this.done, this.undone].find((list) => list.some((entry) => entry.id === target));
      if (from) from.splice(from.findIndex((entry) => entry.id === target), 1);
      else this.undone.length = 0;
      (from === this.done ? this.undone : this.done).push({ id, structure });
    }
  }

  send(structure, edit) {
    const id = this.server.newKey();
    const { name, digest } = this.item;
    this.server.send("edit", { case: name, digest, revision: this.revision, id, structure, ...edit }, id);
    return id;
  }

  // `known` is what the page knows of the edit: the `voxel` where it was made, and the `pixels` that it changed.
  add(structure, edit, known = {}) {
    this.done.push({ id: this.send(structure, edit), structure, ...known });
    this.undone.length = 0;
  }

  // Undo, or with `again` redo, and return the entry.
  reverse(again) {
    const [from, to] = again ? [this.undone, this.done] : [this.done, this.undone];
    const entry = from.pop();
    if (!entry) return null;
    entry.id = this.send(entry.structure, { op: "undo", target: entry.id });
    to.push(entry);
    return entry;
  }
}
