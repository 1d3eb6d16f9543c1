/** JSON values in the browser's storage, under one prefix. The storage may be full or switched off. @template T */
export class Store {
  /** @param {string} prefix @param {"localStorage" | "sessionStorage"} area */
  constructor(prefix, area = "localStorage") {
    this.prefix = prefix;
    this.area = area;
  }

  /** The result of `action`, or null if the storage refuses. @template R @param {(storage: Storage) => R} action */
  attempt(action) {
    try {
      return action(window[this.area]);
    } catch {
      return null;
    }
  }

  /** @param {string} key @returns {T | null} */
  get(key) {
    return this.attempt((storage) => JSON.parse(storage.getItem(this.prefix + key) ?? "null"));
  }

  /** Returns whether the value was stored. @param {string} key @param {T} value */
  set(key, value) {
    return this.attempt((storage) => storage.setItem(this.prefix + key, JSON.stringify(value))) !== null;
  }

  /** @param {string} key */
  remove(key) {
    this.attempt((storage) => storage.removeItem(this.prefix + key));
  }

  keys() {
    const keys = (this.attempt(Object.keys) ?? []).filter((key) => key.startsWith(this.prefix));
    return keys.map((key) => key.slice(this.prefix.length)).sort();
  }
}
