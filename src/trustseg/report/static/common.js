// The report's data, and small helpers. Text always enters the page as text, never as markup.

const byId = (id) => document.getElementById(id);
const REPORT = JSON.parse(byId("data").textContent);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const twoPlaces = (value) => (value === null ? "–" : value.toFixed(2));
const expectedDice = (item) => (item.dice === null ? "not estimated" : twoPlaces(item.dice));
const THREE_FIGURES = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const amount = (value) => (value === null ? "–" : (Math.abs(value) < 100 ? THREE_FIGURES : WHOLE).format(value));
const between = (low, high, format) => (low === null || high === null || low === high ? "" : `${format(low)}–${format(high)}`);
const likelyDice = (item) => (item.dice === null ? "" : between(...item.range, twoPlaces));
const adviceFor = (item) => (item.advice === "review" ? "Review advised" : "No review advised");
const sizesFound = (item) => item.sizes.filter(([, value, , high]) => value || high || item.sizes.length <= 2);
const cycle = (colours, index) => colours[index % colours.length];
