// The open case's lesions, as a list in the panel. A click on one brings it to the middle of the picture.
/** @import { Description, Figure, Lesion, Measurement } from "trustseg/types.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { byId, element } from "trustseg/dom.js";
import { amount, between, counted } from "trustseg/report.js";

const LESION_SHARE = 1 / 5; // of the picture's width, which a lesion takes when it is jumped to
const LESION_MOST_ZOOM = 8;

export class LesionList {
  /** @type {Description | null} */ description = null;

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    viewer.addEventListener("change", () => this.refresh());
  }

  refresh() {
    const description = this.viewer.isOpen ? this.viewer.description : null;
    if (description === this.description) return;
    this.description = description;
    const structures = description?.structures ?? [];
    const lesions = structures.flatMap(({ lesions }, structure) => (lesions ?? []).map((one) => ({ ...one, structure })));
    const named = new Set(lesions.map(({ label }) => label)).size > 1;
    if (description) byId("lesion-group").hidden = !structures.some(({ lesions }) => lesions);
    let hint = lesions.some(({ chance }) => chance !== null) ? "chance of a rater's mark" : "click to go to one";
    if (!lesions.length) hint = description ? "none found" : "";
    byId("lesion-count").textContent = lesions.length ? counted(lesions.length, "lesion") : "Lesions";
    byId("lesion-hint").textContent = hint;
    byId("lesions").replaceChildren(...lesions.map((lesion) => this.row(lesion, named)));
    byId("lesions").scrollTop = 0;
  }

  /** @param {Lesion & { structure: number }} lesion @param {boolean} named */
  row(lesion, named) {
    const details = [named && lesion.label, measured(lesion.size), !lesion.inMask && "not outlined"];
    const row = element(
      "button",
      "lesion",
      element("b", "", String(lesion.number)),
      element("span", "", measured(lesion.diameter)),
      Object.assign(element("b", "", percent(lesion.chance)), { title: "The chance that a rater would mark it" }),
      element("small", "", details.filter(Boolean).join(" · ")),
    );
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

/** @param {Measurement} measurement */
function measured([value, low, high, unit]) {
  const range = between([low, high], amount);
  return `${amount(value)} ${unit}${range && ` (${range})`}`;
}

/** @param {Figure} chance */
function percent(chance) {
  if (chance === null) return "";
  const whole = Math.round(100 * chance);
  if (whole < 1) return "<1%";
  return whole > 99 ? ">99%" : `${whole}%`;
}
