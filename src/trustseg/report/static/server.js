// Talking to `trustseg review`. Changes wait in an outbox, in order, until the server has them on disk.

const POLL = 1500; // milliseconds
const RETRY = 500;
const AWAY = "The server does not answer. Start it again with “trustseg review”, and this page will go on.";
const REFUSALS = [400, 404, 409, 413, 422]; // sending the same again would not help
const TRIES_WHILE_UNLISTED = 120; // a case is off the list while predict is working on it

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function request(path, { query = {}, body } = {}) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const search = String(new URLSearchParams(query));
  const response = await fetch(`api/${path}${search && "?"}${search}`, { cache: "no-store", ...post }).catch(() => {
    throw new Error(AWAY);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered ${response.status}.`), { status: response.status });
}

const ask = async (path, options) => (await request(path, options)).json();

// Events: "state" with the server's state, "sent" with a job and its answer, "refused", "back", and "status".
class Server extends EventTarget {
  constructor() {
    super();
    Object.assign(this, { jobs: [], refused: [], waiters: [], changes: 0, reviewer: null, trouble: "", others: false });
    addEventListener("focus", () => this.poll());
    addEventListener("beforeunload", (event) => this.jobs.length && event.preventDefault());
  }

  on(type, action) {
    this.addEventListener(type, ({ detail }) => action(detail));
  }

  tell(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  // The outbox is also in the browser's storage, so what a closed tab had not sent is sent by the next.
  async connect() {
    while (!(await this.poll())) await pause(RETRY);
    this.store = new Store(`trustseg/outbox${location.pathname}${encodeURIComponent(this.reviewer)}/`);
    this.jobs = this.store.keys().map((key) => this.store.get(key)).filter(Boolean);
    for (const job of this.jobs) job.stored = true;
    this.flush();
    setInterval(() => document.hidden || this.poll(), POLL);
  }

  // Whether the server is there, and still this reviewer's. A state that a change has overtaken is not passed on.
  async poll() {
    const { changes } = this;
    try {
      const state = await ask("state", { query: this.others ? { others: 1 } : {} });
      this.reviewer ??= state.reviewer;
      if (state.reviewer !== this.reviewer) {
        throw new Error(`The server now runs for ${state.reviewer}. Start it for ${this.reviewer}, or reload the page.`);
      }
      if (!this.jobs.length) this.setTrouble("");
      if (changes === this.changes && !this.jobs.length) this.tell("state", state);
      return true;
    } catch (error) {
      this.setTrouble(error.message);
      return false;
    }
  }

  setTrouble(trouble) {
    const isBack = this.trouble && !trouble;
    this.trouble = trouble;
    this.tell("status");
    if (isBack) this.tell("back");
  }

  // Keys sort by time, so the order survives a reload.
  newKey() {
    const random = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
    return `${Date.now()}-${String(this.changes).padStart(8, "0")}-${random}`;
  }

  send(path, body, key = this.newKey()) {
    const job = { key, path, body };
    job.stored = this.store.set(key, job);
    this.jobs.push(job);
    this.changes++;
    this.flush();
  }

  // A note that is still being typed needs only its latest text sent.
  sendNote(body) {
    for (const job of this.refused.filter((each) => each.body.case === body.case && "note" in each.body)) this.giveUp(job);
    const last = this.jobs.length > 1 && this.jobs.at(-1);
    const replaces = last && last.path === "decision" && last.body.case === body.case && !("decision" in last.body);
    this.send("decision", body, replaces ? this.jobs.pop().key : undefined);
  }

  async flush() {
    this.tell("status");
    if (this.flushing) return;
    this.flushing = true;
    while (this.jobs.length) {
      if (this.trouble && !(await this.poll())) await pause(RETRY);
      else await this.deliver(this.jobs[0]);
    }
    this.flushing = false;
    for (const resolve of this.waiters.splice(0)) resolve();
  }

  async deliver(job) {
    try {
      const sentByAnotherTab = job.stored && !this.store.get(job.key);
      const answer = sentByAnotherTab || (await ask(job.path, { body: { ...job.body, reviewer: this.reviewer } }));
      this.store.remove(job.key);
      this.jobs.shift();
      if (!sentByAnotherTab) this.tell("sent", { job, answer });
    } catch (error) {
      const isUnlisted = error.status === 404 && (job.tries = (job.tries ?? 0) + 1) < TRIES_WHILE_UNLISTED;
      if (isUnlisted || !REFUSALS.includes(error.status) || !(await this.poll())) {
        this.setTrouble(error.message);
        return pause(RETRY);
      }
      this.jobs.shift();
      this.refuse(job, error.message);
    }
    this.changes++;
    this.setTrouble("");
  }

  // A refused stroke or note stays in storage, and is tried again after a reload, until the reviewer gives it up.
  refuse(job, why) {
    if ("decision" in job.body) this.store.remove(job.key);
    this.refused.push(job);
    const giveUp = ["Give it up", () => [...this.refused].forEach((each) => this.giveUp(each))];
    banner("refused", `A change to ${job.body.case} was not saved. ${why}`, giveUp);
    this.tell("refused", job);
  }

  giveUp(job) {
    this.store.remove(job.key);
    this.refused = this.refused.filter((other) => other !== job);
    if (!this.refused.length) banner("refused", "");
    this.tell("status");
  }

  drained() {
    return this.jobs.length ? new Promise((resolve) => this.waiters.push(resolve)) : Promise.resolve();
  }

  // What `read` returns when no change of this page's is on its way.
  async settled(read) {
    for (;;) {
      await this.drained();
      const { changes } = this;
      const result = await read();
      if (changes === this.changes && !this.jobs.length) return result;
    }
  }
}

// The line in the page's head that says whether everything is on disk.
function showSaving({ jobs, refused, trouble, reviewer }) {
  const [text, tone] =
    trouble && jobs.length ? [`${counted(jobs.length, "change")} not saved yet`, "bad"]
    : trouble ? ["No server", "bad"]
    : jobs.length ? ["Saving…", ""]
    : refused.length ? [`${counted(refused.length, "change")} not saved`, "bad"]
    : ["Saved", "good"];
  Object.assign(byId("saving"), { textContent: text, className: `pill ${tone}` });
  byId("reviewer").textContent = reviewer ?? "";
  byId("trouble").textContent = trouble;
}
