// The list of earlier chats.

import { confirmed } from "./confirm.js";
import { path } from "./service.js";
import { announce, byId, fromTemplate, setText } from "./text.js";

const CHATS_AT_ONCE = 50;
const MARKS = { running: "running", interrupted: "cut off" };
const REFUSALS = {
  busy: "it is answering a question. Stop that first",
  unfinished: "it has a job under way, or a write whose outcome is unknown",
};

export const linkTo = (chatId) => `#chat=${encodeURIComponent(chatId)}`;

export class Chats {
  /** The most recently used first. */
  all = [];
  #service;
  #onDeleted;
  #items = new Map();
  #pages = 1;
  #shownId = null;
  #readAt = 0;

  constructor(service, onDeleted) {
    this.#service = service;
    this.#onDeleted = onDeleted;
    byId("more-chats").hidden = true;
    byId("more-chats").onclick = () => {
      this.#pages++;
      this.refresh();
    };
  }

  /** A failure leaves the list as it was, until the next time. */
  async refresh() {
    const askedAt = performance.now();
    const chats = new Map();
    let page = {};
    for (let pages = 0; pages < this.#pages && page.next !== null; pages++) {
      const query = new URLSearchParams({ limit: CHATS_AT_ONCE, cursor: page.next ?? "" });
      page = await this.#service.get(`chats?${query}`).catch(() => null);
      if (!page) return;
      for (const chat of page.chats) chats.set(chat.chat_id, chat);
    }
    if (askedAt < this.#readAt) return; // it was overtaken
    this.#readAt = askedAt;
    this.all = [...chats.values()];
    byId("more-chats").hidden = !page.next;
    this.#draw();
  }

  markShown(chatId) {
    this.#shownId = chatId;
    this.#draw();
  }

  async #delete({ chat_id: id, waiting }, title) {
    const more = waiting ? " What waits in it for a decision or an answer is withdrawn." : "";
    const warning = `Delete “${title}” for good?${more} What its writes did stays done.`;
    if (!(await confirmed(warning, "Delete"))) return;
    const problem = await this.#service.delete(path`chats/${id}`).catch((problem) => problem);
    if (problem && problem.code !== "unknown_chat") {
      const why = REFUSALS[problem.code] ?? problem.message;
      return setText(byId("trouble"), `“${title}” was not deleted: ${why}.`);
    }
    this.#onDeleted(id === this.#shownId);
    announce(`“${title}” was deleted.`);
    await this.refresh();
  }

  #draw() {
    const list = byId("chats");
    for (const [place, chat] of this.all.entries()) {
      if (!this.#items.has(chat.chat_id)) this.#items.set(chat.chat_id, fromTemplate("chat-link"));
      const item = this.#items.get(chat.chat_id);
      const [link, remove] = item.children;
      const title = chat.title || "Untitled";
      link.href = linkTo(chat.chat_id);
      link.ariaCurrent = chat.chat_id === this.#shownId ? "page" : null;
      remove.ariaLabel = `Delete “${title}”`;
      remove.onclick = () => this.#delete(chat, title);
      setText(item.querySelector(".title"), title);
      setText(item.querySelector(".mark"), chat.waiting ? "waiting" : (MARKS[chat.status] ?? ""));
      if (list.children[place] !== item) list.insertBefore(item, list.children[place] ?? null);
    }
    while (list.children.length > this.all.length) list.lastChild.remove();
    const waiting = this.all.find((chat) => chat.waiting);
    byId("waiting-chat").href = linkTo(waiting?.chat_id ?? "");
    setText(byId("waiting-chat"), waiting ? `Something still waits in “${waiting.title}”` : "");
  }
}
