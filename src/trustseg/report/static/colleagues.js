// Other reviewers' verdicts on the open case, and how far their outlines agree with one's own.
/** @import { Entry, OtherEntry } from "trustseg/types.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { labelOf, outcome } from "trustseg/decisions.js";
import { byId, element, refill, required, setPressed } from "trustseg/dom.js";
import { twoPlaces } from "trustseg/report.js";
import { requestJson } from "trustseg/server.js";

/** Whether the reviewers who have decided on a case differ, in their decision or in their masks. Of a correction that was
 * imported from a table, only the sizes are known. @param {Entry[]} entries */
export function disagree(entries) {
  const accepted = entries.filter((entry) => outcome(entry) === "accepted");
  const areKnown = accepted.every(({ corrected, checksum }) => checksum || !corrected.length);
  const masks = accepted.map(({ corrected, checksum, sizes }) => corrected.length && (areKnown ? checksum : String(sizes)));
  return new Set(entries.map(outcome).filter(Boolean)).size > 1 || new Set(masks).size > 1;
}

export class Colleagues {
  asked = ""; // the case, the colleague and the revisions that `dice` is about
  dice = "";

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    viewer.addEventListener("change", () => this.refresh());
  }

  refresh() {
    const { item, decisions, colleague } = this.viewer;
    const others = item ? decisions.shownOthersOn(item) : [];
    const asked = colleague && item ? JSON.stringify([item.name, colleague, decisions.of(item).revision]) : "";
    if (asked !== this.asked) this.measure(asked);
    const lines = others.map((entry) => ({ entry, canShow: this.viewer.differsFrom(entry), isShown: entry === colleague, dice: this.dice }));
    const none = item && decisions.showsOthers ? ["No other reviewer has decided on this case."] : [];
    refill(byId("others"), /** @type {(string | (typeof lines)[0])[]} */ (lines.length ? lines : none), (line) => {
      return typeof line === "string" ? element("li", "", line) : this.line(line.entry, line.canShow, line.isShown);
    });
  }

  /** @param {OtherEntry} entry @param {boolean} canShow @param {boolean} isShown */
  line({ reviewer, decision, lapsed, note, corrected }, canShow, isShown) {
    const verdict = lapsed ? `${labelOf(lapsed)}, but of an earlier mask` : labelOf(decision);
    const text = [verdict, corrected.length && "Corrected it", note && `“${note}”`].filter(Boolean).join(". ");
    const line = element("li", "", element("span", "", element("strong", "", reviewer), `: ${text || "No decision"}`));
    if (!canShow) return line;
    const button = element("button", "link", isShown ? "Hide outline" : "Show outline");
    button.onclick = () => this.viewer.choose({ colleague: isShown ? null : reviewer });
    setPressed(button, isShown);
    line.append(isShown ? element("span", "overlap", element("i", "sample theirs"), this.dice) : "", button);
    return line;
  }

  /** @param {string} asked */
  async measure(asked) {
    const { item, colleague, server } = this.viewer;
    this.dice = "Dice …";
    this.asked = asked;
    if (!asked) return;
    const query = { case: required(item).name, reviewer: required(colleague).reviewer };
    /** @type {[structure: number, value: number, dice: number][] | null} */
    const scores = await required(server).whenIdle(() => requestJson("dice", { query })).catch(() => null);
    if (asked !== this.asked) return;
    this.dice = scores ? this.inWords(scores) : "";
    this.refresh();
  }

  /** @param {[structure: number, value: number, dice: number][]} scores */
  inWords(scores) {
    const mean = scores.length ? scores.reduce((sum, [, , dice]) => sum + dice, 0) / scores.length : 1;
    if (scores.length < 2 || mean === 1) return `Dice ${twoPlaces(mean)} against yours`;
    const [structure, value, lowest] = scores.reduce((worst, each) => (each[2] < worst[2] ? each : worst));
    return `Mean Dice ${twoPlaces(mean)} against yours, ${twoPlaces(lowest)} for ${this.viewer.className(structure, value)}`;
  }
}
