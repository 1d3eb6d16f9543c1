// The list of cases. Only the rows in view exist, so its length costs nothing.

const ROW = { base: 36, line: 16, indent: 56 }; // pixels: a row without its reason, a line of that, the room beside it

const FILTERS = {
  all: () => true,
  review: (item) => item.advice === "review",
  unfamiliar: (item) => item.unfamiliar,
  undecided: (item, { decision }) => !decision,
  accepted: (item, { decision }) => decision === "accepted",
  correct: (item, { decision }) => decision === "correct",
  lapsed: (item, { lapsed }) => lapsed,
  corrected: (item, { corrected }) => corrected.length,
};

const totalSize = (item) => item.sizes.reduce((sum, [, value]) => sum + value, 0);
const NAMES = new Intl.Collator("en", { numeric: true });
const suggestion = (item) => REPORT.suggested.indexOf(item.name) + 1 || Number.MAX_VALUE;
const ORDERS = {
  rank: (a, b) => a.rank - b.rank,
  suggested: (a, b) => suggestion(a) - suggestion(b),
  lowDice: (a, b) => (a.dice ?? -1) - (b.dice ?? -1),
  highDice: (a, b) => (b.dice ?? -1) - (a.dice ?? -1),
  // A novelty that is no number comes first: nothing says that the image is familiar.
  novelty: (a, b) => (b.novelty ?? Number.MAX_VALUE) - (a.novelty ?? Number.MAX_VALUE),
  large: (a, b) => totalSize(b) - totalSize(a),
  small: (a, b) => totalSize(a) - totalSize(b),
  name: (a, b) => NAMES.compare(a.name, b.name),
};

class Worklist {
  constructor(decisions, onSelect) {
    Object.assign(this, { decisions, onSelect, items: [], tops: [0], current: undefined, beforeSearch: null });
    onInput("search", () => this.search());
    onInput("filter", () => this.find(() => (this.items.includes(this.current) ? this.current : this.items[0])));
    onInput("sort", () => this.find(() => this.items[0]));
    onClick("back", () => this.goBack());
    byId("list").addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.resize()).observe(byId("list"));
    byId("rows").addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (row) this.select(REPORT.cases[row.dataset.rank - 1]);
    });
  }

  // Rebuild the list, and open what `wanted` then returns. A decision alone never does, so its case stays listed.
  find(wanted) {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const matches = (item) => {
      const entry = this.decisions.of(item);
      const text = `${item.name} ${item.reason} ${entry.note}`.toLowerCase();
      return FILTERS[byId("filter").value](item, entry) && words.every((word) => text.includes(word));
    };
    this.items = REPORT.cases.filter(matches).sort(ORDERS[byId("sort").value]);
    const [shown, total] = [this.items.length, REPORT.cases.length];
    byId("shown").textContent = `${shown < total ? `${amount(shown)} of ` : ""}${counted(total, "case")}`;
    byId("list").scrollTop = 0;
    this.layOut();
    this.select(wanted() ?? this.current ?? this.items[0]);
  }

  // Searching narrows the list and leaves the open case open. If a match is opened, a link leads back.
  search() {
    if (byId("search").value && !this.searching) this.beforeSearch = this.current;
    this.searching = Boolean(byId("search").value);
    this.find(() => this.current);
  }

  goBack() {
    const item = this.beforeSearch;
    byId("search").value = "";
    this.searching = false;
    this.find(() => item);
  }

  select(item) {
    const changed = item !== this.current;
    this.current = item;
    if (item === this.beforeSearch && !this.searching) this.beforeSearch = null;
    const away = this.beforeSearch && item !== this.beforeSearch;
    byId("back").textContent = away ? `Back to ${this.beforeSearch.name}` : "";
    this.reveal();
    this.onSelect(item, changed);
  }

  reveal() {
    const [list, index] = [byId("list"), this.items.indexOf(this.current)];
    if (index >= 0) list.scrollTop = clamp(list.scrollTop, this.tops[index + 1] + ROW.base - list.clientHeight, this.tops[index]);
    this.draw();
  }

  // The open case need not be in the list. Its neighbours are then those that it would have.
  neighbour(offset) {
    const { items, current } = this;
    if (!current || items.includes(current)) return items[items.indexOf(current) + offset];
    const order = (item) => ORDERS[byId("sort").value](item, current) || item.rank - current.rank;
    return offset > 0 ? (items.find((item) => order(item) > 0) ?? items[0]) : items.findLast((item) => order(item) < 0);
  }

  step(offset) {
    const item = this.neighbour(offset);
    if (item) this.select(item);
  }

  resize() {
    const { clientWidth } = byId("list");
    if (clientWidth === this.wrapper?.listWidth) return this.draw();
    this.wrapper = Object.assign(new Wrapper(clientWidth - ROW.indent), { listWidth: clientWidth });
    this.layOut();
    this.reveal();
  }

  // Each row is as high as its whole reason needs, and a line more with a note.
  layOut() {
    const lines = (item) => (this.wrapper?.lines(item.reason) ?? 1) + Boolean(this.decisions.of(item).note);
    this.tops = [0];
    for (const item of this.items) this.tops.push(this.tops.at(-1) + ROW.base + ROW.line * lines(item));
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

  // Paper gets every row of the list as it is filtered and sorted.
  fillForPrint() {
    const table = byId("printed");
    table.caption.textContent = byId("shown").textContent;
    table.tBodies[0].replaceChildren();
    for (const item of this.items) {
      const { decision, note } = this.decisions.of(item);
      const dice = `${expectedDice(item)}\n${likelyDice(item)}`;
      const sizes = sizesFound(item).map(([label, value, , , unit]) => `${label}: ${amount(value)} ${unit}`);
      const said = [DECISIONS[decision]?.label, note].filter(Boolean).join(". ");
      const cells = [item.rank, item.name, adviceFor(item), dice, sizes.join(", "), item.reason, said];
      table.tBodies[0].append(element("tr", "", ...cells.map((text) => element("td", "", text))));
    }
  }

  row(item, index) {
    const { decision, lapsed, note, corrected } = this.decisions.of(item);
    const sign = DECISIONS[decision]?.sign ?? (lapsed ? "↻" : item.advice === "review" ? "!" : "");
    const state = element("span", `state ${decision ?? (lapsed ? "lapsed" : item.advice)}`, sign);
    state.title = DECISIONS[decision]?.label ?? (lapsed ? "Your decision has lapsed" : adviceFor(item));
    // Long names tend to differ at the end, so they are shortened in the middle.
    const letters = [...item.name];
    const parts = [letters.slice(0, -8), letters.slice(-8)].map((part) => element("span", "", part.join("")));
    const name = element("span", "name", ...parts);
    const title = element("span", "title", name, corrected.length ? element("span", "mark", "corrected") : "");
    const row = element("div", "row", state, title, interval(item), element("span", "dice", expectedDice(item)));
    row.append(element("span", "why", item.reason), note && element("span", "noted", `Note: ${note}`));
    row.title = item.name;
    row.dataset.rank = item.rank;
    row.style.cssText = `top: ${this.tops[index]}px; height: ${this.tops[index + 1] - this.tops[index]}px`;
    row.setAttribute("role", "option");
    row.setAttribute("aria-selected", item === this.current);
    return row;
  }
}

function interval(item) {
  const { dice } = item;
  if (dice === null) return element("span", "");
  const [low, high] = hasInterval(item) ? item.range : [dice, dice];
  const [range, estimate] = [element("i", ""), element("b", "")];
  range.style.cssText = `left: ${100 * (low ?? dice)}%; right: ${100 * (1 - (high ?? dice))}%`;
  estimate.style.left = `${100 * dice}%`;
  return element("span", "interval", range, estimate);
}

// Counts the lines that a reason takes, without laying out thousands of rows.
class Wrapper {
  constructor(width) {
    Object.assign(this, { width: Math.max(width, 100), counts: new Map(), context: makeCanvas(1, 1).getContext("2d") });
    this.context.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  }

  lines(text) {
    if (this.counts.has(text)) return this.counts.get(text);
    let [lines, used] = [1, 0];
    for (const word of text.split(/\s+/)) {
      const width = this.context.measureText(`${word} `).width;
      if (used && used + width > this.width) [lines, used] = [lines + 1, 0];
      for (used += width; used > this.width; used -= this.width) lines++;
    }
    this.counts.set(text, lines);
    return lines;
  }
}
