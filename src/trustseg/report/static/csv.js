// CSV text, written so that a spreadsheet runs none of it, and read back as a spreadsheet may have saved it.

const FORMULA = /^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** @param {string | number | null} value */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const printable = value.replaceAll("\0", "");
  const text = FORMULA.test(printable) ? `'${printable}` : printable;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @param {(string | number | null)[][]} rows */
export const toCsv = (rows) => rows.map((row) => row.map(csvCell).join(",") + "\r\n").join("");

/** An object for each row below the header, which is the first row with all of `columns`.
 * @param {string} text @param {string[]} columns */
export function fromCsv(text, columns) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\r\n]*))(${separator}|\r\n|\n|\r|$)`, "gy");
  const rows = /** @type {string[][]} */ ([[]]);
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    const value = quoted?.replaceAll('""', '"') ?? plain;
    rows[rows.length - 1].push(value.startsWith("'") && FORMULA.test(value) ? value.slice(1) : value);
    if (end !== separator) rows.push([]);
  }
  const names = (/** @type {string[]} */ row) => row.map((name) => name.trim().toLowerCase());
  const top = rows.findIndex((row) => columns.every((name) => names(row).includes(name)));
  if (top < 0) throw new Error(`It lacks the columns ${columns.join(" and ")}. Choose an exported decisions.csv.`);
  return rows.slice(top + 1).map((row) => Object.fromEntries(names(rows[top]).map((name, n) => [name, row[n] ?? ""])));
}

/** @param {string} name @param {string} text */
export function downloadCsv(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })); // Excel knows UTF-8 by this mark
  link.download = name;
  link.click();
}
