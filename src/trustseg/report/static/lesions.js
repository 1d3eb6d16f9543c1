// The open case's lesions, as a list in the panel. It follows the reviewer's mask. A click on one brings it into view.
/** @import { Description, Lesion, Measurement } from "trustseg/types.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { byId, element, required } from "trustseg/dom.js";
import { amount, between, counted } from "trustseg/report.js";
import { requestJson } from "trustseg/server.js";

/** @typedef {Pick<Lesion, "voxel" | "size" | "diameter">} Found an object of the reviewer's mask */
/** `model` is the model's lesion, where the reviewer has changed it.
 * @typedef {Lesion & { structure: number, state?: "new" | "changed" | "removed", model?: Lesion }} Listed */
const LESION_SHARE = 1 / 5; // of the picture's width, which a lesion takes when it is jumped to
const LESION_MOST_ZOOM = 8;
const PAUSE = 250; // milliseconds without an edit, before the mask is measured

export class LesionList {
  /** @type {Description | null} */ description = null;
  revision = 0;
  isBlind = false;
  ticket = 0;

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    viewer.addEventListener("change", () => this.refresh());
  }

  async refresh() {
    const { viewer } = this;
    const description = viewer.isOpen ? viewer.description : null;
    const revision = description && viewer.server ? viewer.decisions.of(required(viewer.item)).revision : 0;
    const isBlind = Boolean(viewer.item?.withheld);
    const isAnother = description !== this.description || isBlind !== this.isBlind;
    if (!isAnother && revision === this.revision) return;
    Object.assign(this, { description, revision, isBlind });
    const ticket = ++this.ticket;
    const structures = description?.structures ?? [];
    const models = structures.map(({ lesions }, structure) => (lesions ?? []).map((one) => ({ ...one, structure })));
    if (description) byId("lesion-group").hidden = !structures.some(({ lesions }) => lesions);
    if (isAnother) this.show(models.flat());
    if (!revision || byId("lesion-group").hidden || !description) return;
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
    if (ticket !== this.ticket) return;
    const present = await Promise.all(models.map((lesions, structure) => this.measure(structure, lesions))).catch(() => null);
    if (ticket !== this.ticket) return;
    if (!present) return void (this.revision = 0); // so that it is tried again
    this.show(present.flat());
    viewer.update();
  }

  /** The lesions of one structure in the reviewer's mask. @param {number} structure @param {Listed[]} lesions the model's */
  async measure(structure, lesions) {
    const { viewer } = this;
    if (!viewer.corrected.includes(structure)) return lesions;
    const { spacing } = viewer.grid;
    /** @type {Record<string, Found[]>} */
    const byClass = await requestJson("lesions", { query: { case: required(viewer.item).name, structure } });
    return Object.entries(byClass).flatMap(([label, found]) => {
      return followed(lesions.filter((lesion) => lesion.label === label), found, spacing).map((one) => ({ ...one, label, structure }));
    });
  }

  /** @param {Listed[]} lesions */
  show(lesions) {
    const present = (this.viewer.lesions = lesions.filter(({ state }) => state !== "removed"));
    const named = new Set(lesions.map(({ label }) => label)).size > 1;
    const before = lesions.filter(({ state }) => state !== "new").length;
    let hint = lesions.length ? "click to go to one" : "none found";
    if (lesions.some(({ state }) => state === "new" || state === "removed")) hint = `the model had ${before}`;
    byId("lesion-count").textContent = lesions.length ? counted(present.length, "lesion") : "Lesions";
    byId("lesion-hint").textContent = this.description ? hint : "";
    byId("lesions").replaceChildren(...lesions.map((lesion) => this.row(lesion, named)));
  }

  /** @param {Listed} lesion @param {boolean} named */
  row(lesion, named) {
    const { state, model, chance } = lesion;
    const remarks = [named && lesion.label, state !== "changed" && state, !lesion.inMask && "not outlined"];
    const lines = [
      ["Diameter", measured(lesion.diameter, this.isBlind)],
      ["Size", measured(lesion.size, this.isBlind)],
      ["Model's", model?.inMask ? `${amount(model.diameter[0])} ${model.diameter[3]}, ${amount(model.size[0])} ${model.size[3]}` : ""],
      ["Chance", chance === null || this.isBlind ? "" : `${percent(chance)} that a rater marks it`],
    ].filter(([, text]) => text);
    const row = element("button", `lesion ${state ?? ""}`, element("b", "", String(lesion.number)));
    if (remarks.some(Boolean)) row.append(element("em", "", remarks.filter(Boolean).join(" · ")));
    row.append(...lines.flatMap(([term, text]) => [element("small", "", `${term} `), element("span", "", `${text} `)]));
    row.title = "Its longest diameter and its size. In brackets is what raters would measure.";
    row.onclick = () => {
      byId("lesions").querySelector("[aria-current]")?.removeAttribute("aria-current");
      row.setAttribute("aria-current", "true");
      this.viewer.choose({ structure: lesion.structure });
      const { rows, columns, pixel } = this.viewer.stage.plane;
      const zoom = (LESION_SHARE * Math.max(rows * pixel[0], columns * pixel[1])) / (lesion.diameter[0] ?? 0);
      this.viewer.goToVoxel(lesion.voxel, Math.min(zoom, LESION_MOST_ZOOM), true);
    };
    return row;
  }
}

/** The model's lesions of one class as they are now, and then the new ones. An object is the nearest lesion, if their middles
 * lie within a radius. @param {Lesion[]} lesions @param {Found[]} found @param {number[]} spacing
 * @returns {Omit<Listed, "structure">[]} */
function followed(lesions, found, spacing) {
  const pairs = lesions.flatMap((lesion) => found.flatMap((object) => {
    const gap = Math.hypot(...object.voxel.map((at, axis) => (at - lesion.voxel[axis]) * spacing[axis]));
    return 2 * gap <= Math.max(lesion.diameter[0] ?? 0, object.diameter[0] ?? 0) ? { lesion, object, gap } : [];
  }));
  /** @type {Map<Lesion, Found>} */ const matches = new Map();
  const unmatched = new Set(found);
  for (const { lesion, object } of pairs.sort((a, b) => Number(b.lesion.inMask) - Number(a.lesion.inMask) || a.gap - b.gap)) {
    if (!matches.has(lesion) && unmatched.delete(object)) matches.set(lesion, object);
  }
  /** @type {Omit<Listed, "structure">[]} */
  const listed = lesions.map((lesion) => {
    const object = matches.get(lesion);
    if (!object) return lesion.inMask ? { ...lesion, state: "removed" } : lesion;
    const isSame = lesion.inMask && Math.abs(Number(object.size[0]) / Number(lesion.size[0]) - 1) < 1e-5;
    return isSame ? lesion : { ...lesion, ...object, inMask: true, state: "changed", model: lesion };
  });
  for (const object of [...unmatched].sort((a, b) => Number(b.size[0]) - Number(a.size[0]))) {
    listed.push({ ...object, number: listed.length + 1, label: "", chance: null, inMask: true, state: "new" });
  }
  return listed;
}

/** @param {Measurement} measurement @param {boolean} isBlind */
function measured([value, low, high, unit], isBlind) {
  const range = isBlind ? "" : between([low, high], amount);
  return `${amount(value)} ${unit}${range && ` (${range})`}`;
}

/** @param {number} chance */
function percent(chance) {
  const whole = Math.round(100 * chance);
  if (whole < 1) return "<1%";
  return whole > 99 ? ">99%" : `${whole}%`;
}
