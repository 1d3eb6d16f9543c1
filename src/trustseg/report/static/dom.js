// Finding and making elements, and other small helpers. Text always enters the page as text, never as markup.

/** Return `value`, which the caller knows to be there. @template T @param {T | null | undefined} value */
export function required(value) {
  if (value === null || value === undefined) throw new Error("A part of the page is missing. Reload it.");
  return value;
}

export const byId = (/** @type {string} */ id) => required(document.getElementById(id));
export const inputById = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));
export const buttonById = (/** @type {string} */ id) => /** @type {HTMLButtonElement} */ (byId(id));
export const selectById = (/** @type {string} */ id) => /** @type {HTMLSelectElement} */ (byId(id));
export const findAll = (/** @type {string} */ query) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(query)]);
export const messageOf = (/** @type {unknown} */ error) => (error instanceof Error ? error.message : String(error));

/** @param {string} id @param {(value: string) => unknown} action */
export const onInput = (id, action) => byId(id).addEventListener("input", () => action(inputById(id).value));
/** @param {string} id @param {(event: MouseEvent) => unknown} action */
export const onClick = (id, action) => byId(id).addEventListener("click", action);
/** @param {Element} button @param {boolean} isPressed */
export const setPressed = (button, isPressed) => button.setAttribute("aria-pressed", String(isPressed));
/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
/** @param {number} width @param {number} height */
export const makeCanvas = (width, height) => Object.assign(document.createElement("canvas"), { width, height });

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** Show a line above the page, until it is replaced by an empty text.
 * @param {string} key @param {string} text @param {[label: string, onclick: () => void]} [action] */
export function banner(key, text, action) {
  const shown = findAll("#banners > p").find((line) => line.dataset.key === key);
  if (text && shown?.firstChild?.textContent === text) return;
  shown?.remove();
  if (!text) return;
  const line = element("p", "banner", text);
  line.dataset.key = key;
  if (action) line.append(Object.assign(element("button", "link", action[0]), { onclick: action[1] }));
  byId("banners").append(line);
}

/** @param {string} key @param {string} text */
export const closableBanner = (key, text) => banner(key, text, ["Close", () => banner(key, "")]);

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  byId("toast").animate({ opacity: [1, 1, 1, 1, 0] }, 4000);
}

/** Remake an element's children, but only if their labels have changed, so that they keep the keyboard's focus.
 * @template T @param {HTMLElement} parent @param {T[]} labels @param {(label: T, index: number) => Node} make */
export function refill(parent, labels, make) {
  const signature = JSON.stringify(labels);
  if (parent.dataset.labels !== signature) parent.replaceChildren(...labels.map(make));
  parent.dataset.labels = signature;
}

/** @param {string} id @param {string[]} labels @param {number} selected */
export function fillSelect(id, labels, selected) {
  refill(byId(id), labels, (label, index) => new Option(label, String(index)));
  selectById(id).selectedIndex = selected;
}

/** Show or hide a control together with its label. @param {string} id @param {boolean} isShown */
export function showField(id, isShown) {
  required(byId(id).parentElement).hidden = !isShown;
}
