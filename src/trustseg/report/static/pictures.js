// Loading and unpacking the pictures that packing.py wrote. They are previews, thinned by `steps`.

const CASES_KEPT = 3;
const STACK_BYTES_KEPT = 600e6;
const waiting = new Map();
const loaded = new Map(); // case -> its Pictures, the most recently used last

function receivePictures(name, content) {
  waiting.get(name)?.(content);
  waiting.delete(name);
}

function loadScript(name) {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    waiting.set(name, resolve);
    script.src = `report/${name}.js`;
    script.onload = script.onerror = () => {
      script.remove();
      const fix = "Keep report.html beside its folder “report”; if they came in a zip file, unpack it first.";
      // This does nothing if the content has arrived.
      reject(new Error(`report/${name}.js can't be read. ${REPORT.served ? "Is the server running?" : fix}`));
    };
    document.head.append(script);
  });
}

// The promise that `make` gave for this key. One that fails is forgotten, so that it is tried again.
function once(cache, key, make) {
  if (!cache.has(key)) {
    cache.set(key, make());
    cache.get(key).catch(() => cache.delete(key));
  }
  return cache.get(key);
}

function makeCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

async function unpackPlane(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, index) => letters.charCodeAt(index));
  const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const values = new Uint8Array(await new Response(inflated).arrayBuffer());
  for (let index = 1; index < values.length; index++) values[index] += values[index - 1];
  return values;
}

// One byte a pixel, or three in colour.
async function unpackImage(src, colour) {
  const picture = new Image();
  await new Promise((onload, onerror) => Object.assign(picture, { onload, onerror, src }));
  const context = makeCanvas(picture.width, picture.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0);
  const { data } = context.getImageData(0, 0, picture.width, picture.height);
  const depth = colour ? 3 : 1;
  const codes = new Uint8Array((data.length / 4) * depth);
  for (let from = 0, to = 0; from < data.length; from += 4) for (let n = 0; n < depth; n++) codes[to++] = data[from + n];
  return codes;
}

class Pictures {
  static async of(item) {
    const pictures = loaded.get(item) ?? new Pictures(item);
    for (const other of loaded.values()) other.stacks.clear();
    loaded.delete(item);
    loaded.set(item, pictures);
    if (loaded.size > CASES_KEPT) loaded.delete(loaded.keys().next().value);
    pictures.description = await pictures.file(0);
    return pictures;
  }

  constructor(item) {
    Object.assign(this, { item, files: new Map(), stacks: new Map(), bytes: new Map() });
  }

  file(slab) {
    return once(this.files, slab, () => loadScript(`${this.item.pictures}-${slab}`));
  }

  // A stored slice of `part`, which is { channel } or { structure, name }. null stands for all zeros.
  async stored(part, index) {
    const { slab, colour } = this.description;
    const { images, planes } = await this.file(Math.floor(index / slab));
    if ("channel" in part) return unpackImage(images[part.channel][index % slab], colour);
    const text = planes[part.structure][part.name][index % slab];
    return text === null ? null : unpackPlane(text);
  }

  // Every slice of a part, for the planes that cut across them. Each is kept without the zeros at its ends.
  stack(part) {
    const key = JSON.stringify(part);
    return once(this.stacks, key, async () => {
      const { shape: [count], slab } = this.description;
      const slices = [];
      for (let start = 0; start < count; start += slab) {
        const indices = Array.from({ length: Math.min(slab, count - start) }, (_, n) => start + n);
        for (const values of await Promise.all(indices.map((index) => this.stored(part, index)))) {
          const first = values ? Math.max(0, values.findIndex(Boolean)) : 0;
          slices.push({ first, values: values?.slice(first, values.findLastIndex(Boolean) + 1) ?? [] });
        }
      }
      this.bytes.set(key, slices.reduce((sum, { values }) => sum + values.length, 0));
      const held = () => [...this.stacks.keys()].reduce((sum, each) => sum + (this.bytes.get(each) ?? 0), 0);
      for (const other of this.stacks.keys()) if (other !== key && held() > STACK_BYTES_KEPT) this.stacks.delete(other);
      return slices;
    });
  }

  // The plane across `axis` that is nearest to an index of the full grid.
  async plane(part, axis, fullIndex) {
    const { shape, steps } = this.description;
    const index = Math.min(Math.round(fullIndex / steps[axis]), shape[axis] - 1);
    const [rows, columns] = axesBeside(axis).map((each) => shape[each]);
    const values = (!axis && (await this.stored(part, index))) || new Uint8Array(rows * columns);
    if (axis) {
      const [start, stride] = axis === 1 ? [index * shape[2], 1] : [index, shape[2]];
      (await this.stack(part)).forEach((slice, row) => {
        for (let n = 0; n < columns; n++) values[row * columns + n] = slice.values[start + n * stride - slice.first] ?? 0;
      });
    }
    return new Plane(values, rows, columns, axesBeside(axis).map((each) => steps[each]));
  }
}
