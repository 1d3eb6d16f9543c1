// The page's data, and how its figures are worded.
/** @import { Case, Entry, Figure, Report, Size } from "trustseg/types.js" */
import { byId } from "trustseg/dom.js";

/** @type {Report} */
export const REPORT = JSON.parse(byId("data").textContent);
for (const item of REPORT.cases) item.withheld &&= JSON.parse(atob(String(item.withheld)));
export const CASES = new Map(REPORT.cases.map((item) => [item.name, item]));

const LARGE_VOLUME = 10_000; // mm³ from which a case's sizes are given in millilitres
const THREE_FIGURES = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const twoPlaces = (/** @type {Figure} */ value) => (value === null ? "–" : value.toFixed(2));
export const hasInterval = (/** @type {Case} */ { range: [low, high] }) => !(low === 0 && high === 1);
export const needsCheck = (/** @type {Case} */ item) => item.spotCheck || item.advice === "review";
export const raterColour = (/** @type {number} */ index) => REPORT.raterColours[index % REPORT.raterColours.length];

/** @param {Case} item */
export function expectedDice({ dice, withheld }) {
  if (withheld) return "hidden";
  return dice === null ? "not estimated" : twoPlaces(dice);
}

/** @param {Case} item */
export function adviceFor({ advice, withheld }) {
  if (withheld) return "Spot check";
  return advice === "review" ? "Review advised" : "No review advised";
}

/** @param {Figure} value */
export function amount(value) {
  if (value === null) return "–";
  return (Math.abs(value) < 100 ? THREE_FIGURES : WHOLE).format(value);
}

/** A size with its unit. Volumes are in millilitres. @param {number} size @param {string} unit */
export const sizeText = (size, unit) => (unit === "mm³" ? `${amount(size / 1000)} mL` : `${amount(size)} ${unit}`);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A range as text, or nothing if it has no width. @param {Figure[]} range @param {(value: number) => string} format */
export function between([low, high], format) {
  return low === null || high === null || format(low) === format(high) ? "" : `${format(low)}–${format(high)}`;
}

/** @param {Case} item */
export const likelyDice = (item) => (item.dice === null || !hasInterval(item) ? "" : between(item.range, twoPlaces));

/** The sizes of the reviewer's mask, or else the model's. Only the model's have a range.
 * @param {Case} item @param {Entry} entry @returns {Size[]} */
export function finalSizes(item, { corrected, sizes }) {
  if (!corrected.length) return item.sizes;
  return item.sizes.map((size, n) => (sizes?.[n] === size[1] ? size : [size[0], sizes?.[n] ?? null, null, null, size[4]]));
}

/** A case's final sizes, each with the model's. Among three or more classes, those that are absent are left out.
 * @param {Case} item @param {Entry} entry */
export function sizesFound(item, entry) {
  const sizes = finalSizes(item, entry).map((size, n) => ({ size, model: item.sizes[n][1], isChanged: size !== item.sizes[n] }));
  return sizes.filter(({ size: [, value, , high], model }) => value || high || model || sizes.length <= 2);
}

/** The unit in which a case's sizes are shown, and how each figure is written. @param {Case} item @param {Entry} entry */
export function sizeFormat(item, entry) {
  const sizes = [...item.sizes, ...finalSizes(item, entry)];
  const isLarge = sizes.some(([, value, , , unit]) => unit === "mm³" && (value ?? 0) >= LARGE_VOLUME);
  const figure = (/** @type {Figure} */ size) => amount(isLarge && size !== null ? size / 1000 : size);
  return { figure, unit: isLarge ? "mL" : item.sizes[0]?.[4] };
}
