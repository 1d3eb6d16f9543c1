// Decisions of a page that was opened from disk. They are kept in the browser, apart for each folder.
/** @import { Case, Decision, Entry, ImportResult } from "trustseg/types.js" */
import { fromCsv } from "trustseg/csv.js";
import { Decisions, timestamp } from "trustseg/decisions.js";
import { banner } from "trustseg/dom.js";
import { copyOlderDecisions, digestOfOlderRow } from "trustseg/older-decisions.js";
import { CASES, REPORT } from "trustseg/report.js";
import { Store } from "trustseg/storage.js";

/** @type {Map<string, Decision>} */
const WORDS = new Map([["", null], ["accepted", "accepted"], ["correct", "correct"], ["needs correction", "correct"]]);

export class BrowserDecisions extends Decisions {
  /** @type {Store<Partial<Entry>>} */ store = new Store(`trustseg/cases/${REPORT.folder}/`);

  /** @param {() => void} onChange */
  constructor(onChange) {
    super(onChange);
    copyOlderDecisions(this.store);
    for (const name of this.store.keys()) this.entries.set(name, this.store.get(name));
    // Each case has its own key, so that two tabs never overwrite each other's work.
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(this.store.prefix)) return;
      const name = key.slice(this.store.prefix.length);
      this.entries.set(name, this.store.get(name));
      onChange();
    });
  }

  /** @param {string} name @param {Entry} entry */
  keep(name, { decision, note, time, digest }) {
    const entry = { decision, note, time, digest };
    this.entries.set(name, entry);
    if (this.store.set(name, entry)) return;
    banner("unsaved", "This browser will not save your decisions. Export them before you close or reload the page.");
  }

  /** @param {Case} item @returns {Entry} */
  of(item) {
    const entry = super.of(item);
    return entry.digest === item.digest ? entry : { ...entry, decision: null, lapsed: entry.decision };
  }

  /** A note alone leaves a lapsed decision lapsed. @param {Case} item @param {Partial<Entry>} change */
  update(item, change) {
    const before = super.of(item);
    const digest = "decision" in change || !before.decision ? item.digest : before.digest;
    this.keep(item.name, { ...before, ...change, digest, time: timestamp() });
    this.onChange();
  }

  /** @param {string} text */
  async import(text) {
    const rows = fromCsv(text);
    if (!rows.length || !("case" in rows[0] && "reviewer_decision" in rows[0])) {
      throw new Error("It has no rows with the columns case and reviewer_decision. Choose an exported decisions.csv.");
    }
    if (new Set(rows.map((row) => row.reviewer).filter(Boolean)).size > 1) {
      throw new Error("It holds the decisions of several reviewers. Choose a file that one of them exported.");
    }
    /** @type {ImportResult} */ const result = { imported: 0, skipped: 0, unknown: [] };
    for (const row of rows.filter((each) => each.reviewer_decision || each.note)) {
      const item = CASES.get(row.case);
      if (!item) result.unknown.push(row.case);
      else if (this.merge(item, row)) result.imported++;
      else result.skipped++;
    }
    this.onChange();
    return result;
  }

  /** Import one row, and return whether it changed anything. The later decision wins, unless it is about other masks.
   * Notes that differ are both kept. @param {Case} item @param {Record<string, string>} row */
  merge(item, row) {
    const decision = WORDS.get(row.reviewer_decision.trim().toLowerCase());
    if (decision === undefined) return false;
    const digest = row.mask_digest ? row.mask_digest.replace(/^#/, "") : digestOfOlderRow(row, item);
    const stored = super.of(item);
    const time = Number.isNaN(Date.parse(row.time)) ? "" : timestamp(new Date(row.time));
    const wins = decision && (time > stored.time || !stored.time) && (digest === item.digest || !this.of(item).decision);
    const note = joinNotes(stored.note, row.note ?? "");
    if (!wins && note === stored.note) return false;
    const verdict = wins ? { decision, digest, time } : { time: stored.time || time };
    this.keep(item.name, { ...stored, ...verdict, note });
    return true;
  }
}

/** @param {string} first @param {string} second */
function joinNotes(first, second) {
  if (first.includes(second)) return first;
  return second.includes(first) ? second : `${first} / ${second}`;
}
