// A signed-in user's page. The address says what is shown: #new, #chat=RUN_ID or #inbox.

import { Chat } from "./chat.js";
import { Chats, linkTo } from "./chats.js";
import { Inbox } from "./inbox.js";
import * as scroll from "./scroll.js";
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

  constructor(service, me, composer) {
    this.#service = service;
    this.#me = me;
    this.#composer = composer;
    this.#chats = new Chats(service);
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
      if (isUnfinished) history.replaceState(null, "", linkTo(latest.run_id));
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

  async #showChat(runId, view) {
    let listed = runId;
    const onChange = () => {
      this.#composer.draw();
      if (!(chat.head && this.#me.journal)) return;
      history.replaceState(null, "", linkTo(chat.head.id));
      this.#chats.markShown(chat.head.id);
      if (!(chat.last.isPlaying && listed === chat.head.id)) this.#refresh();
      listed = chat.head.id;
    };
    const onRestart = (question) => {
      this.go("#new");
      this.#composer.ask(question);
    };
    const chat = new Chat({ service: this.#service, me: this.#me, view }, { onChange, onRestart });
    this.#composer.attach(chat);
    this.#composer.focus();
    if (!runId) return;
    try {
      await chat.load(runId, async (chatId) => {
        await this.#refresh();
        return this.#chats.newestOf(chatId);
      });
    } catch (problem) {
      if (view.aborted) return;
      const isGone = problem.code === "unknown_run";
      if (isGone) history.replaceState(null, "", "#new");
      const words = isGone ? "the service no longer has it" : problem.message;
      setText(byId("trouble"), `That chat cannot be shown: ${words}. This is a new one.`);
    }
  }

  async #keepFresh(seconds, view) {
    while (!view.aborted) {
      if (!document.hidden) await this.#refresh();
      await pause(seconds, view);
    }
  }

  /** A failure leaves the lists as they were, until the next time. */
  async #refresh() {
    if (this.#me.journal) await Promise.allSettled([this.#chats.refresh(), this.#inbox.refresh()]);
  }
}
