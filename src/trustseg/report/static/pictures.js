// Loading and unpacking the pictures that packing.py wrote.

const FILES_KEPT = 12;
const files = new Map(); // name -> promise of its content, the most recently used last
const waiting = new Map();

function receivePictures(name, content) {
  waiting.get(name)?.(content);
  waiting.delete(name);
}

function loadFile(item, slab) {
  const name = `${item.pictures}-${slab}`;
  const loading = files.get(name) ?? new Promise((resolve, reject) => {
    const script = document.createElement("script");
    waiting.set(name, resolve);
    script.src = `report/${name}.js`;
    script.onload = script.onerror = () => {
      script.remove();
      reject(new Error(`report/${name}.js can't be read.`)); // does nothing if the content has arrived
    };
    document.head.append(script);
  });
  files.delete(name);
  files.set(name, loading);
  if (files.size > FILES_KEPT) files.delete(files.keys().next().value);
  return loading;
}

async function unpackPlane(text, length) {
  if (text === null) return new Uint8Array(length);
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const values = new Uint8Array(await new Response(inflated).arrayBuffer());
  for (let index = 1; index < values.length; index++) values[index] += values[index - 1];
  return values;
}

function makeCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

// One slice of a case. Each part is unpacked when it is first asked for.
class Slice {
  constructor(description, slab, index) {
    Object.assign(this, { slab, index, offset: index % description.slab, parts: new Map() });
    [, this.rows, this.columns] = description.shape;
  }

  static async load(item, description, index) {
    return new Slice(description, await loadFile(item, Math.floor(index / description.slab)), index);
  }

  once(key, make) {
    if (!this.parts.has(key)) this.parts.set(key, make());
    return this.parts.get(key);
  }

  // RGBA codes, which index the channel's levels.
  image(channel) {
    return this.once(`image ${channel}`, async () => {
      const picture = new Image();
      await new Promise((onload, onerror) => {
        Object.assign(picture, { onload, onerror, src: this.slab.images[channel][this.offset] });
      });
      const context = makeCanvas(this.columns, this.rows).getContext("2d", { willReadFrequently: true });
      context.drawImage(picture, 0, 0);
      return context.getImageData(0, 0, this.columns, this.rows).data;
    });
  }

  plane(structure, name) {
    const text = this.slab.planes[structure][name][this.offset];
    return this.once(`plane ${structure} ${name}`, () => unpackPlane(text, this.rows * this.columns));
  }

  // Class index -> Path2D.
  outlines(structure, name) {
    if (this.slab.planes[structure][name][this.offset] === null) return new Map();
    const trace = async () => traceOutlines(await this.plane(structure, name), this.rows, this.columns);
    return this.once(`outlines ${structure} ${name}`, trace);
  }

  paint(fill) {
    const pixels = new ImageData(this.columns, this.rows);
    fill(pixels.data);
    const canvas = makeCanvas(this.columns, this.rows);
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas;
  }

  async windowed(channel, levels, { level, width }) {
    const codes = await this.image(channel);
    const greys = Uint8ClampedArray.from({ length: 256 }, (_, code) => {
      return 255 * ((levels[Math.min(code, levels.length - 1)] - level) / width + 0.5);
    });
    return this.paint((pixels) => {
      for (let index = 0; index < pixels.length; index++) pixels[index] = index % 4 === 3 ? 255 : greys[codes[index]];
    });
  }

  coloured(structure, name, colours) {
    return this.once(`coloured ${structure} ${name}`, async () => {
      const values = await this.plane(structure, name);
      const table = new Uint32Array(Uint8Array.from(colours.flat()).buffer);
      return this.paint((pixels) => new Uint32Array(pixels.buffer).set(Uint32Array.from(values).map((v) => table[v])));
    });
  }
}
