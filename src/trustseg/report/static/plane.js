// A plane of values, and the bitmaps and paths that are made from it. Each is kept until the values change.

const littleEndian = ([red, green, blue, alpha]) => ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;
const channelsOf = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

class Plane {
  // `steps` are the rows and columns of the full grid that one value stands for. A map runs from 0 to `top`.
  constructor(values, rows, columns, steps = [1, 1], top = 100) {
    Object.assign(this, { values, rows, columns, steps, top, paths: null, bitmap: null });
    this.placement = new DOMMatrix([steps[1], 0, 0, steps[0], (1 - steps[1]) / 2, (1 - steps[0]) / 2]);
  }

  // The value at the full grid's (column, row).
  at([x, y]) {
    const nearest = (value, step, size) => Math.min(Math.round(Math.floor(value) / step), size - 1);
    return this.values[nearest(y, this.steps[0], this.rows) * this.columns + nearest(x, this.steps[1], this.columns)];
  }

  // Class index -> Path2D.
  outlines() {
    return (this.paths ??= traceOutlines(this.values, this.rows, this.columns));
  }

  // Say that the values of these rows have changed.
  changed(from = 0, to = this.rows) {
    this.paths = null;
    if (this.bitmap) this.paint(from, to);
  }

  paint(from, to) {
    const { canvas, fill } = this.bitmap;
    const pixels = new ImageData(this.columns, to - from);
    fill(pixels.data, from * this.columns);
    canvas.getContext("2d").putImageData(pixels, 0, from);
  }

  painted(key, fill) {
    if (this.bitmap?.key !== key) {
      this.bitmap = { key, fill, canvas: this.bitmap?.canvas ?? makeCanvas(this.columns, this.rows) };
      this.paint(0, this.rows);
    }
    return this.bitmap.canvas;
  }

  // `colours` has an RGBA colour for each value.
  coloured(colours) {
    const table = Uint32Array.from({ length: 256 }, (_, value) => littleEndian(colours[value] ?? [0, 0, 0, 0]));
    const { values } = this;
    return this.painted(table.join(), (bytes, start) => {
      const pixels = new Uint32Array(bytes.buffer);
      for (let index = 0; index < pixels.length; index++) pixels[index] = table[values[start + index]];
    });
  }

  // The values are the image's own, or else they index `levels`. A colour image has three for each pixel.
  windowed({ level, width }) {
    const { values, levels } = this;
    const grey = (value) => 255 * ((value - level) / width + 0.5);
    const table = levels && Float32Array.from({ length: 256 }, (_, code) => grey(levels[code] ?? levels.at(-1)));
    const depth = values.length / (this.rows * this.columns);
    return this.painted(`${level} ${width}`, (bytes) => {
      for (let from = 0, to = 0; to < bytes.length; from += depth, to += 4) {
        for (let n = 0; n < 3; n++) {
          const value = values[depth > 1 ? from + n : from];
          bytes[to + n] = table ? table[value] : grey(value);
        }
        bytes[to + 3] = 255;
      }
    });
  }
}
