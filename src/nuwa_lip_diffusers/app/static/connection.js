// The line to the server. Commands wait in an outbox and are sent in order, each until it is answered.
// The server does a command once however often it arrives, so a lost connection only delays things.

import { recall, remember } from "./storage.js";

const NO_SESSION = { moment: -Infinity, step: null, run: null, notice: null, canUndo: false, canRedo: false };
const RETRY_MS = 500;
const POLL_MS = 100;
const HEARTBEAT_MS = 30_000;
const PROXY_FAILURES = [502, 503, 504];
const ENDED =
  "This session has ended: the server was restarted, or the tab was closed or unused for too long. " +
  "Open a photo to start again.";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const opensPhoto = (command) => ["upload", "example"].includes(command.do);

export class Connection {
  state = NO_SESSION;
  outbox = recall("outbox", []);
  isOffline = false;
  #session = recall("session", null);
  #noticeSeen = recall("notice", null);
  #isSending = false;
  #isWatching = false;

  /** `changed()` is called whenever there is something new to show, and `tell(text)` with each message. */
  constructor(changed, tell) {
    Object.assign(this, { changed, tell });
  }

  start() {
    addEventListener("pagehide", () => this.#session && navigator.sendBeacon(this.url("/closed")));
    document.addEventListener("visibilitychange", () => document.hidden || this.watch());
    setInterval(() => this.watch(), HEARTBEAT_MS);
    this.watch();
    this.#drain();
  }

  url(path = "", query = {}) {
    return `sessions/${this.#session}${path}?${new URLSearchParams(query)}`;
  }

  send(command) {
    this.outbox.push(Object.assign(command, { id: newId() }));
    this.#store();
    this.#drain();
  }

  isWaitingFor(...kinds) {
    return this.outbox.some((command) => kinds.includes(command.do));
  }

  /** As it will be once the outbox is empty. */
  get isFilling() {
    const last = this.outbox.findLast((command) => ["fill", "cancel"].includes(command.do));
    return last ? last.do === "fill" : Boolean(this.state.run);
  }

  /** Ask for the state, and keep asking while the server is at work. */
  async watch() {
    if (this.#isWatching) return;
    this.#isWatching = true;
    while (this.#session) {
      const session = this.#session;
      this.#receive(await this.fetch(this.url()), session);
      if (!this.state.run && !this.isWaitingFor("select")) break;
      await sleep(this.state.run ? POLL_MS : RETRY_MS);
    }
    this.#isWatching = false;
  }

  /** Try until the whole answer is in. Its body is parsed JSON or a blob. */
  async fetch(url, options) {
    for (;;) {
      try {
        const response = await fetch(url, options);
        if (!PROXY_FAILURES.includes(response.status)) {
          const isJson = response.headers.get("Content-Type") === "application/json";
          const body = await (isJson ? response.json() : response.blob());
          this.#setOffline(false);
          return { status: response.status, headers: response.headers, body, isJson };
        }
      } catch {
        // the connection is down
      }
      this.#setOffline(true);
      await sleep(RETRY_MS);
    }
  }

  async #drain() {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.outbox.length) {
      const [command] = this.outbox;
      if (!this.#session) {
        const answer = await this.fetch("sessions", { method: "POST" });
        this.#session = answer.isJson ? answer.body : null;
        this.#store();
      }
      const [session, answering] = [this.#session, this.#deliver(command)];
      if (command.do === "select") setTimeout(() => this.isWaitingFor("select") && this.watch(), RETRY_MS);
      const answer = await answering;
      if (answer.status !== 410 || !session) this.outbox = this.outbox.filter((other) => other !== command);
      this.#receive(answer, session);
      this.#store();
      if (this.state.run) this.watch();
    }
    this.#isSending = false;
  }

  async #deliver(command) {
    if (command.do === "upload") {
      return this.fetch(this.url("/photo", { id: command.id, name: command.name }), { method: "POST", body: command.file });
    }
    if (command.do === "download") {
      const answer = await this.fetch(this.url("/photo", { format: command.format }));
      if (answer.status === 200) save(answer);
      return answer;
    }
    return this.fetch(this.url("/commands"), { method: "POST", body: JSON.stringify(command) });
  }

  #receive({ status, body, isJson }, session) {
    if (session !== this.#session) return;
    if (status === 410) return this.#end();
    if (!isJson && status !== 200) this.tell(`The server refused that (status ${status}).`);
    if (!isJson || body.moment < this.state.moment) return;
    this.state = body;
    if (body.notice && body.notice.id !== this.#noticeSeen) {
      remember("notice", (this.#noticeSeen = body.notice.id));
      this.tell(body.notice.text);
    }
    this.changed();
  }

  #end() {
    const fresh = this.outbox.findIndex(opensPhoto);
    this.outbox = fresh < 0 ? [] : this.outbox.slice(fresh);
    [this.#session, this.state] = [null, NO_SESSION];
    this.#store();
    this.tell(ENDED);
  }

  #store() {
    remember("session", this.#session);
    remember("outbox", this.outbox.filter((command) => !["upload", "download"].includes(command.do)));
    this.changed();
  }

  #setOffline(isOffline) {
    if (isOffline === this.isOffline) return;
    this.isOffline = isOffline;
    this.changed();
  }
}

function save({ headers, body }) {
  const [, name] = headers.get("Content-Disposition").match(/filename\*?=(?:utf-8''|")([^"]*)/);
  const href = URL.createObjectURL(body);
  Object.assign(document.createElement("a"), { href, download: decodeURIComponent(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
