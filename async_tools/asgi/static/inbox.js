// The writes that wait for this user's decision, whoever asked for them.

import { Approval } from "./approval.js";
import { announce, byId, count, setText, visible } from "./text.js";
import { persist } from "./waiting.js";
import { describeWrite } from "./writes.js";

const MOST_SHOWN = 100;

export class Inbox {
  /** How many wait that are not the user's own. */
  fromOthers = 0;
  #service;
  #me;
  #entries = new Map();

  constructor(service, me) {
    this.#service = service;
    this.#me = me;
  }

  /** While it is open no card leaves, so none slides under the pointer. */
  clearDecided() {
    for (const [id, { card, state }] of this.#entries) {
      if (state !== "closed") continue;
      card.element.remove();
      this.#entries.delete(id);
    }
  }

  /** Out of sight, the first page is enough for the count. */
  async refresh() {
    const known = [...this.#entries]; // an answer says nothing of what came after its request
    const waiting = new Map();
    let cursor = null;
    do {
      const query = new URLSearchParams({ limit: MOST_SHOWN, ...(cursor && { cursor }) });
      const { approvals, next } = await this.#service.get(`approvals?${query}`);
      for (const request of approvals) waiting.set(request.id, request);
      cursor = next;
    } while (cursor && waiting.size < MOST_SHOWN && !byId("inbox").hidden);
    for (const request of waiting.values()) if (!this.#entries.has(request.id)) this.#add(request);
    for (const [id, entry] of known) {
      if (entry.state === "open" && !waiting.has(id) && !cursor) {
        this.#close(entry, "No longer waiting: it was decided or withdrawn, or it lapsed.");
      }
    }
    this.#drawCount();
  }

  #add(request) {
    const onDecide = (decision) => this.#decide(entry, decision);
    const card = new Approval(request, { onDecide, canEdit: this.#me.edits, asksReason: true });
    const who = request.owner === this.#me.user ? "You" : visible(request.owner);
    const format = { dateStyle: "medium", timeStyle: "short" };
    const heading = `${who} asked, ${new Date(request.requested_at).toLocaleString([], format)}`;
    const entry = { request, card, heading, state: "open" };
    card.show({ heading });
    this.#entries.set(request.id, entry);
    byId("requests").append(card.element);
  }

  async #decide(entry, decision) {
    const { card, request, heading } = entry;
    const path = `approvals/${encodeURIComponent(request.id)}`;
    entry.state = "sending";
    card.show({ heading: "Sending your decision…", isOpen: false });
    try {
      const send = () => this.#service.post(path, { decision });
      this.#report(entry, await persist(send, this.#service.signal));
    } catch (problem) {
      if (this.#service.signal.aborted) return;
      if (problem.body.approval) {
        this.#report(entry, problem.body.approval, "Decided already. ");
      } else if (problem.status === 404) {
        this.#close(entry, "The service no longer has this request.");
      } else {
        entry.state = "open";
        card.show({ heading, problem: `That failed: ${problem.message}` });
      }
    }
    this.#drawCount();
  }

  #report(entry, answer, preface = "") {
    const { tone, verdict, why } = describeWrite(answer);
    const decided = answer.approved ? "Approved" : "Denied";
    const by = answer.by ? `${decided} by ${visible(answer.by)}.` : "It lapsed or was withdrawn.";
    const outcome = answer.approved ? `${verdict}. ${why}` : "Nothing was changed.";
    this.#close(entry, `${preface}${by} ${outcome}`, tone);
    announce(`${preface}${by} ${outcome}`);
  }

  #close(entry, words, tone = "quiet") {
    entry.state = "closed";
    entry.card.show({ heading: `${entry.heading} · ${words}`, isOpen: false, tone });
  }

  #drawCount() {
    const open = [...this.#entries.values()].filter(({ state }) => state !== "closed");
    this.fromOthers = open.filter(({ request }) => request.owner !== this.#me.user).length;
    const words = `${count(open.length, "write")} ${open.length > 1 ? "wait" : "waits"}`;
    const summary = `${open.length ? words : "Nothing waits"} for your decision.`;
    setText(byId("inbox-summary"), summary);
    setText(byId("waiting-inbox"), this.fromOthers ? summary : "");
    for (const badge of document.querySelectorAll(".count")) setText(badge, `${open.length || ""}`);
  }
}
