// Putting in words what an edit did.
/** @import { Effect } from "trustseg/types.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { counted, sizeText } from "trustseg/report.js";

/** Why a tool changed nothing. @type {Record<string, string | undefined>} */
const NOTHING = {
  hole: "There is no hole here. It has to be enclosed on this slice.",
  cut: "The line crosses no object.",
  interpolate: "Nothing changed. Correct the same object on two slices that have others between them.",
};

/** Such as "Removed 89 mL on 7 slices." `op` may also be "undo" or "redo".
 * @param {string} op @param {Effect | null} effect @param {Viewer} viewer */
export function describeEffect(op, effect, { grid, axis }) {
  if (!effect) return NOTHING[op] ?? "Nothing changed.";
  const parts = Object.entries(effect.sizes).map(([verb, size]) => `${verb} ${sizeText(size, effect.unit)}`);
  const slices = effect.slices > 1 ? counted(effect.slices, "slice") : grid.sliceLabel(axis, effect.voxel[axis]).toLowerCase();
  const subject = op === "undo" || op === "redo" ? `${op} ` : "";
  const text = `${subject}${new Intl.ListFormat("en-GB").format(parts)}${grid.isVolume ? ` on ${slices}` : ""}.`;
  return text[0].toUpperCase() + text.slice(1);
}
