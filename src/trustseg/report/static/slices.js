// One slice of a case, in any of its planes: from the previews, or at full resolution from the server.
/** @import { Pictures } from "trustseg/pictures.js" */
/** @import { Server } from "trustseg/server.js" */
import { required } from "trustseg/dom.js";
import { once } from "trustseg/pictures.js";
import { Plane } from "trustseg/plane.js";
import { request } from "trustseg/server.js";

export class Slice {
  /** @type {Map<string, Promise<Plane>>} */ parts = new Map();
  exact = false;

  /** @param {Pictures} pictures @param {number} axis @param {number} index */
  constructor(pictures, axis, index) {
    this.pictures = pictures;
    this.axis = axis;
    this.index = index;
  }

  /** @param {number} channel */
  image(channel) {
    return once(this.parts, `image ${channel}`, () => this.loadImage(channel));
  }

  /** `name` is as in packing.py: "mask", "probability/1", "samples/3". @param {number} structure @param {string} name */
  plane(structure, name) {
    return once(this.parts, `${structure} ${name}`, () => this.loadPlane(structure, name));
  }

  /** @param {number} channel */
  async loadImage(channel) {
    const plane = await this.pictures.plane({ channel }, this.axis, this.index);
    plane.levels = this.pictures.description.channels[channel].levels;
    return plane;
  }

  /** @param {number} structure @param {string} name */
  loadPlane(structure, name) {
    return this.pictures.plane({ structure, name: name === "model" ? "mask" : name }, this.axis, this.index);
  }
}

/** @type {Record<string, new (buffer: ArrayBuffer) => Plane["values"]>} */
const VALUE_TYPES = { uint8: Uint8Array, rgb: Uint8Array, int16: Int16Array, float32: Float32Array };

/** A slice from the server. Its "mask" is the reviewer's correction, where there is one. */
export class ExactSlice extends Slice {
  exact = true;

  /** @param {Pictures} pictures @param {number} axis @param {number} index @param {Server} server */
  constructor(pictures, axis, index, server) {
    super(pictures, axis, index);
    this.server = server;
  }

  /** @param {Record<string, string | number>} query @param {number} [top] */
  async fetch(query, top) {
    const { axis, index, pictures } = this;
    const response = await request("plane", { query: { case: pictures.item.name, axis, index, ...query } });
    const [rows, columns] = required(response.headers.get("X-Shape")).split(",").map(Number);
    const values = new VALUE_TYPES[required(response.headers.get("X-Type"))](await response.arrayBuffer());
    return new Plane(values, rows, columns, [1, 1], top);
  }

  /** @param {number} channel */
  loadImage(channel) {
    return this.fetch({ layer: "image", channel });
  }

  /** @param {number} structure @param {string} name */
  loadPlane(structure, name) {
    const [kind, number, reviewer] = name.split("/");
    if (kind === "mask") return this.server.whenIdle(() => this.fetch({ layer: kind, structure }));
    if (kind === "theirs") return this.fetch({ layer: "mask", structure, reviewer });
    if (kind === "model") return this.fetch({ layer: kind, structure });
    if (kind === "probability") return this.fetch({ layer: kind, structure, class: number }, 255);
    const isThinned = this.pictures.description.steps.some((step) => step > 1);
    if (["raters", "references", "difference"].includes(kind) || !(isThinned || this.axis)) return super.loadPlane(structure, name);
    return this.fetch(kind === "samples" ? { layer: "sample", structure, sample: number } : { layer: kind, structure });
  }

  /** Update the masks in place, so that nothing flickers. Returns false if a stroke is in the way.
   * @param {() => boolean} isBusy */
  async refresh(isBusy) {
    for (const structure of this.pictures.description.structures.keys()) {
      const shown = await this.parts.get(`${structure} mask`);
      if (!shown) continue;
      const { values } = await this.loadPlane(structure, "mask");
      if (isBusy()) return false;
      shown.values.set(values);
      shown.changed();
    }
    return true;
  }
}
