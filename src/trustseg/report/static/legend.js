// The legend of the classes. A long one can be searched, and begins with the classes in doubt.
/** @import { Case, Description } from "trustseg/types.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { byId, element, findAll, inputById, onInput, refill, required, setPressed } from "trustseg/dom.js";

/** @typedef {{ structure: number, value: number, label: string }} LegendEntry */
const LONG = 12; // classes

export class Legend {
  /** @type {Description | null} */ description = null;
  /** @type {LegendEntry[]} */ entries = [];
  /** @type {LegendEntry[]} */ doubted = [];

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    viewer.addEventListener("change", () => this.refresh());
    onInput("class-search", () => this.refresh());
    byId("class-search").addEventListener("keydown", ({ key }) => key === "Enter" && findAll("#classes button")[0]?.click());
  }

  /** @param {Description} description */
  open(description) {
    this.description = description;
    this.entries = description.structures.flatMap(({ classes }, structure) =>
      [...classes.keys()].slice(1).map((value) => ({ structure, value, label: this.viewer.className(structure, value) })),
    );
    const isLong = this.entries.length > LONG;
    this.doubted = isLong ? inDoubt(required(this.viewer.item), description, this.entries) : [];
    Object.assign(byId("class-search"), { value: "", hidden: !isLong });
    byId("class-group").hidden = this.entries.length < 2;
    byId("classes").scrollTop = 0;
  }

  refresh() {
    const { viewer } = this;
    if (!viewer.isOpen) return;
    if (viewer.description !== this.description) this.open(viewer.description);
    const words = inputById("class-search").value.toLowerCase().split(/[\s_]+/);
    const matching = (/** @type {LegendEntry[]} */ some) => some.filter(({ label }) => words.every((word) => label.toLowerCase().includes(word)));
    const doubted = matching(this.doubted);
    const others = matching(this.entries).filter((entry) => !doubted.includes(entry));
    const listed = doubted.length ? ["In doubt", ...doubted, ...(others.length ? ["Others"] : []), ...others] : others;
    refill(byId("classes"), listed.length ? listed : ["No class has this name"], (entry) => {
      return typeof entry === "string" ? element("h4", "", entry) : this.button(entry);
    });
    const buttons = findAll("#classes button");
    [...doubted, ...others].forEach((entry, n) => setPressed(buttons[n], this.isAlone(entry)));
  }

  /** @param {LegendEntry} entry */
  isAlone({ structure, value }) {
    return Boolean(this.viewer.choices.alone) && this.viewer.isShown(structure, value);
  }

  /** @param {LegendEntry} entry */
  button(entry) {
    const { structure, value, label } = entry;
    const onclick = () => this.viewer.choose({ structure, class: value, alone: this.isAlone(entry) ? null : [structure, value] });
    return keyButton(this.viewer.colourOf(structure, value), label, "Show this class alone, or all again", onclick);
  }
}

/** The classes of the case's fault, those that its reason names, and those with a low expected Dice.
 * @param {Case} item @param {Description} description @param {LegendEntry[]} entries */
function inDoubt({ fault, reason, inDoubt }, { structures }, entries) {
  const faulty = fault ? [[fault.structures[0], fault.label], ...fault.moves] : [];
  const spaced = (/** @type {string} */ text) => ` ${text.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ")} `;
  return [...new Set([
    ...entries.filter(({ structure, value }) => faulty.some(([name, label]) => name === structures[structure].name && label === value)),
    ...entries.filter(({ label }) => /\p{L}/u.test(label) && spaced(reason).includes(spaced(label))),
    ...inDoubt.flatMap((place) => entries[place] ?? []),
  ])];
}

/** A legend's entry. @param {string} colour @param {string} label @param {string} title @param {() => void} onclick */
export function keyButton(colour, label, title, onclick) {
  const swatch = element("i", "swatch");
  swatch.style.background = colour;
  return Object.assign(element("button", "", swatch, label), { title, onclick });
}
