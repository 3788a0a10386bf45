// A signed-in user's page. The address says what is shown: #new, #chat=ID or #inbox.

import { Chat } from "./chat.js";
import { Chats, linkTo } from "./chats.js";
import { Inbox } from "./inbox.js";
import * as scroll from "./scroll.js";
import { isReachable, path } from "./service.js";
import { byId, setText } from "./text.js";
import { pause } from "./waiting.js";

const INBOX_SECONDS = 3;
const ELSEWHERE_SECONDS = 15;

export function showView(id) {
  for (const view of document.querySelectorAll(".view")) view.hidden = view.id !== id;
  byId("menu").togglePopover(false);
}

export class Workspace {
  #service;
  #me;
  #composer;
  #chats;
  #inbox;
  #view = new AbortController();
  #timer = null;

  constructor(service, me, composer) {
    this.#service = service;
    this.#me = me;
    this.#composer = composer;
    this.#chats = new Chats(service, (wasShown) => wasShown && this.go("#new"));
    this.#inbox = new Inbox(service, me);
    byId("history").hidden = byId("open-inbox").hidden = !me.journal;
    byId("promise").textContent = me.journal
      ? "Reads run side by side. A write that needs approval waits for a yes."
      : "This service has no journal, so each question stands alone and no chat is kept.";
  }

  /** With no address to go by, it opens what waits. */
  async open() {
    if (!location.hash) await this.#refresh();
    if (this.#service.signal.aborted) return;
    if (!location.hash) {
      const [latest] = this.#chats.all;
      const isUnfinished = ["paused", "running"].includes(latest?.status);
      if (isUnfinished) history.replaceState(null, "", linkTo(latest.chat_id));
      else if (this.#inbox.fromOthers) history.replaceState(null, "", "#inbox");
    }
    this.route();
  }

  /** Gives the address a place in the history, unless it has one. */
  go(hash) {
    if (hash !== location.hash) history.pushState(null, "", hash);
    this.route();
  }

  route() {
    this.#view.abort();
    this.#view = new AbortController();
    const view = AbortSignal.any([this.#view.signal, this.#service.signal]);
    const address = new URLSearchParams(this.#me.journal ? location.hash.slice(1) : "");
    const isInbox = address.has("inbox");
    setText(byId("trouble"), "");
    showView(isInbox ? "inbox" : "chat");
    byId("open-inbox").ariaCurrent = isInbox ? "page" : null;
    this.#chats.markShown(null);
    scroll.toTop();
    if (isInbox) {
      this.#inbox.clearDecided();
      byId("inbox-title").focus();
    } else {
      this.#showChat(address.get("chat"), view);
    }
    this.#keepFresh(isInbox ? INBOX_SECONDS : ELSEWHERE_SECONDS, view);
  }

  async #showChat(id, view) {
    const context = { service: this.#service, me: this.#me, view };
    const chat = new Chat(context, {
      onChange: () => {
        this.#composer.draw();
        if (!chat.isKept) return;
        if (id !== chat.id) history.replaceState(null, "", linkTo(chat.id)); // a new chat's address
        id = chat.id;
        this.#chats.markShown(chat.id);
      },
      onNews: () => this.#refreshSoon(),
      onUnsent: (why) => this.#composer.takeBack(why),
      onRestart: (question) => {
        this.go("#new");
        this.#composer.ask(question);
      },
    });
    this.#composer.attach(chat);
    this.#composer.focus();
    if (id) await chat.load(id).catch((problem) => this.#failToShow(id, problem, view));
  }

  async #failToShow(id, problem, view) {
    const isGone = problem.code === "unknown_chat";
    // An older version of the page put a run's id in the address.
    const run = isGone && (await this.#service.get(path`runs/${id}`).catch(() => null));
    if (view.aborted) return;
    const isElsewhere = run && run.chat_id !== id;
    if (isGone) history.replaceState(null, "", isElsewhere ? linkTo(run.chat_id) : "#new");
    if (isElsewhere) return this.route();
    const words = isGone ? "the service no longer has it" : problem.message;
    const risk = "This is a new one, so asking again may repeat a write.";
    setText(byId("trouble"), `That chat cannot be shown: ${words}. ${risk}`);
  }

  async #keepFresh(seconds, view) {
    while (!view.aborted) {
      if (!document.hidden) await this.#refresh();
      await pause(isReachable() ? seconds : INBOX_SECONDS, view);
    }
  }

  /** Changes come in bursts, and one look serves them all. */
  #refreshSoon() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#refresh(), 100);
  }

  async #refresh() {
    if (this.#me.journal) await Promise.all([this.#chats.refresh(), this.#inbox.refresh()]);
    else if (!isReachable()) await this.#service.get("me").catch(() => {});
  }
}
