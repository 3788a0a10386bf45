// Draws one run: its question, timeline and answer, its writes, and the calls that wait.

import { Approval, Form } from "./cards.js";
import { confirmed } from "./confirm.js";
import { endingOf } from "./ending.js";
import { Markdown } from "./markdown.js";
import { drawMessage } from "./messages.js";
import { fromTemplate, setChildren, setText } from "./text.js";
import { Timeline } from "./timeline.js";
import { drawWrite, writesOf } from "./writes.js";

const OFFERS = {
  again: "Ask again",
  retry: "Try again",
  continue: "Continue",
  end: "Stop waiting",
};
const SKIPPED = { error: "The user chose not to answer." };

export class Turn {
  element = fromTemplate("turn");
  /** Only a chat's last question can be asked again. */
  isLast = true;
  #find = (selector) => this.element.querySelector(selector);
  #cards = new Map();
  #answer = new Markdown(this.#find(".answer"));
  #timeline;
  #askAgain;

  constructor(run, askAgain) {
    this.run = run;
    this.#askAgain = askAgain;
    this.#timeline = new Timeline(this.#find(".timeline"), run.trace);
  }

  draw() {
    if (!this.element.isConnected) return;
    const { trace, question, told } = this.run;
    const hadFocus = this.element.contains(document.activeElement);
    setText(this.#find(".question"), question);
    this.#timeline.draw();
    setChildren(this.#find(".messages"), told.filter(({ round }) => !round).map(drawMessage));
    this.#answer.show(trace.textsWith(told.filter(({ round }) => round)), trace.isLive);
    setText(this.#find(".reasoning p"), trace.reasoning);
    this.#find(".reasoning").hidden = !trace.reasoning;
    setChildren(this.#find(".writes"), writesOf(this.run).map(drawWrite));
    this.#drawCards();
    this.#drawEnding();
    if (hadFocus && !this.element.contains(document.activeElement)) {
      this.element.focus({ preventScroll: true });
    }
  }

  /** What a screen reader says when the run has come to rest. */
  get summary() {
    const parts = this.element.querySelectorAll(".answer > *, .write, .heading, .name, .note");
    return [...parts].map((part) => part.textContent).join(" ");
  }

  /** The card takes the focus, not its button, so that a stray Enter decides nothing. */
  focusCard() {
    const request = this.run.pending.find((each) => each.may_decide);
    this.#cards.get(request?.id)?.element.focus({ preventScroll: true });
  }

  #drawCards() {
    const { run } = this;
    const requests = run.pending.filter(({ kind }) => kind !== "later");
    for (const [id, card] of this.#cards) {
      if (requests.some((request) => request.id === id)) continue;
      card.element.remove();
      this.#cards.delete(id);
    }
    for (const request of requests) {
      if (!this.#cards.has(request.id)) this.#addCard(request);
      const isSending = run.deciding === request.id;
      this.#cards.get(request.id).show({
        heading: isSending ? "Sending…" : headingOf(request),
        isOpen: !isSending,
        isHeld: run.isStreaming,
      });
    }
  }

  #addCard(request) {
    const isForm = request.kind === "client";
    const decide = async (decision) => {
      const refusal = await this.run.decide(request.id, decision);
      if (refusal) card.complain(`Not accepted: ${refusal.message}`);
    };
    const card = new (isForm ? Form : Approval)(request, {
      onDecide: request.may_decide && decide,
      onWithdraw: () => decide(isForm ? SKIPPED : { withdraw: true }),
      canEdit: this.run.me.edits,
    });
    this.#cards.set(request.id, card);
    this.#find(".cards").append(card.element);
  }

  #drawEnding() {
    const { note, tone = "quiet", offer } = endingOf(this.run);
    const button = this.#find(".ending button");
    this.#find(".ending").hidden = !note;
    this.#find(".ending").dataset.tone = tone;
    setText(this.#find(".note"), note);
    setText(button, OFFERS[offer] ?? "");
    button.hidden = !offer || (offer === "again" && !this.isLast);
    button.onclick = () => this.#take(offer);
  }

  async #take(offer) {
    this.element.focus({ preventScroll: true });
    if (offer === "again") return this.#askAgain();
    if (offer !== "end") return this.run.resume();
    const warning = "The job cannot be called back. It may still happen, and this turn ends here.";
    if (await confirmed(warning, OFFERS.end)) this.run.stop();
  }
}

function headingOf({ kind, may_decide }) {
  if (kind === "client") return "This waits for your answer";
  return `This write waits for ${may_decide ? "your" : "someone else's"} approval`;
}
