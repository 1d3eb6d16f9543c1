// From a slice and the reviewer's choices to what the stage draws, from the lowest to the topmost.

const FILL = 0.2; // opacity
const FILL_WHILE_CORRECTING = 0.28;

async function composeScene(viewer, slice) {
  const { choices, structure, description, editing } = viewer;
  const chosen = choices.structure;
  const tones = viewer.window;
  const classColour = (of) => (value) => (viewer.isShown(of, value) ? viewer.colourOf(of, value) : null);
  const binary = structure.classes.length === 2;
  const bitmaps = [slice.image(choices.channel).then((plane) => ({ plane, bitmap: () => plane.windowed(tones) }))];
  const outlines = [];
  const colour = (name, colours, style) => {
    bitmaps.push(slice.plane(chosen, name).then((plane) => {
      const table = colours(plane);
      return { plane, bitmap: () => plane.coloured(table), ...style };
    }));
  };
  const outline = (name, fixed, style, of = chosen) => {
    const colourOf = (value) => (name === "outer" || viewer.isShown(of, value)) && (fixed ?? viewer.colourOf(of, value));
    outlines.push(slice.plane(of, name).then((plane) => ({ plane, colourOf, ...style })));
  };

  const scale = viewer.layer;
  if (scale) {
    const steps = scale.colours.length - 1;
    const spread = ({ top }) => Array.from({ length: top + 1 }, (_, n) => scale.colours[Math.round((n * steps) / top)]);
    colour(viewer.planeOf(scale.key), spread, { opacity: choices.opacity });
  }
  // A fill would falsify a layer's colours, but a stroke has to show.
  if (choices.mask && choices.fill && (editing || !scale)) {
    const fills = structure.classes.map((_, value) => value && classColour(chosen)(value));
    const table = fills.map((hex) => (hex ? [...channelsOf(hex), 255] : null));
    colour("mask", () => table, { opacity: editing ? FILL_WHILE_CORRECTING : FILL, smooth: !editing });
  }
  if (choices.samples) structure.samples.forEach((_, n) => outline(`samples/${n}`, binary ? "#fffa" : null, { width: 1 }));
  if (choices.outer && structure.outer && !editing && !(choices.alone && !(binary && viewer.isShown(chosen, 1)))) {
    outline("outer", binary ? null : "#fff", { width: 1.25, dash: [5, 5], halo: true });
  }
  for (const kind of ["raters", "references"].filter((key) => choices[key])) {
    structure[kind].forEach((_, n) => {
      const [name, own] = [`${kind}/${n}`, cycle(REPORT.raterColours, n)];
      if (choices.only === name || structure[kind].length === 1) outline(name, own, { width: 2, halo: true });
      else if (!choices.only?.startsWith(kind)) outline(name, own, { width: 1.25 });
    });
  }
  if (choices.model && viewer.isCorrected(chosen)) outline("model", "#fff", { width: 1.25, dash: [1, 4], halo: true });
  if (choices.mask) {
    description.structures.forEach((_, of) => outline("mask", null, { width: of === chosen && !editing ? 2 : 1.5, halo: true }, of));
  }

  const { axis, index } = slice;
  const pointAt = (voxel) => {
    const [y, x] = axesBeside(axis).map((each) => voxel[each] + 0.5);
    return { x, y };
  };
  const doubt = choices.doubt && !editing && viewer.doubtVoxel();
  const marks = {
    doubt: doubt && doubt[axis] === index && { ...pointAt(doubt), radius: structure.doubt.radius },
    cross: viewer.picked && !editing && pointAt(viewer.position),
  };
  const [drawn, traced] = await Promise.all([Promise.all(bitmaps), Promise.all(outlines)]);
  return { bitmaps: drawn, outlines: traced, ...marks };
}
