// Decisions of a page that is served. The server keeps them under the reviewer's name, and every tab follows it.
/** @import { Case, Entry, ImportResult, ServerState } from "trustseg/types.js" */
/** @import { Server } from "trustseg/server.js" */
import { Decisions, timestamp } from "trustseg/decisions.js";
import { banner } from "trustseg/dom.js";
import { CASES, REPORT } from "trustseg/report.js";
import { requestJson } from "trustseg/server.js";

export class ServedDecisions extends Decisions {
  lastState = "";

  /** @param {() => void} onChange @param {Server} server */
  constructor(onChange, server) {
    super(onChange);
    this.server = server;
    server.on("state", (state) => this.follow(state));
    server.on("sent", ({ job: { path, body }, answer }) => {
      const item = CASES.get(body.case);
      const { corrected, unfinished, sizes, checksum, revision } = answer;
      const isLatest = server.jobs.every((job) => job.body.case !== body.case);
      if (item && (isLatest || path === "edit")) super.update(item, isLatest ? answer : { corrected, unfinished, sizes, checksum, revision });
    });
  }

  get reviewer() { return this.server.reviewer; }

  /** @param {ServerState} state */
  follow({ cases, others = {}, list, problems, failedPromise }) {
    const news = list === REPORT.list ? "" : failedPromise || "This folder's cases, or the advice on them, have changed.";
    banner("list", news, ["Reload", () => location.reload()]);
    banner("problems", problems.join(" "));
    const state = JSON.stringify([cases, others, this.server.changes]);
    if (state === this.lastState) return;
    this.lastState = state;
    this.entries = new Map(Object.entries(cases));
    this.others = new Map(Object.entries(others));
    this.onChange();
  }

  /** @param {Case} item @param {Partial<Entry>} change */
  update(item, change) {
    const body = { case: item.name, digest: item.digest, ...change };
    if ("decision" in change) this.server.send("decision", body);
    else this.server.sendNote(body);
    const lapsed = "decision" in change ? null : this.of(item).lapsed;
    super.update(item, { ...change, time: timestamp(), lapsed });
  }

  /** `unnamed` is the reviewer of the rows that name none. @param {{ text: string, unnamed: string }} table */
  async import({ text, unnamed }) {
    /** @type {ImportResult} */ const result = await requestJson("import", { body: { csv: text, ...(unnamed && { unnamed }) } });
    await this.server.poll();
    return result;
  }
}
