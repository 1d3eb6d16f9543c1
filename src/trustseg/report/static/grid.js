// The axes of a case, (slices, rows, columns) at full resolution, and how each of its three planes stands on screen.

// For a plane across each of the patient's axes: its name, and the courses that run down and to the right.
const PLANES = {
  IS: ["Axial", "AP", "RL"],
  AP: ["Coronal", "SI", "RL"],
  LR: ["Sagittal", "SI", "AP"],
};
const UNNAMED_PLANES = ["XY", "XZ", "YZ"];

const lineOf = (course) => [...course].sort().join("");
const axesBeside = (axis) => [0, 1, 2].filter((other) => other !== axis);

class Grid {
  // Pictures of version 0.1.0 give no courses, slice numbers or distance between slices.
  constructor({ fullShape, steps, pixel, spacing, courses, numbers, millimetres }) {
    const [height, width] = [pixel[0] / steps[1], pixel[1] / steps[2]];
    Object.assign(this, { shape: fullShape, steps, courses, numbers, millimetres, spaced: Boolean(spacing) });
    this.spacing = spacing ?? [Math.max(height, width), height, width];
    this.isVolume = fullShape[0] > 1;
  }

  planeName(axis) {
    return this.courses ? PLANES[lineOf(this.courses[axis])][0] : UNNAMED_PLANES[axis];
  }

  sliceLabel(axis, index) {
    const numbers = this.numbers?.[axis];
    return `Slice ${numbers?.[index] ?? index + 1} of ${numbers ? Math.max(...numbers) : this.shape[axis]}`;
  }

  // A plane's size and pixel, and `upright`, which takes its (column, row) to where that is seen, in true proportions.
  plane(axis) {
    const axes = axesBeside(axis);
    const [rows, columns] = axes.map((each) => this.shape[each]);
    const pixel = axes.map((each) => this.spacing[each]);
    let [alongRow, downColumn, letters] = [[1, 0], [0, axis ? -1 : 1], ""];
    if (this.courses) {
      const [, down, right] = PLANES[lineOf(this.courses[axis])];
      const share = (course, seen) => (course === seen ? 1 : lineOf(course) === lineOf(seen) ? -1 : 0);
      [downColumn, alongRow] = axes.map((each) => [right, down].map((seen) => share(this.courses[each], seen)));
      letters = down + right; // top, bottom, left, right
    }
    const upright = new DOMMatrix([...alongRow.map((v) => v * pixel[1]), ...downColumn.map((v) => v * pixel[0]), 0, 0]);
    return { axis, rows, columns, pixel, upright, letters, millimetres: this.millimetres && (!axis || this.spaced) };
  }

  // The voxel at a plane's (column, row).
  voxel(axis, index, [x, y]) {
    const voxel = [y, x];
    voxel.splice(axis, 0, index);
    return voxel.map((value, each) => clamp(Math.floor(value), 0, this.shape[each] - 1));
  }

  // A plane's pixels, in rising order, as (start, length, value) over the flattened volume.
  runs(axis, index, pixels, value) {
    const strides = [this.shape[1] * this.shape[2], this.shape[2], 1];
    const [down, across] = axesBeside(axis);
    const columns = this.shape[across];
    const runs = [];
    for (const pixel of pixels) {
      const at = index * strides[axis] + Math.floor(pixel / columns) * strides[down] + (pixel % columns) * strides[across];
      if (runs.at(-3) + runs.at(-2) === at) runs[runs.length - 2]++;
      else runs.push(at, 1, value);
    }
    return runs;
  }
}
