// From a plane of class indices to the paths around each class.

const IGNORED = 255;
const HEADINGS = [[1, 0], [0, 1], [-1, 0], [0, -1]]; // (x, y): right, down, left, up

function traceOutlines(labels, rows, columns) {
  const at = (x, y) => (x >= 0 && y >= 0 && x < columns && y < rows ? labels[y * columns + x] : 0);
  const traced = new Uint8Array(labels.length); // pixels whose top edge is already in a path
  const paths = new Map();

  // Walk along pixel edges with the class on the right hand, joining the middles of the edges.
  function walk(startX, startY, value, path) {
    let [x, y, heading] = [startX, startY, 0];
    path.moveTo(x + 0.5, y);
    do {
      if (heading === 0) traced[y * columns + x] = 1;
      const [dx, dy] = HEADINGS[heading];
      if (at(x + dx, y + dy) !== value) heading = (heading + 1) % 4;
      else if (at(x + dx + dy, y + dy - dx) !== value) [x, y] = [x + dx, y + dy];
      else [x, y, heading] = [x + dx + dy, y + dy - dx, (heading + 3) % 4];
      path.lineTo(x + 0.5 + HEADINGS[heading][1] / 2, y + 0.5 - HEADINGS[heading][0] / 2);
    } while (x !== startX || y !== startY || heading !== 0);
  }

  for (let index = 0; index < labels.length; index++) {
    const value = labels[index];
    if (value === 0 || value === IGNORED || traced[index] || labels[index - columns] === value) continue;
    if (!paths.has(value)) paths.set(value, new Path2D());
    walk(index % columns, Math.floor(index / columns), value, paths.get(value));
  }
  return paths;
}
