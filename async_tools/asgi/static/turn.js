// Draws one run: its question, timeline and answer, its writes, and those that wait.

import { Approval } from "./approval.js";
import { endingOf } from "./ending.js";
import { fromTemplate, setText } from "./text.js";
import { Timeline } from "./timeline.js";
import { drawWrite } from "./writes.js";

const OFFERS = { retry: "Try again", continue: "Continue", restart: "Ask in a new chat" };
const UNENDED = ["running", "started", "stopped", "awaiting_approval"];

export class Turn {
  element = fromTemplate("turn");
  /** Only a chat's last question can be asked again. */
  isLast = true;
  #find = (selector) => this.element.querySelector(selector);
  #cards = new Map();
  #timeline;
  #onRestart;

  constructor(run, onRestart) {
    this.run = run;
    this.#onRestart = onRestart;
    this.#timeline = new Timeline(this.#find(".timeline"), run.trace);
    this.#find(".question").textContent = run.question;
  }

  draw() {
    const { text, reasoning } = this.run.trace;
    const hadFocus = this.element.contains(document.activeElement);
    this.#timeline.draw();
    setText(this.#find(".answer"), text);
    setText(this.#find(".reasoning p"), reasoning);
    this.#find(".reasoning").hidden = !reasoning;
    this.#drawWrites();
    this.#drawCards();
    this.#drawEnding();
    if (hadFocus && !this.element.contains(document.activeElement)) {
      this.element.focus({ preventScroll: true });
    }
  }

  /** What a screen reader says when the run has come to rest. */
  get summary() {
    const parts = this.element.querySelectorAll(".answer, .write, .heading, h3, .note");
    return [...parts].map((part) => part.textContent).join(" ");
  }

  get #pending() {
    const { result, problem } = this.run;
    return result && problem?.code !== "unknown_run" ? result.pending : [];
  }

  #drawWrites() {
    const hasCard = (call) => this.#pending.some(({ call_id }) => call_id === call.call_id);
    const isPaused = this.run.result?.status === "paused" && this.#pending.length;
    const writes = [...this.run.trace.calls.values()]
      .filter((call) => call.kind === "write" && !UNENDED.includes(call.status))
      .filter((call) => call.status !== "pending" || (isPaused && !hasCard(call)))
      .map(drawWrite);
    const list = this.#find(".writes");
    if (list.textContent !== writes.map((write) => write.textContent).join("")) {
      list.replaceChildren(...writes);
    }
  }

  #drawCards() {
    const { run } = this;
    for (const [id, card] of this.#cards) {
      if (this.#pending.some((request) => request.id === id)) continue;
      card.element.remove();
      this.#cards.delete(id);
    }
    for (const request of this.#pending) {
      if (!this.#cards.has(request.id)) this.#addCard(request);
      const isDecided = request.id in (run.request?.body?.decisions ?? {});
      const isSending = isDecided && run.isPlaying;
      const waitsFor = request.may_decide ? "your" : "someone else's";
      this.#cards.get(request.id).show({
        heading: isSending ? "Sending your decision…" : `This write waits for ${waitsFor} approval`,
        problem: isDecided && !isSending && run.problem ? `Not decided: ${run.problem.message}` : "",
        isOpen: !isSending,
        isHeld: run.isPlaying,
      });
    }
  }

  #addCard(request) {
    const card = new Approval(request, {
      onDecide: request.may_decide && ((decision) => this.run.decide(request.id, decision)),
      onWithdraw: () => this.run.withdraw(),
      canEdit: this.run.me.edits,
    });
    this.#cards.set(request.id, card);
    this.#find(".approvals").append(card.element);
  }

  #drawEnding() {
    const { note, tone = "quiet", offer } = endingOf(this.run);
    const button = this.#find(".ending button");
    this.#find(".ending").hidden = !note;
    this.#find(".ending").dataset.tone = tone;
    setText(this.#find(".note"), note);
    setText(button, OFFERS[offer] ?? "");
    button.hidden = !(offer && (this.isLast || offer === "continue"));
    button.onclick = () => {
      this.element.focus({ preventScroll: true });
      if (offer === "restart") this.#onRestart(this.run.question);
      else this.run.carryOn();
    };
  }
}
