// The open case's facts, and the buttons and note by which the reviewer decides on it.

const SECOND_PRESS = 600; // milliseconds before pressing a decision's button again clears it
const LARGE_VOLUME = 10_000; // mm³ from which a case's sizes are given in millilitres

class Verdict {
  constructor(decisions, worklist, viewer) {
    Object.assign(this, { decisions, worklist, viewer, pressed: -Infinity });
    viewer.addEventListener("change", () => this.allow());
    for (const [id, decision] of [["accept", "accepted"], ["correct", "correct"]]) {
      byId(id).addEventListener("pointerdown", ({ pointerType }) => (this.byHand = pointerType !== "mouse"));
      onClick(id, (event) => this.press(decision, event));
    }
    onClick("previous", () => worklist.step(-1));
    onClick("next", () => this.goOn());
    onClick("undo", () => this.undo());
    onInput("note", (note) => decisions.update(worklist.current, { note }));
  }

  // A decision never moves to another case, and what is typed next is this case's note.
  decide(decision, thenNote = true) {
    const item = this.worklist.current;
    if (!item) return;
    if (decision === "accepted" && !this.viewer.shown) return toast("A case can't be accepted until its picture shows.");
    this.decisions.decide(item, decision);
    if (decision && thenNote) byId("note").focus();
    const next = thenNote ? " Type a note, or press Enter for the next case." : "";
    toast(decision ? `${DECISIONS[decision].label}.${next}` : "The decision is cleared.");
  }

  // Pressing the button that is already down clears the decision, as touch has no U key. A double click does not.
  press(decision, { detail, timeStamp }) {
    const isDown = this.decisions.of(this.worklist.current).decision === decision;
    const clears = isDown && detail === 1 && timeStamp - this.pressed > SECOND_PRESS;
    this.pressed = timeStamp;
    this.decide(clears ? null : decision, !(this.byHand && detail)); // a tablet's keyboard would cover the picture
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

  allow() {
    byId("accept").disabled = !this.viewer.shown;
  }

  showFacts(item) {
    byId("name").textContent = item?.name ?? "No cases to show";
    byId("reason").textContent = item?.reason ?? "";
    byId("decide").disabled = !item;
    byId("previous").disabled = !this.worklist.neighbour(-1);
    byId("next").disabled = !this.worklist.neighbour(1);
    const fact = (term, value, range) => {
      return element("div", "", element("dt", "", term), element("dd", "", value, " ", element("small", "", range)));
    };
    if (!item) return byId("facts").replaceChildren();
    const isLarge = item.sizes.some(([, value, , , unit]) => unit === "mm³" && value >= LARGE_VOLUME);
    const figure = (size) => amount(isLarge && size !== null ? size / 1000 : size);
    const sized = ([label, value, low, high, unit]) => {
      const range = between(low, high, figure);
      return fact(`Size of ${label}`, `${figure(value)} ${isLarge ? "mL" : unit}`, range && `raters might draw ${range}`);
    };
    const likely = likelyDice(item);
    const range = likely ? `likely ${likely}` : item.dice === null || hasInterval(item) ? "" : "range not known";
    byId("facts").replaceChildren(
      fact(`Expected ${REPORT.measure}`, expectedDice(item), range),
      ...sizesFound(item).map(sized),
    );
  }

  showDecision() {
    const { decisions, worklist: { current: item } } = this;
    const count = decisions.count();
    byId("progress").value = count;
    byId("decided").textContent = `${amount(count)} decided`;
    const lapses = REPORT.cases.filter((each) => decisions.of(each).lapsed).length;
    Object.assign(byId("lapses"), { hidden: !lapses, textContent: `${counted(lapses, "decision")} lapsed` });
    const { decision, lapsed, note, corrected } = item ? decisions.of(item) : UNDECIDED;
    if (byId("note").value !== note) byId("note").value = note;
    byId("accept").setAttribute("aria-pressed", decision === "accepted");
    byId("correct").setAttribute("aria-pressed", decision === "correct");
    byId("undo").disabled = !decisions.past.length;
    const pills = [];
    if (decision) pills.push(element("span", `pill ${DECISIONS[decision].tone}`, DECISIONS[decision].label));
    else if (item) pills.push(element("span", item.advice === "review" ? "pill warn" : "pill", adviceFor(item)));
    byId("facts").classList.toggle("superseded", corrected.length > 0);
    if (corrected.length) pills.push(element("span", "pill info", "Corrected"));
    if (item?.unfamiliar) pills.push(element("span", "pill bad", "Unfamiliar image"));
    byId("pills").replaceChildren(...pills);
    const earlier = `Your decision “${DECISIONS[lapsed]?.label}” has lapsed: the image or its mask has changed since.`;
    byId("lapsed").textContent = lapsed ? earlier : "";
    this.showOthers(item && decisions.othersOn?.(item));
  }

  showOthers(others) {
    const lines = (others ?? []).map(({ reviewer, decision, lapsed, note, corrected }) => {
      const verdict = DECISIONS[decision]?.label ?? (lapsed ? `${DECISIONS[lapsed].label}, but of an earlier mask` : "");
      const said = [verdict, corrected && "Corrected it", note && `“${note}”`].filter(Boolean).join(". ");
      return element("li", "", element("strong", "", reviewer), `: ${said || "No decision"}`);
    });
    if (others && !lines.length) lines.push(element("li", "", "No other reviewer has decided on this case."));
    byId("others").replaceChildren(...lines);
  }
}
