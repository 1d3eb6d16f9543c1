// Decisions of a page that is served. The server keeps them under the reviewer's name, and every tab follows it.

class ServedDecisions extends Decisions {
  constructor(onChange, server) {
    super(onChange);
    Object.assign(this, { server, others: new Map(), list: null, told: "" });
    server.on("state", (state) => this.follow(state));
    server.on("sent", ({ job: { path, body }, answer }) => {
      if (path === "edit") this.change(body.case, { corrected: answer.corrected });
      else if (server.jobs.every((job) => job.body.case !== body.case)) this.change(body.case, answer);
    });
  }

  follow({ cases, others = {}, list, problems }) {
    this.list ??= list;
    const reload = ["Reload", () => location.reload()];
    banner("list", list === this.list ? "" : "Cases were added to this folder, or predicted again.", reload);
    banner("problems", problems.join(" "));
    const told = JSON.stringify([cases, others, this.server.changes]);
    if (told === this.told) return;
    Object.assign(this, { told, entries: new Map(Object.entries(cases)), others: new Map(Object.entries(others)) });
    this.onChange();
  }

  of(item) {
    return { ...UNDECIDED, ...this.entries.get(item.name) };
  }

  change(name, change) {
    this.entries.set(name, { ...this.entries.get(name), ...change });
    this.onChange();
  }

  update(item, change) {
    const body = { case: item.name, digest: item.digest, ...change };
    if ("decision" in change) this.server.send("decision", body);
    else this.server.sendNote(body);
    this.change(item.name, { ...change, time: timeNow(), ...("decision" in change && { lapsed: null }) });
  }

  async import(csv) {
    const result = await ask("import", { body: { csv } });
    await this.server.poll();
    return result;
  }

  showOthers(wanted) {
    this.server.others = wanted;
    this.server.poll();
    this.onChange();
  }

  othersOn(item) {
    return this.server.others ? (this.others.get(item.name) ?? []) : null;
  }
}
