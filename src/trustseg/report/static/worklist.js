// The list of cases. Only the rows in view exist, so its length costs nothing.
/** @import { Case, Entry } from "trustseg/types.js" */
/** @import { Decisions } from "trustseg/decisions.js" */
import { disagree } from "trustseg/colleagues.js";
import { DECISIONS, labelOf, outcome } from "trustseg/decisions.js";
import { byId, clamp, element, findAll, inputById, makeCanvas, onClick, onInput, required, selectById } from "trustseg/dom.js";
import { REPORT, adviceFor, amount, counted, expectedDice, hasInterval, likelyDice, needsCheck } from "trustseg/report.js";
import { finalSizes, sizeFormat, sizesFound } from "trustseg/report.js";

const ROW = { base: 36, line: 16, indent: 56 }; // pixels: a row without its reason, a line of that, the room beside it

/** Whether a case still needs a person: to decide on it, or to make the correction that it was marked for.
 * @param {Case} item @param {Entry} entry */
export const isLeft = (item, entry) => (outcome(entry) ? entry.decision === "correct" : needsCheck(item));

const ADDED = new Set(REPORT.added);

/** `others` are the other reviewers' entries, if they are shown.
 * @type {Record<string, (item: Case, entry: Entry, others: Entry[]) => unknown>} */
const FILTERS = {
  all: () => true,
  review: needsCheck,
  left: isLeft,
  spotCheck: (item) => item.spotCheck,
  unfamiliar: (item) => item.unfamiliar,
  undecided: (item, entry) => !outcome(entry),
  accepted: (item, { decision }) => decision === "accepted",
  correct: (item, { decision }) => decision === "correct",
  excluded: (item, { decision }) => decision === "excluded",
  lapsed: (item, { lapsed }) => lapsed,
  corrected: (item, { corrected }) => corrected.length,
  new: (item, { decision }) => ADDED.has(item.name) && !decision,
  disagree: (item, entry, others) => others.length && disagree([entry, ...others]),
  nobody: (item, entry, others) => ![entry, ...others].some(outcome),
};

/** @param {Case} item @param {Decisions} decisions */
const totalSize = (item, decisions) => finalSizes(item, decisions.of(item)).reduce((sum, [, value]) => sum + (value ?? 0), 0);
const NAMES = new Intl.Collator("en", { numeric: true });
/** @typedef {(a: Case, b: Case, decisions: Decisions) => number} Order */
/** An order by a score. Spot checks whose score is withheld come last. @param {Order} order @returns {Order} */
const byScore = (order) => (a, b, decisions) => Number(Boolean(a.withheld)) - Number(Boolean(b.withheld)) || order(a, b, decisions);
/** @type {Record<string, Order>} */
const ORDERS = {
  rank: (a, b) => a.place - b.place,
  lowDice: byScore((a, b) => (a.dice ?? -1) - (b.dice ?? -1)),
  highDice: byScore((a, b) => (b.dice ?? -1) - (a.dice ?? -1)),
  // A novelty that is no number comes first: nothing says that the image is familiar.
  novelty: byScore((a, b) => (b.novelty ?? Number.MAX_VALUE) - (a.novelty ?? Number.MAX_VALUE)),
  sizeError: byScore((a, b) => (b.sizeError ?? Number.MAX_VALUE) - (a.sizeError ?? Number.MAX_VALUE)),
  large: (a, b, decisions) => totalSize(b, decisions) - totalSize(a, decisions),
  small: (a, b, decisions) => totalSize(a, decisions) - totalSize(b, decisions),
  name: (a, b) => NAMES.compare(a.name, b.name),
};

export class Worklist {
  /** @type {Case[]} */ items = [];
  /** @type {Case | undefined} */ current;
  /** @type {Case | undefined} */ beforeSearch;
  /** @type {LineCounter | undefined} */ lineCounter;
  tops = [0]; // of each row, in pixels, and the bottom of the last
  searching = false;
  markup = "";

  /** @param {Decisions} decisions @param {(item: Case | undefined, changed: boolean) => void} onSelect */
  constructor(decisions, onSelect) {
    this.decisions = decisions;
    this.onSelect = onSelect;
    onInput("search", () => this.search());
    onInput("filter", () => this.find(() => this.items[Math.max(0, this.index)]));
    onInput("sort", () => this.find(() => this.items[0]));
    onClick("back", () => this.goBack());
    byId("list").addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.resize()).observe(byId("list"));
  }

  /** The open case's place in the list, or -1. */
  get index() {
    return this.current ? this.items.indexOf(this.current) : -1;
  }

  /** Show the scores and the advice of the spot checks that have been decided. */
  unblind() {
    for (const item of REPORT.cases) {
      if (item.withheld && outcome(this.decisions.of(item))) Object.assign(item, item.withheld, { withheld: null });
    }
  }

  /** Rebuild the list, and open what `wanted` then returns. A decision alone never does, so its case stays listed.
   * @param {() => Case | undefined} wanted */
  find(wanted) {
    this.unblind();
    const words = inputById("search").value.toLowerCase().split(/\s+/);
    const matching = REPORT.cases.filter((item) => {
      const entry = this.decisions.of(item);
      const text = `${item.name} ${item.reason} ${entry.note}`.toLowerCase();
      return FILTERS[selectById("filter").value](item, entry, this.decisions.shownOthersOn(item)) && words.every((word) => text.includes(word));
    });
    this.items = matching.sort((a, b) => this.compare(a, b));
    const total = counted(REPORT.cases.length, "case");
    byId("shown").textContent = matching.length < REPORT.cases.length ? `${amount(matching.length)} of ${total}` : total;
    byId("list").scrollTop = 0;
    this.layOut();
    this.select(wanted() ?? this.current ?? this.items[0]);
  }

  /** Negative if `a` comes first in the chosen order. @param {Case} a @param {Case} b */
  compare(a, b) {
    return ORDERS[selectById("sort").value](a, b, this.decisions) || a.place - b.place;
  }

  /** Searching narrows the list and leaves the open case open. If a match is opened, a link leads back. */
  search() {
    if (inputById("search").value && !this.searching) this.beforeSearch = this.current;
    this.searching = Boolean(inputById("search").value);
    this.find(() => this.current);
  }

  goBack() {
    inputById("search").value = "";
    this.searching = false;
    this.find(() => this.beforeSearch);
  }

  /** @param {Case | undefined} item */
  select(item) {
    const changed = item !== this.current;
    this.current = item;
    if (item === this.beforeSearch && !this.searching) this.beforeSearch = undefined;
    byId("back").textContent = this.beforeSearch && item !== this.beforeSearch ? `Back to ${this.beforeSearch.name}` : "";
    this.reveal();
    this.onSelect(item, changed);
  }

  reveal() {
    const { index, tops } = this;
    const list = byId("list");
    if (index >= 0) list.scrollTop = clamp(list.scrollTop, tops[index + 1] + ROW.base - list.clientHeight, tops[index]);
    this.draw();
  }

  /** The open case need not be in the list. Its neighbours are then those that it would have. @param {number} offset */
  neighbour(offset) {
    const { items, current, index } = this;
    if (!current || index >= 0) return items[index + offset];
    const order = (/** @type {Case} */ item) => this.compare(item, current);
    return offset > 0 ? (items.find((item) => order(item) > 0) ?? items[0]) : items.findLast((item) => order(item) < 0);
  }

  /** @param {number} offset */
  step(offset) {
    const item = this.neighbour(offset);
    if (item) this.select(item);
  }

  resize() {
    const width = Math.max(byId("list").clientWidth - ROW.indent, 100);
    if (width === this.lineCounter?.width) return this.draw();
    this.lineCounter = new LineCounter(width);
    this.layOut();
    this.reveal();
  }

  /** Each row is as high as its whole reason needs, and a line more for its marks and for a note. */
  layOut() {
    this.tops = [0];
    this.items.forEach((item, index) => {
      const lines = (this.lineCounter?.lines(item.reason) ?? 1) + [this.decisions.of(item).note, this.marks(item).length].filter(Boolean).length;
      this.tops.push(this.tops[index] + ROW.base + ROW.line * lines);
    });
    byId("rows").style.height = `${this.tops.at(-1)}px`;
  }

  draw() {
    const { scrollTop, clientHeight } = byId("list");
    const first = Math.max(0, this.tops.findIndex((top) => top > scrollTop) - 5);
    const last = this.tops.findLastIndex((top) => top < scrollTop + clientHeight) + 5;
    const rows = this.items.slice(first, last).map((item, offset) => this.row(item, first + offset));
    // A row that is remade between the press and the release of a button would not be clicked.
    const markup = rows.map((row) => row.outerHTML).join("");
    if (markup !== this.markup) byId("rows").replaceChildren(...rows);
    this.markup = markup;
  }

  /** Paper gets every row of the list as it is filtered and sorted. */
  fillForPrint() {
    const [caption, body] = findAll("#printed :is(caption, tbody)");
    caption.textContent = byId("shown").textContent;
    body.replaceChildren();
    for (const item of this.items) {
      const entry = this.decisions.of(item);
      const { decision, note, corrected } = entry;
      const { figure, unit } = sizeFormat(item, entry);
      let dice = `${expectedDice(item)}\n${likelyDice(item)}`;
      const sizes = sizesFound(item, entry)
        .map(({ size: [label, value], model, isChanged }) => `${label}: ${figure(value)} ${unit}${isChanged ? ` (model ${figure(model)})` : ""}`)
        .join(", ");
      let words = [labelOf(decision), note];
      if (corrected.length) {
        dice = "–"; // it is of the model's mask
        words = outcome(entry) === "accepted" ? ["Corrected", note] : [labelOf(decision), "Correction not finished", note];
      }
      const cells = [String(item.rank ?? ""), item.name, adviceFor(item), dice, sizes, item.reason, words.filter(Boolean).join(". ")];
      body.append(element("tr", "", ...cells.map((text) => element("td", "", text))));
    }
  }

  /** The words under a case's name, each with its tone. @param {Case} item */
  marks(item) {
    const entry = this.decisions.of(item);
    const others = this.decisions.shownOthersOn(item);
    const [isNew, disagrees, isOpen] = ["new", "disagree", "nobody"].map((filter) => FILTERS[filter](item, entry, others));
    const marks = [];
    if (isNew) marks.push(["New", "info"]);
    if (entry.corrected.length) marks.push(["Corrected", "info"]);
    if (disagrees) marks.push(["Reviewers disagree", "bad"]);
    else if (this.decisions.showsOthers && isOpen) marks.push(["Nobody has decided", ""]);
    else if (others.some(outcome)) marks.push(outcome(entry) ? ["Reviewers agree", "good"] : ["Decided by others", "good"]);
    return marks;
  }

  /** @param {Case} item @param {number} index */
  row(item, index) {
    const entry = this.decisions.of(item);
    // Long names tend to differ at the end, so they are shortened in the middle.
    const letters = [...item.name];
    const parts = [letters.slice(0, -8), letters.slice(-8)].map((part) => element("span", "", part.join("")));
    const name = element("span", "name", ...parts);
    const row = element("div", "row", stateMark(item, entry), name, interval(item), element("span", "dice", expectedDice(item)));
    const marks = this.marks(item).map(([text, tone]) => element("span", `pill ${tone}`, text));
    if (marks.length) row.append(element("span", "marks", ...marks));
    row.append(element("span", "why", item.reason), entry.note && element("span", "noted", `Note: ${entry.note}`));
    row.title = item.name;
    row.onclick = () => this.select(item);
    row.style.cssText = `top: ${this.tops[index]}px; height: ${this.tops[index + 1] - this.tops[index]}px`;
    row.setAttribute("role", "option");
    row.setAttribute("aria-selected", String(item === this.current));
    return row;
  }
}

/** The sign at the start of a row. @param {Case} item @param {Entry} entry */
function stateMark(item, { decision, lapsed }) {
  let mark = { kind: item.advice, sign: item.advice === "review" ? "!" : "", label: adviceFor(item) };
  if (item.withheld) mark = { ...mark, kind: "spot", sign: "?" };
  if (decision) mark = { kind: decision, ...DECISIONS[decision] };
  else if (lapsed) mark = { kind: "lapsed", sign: "↻", label: "Your decision has lapsed" };
  return Object.assign(element("span", `state ${mark.kind}`, mark.sign), { title: mark.label });
}

/** A bar for the expected Dice and its range. @param {Case} item */
function interval(item) {
  const { dice } = item;
  if (dice === null) return element("span", "");
  const [low, high] = hasInterval(item) ? item.range : [dice, dice];
  const range = element("i", "");
  range.style.cssText = `left: ${100 * (low ?? dice)}%; right: ${100 * (1 - (high ?? dice))}%`;
  const estimate = element("b", "");
  estimate.style.left = `${100 * dice}%`;
  return element("span", "interval", range, estimate);
}

/** Counts the lines that a reason takes, without laying out thousands of rows. */
class LineCounter {
  /** @type {Map<string, number>} */ counts = new Map();
  context = required(makeCanvas(1, 1).getContext("2d"));

  /** @param {number} width */
  constructor(width) {
    this.width = width;
    this.context.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  }

  /** @param {string} text */
  lines(text) {
    if (this.counts.has(text)) return required(this.counts.get(text));
    let lines = 1;
    let used = 0;
    for (const word of text.split(/\s+/)) {
      const width = this.context.measureText(`${word} `).width;
      const wraps = used > 0 && used + width > this.width;
      if (wraps) lines++;
      used = wraps ? width : used + width;
      for (; used > this.width; used -= this.width) lines++; // a word that is longer than a line
    }
    this.counts.set(text, lines);
    return lines;
  }
}
