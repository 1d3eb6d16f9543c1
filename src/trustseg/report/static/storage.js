// The browser's own storage, which may be full, switched off, or hold anything.

class Store {
  constructor(prefix, area = "localStorage") {
    Object.assign(this, { prefix, area });
  }

  attempt(action, otherwise) {
    try {
      return action(window[this.area]);
    } catch {
      return otherwise;
    }
  }

  get(key) {
    return this.attempt((storage) => JSON.parse(storage.getItem(this.prefix + key)), null);
  }

  // Whether it was stored.
  set(key, value) {
    return this.attempt((storage) => storage.setItem(this.prefix + key, JSON.stringify(value)) ?? true, false);
  }

  remove(key) {
    this.attempt((storage) => storage.removeItem(this.prefix + key));
  }

  keys() {
    const own = this.attempt(Object.keys, []).filter((key) => key.startsWith(this.prefix));
    return own.map((key) => key.slice(this.prefix.length)).sort();
  }
}
