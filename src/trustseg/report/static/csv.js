// CSV text, written so that a spreadsheet runs none of it, and read back as a spreadsheet may have saved it.

const FORMULA = /^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** @param {string | number | null} value */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = FORMULA.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @param {(string | number | null)[][]} rows */
export const toCsv = (rows) => rows.map((row) => row.map(csvCell).join(",") + "\r\n").join("");

/** An object for each row, with the first row's names as its keys. @param {string} text */
export function fromCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\r\n]*))(${separator}|\r\n|\n|\r|$)`, "gy");
  const rows = /** @type {string[][]} */ ([[]]);
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    const value = quoted?.replaceAll('""', '"') ?? plain;
    rows[rows.length - 1].push(value.startsWith("'") && FORMULA.test(value) ? value.slice(1) : value);
    if (end !== separator) rows.push([]);
  }
  const [header = [], ...body] = rows.filter((row) => row.some(Boolean));
  return body.map((row) => Object.fromEntries(header.map((name, n) => [name.trim(), row[n] ?? ""])));
}

/** @param {string} name @param {string} text */
export function downloadCsv(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })); // Excel knows UTF-8 by this mark
  link.download = name;
  link.click();
}
