// The open case's facts, and the buttons and note by which the reviewer decides on it.
/** @import { Case, Decision } from "trustseg/types.js" */
/** @import { Decisions } from "trustseg/decisions.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
/** @import { Worklist } from "trustseg/worklist.js" */
import { DECISIONS, UNDECIDED, labelOf, outcome } from "trustseg/decisions.js";
import { buttonById, byId, element, inputById, onClick, onInput, required, setPressed, toast } from "trustseg/dom.js";
import { REPORT, adviceFor, amount, between, counted, expectedDice, hasInterval, likelyDice } from "trustseg/report.js";
import { sizeFormat, sizesFound } from "trustseg/report.js";
import { isLeft } from "trustseg/worklist.js";

export class Verdict {
  /** @param {Decisions} decisions @param {Worklist} worklist @param {Viewer} viewer */
  constructor(decisions, worklist, viewer) {
    this.decisions = decisions;
    this.worklist = worklist;
    this.viewer = viewer;
    viewer.addEventListener("change", () => (buttonById("accept").disabled = !viewer.shown));
    onClick("accept", () => this.decide("accepted"));
    onClick("correct", () => this.decide("correct"));
    onClick("exclude", () => this.decide("excluded"));
    onClick("clear", () => this.decide(null));
    onClick("previous", () => worklist.step(-1));
    onClick("next", () => this.goOn());
    onClick("undo", () => this.undo());
    onInput("note", (note) => decisions.update(required(worklist.current), { note }));
  }

  /** Decide on the open case, and stay on it. @param {Decision} decision */
  decide(decision) {
    const item = this.worklist.current;
    if (!item) return;
    if (decision === "accepted" && !this.viewer.shown) return toast("A case can't be accepted until its picture shows.");
    this.decisions.decide(item, decision);
    if (decision === "excluded") byId("note").focus(); // or the letters of the reason would act as keys, and A accepts
    const next = decision === "excluded" ? "Give the reason as the note." : "N writes a note, and Enter opens the next case.";
    const hasKeys = decision === "excluded" || matchMedia("(pointer: fine)").matches;
    toast(decision ? `${labelOf(decision)}.${hasKeys ? ` ${next}` : ""}` : "The decision is cleared.");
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
    const entry = this.decisions.of(item);
    const { figure, unit } = sizeFormat(item, entry);
    const found = sizesFound(item, entry).sort((a, b) => Number(b.isChanged) - Number(a.isChanged));
    const sizes = found.map(({ size: [label, value, low, high], model, isChanged }) => {
      const range = between([low, high], figure);
      const remark = isChanged ? `the model had ${figure(model)}` : range && `raters might draw ${range}`;
      return fact(`Size of ${label}`, `${figure(value)} ${unit}`, remark);
    });
    byId("sizes").replaceChildren(...sizes.map((size) => size.cloneNode(true)));
    let range = likelyDice(item) && `likely ${likelyDice(item)}`;
    if (item.dice !== null && !hasInterval(item)) range = "range not known";
    if (entry.corrected.length) range = "before your correction";
    byId("facts").replaceChildren(fact(`Expected ${REPORT.measure}`, expectedDice(item), range), ...sizes);
  }

  showDecision() {
    const { decisions } = this;
    const item = this.worklist.current;
    const entries = REPORT.cases.map((each) => decisions.of(each));
    const decided = entries.filter(outcome).length;
    const lapses = entries.filter((entry) => entry.lapsed).length;
    const left = REPORT.cases.filter((each, index) => isLeft(each, entries[index]));
    const spotChecks = left.filter((each) => each.spotCheck).length;
    const done = entries.filter((entry) => outcome(entry) && entry.decision !== "correct").length;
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
    byId("clear").hidden = !decision;
    if (corrected.length) pills.push(element("span", "pill info", "Corrected"));
    if (item?.unfamiliar) pills.push(element("span", "pill bad", "Unfamiliar image"));
    byId("pills").replaceChildren(...pills);
    const earlier = `Your decision “${labelOf(lapsed)}” has lapsed: the image or its mask has changed since.`;
    byId("lapsed").textContent = lapsed ? earlier : "";
  }
}

/** @param {string} term @param {string} value @param {string} range */
function fact(term, value, range) {
  return element("div", "", element("dt", "", term), element("dd", "", value, " ", element("small", "", range)));
}
