// Joins the worklist, the viewer and the decisions, and gives them keys.

const decisions = new Decisions(() => {
  worklist.draw();
  showDecision();
});
const viewer = new Viewer(() => controls.refresh());
const controls = new Controls(viewer);
const worklist = new Worklist(decisions, (item, changed) => {
  if (changed) viewer.open(item);
  showFacts(item);
  showDecision();
  history.replaceState(null, "", `#${item?.rank ?? ""}`); // a reload returns to this case
});

function showFacts(item) {
  byId("name").textContent = item?.name ?? "No cases to show";
  byId("reason").textContent = item?.reason ?? "";
  byId("decide").disabled = !item;
  byId("previous").disabled = !worklist.neighbour(-1);
  byId("next").disabled = !worklist.neighbour(1);
  const fact = (term, value, range) => {
    return element("div", "", element("dt", "", term), element("dd", "", value, " ", element("small", "", range)));
  };
  const sized = ([label, value, low, high, unit]) => {
    const range = between(low, high, amount);
    return fact(`Size of ${label}`, `${amount(value)} ${unit}`, range && `raters ${range}`);
  };
  if (!item) return byId("facts").replaceChildren();
  const likely = likelyDice(item);
  byId("facts").replaceChildren(
    fact("Expected Dice", expectedDice(item), likely && `likely ${likely}`),
    ...sizesFound(item).map(sized),
  );
}

function showDecision() {
  const item = worklist.current;
  const count = decisions.count();
  byId("progress").value = count;
  byId("decided").textContent = `${amount(count)} decided`;
  const { decision, note } = item ? decisions.of(item) : { note: "" };
  if (byId("note").value !== note) byId("note").value = note;
  byId("accept").setAttribute("aria-pressed", decision === "accepted");
  byId("correct").setAttribute("aria-pressed", decision === "correct");
  const pills = [];
  if (decision) pills.push(element("span", `pill ${DECISIONS[decision].tone}`, DECISIONS[decision].label));
  else if (item) pills.push(element("span", item.advice === "review" ? "pill warn" : "pill", adviceFor(item)));
  if (item?.unfamiliar) pills.push(element("span", "pill bad", "Unfamiliar image"));
  byId("pills").replaceChildren(...pills);
}

function decide(decision) {
  const item = worklist.current;
  if (!item) return;
  decisions.update(item, { decision });
  const last = decision && !worklist.neighbour(1);
  byId("toast").textContent = `${last ? "End of the list. " : ""}${DECISIONS[decision]?.label ?? "Cleared"}: ${item.name}`;
  byId("toast").animate({ opacity: [1, 1, 1, 0] }, 3000);
  if (decision) worklist.step(1);
}

// Pressing the button that is already down clears the decision, as touch has no U key.
function press(decision) {
  decide(decisions.of(worklist.current).decision === decision ? null : decision);
}

const REPEATING_KEYS = {
  arrowright: () => worklist.step(1),
  arrowleft: () => worklist.step(-1),
  j: () => worklist.step(1),
  k: () => worklist.step(-1),
  arrowup: () => (byId("slices").hidden ? worklist.step(-1) : viewer.goTo(viewer.index + 1)),
  arrowdown: () => (byId("slices").hidden ? worklist.step(1) : viewer.goTo(viewer.index - 1)),
  "+": () => viewer.stage.zoomBy(1.5),
  "=": () => viewer.stage.zoomBy(1.5),
  "-": () => viewer.stage.zoomBy(1 / 1.5),
};
// Held down, these act once: nobody should accept fifty cases unseen.
const SINGLE_KEYS = {
  a: () => decide("accepted"),
  c: () => decide("correct"),
  u: () => decide(null),
  n: () => byId("note").focus(),
  o: () => controls.toggle("mask"),
  g: () => controls.toggle("outer"),
  p: () => controls.toggle("samples"),
  r: () => controls.toggle("raters"),
  m: () => controls.toggle("doubt"),
  s: () => controls.nextStructure(),
  d: () => viewer.goToDoubt(),
  f: () => viewer.stage.fit(),
  "/": () => byId("search").focus(),
  "?": () => byId("about").showModal(),
  ...Object.fromEntries(controls.layers.map((button, n) => [n + 1, () => button.click()])),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || byId("about").open) return;
  const key = event.key.toLowerCase();
  if (event.target.matches("#note, #search")) {
    if (key === "enter" || key === "escape") event.target.blur();
    return;
  }
  if (key.startsWith("arrow") && event.target.matches("select, [type=range]")) return;
  const action = REPEATING_KEYS[key] ?? SINGLE_KEYS[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key in REPEATING_KEYS) action();
});

addEventListener("beforeprint", () => worklist.fillForPrint());

// A slider that was dragged gives the arrow keys back to the worklist.
addEventListener("pointerup", ({ target }) => target.matches?.("[type=range]") && target.blur());

byId("accept").onclick = () => press("accepted");
byId("correct").onclick = () => press("correct");
byId("previous").onclick = () => worklist.step(-1);
byId("next").onclick = () => worklist.step(1);
byId("note").oninput = ({ target }) => decisions.update(worklist.current, { note: target.value });
byId("export").onclick = () => decisions.download();
for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => byId(button.dataset.opens).showModal();
}

controls.refresh();
worklist.find(REPORT.cases[location.hash.slice(1) - 1]);
