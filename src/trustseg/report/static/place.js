// Where the reviewer is: the case, the list's settings and the view. A reload returns to it, and so does a later visit.

const FINDERS = ["search", "filter", "sort"];

class Place {
  constructor(worklist, viewer) {
    const prefix = `trustseg/place/${REPORT.folder ?? location.pathname}/`;
    Object.assign(this, { worklist, viewer, tab: new Store(prefix, "sessionStorage"), visit: new Store(prefix) });
  }

  restore() {
    const { worklist, viewer } = this;
    const saved = this.tab.get("place") ?? this.visit.get("place") ?? {};
    for (const id of FINDERS) if (saved.finders) byId(id).value = saved.finders[id];
    Object.assign(viewer.choices, saved.choices);
    worklist.searching = Boolean(byId("search").value);
    worklist.beforeSearch = CASES.get(saved.beforeSearch) ?? null;
    const item = CASES.get(saved.case);
    this.within = item && item.digest === saved.digest ? saved.view : null;
    worklist.find(() => item);
    this.within = null;
    addEventListener("pagehide", () => this.save());
    viewer.addEventListener("change", () => this.save());
  }

  // A later visit starts with the whole list and the usual view, apart from the window.
  save() {
    const { worklist: { current, beforeSearch }, viewer: { choices, description, position, stage } } = this;
    const finders = Object.fromEntries(FINDERS.map((id) => [id, byId(id).value]));
    const view = description && { position, zoom: stage.zoom, centre: stage.centre };
    this.tab.set("place", { case: current?.name, digest: current?.digest, beforeSearch: beforeSearch?.name, finders, choices, view });
    this.visit.set("place", { case: current?.name, choices: { windows: choices.windows } });
  }
}
