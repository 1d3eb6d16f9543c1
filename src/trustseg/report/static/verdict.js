// The open case's facts, and the buttons and note by which the reviewer decides on it.
/** @import { Case, Decision, Figure, OtherEntry } from "trustseg/types.js" */
/** @import { Decisions } from "trustseg/decisions.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
/** @import { Worklist } from "trustseg/worklist.js" */
import { DECISIONS, UNDECIDED, labelOf } from "trustseg/decisions.js";
import { buttonById, byId, element, inputById, onClick, onInput, required, setPressed, toast } from "trustseg/dom.js";
import { REPORT, adviceFor, amount, between, counted, expectedDice, hasInterval, likelyDice, sizesFound } from "trustseg/report.js";
import { isLeft } from "trustseg/worklist.js";

const SECOND_PRESS = 600; // milliseconds before pressing a decision's button again clears it
const LARGE_VOLUME = 10_000; // mm³ from which a case's sizes are given in millilitres

export class Verdict {
  lastPress = -Infinity;
  byTouch = false;

  /** @param {Decisions} decisions @param {Worklist} worklist @param {Viewer} viewer */
  constructor(decisions, worklist, viewer) {
    this.decisions = decisions;
    this.worklist = worklist;
    this.viewer = viewer;
    viewer.addEventListener("change", () => (buttonById("accept").disabled = !viewer.shown));
    byId("decide").addEventListener("pointerdown", ({ pointerType }) => (this.byTouch = pointerType !== "mouse"));
    onClick("accept", (event) => this.press("accepted", event));
    onClick("correct", (event) => this.press("correct", event));
    onClick("exclude", (event) => this.press("excluded", event));
    onClick("previous", () => worklist.step(-1));
    onClick("next", () => this.goOn());
    onClick("undo", () => this.undo());
    onInput("note", (note) => decisions.update(required(worklist.current), { note }));
  }

  /** Decide on the open case, and stay on it. What is typed next is its note. @param {Decision} decision */
  decide(decision, thenNote = true) {
    const item = this.worklist.current;
    if (!item) return;
    if (decision === "accepted" && !this.viewer.shown) return toast("A case can't be accepted until its picture shows.");
    this.decisions.decide(item, decision);
    if (decision && thenNote) byId("note").focus();
    let next = thenNote ? " Type a note, or press Enter for the next case." : "";
    if (decision === "excluded") next = " Give the reason as the note.";
    toast(decision ? `${labelOf(decision)}.${next}` : "The decision is cleared.");
  }

  /** Pressing the button that is already down clears the decision, as touch has no U key. A double click does not.
   * @param {Decision} decision @param {MouseEvent} event */
  press(decision, { detail, timeStamp }) {
    const isDown = this.decisions.of(required(this.worklist.current)).decision === decision;
    const clears = isDown && detail === 1 && timeStamp - this.lastPress > SECOND_PRESS;
    this.lastPress = timeStamp;
    this.decide(clears ? null : decision, !(this.byTouch && detail)); // a tablet's keyboard would cover the picture
  }

  goOn() {
    if (this.worklist.neighbour(1)) this.worklist.step(1);
    else toast("This is the end of the list.");
  }

  undo() {
    const item = this.decisions.undo();
    if (!item) return;
    this.worklist.select(item);
    toast(`Took back the decision on ${item.name}.`);
  }

  /** @param {Case | undefined} item */
  showFacts(item) {
    byId("name").textContent = item?.name ?? "No cases to show";
    byId("reason").textContent = item?.reason ?? "";
    byId("decide").toggleAttribute("disabled", !item);
    buttonById("previous").disabled = !this.worklist.neighbour(-1);
    buttonById("next").disabled = !this.worklist.neighbour(1);
    if (!item) return byId("facts").replaceChildren();
    const isLarge = item.sizes.some(([, value, , , unit]) => unit === "mm³" && (value ?? 0) >= LARGE_VOLUME);
    const figure = (/** @type {Figure} */ size) => amount(isLarge && size !== null ? size / 1000 : size);
    const sizes = sizesFound(item).map(([label, value, low, high, unit]) => {
      const range = between([low, high], figure);
      return fact(`Size of ${label}`, `${figure(value)} ${isLarge ? "mL" : unit}`, range && `raters might draw ${range}`);
    });
    let range = likelyDice(item) && `likely ${likelyDice(item)}`;
    if (item.dice !== null && !hasInterval(item)) range = "range not known";
    byId("facts").replaceChildren(fact(`Expected ${REPORT.measure}`, expectedDice(item), range), ...sizes);
  }

  showDecision() {
    const { decisions } = this;
    const item = this.worklist.current;
    const entries = REPORT.cases.map((each) => decisions.of(each));
    const decided = entries.filter((entry) => entry.decision).length;
    const lapses = entries.filter((entry) => entry.lapsed).length;
    const left = REPORT.cases.filter((each, index) => isLeft(each, entries[index]));
    const spotChecks = left.filter((each) => each.spotCheck).length;
    const done = entries.filter((entry) => entry.decision && entry.decision !== "correct").length;
    Object.assign(byId("progress"), { max: done + left.length || 1, value: done });
    byId("left").textContent = `${amount(left.length)} left${spotChecks ? ` (${counted(spotChecks, "spot check")})` : ""}`;
    byId("decided").textContent = `${amount(decided)} decided`;
    Object.assign(byId("lapses"), { hidden: !lapses, textContent: `${counted(lapses, "decision")} lapsed` });
    const { decision, lapsed, note, corrected } = item ? decisions.of(item) : UNDECIDED;
    if (inputById("note").value !== note) inputById("note").value = note;
    setPressed(byId("accept"), decision === "accepted");
    setPressed(byId("correct"), decision === "correct");
    setPressed(byId("exclude"), decision === "excluded");
    inputById("note").placeholder = decision === "excluded" ? "Why is it excluded?" : "Note (N)";
    buttonById("undo").disabled = !decisions.past.length;
    const pills = [];
    if (decision) pills.push(element("span", `pill ${DECISIONS[decision].tone}`, labelOf(decision)));
    else if (item && (item.withheld || !item.spotCheck)) pills.push(element("span", item.advice === "review" ? "pill warn" : "pill", adviceFor(item)));
    if (item?.spotCheck && !item.withheld) pills.push(element("span", "pill", `Spot check. ${adviceFor(item)}`));
    byId("facts").classList.toggle("superseded", corrected.length > 0);
    if (corrected.length) pills.push(element("span", "pill info", "Corrected"));
    if (item?.unfamiliar) pills.push(element("span", "pill bad", "Unfamiliar image"));
    byId("pills").replaceChildren(...pills);
    const earlier = `Your decision “${labelOf(lapsed)}” has lapsed: the image or its mask has changed since.`;
    byId("lapsed").textContent = lapsed ? earlier : "";
    showOthers(item && inputById("show-others").checked ? decisions.othersOn(item) : null);
  }
}

/** @param {string} term @param {string} value @param {string} range */
function fact(term, value, range) {
  return element("div", "", element("dt", "", term), element("dd", "", value, " ", element("small", "", range)));
}

/** @param {OtherEntry[] | null} others */
function showOthers(others) {
  const lines = (others ?? []).map(({ reviewer, decision, lapsed, note, corrected }) => {
    const verdict = lapsed ? `${labelOf(lapsed)}, but of an earlier mask` : labelOf(decision);
    const text = [verdict, corrected.length && "Corrected it", note && `“${note}”`].filter(Boolean).join(". ");
    return element("li", "", element("strong", "", reviewer), `: ${text || "No decision"}`);
  });
  if (others && !lines.length) lines.push(element("li", "", "No other reviewer has decided on this case."));
  byId("others").replaceChildren(...lines);
}
