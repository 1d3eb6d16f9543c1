// From a slice and the reviewer's choices to what the stage draws, from the lowest to the topmost.
/** @import { Plane } from "trustseg/plane.js" */
/** @import { Slice } from "trustseg/slices.js" */
/** @import { Viewer } from "trustseg/viewer.js" */
import { pointOf } from "trustseg/grid.js";
import { raterColour } from "trustseg/report.js";

/** @typedef {{ width: number, dash?: number[], halo?: boolean }} LineStyle */
/** @typedef {{ plane: Plane, bitmap: () => HTMLCanvasElement, opacity?: number, smooth?: boolean }} Bitmap */
/** @typedef {{ plane: Plane, colourOf: (value: number) => string | null } & LineStyle} Outline */
/** @typedef {Awaited<ReturnType<typeof composeScene>>} Scene */
const FILL = 0.2; // opacity
const FILL_WHILE_CORRECTING = 0.28;

const rgba = (/** @type {string} */ hex) => [...[1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)), 255];

/** @param {Viewer} viewer @param {Slice} slice */
export async function composeScene(viewer, slice) {
  const { choices, structure, editing } = viewer;
  const voxel = choices.doubt && !editing && viewer.doubtVoxel();
  const isHere = voxel && voxel[slice.axis] === slice.index;
  const doubt = isHere ? { point: pointOf(voxel, slice.axis), radius: structure.doubt.radius } : null;
  const cross = viewer.picked && !editing ? pointOf(viewer.position, slice.axis) : null;
  const numbers = lesionNumbers(viewer, slice);
  const [bitmaps, outlines] = await Promise.all([bitmapsOf(viewer, slice), outlinesOf(viewer, slice)]);
  return { bitmaps, outlines, doubt, cross, numbers };
}

/** The numbers of the lesions that the slice cuts. @param {Viewer} viewer @param {Slice} slice */
function lesionNumbers({ lesions, grid, choices }, { axis, index }) {
  return (choices.mask ? lesions : []).flatMap(({ number, voxel, diameter }) => {
    const radius = (diameter[0] ?? 0) / 2;
    return Math.abs(voxel[axis] - index) * grid.spacing[axis] <= radius ? { number, point: pointOf(voxel, axis), radius } : [];
  });
}

/** The image, the colour layer and the mask's fill. @param {Viewer} viewer @param {Slice} slice */
function bitmapsOf(viewer, slice) {
  const { choices, structure, editing, layer, window } = viewer;
  const chosen = choices.structure;
  /** @type {Promise<Bitmap>[]} */
  const bitmaps = [slice.image(choices.channel).then((plane) => ({ plane, bitmap: () => plane.windowed(window) }))];
  if (layer) {
    bitmaps.push(slice.plane(chosen, viewer.planeOf(layer.key)).then((plane) => {
      const steps = layer.colours.length - 1;
      const colours = Array.from({ length: plane.top + 1 }, (_, n) => layer.colours[Math.round((n * steps) / plane.top)]);
      return { plane, bitmap: () => plane.coloured(colours), opacity: choices.opacity };
    }));
  }
  // A fill would falsify a layer's colours, but a stroke has to show.
  if (choices.mask && choices.fill && (editing || !layer)) {
    const isFilled = (/** @type {number} */ value) => value > 0 && viewer.isShown(chosen, value);
    const colours = structure.classes.map((_, value) => (isFilled(value) ? rgba(viewer.colourOf(chosen, value)) : null));
    const style = { opacity: editing ? FILL_WHILE_CORRECTING : FILL, smooth: !editing };
    bitmaps.push(slice.plane(chosen, "mask").then((plane) => ({ plane, bitmap: () => plane.coloured(colours), ...style })));
  }
  return Promise.all(bitmaps);
}

/** @param {Viewer} viewer @param {Slice} slice */
function outlinesOf(viewer, slice) {
  const { choices, structure, description, editing } = viewer;
  const chosen = choices.structure;
  const binary = structure.classes.length === 2;
  /** @type {Promise<Outline>[]} */ const outlines = [];
  /** Without a `colour`, each class has its own. @param {string} name @param {string | null} colour @param {LineStyle} style */
  const add = (name, colour, style, of = chosen) => {
    /** @param {number} value */
    const colourOf = (value) => (name === "outer" || viewer.isShown(of, value) ? (colour ?? viewer.colourOf(of, value)) : null);
    outlines.push(slice.plane(of, name).then((plane) => ({ plane, colourOf, ...style })));
  };
  if (choices.samples) structure.samples.forEach((_, n) => add(`samples/${n}`, binary ? "#fffa" : null, { width: 1 }));
  const isAllShown = !choices.alone || (binary && viewer.isShown(chosen, 1));
  if (choices.outer && structure.outer && !editing && isAllShown) {
    add("outer", binary ? null : "#fff", { width: 1.25, dash: [5, 5], halo: true });
  }
  for (const kind of /** @type {const} */ (["raters", "references"])) {
    if (!choices[kind]) continue;
    structure[kind].forEach((_, n) => {
      const name = `${kind}/${n}`;
      if (choices.only === name || structure[kind].length === 1) add(name, raterColour(n), { width: 2, halo: true });
      else if (!choices.only?.startsWith(kind)) add(name, raterColour(n), { width: 1.25 });
    });
  }
  if (choices.model && viewer.corrected.includes(chosen)) add("model", "#fff", { width: 1.25, dash: [1, 4], halo: true });
  if (choices.mask) {
    description.structures.forEach((_, of) => add("mask", null, { width: of === chosen && !editing ? 2 : 1.5, halo: true }, of));
  }
  if (viewer.overlay) add(viewer.overlay, binary ? "#fff" : null, { width: 3, dash: [2, 8], halo: true });
  return Promise.all(outlines);
}
