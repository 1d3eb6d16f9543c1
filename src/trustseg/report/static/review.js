// Joins the parts of the review page.

const server = REPORT.served ? new Server() : null;
const decisions = new (server ? ServedDecisions : BrowserDecisions)(() => {
  worklist.layOut();
  worklist.draw();
  verdict.showDecision();
  if (viewer.description) {
    viewer.catchUp();
    controls.refresh();
  }
}, server);
const viewer = new Viewer(decisions, server);
const controls = new Controls(viewer);
const toolbar = server && new Toolbar(viewer, server);
const worklist = new Worklist(decisions, (item, changed) => {
  if (changed || !item) viewer.open(item, place.within);
  if (changed && document.activeElement === byId("note")) byId("note").blur();
  verdict.showFacts(item);
  verdict.showDecision();
});
const verdict = new Verdict(decisions, worklist, viewer);
const place = new Place(worklist, viewer);
new LesionList(viewer);
new Gestures(viewer, toolbar?.editor ?? null);
bindKeys({ worklist, viewer, controls, verdict, toolbar });

function explainCorrecting() {
  const text = "To correct outlines, run “trustseg review” on this folder. It opens this page with a brush.";
  banner("editor", text, ["Close", () => banner("editor", "")]);
}

async function importFile(file) {
  let text;
  try {
    const { imported, skipped, unknown } = await decisions.import(await file.text());
    text = `Imported ${counted(imported, "row")} from ${file.name}.`;
    if (skipped) text += ` Passed over ${counted(skipped, "row")} with nothing newer or nothing readable.`;
    if (unknown.length) text += ` Not in this list: ${unknown.slice(0, 5).join(", ")}${unknown.length > 5 ? " and more" : ""}.`;
  } catch (error) {
    text = `${file.name} was not imported. ${error.message}`;
  }
  banner("import", text, ["Close", () => banner("import", "")]);
}

byId("edit").onclick = () => (toolbar ? toolbar.toggle() : explainCorrecting());
onClick("export", () => downloadCsv("decisions.csv", decisions.csv()));
onClick("import", () => byId("import-file").click());
byId("import-file").onchange = ({ target }) => importFile(target.files[0]).then(() => (target.value = ""));
onClick("lapses", () => {
  byId("filter").value = "lapsed";
  worklist.find(() => worklist.items[0]);
});
for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => byId(button.dataset.opens).showModal();
}
// On a narrow screen, the list lies over the picture until a case is chosen.
for (const button of document.querySelectorAll("[data-toggles]")) {
  button.onclick = () => document.body.classList.toggle(button.dataset.toggles);
}
for (const part of [byId("rows"), document.querySelector(".case")]) {
  part.addEventListener("click", () => document.body.classList.remove("listing"));
}
addEventListener("beforeprint", () => worklist.fillForPrint());

if (server) {
  server.on("status", () => showSaving(server));
  server.on("back", () => viewer.catchUp());
  byId("show-others").onchange = ({ target }) => decisions.showOthers(target.checked);
  server.connect().then(() => place.restore());
} else {
  place.restore();
}
