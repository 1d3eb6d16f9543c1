// The report's data, and small helpers. Text always enters the page as text, never as markup.

const byId = (id) => document.getElementById(id);
const REPORT = JSON.parse(byId("data").textContent);

const onInput = (id, action) => byId(id).addEventListener("input", ({ target }) => action(target.value));
const onClick = (id, action) => byId(id).addEventListener("click", action);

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
const hasInterval = ({ range: [low, high] }) => !(low === 0 && high === 1);
const likelyDice = (item) => (item.dice === null || !hasInterval(item) ? "" : between(...item.range, twoPlaces));
const adviceFor = (item) => (item.advice === "review" ? "Review advised" : "No review advised");
const sizesFound = (item) => item.sizes.filter(([, value, , high]) => value || high || item.sizes.length <= 2);
const cycle = (colours, index) => colours[index % colours.length];
const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
const CASES = new Map(REPORT.cases.map((item) => [item.name, item]));

// A line above the page, which stays until it is taken back with an empty text. `action` is [label, function].
function banner(key, text, action) {
  const shown = [...byId("banners").children].find((line) => line.dataset.key === key);
  if (text && shown?.firstChild.data === text) return;
  shown?.remove();
  if (!text) return;
  const line = element("p", "banner", text);
  line.dataset.key = key;
  if (action) line.append(Object.assign(element("button", "link", action[0]), { onclick: action[1] }));
  byId("banners").append(line);
}

function toast(text) {
  byId("toast").textContent = text;
  byId("toast").animate({ opacity: [1, 1, 1, 1, 0] }, 4000);
}

function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

// Children are remade only when their labels change, so that they keep the keyboard's focus.
function refill(parent, labels, make) {
  const signature = JSON.stringify(labels);
  if (parent.dataset.labels !== signature) parent.replaceChildren(...labels.map(make));
  parent.dataset.labels = signature;
}

function fillSelect(id, labels, selected) {
  refill(byId(id), labels, (label, n) => new Option(label, n));
  byId(id).value = selected;
}
