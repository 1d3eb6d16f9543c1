// Talking to `trustseg review`. Changes wait in an outbox, in order, until the server has them on disk.
/** @import { Job, ServedCase, ServerState } from "trustseg/types.js" */
import { banner, byId, messageOf, required } from "trustseg/dom.js";
import { counted } from "trustseg/report.js";
import { Store } from "trustseg/storage.js";

/** @typedef {{ query?: Record<string, string | number>, body?: object }} RequestOptions */
/** @typedef {{ state: ServerState, sent: { job: Job, answer: ServerState["cases"][string] }, refused: null, back: null,
 *   status: null }} ServerEvents */
const POLL = 1500; // milliseconds
const RETRY = 500;
const AWAY = "The server does not answer. Start it again with “trustseg review”, and this page will go on.";
const REFUSALS = [400, 404, 409, 413, 422]; // sending the same again would not help
const TRIES_WHILE_UNLISTED = 120; // a case is off the list while predict is working on it

const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY));

class HttpError extends Error {
  status = 0;
}

/** @param {string} path @param {RequestOptions} options */
export async function request(path, { query = {}, body }) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const url = new URL(`api/${path}`, location.href);
  for (const [name, value] of Object.entries(query)) url.searchParams.set(name, String(value));
  const response = await fetch(url, { cache: "no-store", ...post }).catch(() => null);
  if (!response) throw new Error(AWAY);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new HttpError(error ?? `The server answered ${response.status}.`), { status: response.status });
}

/** @template T @param {string} path @param {RequestOptions} options @returns {Promise<T>} */
export const requestJson = async (path, options) => (await request(path, options)).json();

export class Server extends EventTarget {
  /** @type {Job[]} */ jobs = [];
  /** @type {Job[]} */ refused = [];
  /** @type {((value?: unknown) => void)[]} */ waiters = [];
  /** @type {Store<Job> | null} */ store = null;
  changes = 0; // rises whenever a job is added or ends
  reviewer = "";
  trouble = "";
  withOthers = false;
  inView = ""; // the open case, whose files the server watches closely
  known = { version: "", about: "" }; // the last state that was taken, and the changes and the choice that it was asked with
  flushing = false;
  writing = false; // whether a mask's file still lacks a change that the server has taken
  hasProblems = false;

  get outbox() {
    return required(this.store);
  }

  /** @template {keyof ServerEvents} K @param {K} type @param {(detail: ServerEvents[K]) => unknown} action */
  on(type, action) {
    this.addEventListener(type, (event) => action(/** @type {CustomEvent} */ (event).detail));
  }

  /** @template {keyof ServerEvents} K @param {K} type @param {ServerEvents[K]} [detail] */
  emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  /** The outbox is also in the browser's storage, so what a closed tab had not sent is sent by the next. */
  async connect() {
    addEventListener("focus", () => this.poll());
    addEventListener("beforeunload", (event) => this.jobs.length && event.preventDefault());
    while (!(await this.poll())) await pause();
    this.store = new Store(`trustseg/outbox${location.pathname}${encodeURIComponent(this.reviewer)}/`);
    this.jobs = this.outbox.keys().map((key) => this.outbox.get(key)).filter((job) => job !== null);
    for (const job of this.jobs) job.stored = true;
    this.flush();
    setInterval(() => document.hidden || this.poll(), POLL);
  }

  /** Returns whether the server is there, and still this reviewer's. A state that a change has overtaken is dropped. */
  async poll() {
    const about = () => `${this.changes} ${this.withOthers}`;
    const asked = about();
    try {
      const query = { others: Number(this.withOthers), case: this.inView, version: asked === this.known.about ? this.known.version : "" };
      /** @type {ServerState} */ const state = await requestJson("state", { query });
      this.reviewer ||= state.reviewer;
      if (state.reviewer !== this.reviewer) {
        throw new Error(`The server now runs for ${state.reviewer}. Start it for ${this.reviewer}, or reload the page.`);
      }
      if (state.version !== query.version && asked === about() && !this.jobs.length) {
        this.known = { version: state.version, about: asked };
        this.writing = Object.values(state.cases).some(({ saved }) => !saved);
        this.hasProblems = state.problems.length > 0;
        this.emit("state", state);
      }
      if (!this.jobs.length) this.setTrouble("");
      return true;
    } catch (error) {
      this.setTrouble(messageOf(error));
      return false;
    }
  }

  /** Other reviewers' verdicts leave the server only when they are wanted. @param {boolean} wanted */
  askForOthers(wanted) {
    this.withOthers = wanted;
    this.poll();
  }

  /** @param {string} trouble */
  setTrouble(trouble) {
    const isBack = this.trouble && !trouble;
    this.trouble = trouble;
    this.emit("status");
    if (isBack) this.emit("back");
  }

  /** Keys sort by time, so the order survives a reload. */
  newKey() {
    const random = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
    return `${Date.now()}-${String(this.changes).padStart(8, "0")}-${random}`;
  }

  /** @param {string} path @param {Job["body"]} body */
  send(path, body, key = this.newKey()) {
    /** @type {Job} */ const job = { key, path, body };
    job.stored = this.outbox.set(key, job);
    this.jobs.push(job);
    this.changes++;
    this.flush();
  }

  /** A note that is still being typed needs only its latest text sent. @param {Job["body"]} body */
  sendNote(body) {
    for (const job of this.refused.filter((each) => each.body.case === body.case && "note" in each.body)) this.giveUp(job);
    const last = this.jobs.length > 1 && this.jobs.at(-1);
    const replaces = last && last.path === "decision" && last.body.case === body.case && !("decision" in last.body);
    this.send("decision", body, replaces ? this.jobs.pop()?.key : undefined);
  }

  async flush() {
    this.emit("status");
    if (this.flushing) return;
    this.flushing = true;
    while (this.jobs.length) {
      if (this.trouble && !(await this.poll())) await pause();
      else await this.deliver(this.jobs[0]);
    }
    this.flushing = false;
    if (this.writing) setTimeout(() => this.poll(), POLL / 2);
    for (const resolve of this.waiters.splice(0)) resolve();
  }

  /** @param {Job} job */
  async deliver(job) {
    try {
      const sentByAnotherTab = job.stored && !this.outbox.get(job.key);
      /** @type {ServerEvents["sent"]["answer"] | null} */
      const answer = sentByAnotherTab ? null : await requestJson(job.path, { body: { ...job.body, reviewer: this.reviewer } });
      this.outbox.remove(job.key);
      this.jobs.shift();
      this.writing ||= !answer?.saved;
      if (answer) this.emit("sent", { job, answer });
    } catch (error) {
      const status = error instanceof HttpError ? error.status : 0;
      if (status === 404) job.tries = (job.tries ?? 0) + 1;
      const isUnlisted = status === 404 && Number(job.tries) < TRIES_WHILE_UNLISTED;
      if (isUnlisted || !REFUSALS.includes(status) || !(await this.poll())) {
        this.setTrouble(messageOf(error));
        return pause();
      }
      this.jobs.shift();
      this.refuse(job, messageOf(error));
    }
    this.changes++;
    this.setTrouble("");
  }

  /** A refused stroke or note is tried again after a reload, until it is given up. @param {Job} job @param {string} why */
  refuse(job, why) {
    if ("decision" in job.body) this.outbox.remove(job.key);
    this.refused.push(job);
    const giveUpAll = () => [...this.refused].forEach((each) => this.giveUp(each));
    banner("refused", `A change to ${job.body.case} was not saved. ${why}`, ["Give it up", giveUpAll]);
    this.emit("refused");
  }

  /** @param {Job} job */
  giveUp(job) {
    this.outbox.remove(job.key);
    this.refused = this.refused.filter((other) => other !== job);
    if (!this.refused.length) banner("refused", "");
    this.emit("status");
  }

  /** Return what `read` gives when no change of this page's is on its way. @template T @param {() => Promise<T>} read */
  async whenIdle(read) {
    for (;;) {
      if (this.jobs.length) await new Promise((resolve) => this.waiters.push(resolve));
      const { changes } = this;
      const result = await read();
      if (changes === this.changes && !this.jobs.length) return result;
    }
  }

  /** @param {string} name @returns {Promise<ServedCase>} */
  describeCase(name) {
    return this.whenIdle(() => requestJson("case", { query: { case: name } }));
  }
}

/** @param {Server} server */
function savingStatus({ jobs, refused, trouble, writing, hasProblems }) {
  if (trouble) return { text: jobs.length ? `${counted(jobs.length, "change")} not saved yet` : "No server", tone: "bad" };
  if (jobs.length) return { text: "Saving…", tone: "" };
  if (refused.length) return { text: `${counted(refused.length, "change")} not saved`, tone: "bad" };
  if (writing) return hasProblems ? { text: "Mask not written yet", tone: "bad" } : { text: "Saving…", tone: "" };
  return { text: "Saved", tone: "good" };
}

/** Say in the page's head whether everything is on disk. @param {Server} server */
export function showSaving(server) {
  const { text, tone } = savingStatus(server);
  Object.assign(byId("saving"), { textContent: text, className: `pill ${tone}` });
  byId("reviewer").textContent = server.reviewer;
  byId("trouble").textContent = server.trouble;
}
