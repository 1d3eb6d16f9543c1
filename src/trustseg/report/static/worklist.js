// The list of cases. Only the rows in view exist, so its length costs nothing.

const ROW_HEIGHT = 54;

const FILTERS = {
  all: () => true,
  review: (item) => item.advice === "review",
  unfamiliar: (item) => item.unfamiliar,
  undecided: (item, decision) => !decision,
  accepted: (item, decision) => decision === "accepted",
  correct: (item, decision) => decision === "correct",
};

const totalSize = (item) => item.sizes.reduce((sum, [, value]) => sum + value, 0);
const NAMES = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  rank: (a, b) => a.rank - b.rank,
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
    Object.assign(this, { decisions, onSelect, items: [], current: undefined });
    for (const id of ["search", "filter", "sort"]) byId(id).addEventListener("input", () => this.find());
    byId("list").addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(byId("list"));
    byId("rows").addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (row) this.select(REPORT.cases[row.dataset.rank - 1]);
    });
  }

  // Rebuild the list. A decision alone never does, so a case just decided is still one step back.
  find(wanted) {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const matches = (item) => {
      const { decision, note } = this.decisions.of(item);
      const text = `${item.name} ${item.reason} ${note}`.toLowerCase();
      return FILTERS[byId("filter").value](item, decision) && words.every((word) => text.includes(word));
    };
    this.items = REPORT.cases.filter(matches).sort(ORDERS[byId("sort").value]);
    byId("rows").style.height = `${this.items.length * ROW_HEIGHT}px`;
    const [shown, total] = [this.items.length, REPORT.cases.length];
    const part = shown < total ? `${amount(shown)} of ` : "";
    byId("shown").textContent = `${part}${amount(total)} ${total === 1 ? "case" : "cases"}`;
    byId("list").scrollTop = 0;
    this.select(wanted ?? this.items[0]);
  }

  select(item) {
    const changed = item !== this.current;
    this.current = item;
    const list = byId("list");
    const top = this.items.indexOf(item) * ROW_HEIGHT;
    list.scrollTop = clamp(list.scrollTop, top + 1.5 * ROW_HEIGHT - list.clientHeight, top);
    this.draw();
    this.onSelect(item, changed);
  }

  neighbour(offset) {
    return this.items[this.items.indexOf(this.current) + offset];
  }

  step(offset) {
    const item = this.neighbour(offset);
    if (item) this.select(item);
  }

  draw() {
    const list = byId("list");
    const first = Math.max(0, Math.floor(list.scrollTop / ROW_HEIGHT) - 5);
    const visible = this.items.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 10);
    byId("rows").replaceChildren(...visible.map((item, offset) => this.row(item, first + offset)));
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
    const { decision, note } = this.decisions.of(item);
    const advised = item.advice === "review";
    const state = element("span", `state ${decision ?? item.advice}`, DECISIONS[decision]?.sign ?? (advised ? "!" : ""));
    state.title = DECISIONS[decision]?.label ?? adviceFor(item);
    // Long names tend to differ at the end, so they are shortened in the middle.
    const letters = [...item.name];
    const parts = [letters.slice(0, -8), letters.slice(-8)].map((part) => element("span", "", part.join("")));
    const name = element("span", "name", ...parts);
    const why = element("span", "why", note ? `Note: ${note}` : item.reason);
    const row = element("div", "row", state, name, element("span", "dice", expectedDice(item)), why, interval(item));
    row.title = `${item.name}\n${item.reason}`;
    row.dataset.rank = item.rank;
    row.style.cssText = `top: ${index * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`;
    row.setAttribute("role", "option");
    row.setAttribute("aria-selected", item === this.current);
    return row;
  }
}

function interval({ dice, range: [low, high] }) {
  if (dice === null) return "";
  const [range, estimate] = [element("i", ""), element("b", "")];
  range.style.cssText = `left: ${100 * (low ?? dice)}%; right: ${100 * (1 - (high ?? dice))}%`;
  estimate.style.left = `${100 * dice}%`;
  return element("span", "interval", range, estimate);
}
