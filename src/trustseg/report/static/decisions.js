// The reviewer's decisions and notes, wherever they are kept. Each belongs to a case and to the masks it had then.

const DECISIONS = {
  accepted: { label: "Accepted", sign: "✓", tone: "good" },
  correct: { label: "Needs correction", sign: "✕", tone: "bad" },
};
// `lapsed` is a decision that was about masks which the case no longer has. `corrected` lists structures.
const UNDECIDED = { decision: null, lapsed: null, note: "", time: "", digest: "", corrected: [] };
const COLUMNS = ["rank", "case", "reviewer_decision", "note", "time", "model_decision", "expected_dice", "reason"];
const EARLIER_MASK = "earlier"; // in place of the digest of masks that are gone

const timeNow = () => new Date().toISOString().replace(/\.\d+/, "");

// A subclass gives `of(item)`, `update(item, change)` and `import(text)`.
class Decisions {
  constructor(onChange) {
    Object.assign(this, { onChange, entries: new Map(), past: [] });
  }

  decide(item, decision) {
    const before = this.of(item).decision;
    if (before !== decision) this.past.push([item, before]);
    this.update(item, { decision });
  }

  // Take back the latest decision, and return its case.
  undo() {
    const [item, decision] = this.past.pop() ?? [];
    if (item) this.update(item, { decision });
    return item;
  }

  count() {
    return REPORT.cases.filter((item) => this.of(item).decision).length;
  }

  // A lapsed decision keeps the digest that it was about, so that it is lapsed wherever it is imported.
  // The # keeps a spreadsheet from taking 12e34 for a number.
  csv() {
    const rows = REPORT.cases.map((item) => {
      const { decision, lapsed, note, time, digest } = this.of(item);
      const said = DECISIONS[decision ?? lapsed]?.label.toLowerCase() ?? "";
      const about = !lapsed ? item.digest : digest === item.digest ? EARLIER_MASK : digest;
      const advice = [item.advice, item.dice, item.reason];
      return [item.rank, item.name, said, note, said || note ? time : "", ...advice, lapsed ? "yes" : "", `#${about}`];
    });
    return toCsv([[...COLUMNS, "mask_changed", "mask_digest"], ...rows]);
  }
}
