// Decisions of a page that was opened from disk. They are kept in the browser, apart for each folder, and lie over
// those that `trustseg review` has saved in the folder.
/** @import { Case, Decision, Entry, ImportResult, OtherEntry } from "trustseg/types.js" */
import { Decisions, UNDECIDED, outcome, timestamp } from "trustseg/decisions.js";
import { banner, inputById, onInput } from "trustseg/dom.js";
import { copyOlderDecisions, digestOfOlderRow } from "trustseg/older-decisions.js";
import { sizeColumn } from "trustseg/exchange.js";
import { CASES, REPORT } from "trustseg/report.js";
import { Store } from "trustseg/storage.js";

/** @type {Map<string, Decision>} */
const WORDS = new Map([
  ["", null], ["accepted", "accepted"], ["corrected", "accepted"], ["correct", "correct"], ["needs correction", "correct"],
  ["exclude", "excluded"], ["excluded", "excluded"],
]);
const UNSAVED = "This browser will not save your decisions. Export them before you close or reload the page.";

export class BrowserDecisions extends Decisions {
  /** @type {Store<Partial<Entry>>} */ store = new Store(`trustseg/cases/${REPORT.folder}/`);
  /** @type {Store<OtherEntry[]>} */ otherStore = new Store(`trustseg/others/${REPORT.folder}/`);
  /** @type {Store<string>} */ nameStore = new Store(`trustseg/reviewer/${REPORT.folder}/`);
  /** @type {Map<string, OtherEntry[]>} */ saved = new Map(); // in the folder, by case

  /** @param {() => void} onChange */
  constructor(onChange) {
    super(onChange);
    copyOlderDecisions(this.store);
    this.load();
    for (const [name, entry] of /** @type {{ savedVerdicts?: [string, OtherEntry][] }} */ (window).savedVerdicts ?? []) {
      this.saved.set(name, [...(this.saved.get(name) ?? []), entry]);
    }
    onInput("own-name", (name) => this.rename(name));
    // Each case has its own key, so that two tabs never overwrite each other's work.
    addEventListener("storage", ({ key }) => {
      if (![this.store, this.otherStore, this.nameStore].some(({ prefix }) => key?.startsWith(prefix))) return;
      this.load();
      onChange();
    });
  }

  get reviewer() { return inputById("own-name").value.trim(); }

  /** @param {string} name */
  rename(name) {
    inputById("own-name").value = name;
    this.nameStore.set("name", name);
    this.onChange();
  }

  /** How many cases each reviewer has decided in the folder. */
  savedCounts() {
    /** @type {Map<string, number>} */ const counts = new Map();
    for (const item of REPORT.cases) {
      for (const entry of this.saved.get(item.name) ?? []) {
        if (outcome(lapse(entry, item))) counts.set(entry.reviewer, (counts.get(entry.reviewer) ?? 0) + 1);
      }
    }
    return counts;
  }

  /** The reviewer's entry in the folder, unless the one in this browser is later. @param {Case} item */
  savedFor(item) {
    const saved = this.saved.get(item.name)?.find(({ reviewer }) => reviewer.toLowerCase() === this.reviewer.toLowerCase());
    const time = this.entries.get(item.name)?.time ?? "";
    return saved && !(time && (!saved.time || Date.parse(time) > Date.parse(saved.time))) ? saved : undefined;
  }

  /** @param {Case} item @returns {Entry} */
  stored(item) {
    return this.savedFor(item) ?? super.of(item);
  }

  load() {
    for (const name of this.store.keys()) this.entries.set(name, this.store.get(name));
    for (const name of this.otherStore.keys()) this.others.set(name, this.otherStore.get(name) ?? []);
    inputById("own-name").value = this.nameStore.get("name") ?? "";
  }

  /** @param {string} name @param {Entry} entry */
  keep(name, entry) {
    this.entries.set(name, entry);
    if (!this.store.set(name, entry)) banner("unsaved", UNSAVED);
  }

  /** @param {Case} item */
  of(item) {
    return lapse(this.stored(item), item);
  }

  /** @param {Case} item */
  othersOn(item) {
    const entries = [...super.othersOn(item), ...(this.saved.get(item.name) ?? [])].sort((a, b) => a.time.localeCompare(b.time));
    const latest = new Map(entries.map((entry) => [entry.reviewer.toLowerCase(), entry]));
    latest.delete(this.reviewer.toLowerCase());
    return [...latest.values()].map((entry) => lapse(entry, item));
  }

  /** A decision made here is about the model's mask. A note alone leaves a lapsed decision lapsed.
   * @param {Case} item @param {Partial<Entry>} change */
  update(item, change) {
    const before = this.stored(item);
    const about = "decision" in change || !before.decision ? { digest: item.digest, corrected: [], sizes: null, checksum: "" } : {};
    this.keep(item.name, { ...before, ...change, ...about, time: timestamp() });
    this.onChange();
  }

  /** @param {{ rows: Record<string, string>[] }} table */
  async import({ rows }) {
    /** @type {ImportResult} */ const result = { imported: 0, skipped: 0, unknown: [] };
    for (const row of rows) {
      const item = CASES.get(row.case) ?? REPORT.cases.find((each) => isRenamedByExcel(each, row));
      if (!item) result.unknown.push(row.case);
      else if (this.importRow(item, row)) result.imported++;
      else result.skipped++;
    }
    this.onChange();
    return result;
  }

  /** File a row under its own reviewer, and return whether it changed anything.
   * @param {Case} item @param {Record<string, string>} row */
  importRow(item, row) {
    const { reviewer } = row;
    const others = super.othersOn(item);
    const stored = reviewer === this.reviewer ? this.stored(item) : others.find((entry) => entry.reviewer === reviewer);
    const entry = merge(stored ?? UNDECIDED, row, item);
    if (!entry) return false;
    const kept = others.filter((other) => other.reviewer !== reviewer);
    if (reviewer === this.reviewer) this.keep(item.name, entry);
    else kept.push({ ...entry, reviewer });
    this.others.set(item.name, kept);
    if (!this.otherStore.set(item.name, kept)) banner("unsaved", UNSAVED);
    return true;
  }
}

/** A decision lapses when the case no longer has the masks that it was about. An exclusion is about the case itself.
 * @template {Entry} T @param {T} entry @param {Case} item @returns {T} */
function lapse(entry, item) {
  return entry.digest === item.digest || entry.decision === "excluded" ? entry : { ...entry, decision: null, lapsed: entry.decision };
}

/** Excel saves the case 007 as 7. @param {Case} item @param {Record<string, string>} row */
const isRenamedByExcel = (item, row) => row.mask_digest === `#${item.digest}` && Number(row.case) === Number(item.name);

/** One reviewer's entry with a row of theirs added, or null if the row has nothing new. The later decision wins, unless it is
 * about other masks. Notes that differ are both kept.
 * @param {Entry} stored @param {Record<string, string>} row @param {Case} item */
function merge(stored, row, item) {
  const word = row.reviewer_decision.trim().toLowerCase();
  const decision = WORDS.get(word);
  if (decision === undefined) return null;
  const digest = row.mask_digest ? row.mask_digest.replace(/^#/, "") : digestOfOlderRow(row, { ...item, ...item.withheld });
  const time = Number.isNaN(Date.parse(row.time)) ? "" : row.time;
  const isLater = !stored.time || Date.parse(time) > Date.parse(stored.time);
  const note = joinNotes(stored.note, row.note ?? "");
  if (decision && isLater && (digest === item.digest || !lapse(stored, item).decision)) {
    const corrected = word === "corrected" || row.mask_corrected === "yes" ? [0] : []; // a row doesn't say which structure
    const cells = item.sizes.map(([label]) => row[sizeColumn(item, label).toLowerCase()]?.replace(",", "."));
    const sizes = corrected.length ? cells.map((cell) => (cell && Number.isFinite(Number(cell)) ? Number(cell) : null)) : null;
    return { ...stored, decision, digest, time, note, corrected, sizes, checksum: "" };
  }
  return note === stored.note ? null : { ...stored, time: stored.time || time, note };
}

/** @param {string} first @param {string} second */
function joinNotes(first, second) {
  if (first.includes(second)) return first;
  return second.includes(first) ? second : `${first} / ${second}`;
}
