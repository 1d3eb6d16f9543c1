// The review page starts here: this module makes its parts and joins them.
import { BrowserDecisions } from "trustseg/browser-decisions.js";
import { Controls } from "trustseg/controls.js";
import { downloadCsv } from "trustseg/csv.js";
import { byId, closableBanner, findAll, inputById, messageOf, onClick, required, selectById } from "trustseg/dom.js";
import { Gestures } from "trustseg/gestures.js";
import { bindKeys } from "trustseg/keys.js";
import { LesionList } from "trustseg/lesions.js";
import { Place } from "trustseg/place.js";
import { REPORT, counted } from "trustseg/report.js";
import { ServedDecisions } from "trustseg/served-decisions.js";
import { Server, showSaving } from "trustseg/server.js";
import { Toolbar } from "trustseg/toolbar.js";
import { Verdict } from "trustseg/verdict.js";
import { Viewer } from "trustseg/viewer.js";
import { Worklist } from "trustseg/worklist.js";

const server = REPORT.served ? new Server() : null;
export const decisions = server ? new ServedDecisions(showDecisions, server) : new BrowserDecisions(showDecisions);
export const viewer = new Viewer(decisions, server);
const controls = new Controls(viewer);
const toolbar = server && new Toolbar(viewer, server);
const worklist = new Worklist(decisions, (item, changed) => {
  if (changed || !item) viewer.open(item, place.view);
  if (changed && document.activeElement === byId("note")) byId("note").blur();
  verdict.showFacts(item);
  verdict.showDecision();
});
const verdict = new Verdict(decisions, worklist, viewer);
const place = new Place(worklist, viewer);
new LesionList(viewer);
new Gestures(viewer, toolbar?.editor ?? null);
bindKeys({ worklist, viewer, controls, verdict, toolbar, toggleEditor });

function showDecisions() {
  worklist.layOut();
  worklist.draw();
  verdict.showDecision();
  if (!viewer.isOpen) return;
  viewer.catchUp();
  controls.refresh();
}

function toggleEditor() {
  if (toolbar) toolbar.toggle();
  else closableBanner("editor", "To correct outlines, run “trustseg review” on this folder. It opens this page with a brush.");
}

async function importChosenFile() {
  const file = required(inputById("import-file").files)[0];
  try {
    const { imported, skipped, unknown } = await decisions.import(await file.text());
    let text = `Imported ${counted(imported, "row")} from ${file.name}.`;
    if (skipped) text += ` Passed over ${counted(skipped, "row")} with nothing newer or nothing readable.`;
    if (unknown.length) text += ` Not in this list: ${unknown.slice(0, 5).join(", ")}${unknown.length > 5 ? " and more" : ""}.`;
    closableBanner("import", text);
  } catch (error) {
    closableBanner("import", `${file.name} was not imported. ${messageOf(error)}`);
  }
  inputById("import-file").value = "";
}

onClick("edit", toggleEditor);
onClick("export", () => downloadCsv("decisions.csv", decisions.csv()));
onClick("import", () => byId("import-file").click());
byId("import-file").onchange = importChosenFile;
onClick("lapses", () => {
  selectById("filter").value = "lapsed";
  worklist.find(() => worklist.items[0]);
});
for (const button of findAll("[data-opens=about]")) {
  button.onclick = () => /** @type {HTMLDialogElement} */ (byId("about")).showModal();
}
// On a narrow screen, the list lies over the picture until a case is chosen.
for (const button of findAll("[data-toggles]")) {
  button.onclick = () => document.body.classList.toggle(required(button.dataset.toggles));
}
for (const part of findAll("#rows, .case")) part.addEventListener("click", () => document.body.classList.remove("listing"));
addEventListener("beforeprint", () => worklist.fillForPrint());

if (server && decisions instanceof ServedDecisions) {
  server.on("status", () => showSaving(server));
  server.on("back", () => viewer.catchUp());
  byId("show-others").onchange = () => decisions.showOthers(inputById("show-others").checked);
  server.connect().then(() => place.restore());
} else {
  place.restore();
}
