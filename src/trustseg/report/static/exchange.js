// Exporting decisions as a table, and importing one. Every row stays with the reviewer whom it names.
/** @import { Case, Entry } from "trustseg/types.js" */
/** @import { BrowserDecisions } from "trustseg/browser-decisions.js" */
/** @import { ServedDecisions } from "trustseg/served-decisions.js" */
import { downloadCsv, fromCsv, toCsv } from "trustseg/csv.js";
import { EARLIER_MASK, labelOf } from "trustseg/decisions.js";
import { byId, closableBanner, inputById, messageOf, required } from "trustseg/dom.js";
import { REPORT, counted, finalSizes } from "trustseg/report.js";

const COLUMNS = [
  "rank", "case", "reviewer", "reviewer_decision", "note", "time",
  "model_decision", "expected_dice", "reason", "mask_changed", "mask_corrected", "mask_digest",
];

/** The column for one of a case's sizes, as in review.csv. @param {Case} item @param {string} label */
export const sizeColumn = (item, label) => (item.sizes.length > 1 ? `${label}_size` : "size");

/** Download the reviewer's rows, with the final sizes. A page on disk adds those it imported from others, which no server keeps.
 * @param {BrowserDecisions | ServedDecisions} decisions */
export function exportDecisions(decisions) {
  const sized = [...new Set(REPORT.cases.flatMap((item) => item.sizes.map(([label]) => sizeColumn(item, label))))];
  const imported = REPORT.served ? [] : REPORT.cases.flatMap((item) => {
    const names = decisions.others.get(item.name)?.map(({ reviewer }) => reviewer);
    return decisions.othersOn(item).filter(({ reviewer }) => names?.includes(reviewer)).map((entry) => toRow(item, entry.reviewer, entry, sized));
  });
  const own = REPORT.cases.map((item) => toRow(item, decisions.reviewer, decisions.of(item), sized));
  downloadCsv("decisions.csv", toCsv([[...COLUMNS, ...sized, "size_unit"], ...imported, ...own]));
}

/** @param {Case} item @param {string} reviewer @param {Entry} entry @param {string[]} sized the columns of sizes */
function toRow(item, reviewer, entry, sized) {
  const { decision, lapsed, note, time, digest, corrected } = entry;
  const sizes = new Map(finalSizes(item, entry).map(([label, value]) => [sizeColumn(item, label), value]));
  const isCorrected = corrected.length > 0;
  const word = isCorrected && (decision ?? lapsed) === "accepted" ? "corrected" : labelOf(decision ?? lapsed).toLowerCase();
  // A lapsed decision keeps the digest that it was about, so that it is lapsed wherever it is imported.
  let about = item.digest;
  if (lapsed) about = digest === item.digest ? EARLIER_MASK : digest;
  return [
    item.rank, item.name, reviewer, word, note, word || note ? time : "",
    item.advice, isCorrected ? null : item.dice, item.reason, lapsed ? "yes" : "", isCorrected ? "yes" : "",
    `#${about}`, // the # keeps a spreadsheet from taking 12e34 for a number
    ...sized.map((column) => sizes.get(column) ?? null), item.sizes[0]?.[4] ?? "",
  ];
}

/** Import the file that was chosen, and say what came of it. @param {BrowserDecisions | ServedDecisions} decisions */
export async function importDecisions(decisions) {
  const file = required(inputById("import-file").files)[0];
  try {
    const text = await readUtf8(file);
    const rows = fromCsv(text, ["case", "reviewer_decision"]).filter((row) => row.reviewer_decision || row.note);
    const unnamed = rows.every((row) => row.reviewer?.trim()) ? "" : await askForReviewer(decisions.reviewer);
    if (unnamed === null) return;
    for (const row of rows) row.reviewer = row.reviewer?.trim() || unnamed;
    const { imported, skipped, unknown } = await decisions.import({ text, rows, unnamed });
    const others = new Set(rows.map((row) => row.reviewer).filter((name) => name !== decisions.reviewer));
    let news = `Imported ${counted(imported, "row")} from ${file.name}.`;
    if (others.size) news += ` Those of ${new Intl.ListFormat("en-GB").format(others)} are kept apart from yours.`;
    if (skipped) news += ` Passed over ${counted(skipped, "row")} with nothing newer or nothing readable.`;
    if (unknown.length) news += ` Not in this list: ${unknown.slice(0, 5).join(", ")}${unknown.length > 5 ? " and more" : ""}.`;
    closableBanner("import", news);
  } catch (error) {
    closableBanner("import", `${file.name} was not imported. ${messageOf(error)}`);
  } finally {
    inputById("import-file").value = "";
  }
}

/** @param {File} file */
async function readUtf8(file) {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("It is not UTF-8 text. Save it from your spreadsheet as “CSV UTF-8”.");
  }
}

/** Ask whose the rows are that name nobody. Returns null if the reviewer cancels. @param {string} ownName */
async function askForReviewer(ownName) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("whose"));
  dialog.returnValue = inputById("their-name").value = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  if (dialog.returnValue === "theirs") return inputById("their-name").value.trim();
  return dialog.returnValue === "mine" ? ownName : null;
}
