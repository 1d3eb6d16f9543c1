// Where the reviewer is: the case, the list's settings and the view. A reload returns to it, and so does a later visit.
/** @import { Choices, View, Viewer } from "trustseg/viewer.js" */
/** @import { Worklist } from "trustseg/worklist.js" */
import { inputById, selectById } from "trustseg/dom.js";
import { CASES, REPORT } from "trustseg/report.js";
import { Store } from "trustseg/storage.js";

/** @typedef {{ case?: string, digest?: string, beforeSearch?: string, finders?: Record<string, string>,
 *   choices?: Partial<Choices>, view?: View | null }} SavedPlace */
const FINDERS = ["search", "filter", "sort"];
const PREFIX = `trustseg/place/${REPORT.folder ?? location.pathname}/`;

export class Place {
  /** @type {Store<SavedPlace>} */ tab = new Store(PREFIX, "sessionStorage");
  /** @type {Store<SavedPlace>} */ visit = new Store(PREFIX);
  /** @type {View | null} */ view = null; // the one to return to, while the place is being restored

  /** @param {Worklist} worklist @param {Viewer} viewer */
  constructor(worklist, viewer) {
    this.worklist = worklist;
    this.viewer = viewer;
  }

  restore() {
    const { worklist, viewer } = this;
    const saved = this.tab.get("place") ?? this.visit.get("place") ?? {};
    for (const id of FINDERS) if (saved.finders) inputById(id).value = saved.finders[id];
    if (selectById("filter").selectedOptions[0]?.disabled !== false) selectById("filter").value = "all"; // the others are hidden again
    inputById("sort").value ||= "rank"; // the saved order may be one that the page no longer offers
    Object.assign(viewer.choices, saved.choices);
    worklist.searching = Boolean(inputById("search").value);
    worklist.beforeSearch = CASES.get(saved.beforeSearch ?? "");
    const item = CASES.get(saved.case ?? "");
    if (item && item.digest === saved.digest) this.view = saved.view ?? null;
    worklist.find(() => item);
    this.view = null;
    addEventListener("pagehide", () => this.save());
    viewer.addEventListener("change", () => this.save());
  }

  /** A later visit starts with the whole list and the usual view, apart from the window and where tools act. */
  save() {
    const { current, beforeSearch } = this.worklist;
    const { choices, isOpen, position, stage } = this.viewer;
    const finders = Object.fromEntries(FINDERS.map((id) => [id, inputById(id).value]));
    const view = isOpen ? { position, zoom: stage.zoom, centre: stage.centre } : null;
    this.tab.set("place", { case: current?.name, digest: current?.digest, beforeSearch: beforeSearch?.name, finders, choices, view });
    this.visit.set("place", { case: current?.name, choices: { windows: choices.windows, allSlices: choices.allSlices } });
  }
}
