// report.html keeps decisions in the browser, and the server in the folder. Each page points to those of the other.
/** @import { ServedDecisions } from "trustseg/served-decisions.js" */
import { BrowserDecisions } from "trustseg/browser-decisions.js";
import { banner, byId, findAll } from "trustseg/dom.js";
import { REPORT, amount, counted } from "trustseg/report.js";

const IMPORT = "If you decided on cases in report.html, export them there and import them here.";

/** @param {BrowserDecisions | ServedDecisions} decisions */
export function showElsewhere(decisions) {
  const decided = REPORT.cases.filter((item) => decisions.of(item).decision);
  if (!(decisions instanceof BrowserDecisions)) return void (byId("elsewhere").textContent = decided.length ? "" : IMPORT);
  const unsaved = decided.filter((item) => !decisions.savedFor(item)).length;
  const advice = "Export them, and import them in the page of “trustseg review”.";
  byId("elsewhere").textContent = unsaved ? `Only in this browser: ${counted(unsaved, "decision")}. ${advice}` : "";

  // The folder may have been sent to someone else, so nobody's decisions are taken for the reader's own unasked.
  const counts = [...decisions.savedCounts()];
  const isKnown = counts.some(([name]) => name.toLowerCase() === decisions.reviewer.toLowerCase());
  if (counts.length && !isKnown) {
    const others = counts.map(([name, count]) => `${amount(count)} decided by ${name}`).join(", ");
    byId("decided").textContent = decided.length ? `${counted(decided.length, "case")} decided here, ${others}` : others;
  }
  const offers = decisions.reviewer ? [] : counts;
  for (const { dataset } of findAll("#banners [data-key^=saved-by]")) if (!offers.length) banner(dataset.key ?? "", "");
  for (const [name, count] of offers) {
    banner(`saved-by ${name}`, `This folder holds ${counted(count, "decision")} by ${name}.`, [`Go on as ${name}`, () => decisions.rename(name)]);
  }
}
