// Loading and unpacking the pictures that packing.py wrote. They are previews, thinned by `steps`.
/** @import { Case, Description, Slab } from "trustseg/types.js" */
import { makeCanvas, required } from "trustseg/dom.js";
import { axesBeside } from "trustseg/grid.js";
import { Plane } from "trustseg/plane.js";
import { REPORT } from "trustseg/report.js";

/** @typedef {{ channel: number } | { structure: number, name: string }} Part */
/** @typedef {{ first: number, values: Uint8Array }[]} Stack */
const CASES_KEPT = 3;
const STACK_BYTES_KEPT = 600e6;
/** @type {Map<string, (content: Slab) => void>} */ const waiting = new Map();
/** @type {Map<Case, Pictures>} */ const loaded = new Map(); // the most recently used last

// A page on disk may load scripts but not fetch files. So each picture file is a script that calls this, the one global.
Object.assign(window, {
  receivePictures: (/** @type {string} */ name, /** @type {Slab} */ content) => waiting.get(name)?.(content),
});

/** @param {string} name @returns {Promise<Slab>} */
function loadScript(name) {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    waiting.set(name, resolve);
    script.src = `report/${name}.js`;
    script.onload = script.onerror = () => {
      script.remove();
      if (waiting.get(name) === resolve) waiting.delete(name);
      const fix = "Keep report.html beside its folder “report”; if they came in a zip file, unpack it first.";
      // This does nothing if the content has arrived.
      reject(new Error(`report/${name}.js can't be read. ${REPORT.served ? "Is the server running?" : fix}`));
    };
    document.head.append(script);
  });
}

/** Return the cached promise for a key, or make it. One that fails is forgotten, so that it is tried again.
 * @template K, V @param {Map<K, Promise<V>>} cache @param {K} key @param {() => Promise<V>} make */
export function once(cache, key, make) {
  const promise = cache.get(key) ?? make();
  if (!cache.has(key)) promise.catch(() => cache.delete(key));
  cache.set(key, promise);
  return promise;
}

/** @param {string} text */
async function unpackPlane(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, index) => letters.charCodeAt(index));
  const inflated = required(new Response(bytes).body).pipeThrough(new DecompressionStream("deflate"));
  const values = new Uint8Array(await new Response(inflated).arrayBuffer());
  for (let index = 1; index < values.length; index++) values[index] += values[index - 1];
  return values;
}

/** Returns one byte a pixel, or three in colour. @param {string} src @param {boolean} colour */
async function unpackImage(src, colour) {
  const picture = new Image();
  await new Promise((onload, onerror) => Object.assign(picture, { onload, onerror, src }));
  const context = required(makeCanvas(picture.width, picture.height).getContext("2d", { willReadFrequently: true }));
  context.drawImage(picture, 0, 0);
  const { data } = context.getImageData(0, 0, picture.width, picture.height);
  const depth = colour ? 3 : 1;
  const codes = new Uint8Array((data.length / 4) * depth);
  for (let from = 0, to = 0; from < data.length; from += 4) for (let n = 0; n < depth; n++) codes[to++] = data[from + n];
  return codes;
}

export class Pictures {
  /** @type {Map<string, Promise<Stack>>} */ stacks = new Map();
  /** @type {Map<string, number>} */ bytes = new Map(); // of each stack

  /** @param {Case} item */
  static async of(item) {
    const pictures = loaded.get(item) ?? new Pictures(item, await loadScript(`${item.pictures}-0`));
    for (const other of loaded.values()) other.stacks.clear();
    loaded.delete(item);
    loaded.set(item, pictures);
    if (loaded.size > CASES_KEPT) loaded.delete(required(loaded.keys().next().value));
    return pictures;
  }

  /** The first file also describes the case. @param {Case} item @param {Slab} first */
  constructor(item, first) {
    this.item = item;
    this.description = /** @type {Slab & Description} */ (first);
    this.files = new Map([[0, Promise.resolve(first)]]);
  }

  /** A stored slice of a part. null stands for all zeros. @param {Part} part @param {number} index */
  async stored(part, index) {
    const { slab, colour } = this.description;
    const file = Math.floor(index / slab);
    const { images, planes } = await once(this.files, file, () => loadScript(`${this.item.pictures}-${file}`));
    if ("channel" in part) return unpackImage(images[part.channel][index % slab], colour);
    const text = planes[part.structure][part.name]?.[index % slab];
    return text ? unpackPlane(text) : null;
  }

  /** Every slice of a part, for the planes that cut across them, without the zeros at its ends. @param {Part} part */
  stack(part) {
    const key = JSON.stringify(part);
    return once(this.stacks, key, async () => {
      const { shape: [count], slab } = this.description;
      /** @type {Stack} */ const slices = [];
      for (let start = 0; start < count; start += slab) {
        const indices = Array.from({ length: Math.min(slab, count - start) }, (_, n) => start + n);
        for (const values of await Promise.all(indices.map((index) => this.stored(part, index)))) {
          const first = values ? Math.max(0, values.findIndex(Boolean)) : 0;
          slices.push({ first, values: values?.slice(first, values.findLastIndex(Boolean) + 1) ?? new Uint8Array() });
        }
      }
      this.bytes.set(key, slices.reduce((sum, { values }) => sum + values.length, 0));
      const held = () => [...this.stacks.keys()].reduce((sum, each) => sum + (this.bytes.get(each) ?? 0), 0);
      for (const other of this.stacks.keys()) if (other !== key && held() > STACK_BYTES_KEPT) this.stacks.delete(other);
      return slices;
    });
  }

  /** The plane nearest to an index of the full grid. @param {Part} part @param {number} axis @param {number} fullIndex */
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
