// The list of earlier chats.

import { byId, fromTemplate, setText } from "./text.js";

const MARKS = { paused: "waiting", interrupted: "stopped" };

export const linkTo = (runId) => `#chat=${encodeURIComponent(runId)}`;

export class Chats {
  #service;
  #newest = new Map(); // each chat's newest run
  #items = new Map();
  #cursor = null;
  #hasPaged = false;
  #shownRunId = null;
  #reads = 0;
  #latestRead = 0;

  constructor(service) {
    this.#service = service;
    byId("more-chats").onclick = () => this.#read(this.#cursor).catch(() => {});
  }

  /** Newest first. */
  get all() {
    const time = (run) => Date.parse(run.created_at);
    return [...this.#newest.values()].sort((a, b) => time(b) - time(a));
  }

  newestOf(chatId) {
    return this.#newest.get(chatId)?.run_id;
  }

  refresh() {
    return this.#read(null);
  }

  markShown(runId) {
    this.#shownRunId = runId;
    this.#draw();
  }

  async #read(cursor) {
    const query = new URLSearchParams({ limit: 100, ...(cursor && { cursor }) });
    const read = ++this.#reads;
    const { runs, next } = await this.#service.get(`runs?${query}`);
    if (!cursor && read < this.#latestRead) return; // it was overtaken
    if (!cursor) this.#latestRead = read;
    if (!cursor && !next) this.#newest.clear(); // this is all that the service has
    this.#hasPaged ||= Boolean(cursor);
    if (cursor || !this.#hasPaged) this.#cursor = next;
    for (const run of runs.toReversed()) {
      const known = this.#newest.get(run.chat_id);
      const isOlder = known && Date.parse(run.created_at) < Date.parse(known.created_at);
      if (!isOlder) this.#newest.set(run.chat_id, run);
    }
    this.#draw();
  }

  #draw() {
    const list = byId("chats");
    const runs = this.all;
    for (const [place, run] of runs.entries()) {
      if (!this.#items.has(run.chat_id)) this.#items.set(run.chat_id, fromTemplate("chat-link"));
      const item = this.#items.get(run.chat_id);
      const link = item.querySelector("a");
      link.href = linkTo(run.run_id);
      link.ariaCurrent = run.run_id === this.#shownRunId ? "page" : null;
      setText(item.querySelector(".title"), run.title || "Untitled");
      setText(item.querySelector(".mark"), MARKS[run.status] ?? "");
      if (list.children[place] !== item) list.insertBefore(item, list.children[place] ?? null);
    }
    while (list.children.length > runs.length) list.lastChild.remove();
    byId("more-chats").hidden = !this.#cursor;
    const waiting = runs.find((run) => run.status === "paused");
    byId("waiting-chat").href = linkTo(waiting?.run_id ?? "");
    setText(byId("waiting-chat"), waiting ? `A write still waits in “${waiting.title}”` : "");
  }
}
