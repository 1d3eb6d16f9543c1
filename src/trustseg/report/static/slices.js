// One slice of a case, in any of its planes: from the previews, or at full resolution from the server.

class Slice {
  constructor(pictures, axis, index) {
    Object.assign(this, { pictures, axis, index, parts: new Map(), exact: false });
  }

  image(channel) {
    return once(this.parts, `image ${channel}`, () => this.loadImage(channel));
  }

  // `name` is as in packing.py: "mask", "probability/1", "samples/3" and so on.
  plane(structure, name) {
    return once(this.parts, `${structure} ${name}`, () => this.loadPlane(structure, name));
  }

  async loadImage(channel) {
    const plane = await this.pictures.plane({ channel }, this.axis, this.index);
    return Object.assign(plane, { levels: this.pictures.description.channels[channel].levels });
  }

  loadPlane(structure, name) {
    return this.pictures.plane({ structure, name: name === "model" ? "mask" : name }, this.axis, this.index);
  }
}

const VALUE_TYPES = { uint8: Uint8Array, rgb: Uint8Array, int16: Int16Array, float32: Float32Array };

// Its "mask" is the reviewer's correction, where there is one.
class ExactSlice extends Slice {
  constructor(pictures, axis, index, server) {
    super(pictures, axis, index);
    Object.assign(this, { server, exact: true });
  }

  async fetch(query, top) {
    const { axis, index, pictures } = this;
    const response = await request("plane", { query: { case: pictures.item.name, axis, index, ...query } });
    const [rows, columns] = response.headers.get("X-Shape").split(",").map(Number);
    const values = new VALUE_TYPES[response.headers.get("X-Type")](await response.arrayBuffer());
    return new Plane(values, rows, columns, [1, 1], top);
  }

  loadImage(channel) {
    return this.fetch({ layer: "image", channel });
  }

  loadPlane(structure, name) {
    const [kind, number] = name.split("/");
    if (kind === "mask") return this.server.settled(() => this.fetch({ layer: kind, structure }));
    if (kind === "model") return this.fetch({ layer: kind, structure });
    if (kind === "probability") return this.fetch({ layer: kind, structure, class: number }, 255);
    const isThinned = this.pictures.description.steps.some((step) => step > 1);
    if (kind === "raters" || kind === "references" || !(isThinned || this.axis)) return super.loadPlane(structure, name);
    return this.fetch(kind === "samples" ? { layer: "sample", structure, sample: number } : { layer: kind, structure });
  }

  // Bring the masks up to date in place, so that nothing flickers. `isBusy` says that a stroke is being drawn on one.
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
