// Decisions that version 0.1.0 left in a browser or in an export. Version 0.2.0 stored them as the page does today.
/** @import { Case, Entry } from "trustseg/types.js" */
import { EARLIER_MASK } from "trustseg/decisions.js";
import { REPORT } from "trustseg/report.js";
import { Store } from "trustseg/storage.js";

/** Copy decisions from under the id of the old page's list, unless `store` has later ones.
 * @param {Store<Partial<Entry>>} store */
export function copyOlderDecisions(store) {
  /** @type {Store<Entry>} */ const older = new Store(`trustseg/${REPORT.earlier?.list}/`);
  for (const [name, digest] of REPORT.earlier?.masks ?? []) {
    const entry = older.get(name);
    const current = store.get(name);
    const isLater = entry && Date.parse(entry.time) > (Date.parse(current?.time ?? "") || 0);
    if (entry && (!current || isLater)) store.set(name, { ...entry, digest });
  }
}

/** The digest for an exported row that has none. Its expected Dice, or else its reason, changes with the masks.
 * @param {Record<string, string>} row @param {Case} item */
export function digestOfOlderRow(row, item) {
  const dice = parseFloat(row.expected_dice?.replace(",", "."));
  const isSame = item.dice === null ? !row.expected_dice && row.reason === item.reason : Math.abs(dice - item.dice) < 1e-5;
  return isSame ? item.digest : EARLIER_MASK;
}
