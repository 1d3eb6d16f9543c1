// The reviewer's decisions and notes: kept in the browser, apart for each report, and exported as CSV.

const DECISIONS = {
  accepted: { label: "Accepted", sign: "✓", tone: "good" },
  correct: { label: "Needs correction", sign: "✕", tone: "bad" },
};

class Decisions {
  constructor(onChange) {
    this.onChange = onChange;
    this.prefix = `trustseg/${REPORT.id}/`;
    this.entries = new Map();
    this.withStorage((storage) => Object.keys(storage).forEach((key) => this.read(key, storage.getItem(key))));
    // Each case has its own key, so that two tabs on one report never overwrite each other's work.
    addEventListener("storage", ({ key, newValue }) => {
      if (key !== null) this.read(key, newValue);
      onChange();
    });
  }

  withStorage(action) {
    try {
      action(localStorage);
    } catch {
      byId("unsaved").hidden = false;
    }
  }

  read(key, text) {
    if (key.startsWith(this.prefix)) this.entries.set(key.slice(this.prefix.length), JSON.parse(text));
  }

  of(item) {
    return this.entries.get(item.name) ?? { decision: null, note: "", time: "" };
  }

  update(item, change) {
    const entry = { ...this.of(item), ...change, time: new Date().toISOString().replace(/\.\d+/, "") };
    this.entries.set(item.name, entry);
    this.withStorage((storage) => storage.setItem(this.prefix + item.name, JSON.stringify(entry)));
    this.onChange();
  }

  count() {
    return REPORT.cases.filter((item) => this.of(item).decision).length;
  }

  csv() {
    const rows = REPORT.cases.map((item) => {
      const { decision, note, time } = this.of(item);
      const said = DECISIONS[decision]?.label.toLowerCase() ?? "";
      return [item.rank, item.name, said, note, said || note ? time : "", item.advice, item.dice, item.reason];
    });
    const header = ["rank", "case", "reviewer_decision", "note", "time", "model_decision", "expected_dice", "reason"];
    return [header, ...rows].map((row) => row.map(csvCell).join(",") + "\r\n").join("");
  }

  download() {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", this.csv()], { type: "text/csv" })); // Excel needs the mark
    link.download = "decisions.csv";
    link.click();
  }
}

// An apostrophe keeps a spreadsheet from running text as a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
