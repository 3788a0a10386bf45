// The writes that wait for this user's decision, whoever asked for them.

import { Approval } from "./cards.js";
import { isReachable, path } from "./service.js";
import { announce, byId, count, setText, visible } from "./text.js";
import { persist } from "./waiting.js";
import { describeWrite } from "./writes.js";

const MOST_SHOWN = 100;

export class Inbox {
  /** How many wait that are not the user's own. */
  fromOthers = 0;
  #service;
  #me;
  /** Each is "open", "sending", "decided" while its write has not ended, and then "closed". */
  #entries = new Map();
  #hasMore = false;
  #isKnown = false;

  constructor(service, me) {
    this.#service = service;
    this.#me = me;
    addEventListener("reachability", () => this.#drawCount(), { signal: service.signal });
    setText(byId("inbox-summary"), "Looking…");
  }

  /** While it is open no card leaves, so none slides under the pointer. */
  clearDecided() {
    for (const entry of this.#entries.values()) if (entry.state === "closed") this.#remove(entry);
  }

  async refresh() {
    const known = [...this.#entries.values()]; // an answer says nothing of what came after it
    try {
      const waiting = await this.#list();
      for (const request of waiting.values()) this.#add(request);
      for (const entry of known) {
        const hasLeft = entry.state === "open" && !waiting.has(entry.request.id);
        if (hasLeft && byId("inbox").hidden) this.#remove(entry);
        else if (hasLeft || entry.state === "decided") await this.#lookUp(entry);
      }
      this.#isKnown = true;
    } catch {
      this.#isKnown = false;
    }
    if (!this.#service.signal.aborted) this.#drawCount();
  }

  async #list() {
    const waiting = new Map();
    let page = {};
    do {
      const query = new URLSearchParams({ limit: MOST_SHOWN, cursor: page.next ?? "" });
      page = await this.#service.get(`approvals?${query}`);
      for (const request of page.approvals) waiting.set(request.id, request);
    } while (page.next && !page.more);
    this.#hasMore = page.more;
    return waiting;
  }

  #add(request) {
    if (this.#entries.has(request.id)) return;
    const onDecide = (decision) => this.#decide(entry, decision);
    const card = new Approval(request, { onDecide, canEdit: this.#me.edits, asksReason: true });
    const who = request.owner === this.#me.user ? "You" : visible(request.owner);
    const format = { dateStyle: "medium", timeStyle: "short" };
    const heading = `${who} asked, ${new Date(request.requested_at).toLocaleString([], format)}`;
    const entry = { request, card, heading, state: "open", remark: "" };
    card.show({ heading });
    this.#entries.set(request.id, entry);
    byId("requests").append(card.element);
  }

  #remove({ card, request }) {
    card.element.remove();
    this.#entries.delete(request.id);
  }

  /** Finds out what became of a request that has left the list. */
  async #lookUp(entry) {
    const { state } = entry;
    const answer = await this.#service.get(path`approvals/${entry.request.id}`).catch((problem) => {
      if (problem.status !== 404) throw problem;
    });
    if (entry.state !== state) return;
    if (!answer) this.#closeAsGone(entry);
    else if (answer.approved !== null) this.#report(entry, answer, state === "open");
  }

  async #decide(entry, decision) {
    const { card, request, heading } = entry;
    entry.state = "sending";
    card.show({ heading, outcome: "Sending…", isOpen: false });
    try {
      const send = () => this.#service.post(path`approvals/${request.id}`, { decision });
      this.#report(entry, await persist(send, this.#service.signal), false);
    } catch (problem) {
      if (this.#service.signal.aborted) return;
      if (problem.body.approval) {
        this.#report(entry, problem.body.approval, problem.code === "already_decided");
      } else if (problem.status === 404) {
        this.#closeAsGone(entry);
      } else {
        entry.state = "open";
        card.show({ heading });
        card.complain(`Not accepted: ${problem.message}`);
      }
    }
    announce(card.find(".outcome").textContent);
    this.#drawCount();
  }

  /** `isAnothers`: the request was settled by something other than this card. */
  #report(entry, answer, isAnothers) {
    const { card, heading } = entry;
    if (isAnothers && card.isEdited) entry.remark = "Your edit was not used.";
    else if (isAnothers && entry.state === "sending") entry.remark = "Your decision came too late.";
    const { tone, verdict, why } = describeWrite(answer);
    entry.state = tone === "waiting" ? "decided" : "closed";
    card.settle(answer.arguments);
    const outcome = `${entry.remark} ${verdict}. ${why}`.trim();
    card.show({ heading, outcome, isOpen: false, tone });
  }

  #closeAsGone(entry) {
    const outcome = "The service no longer has this request.";
    entry.state = "closed";
    entry.card.show({ heading: entry.heading, outcome, isOpen: false, tone: "quiet" });
  }

  #drawCount() {
    const open = [...this.#entries.values()].filter(({ state }) => /open|sending/.test(state));
    this.fromOthers = open.filter(({ request }) => request.owner !== this.#me.user).length;
    const writes = `${this.#hasMore ? "More than " : ""}${count(open.length, "write")}`;
    const words = open.length
      ? `${writes} ${open.length === 1 ? "waits" : "wait"}`
      : "Nothing waits";
    const summary = `${words} for your decision.`;
    const isKnown = this.#isKnown && isReachable();
    setText(byId("inbox-summary"), isKnown ? summary : "The inbox cannot be read just now.");
    setText(byId("waiting-inbox"), this.fromOthers ? summary : "");
    const badge = open.length ? `${open.length}${this.#hasMore ? "+" : ""}` : "";
    for (const element of document.querySelectorAll(".count")) setText(element, badge);
  }
}
