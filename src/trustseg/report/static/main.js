// The review page starts here: this module makes its parts and joins them.
import { BrowserDecisions } from "trustseg/browser-decisions.js";
import { Colleagues } from "trustseg/colleagues.js";
import { Controls } from "trustseg/controls.js";
import { byId, closableBanner, findAll, inputById, onClick, required, selectById } from "trustseg/dom.js";
import { exportDecisions, importDecisions } from "trustseg/exchange.js";
import { showElsewhere } from "trustseg/elsewhere.js";
import { Gestures } from "trustseg/gestures.js";
import { bindKeys } from "trustseg/keys.js";
import { Legend } from "trustseg/legend.js";
import { LesionList } from "trustseg/lesions.js";
import { Place } from "trustseg/place.js";
import { REPORT } from "trustseg/report.js";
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
  if (server) server.inView = item?.name ?? "";
  verdict.showFacts(item);
  verdict.showDecision();
  showElsewhere(decisions);
});
const verdict = new Verdict(decisions, worklist, viewer);
const place = new Place(worklist, viewer);
new Colleagues(viewer);
new Legend(viewer);
new LesionList(viewer);
new Gestures(viewer, toolbar?.editor ?? null);
bindKeys({ worklist, viewer, controls, verdict, toolbar, toggleEditor });

function showDecisions() {
  worklist.unblind();
  worklist.layOut();
  worklist.draw();
  verdict.showFacts(worklist.current);
  verdict.showDecision();
  showElsewhere(decisions);
  if (viewer.isOpen) viewer.catchUp();
}

function toggleEditor() {
  if (toolbar) toolbar.toggle();
  else closableBanner("editor", "To correct outlines, run “trustseg review” on this folder. It opens this page with a brush.");
}

onClick("edit", toggleEditor);
onClick("export", () => exportDecisions(decisions));
onClick("import", () => byId("import-file").click());
byId("import-file").onchange = () => importDecisions(decisions);
byId("show-others").onchange = () => {
  const { checked } = inputById("show-others");
  decisions.showsOthers = checked;
  server?.askForOthers(checked);
  for (const option of findAll("#filter .of-others")) Object.assign(option, { hidden: !checked, disabled: !checked });
  if (selectById("filter").selectedOptions[0].disabled) {
    selectById("filter").value = "all";
    worklist.find(() => worklist.current);
  }
  showDecisions();
  if (!viewer.isOpen) viewer.emit("change");
};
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

if (server) {
  server.on("status", () => showSaving(server));
  server.on("back", () => viewer.catchUp());
  server.connect().then(() => place.restore());
} else {
  place.restore();
}
