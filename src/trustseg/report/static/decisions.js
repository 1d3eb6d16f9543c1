// The reviewer's decisions and notes, wherever they are kept. Each belongs to a case and to the masks it had then.
/** @import { Case, Decision, Entry, OtherEntry } from "trustseg/types.js" */

export const DECISIONS = {
  accepted: { label: "Accepted", sign: "✓", tone: "good" },
  correct: { label: "Needs correction", sign: "✕", tone: "bad" },
  excluded: { label: "Excluded", sign: "–", tone: "" },
};
/** @type {Entry} */
export const UNDECIDED = { decision: null, lapsed: null, note: "", time: "", digest: "", corrected: [], sizes: null, revision: 0 };
export const EARLIER_MASK = "earlier"; // in place of the digest of masks that are gone

export const timestamp = () => new Date().toISOString();
export const labelOf = (/** @type {Decision} */ decision) => (decision ? DECISIONS[decision].label : "");

/** The decision that counts. A mask that another program saved is finished without one. @param {Entry} entry */
export const outcome = ({ decision, corrected, unfinished }) => decision ?? (corrected.length && unfinished === false ? "accepted" : null);

/** Decisions in memory. A subclass keeps them in the browser or on the server. */
export class Decisions {
  /** @type {Map<string, Partial<Entry> | null>} */ entries = new Map();
  /** @type {Map<string, OtherEntry[]>} */ others = new Map();
  /** @type {{ item: Case, decision: Decision }[]} */ past = [];
  showsOthers = false; // whether the reviewer has chosen to see the others' verdicts

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** @param {Case} item @returns {Entry} */
  of(item) {
    return { ...UNDECIDED, ...this.entries.get(item.name) };
  }

  /** Other reviewers' entries. @param {Case} item */
  othersOn(item) {
    return this.others.get(item.name) ?? [];
  }

  /** @param {Case} item */
  shownOthersOn(item) {
    return this.showsOthers ? this.othersOn(item) : [];
  }

  /** @param {Case} item @param {Partial<Entry>} change */
  update(item, change) {
    this.entries.set(item.name, { ...this.entries.get(item.name), ...change });
    this.onChange();
  }

  /** @param {Case} item @param {Decision} decision */
  decide(item, decision) {
    const before = this.of(item).decision;
    if (before !== decision) this.past.push({ item, decision: before });
    this.update(item, { decision });
  }

  /** Take back the latest decision, and return its case. */
  undo() {
    const last = this.past.pop();
    if (last) this.update(last.item, { decision: last.decision });
    return last?.item;
  }
}
