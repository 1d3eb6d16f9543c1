// Decisions of a page that was opened from disk. They are kept in the browser, apart for each folder.

class BrowserDecisions extends Decisions {
  constructor(onChange) {
    super(onChange);
    this.store = new Store(`trustseg/cases/${REPORT.folder}/`);
    this.takeOver();
    for (const name of this.store.keys()) this.entries.set(name, this.store.get(name));
    // Each case has its own key, so that two tabs never overwrite each other's work.
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(this.store.prefix)) return;
      const name = key.slice(this.store.prefix.length);
      this.entries.set(name, this.store.get(name));
      onChange();
    });
  }

  // Version 0.1.0 filed decisions under its list. report/review/identity.py found which masks that list showed.
  takeOver() {
    const earlier = new Store(`trustseg/${REPORT.earlier.list}/`);
    for (const [name, digest] of REPORT.earlier.masks) {
      const [entry, own] = [earlier.get(name), this.store.get(name)];
      if (entry && (!own || entry.time > own.time)) this.keep(name, { ...entry, digest });
    }
  }

  keep(name, { decision, note, time, digest }) {
    const entry = { decision, note, time, digest };
    this.entries.set(name, entry);
    if (this.store.set(name, entry)) return;
    banner("unsaved", "This browser will not save your decisions. Export them before you close or reload the page.");
  }

  of(item) {
    const entry = { ...UNDECIDED, ...this.entries.get(item.name) };
    return entry.digest === item.digest ? entry : { ...entry, decision: null, lapsed: entry.decision };
  }

  // A note alone leaves a lapsed decision lapsed.
  update(item, change) {
    const before = { ...UNDECIDED, ...this.entries.get(item.name) };
    const digest = "decision" in change || !before.decision ? item.digest : before.digest;
    this.keep(item.name, { ...before, ...change, digest, time: timeNow() });
    this.onChange();
  }

  async import(text) {
    const rows = fromCsv(text);
    if (!rows.length || !("case" in rows[0] && "reviewer_decision" in rows[0])) {
      throw new Error("It has no rows with the columns case and reviewer_decision. Choose an exported decisions.csv.");
    }
    if (new Set(rows.map((row) => row.reviewer).filter(Boolean)).size > 1) {
      throw new Error("It holds the decisions of several reviewers. Choose a file that one of them exported.");
    }
    const result = { imported: 0, skipped: 0, unknown: [] };
    for (const row of rows.filter((each) => each.reviewer_decision || each.note)) {
      const item = CASES.get(row.case);
      if (item) result[this.merge(item, row) ? "imported" : "skipped"]++;
      else result.unknown.push(row.case);
    }
    this.onChange();
    return result;
  }

  // The later decision wins, unless it is about other masks. Notes that differ are both kept.
  merge(item, row) {
    const words = (row.reviewer_decision || "").trim().toLowerCase();
    const decision = Object.keys(DECISIONS).find((key) => [key, DECISIONS[key].label.toLowerCase()].includes(words));
    if (words && !decision) return false;
    const digest = digestIn(row, item);
    const own = { ...UNDECIDED, ...this.entries.get(item.name) };
    const time = Number.isNaN(Date.parse(row.time)) ? "" : new Date(row.time).toISOString().replace(/\.\d+/, "");
    const wins = decision && (time > own.time || !own.time) && (digest === item.digest || !this.of(item).decision);
    const theirs = row.note ?? "";
    const note = own.note.includes(theirs) ? own.note : theirs.includes(own.note) ? theirs : `${own.note} / ${theirs}`;
    if (!wins && note === own.note) return false;
    const verdict = wins ? { decision, digest, time } : { time: own.time || time };
    this.keep(item.name, { ...own, ...verdict, note });
    return true;
  }
}

// Version 0.1.0 exported no digest. Its expected Dice, or without one its reason, changes with the masks.
function digestIn(row, item) {
  if (row.mask_digest) return row.mask_digest.replace(/^#/, "");
  const dice = parseFloat(row.expected_dice?.replace(",", "."));
  const isSame = item.dice === null ? !row.expected_dice && row.reason === item.reason : Math.abs(dice - item.dice) < 1e-5;
  return isSame ? item.digest : EARLIER_MASK;
}
