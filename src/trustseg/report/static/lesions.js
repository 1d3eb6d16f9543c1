// The open case's lesions, as a list in the panel. A click on one brings it to the middle of the picture.

const LESION_SHARE = 1 / 5; // of the picture's width, which a lesion takes when it is jumped to
const LESION_MOST_ZOOM = 8;

class LesionList {
  constructor(viewer) {
    Object.assign(this, { viewer, description: null, current: null });
    viewer.addEventListener("change", () => this.refresh());
  }

  // Pictures of a model without lesions have no list.
  refresh() {
    const { description } = this.viewer;
    if (description === this.description) return;
    Object.assign(this, { description, current: null });
    const structures = description?.structures ?? [];
    const lesions = structures.flatMap(({ lesions }, structure) => (lesions ?? []).map((one) => ({ ...one, structure })));
    const named = new Set(lesions.map(({ label }) => label)).size > 1;
    if (description) byId("lesion-group").hidden = !structures.some(({ lesions }) => lesions);
    const hint = lesions.some(({ chance }) => chance !== null) ? "chance of a rater's mark" : "click to go to one";
    byId("lesion-count").textContent = lesions.length ? counted(lesions.length, "lesion") : "Lesions";
    byId("lesion-hint").textContent = lesions.length ? hint : description ? "none found" : "";
    byId("lesions").replaceChildren(...lesions.map((lesion) => this.row(lesion, named)));
    byId("lesions").scrollTop = 0;
  }

  row(lesion, named) {
    const measured = ([value, low, high, unit]) => {
      const range = between(low, high, amount);
      return `${amount(value)} ${unit}${range && ` (${range})`}`;
    };
    const percent = lesion.chance === null ? null : Math.round(100 * lesion.chance);
    const chance = percent === null ? "" : `${percent < 1 ? "<1" : percent > 99 ? ">99" : percent}%`;
    const details = [named && lesion.label, measured(lesion.size), !lesion.inMask && "not outlined"];
    const row = element(
      "button",
      "lesion",
      element("b", "", String(lesion.number)),
      element("span", "", measured(lesion.diameter)),
      Object.assign(element("b", "", chance), { title: "The chance that a rater would mark it" }),
      element("small", "", details.filter(Boolean).join(" · ")),
    );
    row.title = "Its longest diameter and its size. In brackets is what raters would measure.";
    row.onclick = () => this.goTo(lesion, row);
    return row;
  }

  goTo({ structure, voxel, diameter: [diameter] }, row) {
    const { viewer } = this;
    this.current?.removeAttribute("aria-current");
    (this.current = row).setAttribute("aria-current", true);
    viewer.choose({ structure });
    viewer.tell("leave");
    Object.assign(viewer, { position: [...voxel], picked: true });
    const { rows, columns, pixel } = viewer.stage.plane;
    const zoom = (LESION_SHARE * Math.max(rows * pixel[0], columns * pixel[1])) / diameter;
    viewer.stage.look(Math.min(zoom, LESION_MOST_ZOOM), axesBeside(viewer.axis).map((axis) => voxel[axis] + 0.5).reverse());
    viewer.update();
  }
}
