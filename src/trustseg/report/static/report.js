// The page's data, and how its figures are worded.
/** @import { Case, Figure, Report } from "trustseg/types.js" */
import { byId } from "trustseg/dom.js";

/** @type {Report} */
export const REPORT = JSON.parse(byId("data").textContent);
export const CASES = new Map(REPORT.cases.map((item) => [item.name, item]));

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

/** A case's sizes. Among three or more classes, those that are absent are left out. @param {Case} item */
export const sizesFound = (item) => item.sizes.filter(([, value, , high]) => value || high || item.sizes.length <= 2);
