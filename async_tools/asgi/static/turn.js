// One question: its timeline, its answer, and the approvals that it asks for.

import { post } from "./service.js";
import { fromTemplate, showJson } from "./text.js";
import { Timeline } from "./timeline.js";

export class Turn {
  element = fromTemplate("turn");
  #find = (selector) => this.element.querySelector(selector);
  #timeline = new Timeline(this.#find(".timeline"));
  #send;

  /** `send(turn, request)` has the page play a further request of this turn. */
  constructor(question, send) {
    this.#find(".question").textContent = question;
    this.#send = send;
  }

  /** Resolves to the result, or to null if there is none. */
  async play(request, signal) {
    let result = null;
    let problem = "The connection was lost.";
    this.#find(".approvals").replaceChildren();
    this.#end("", null);
    this.#timeline.begin();
    try {
      for await (const [name, data] of post(request, signal)) {
        if (name === "result") result = data;
        else if (name === "error") problem = `That failed: ${data.error.message}.`;
        else this.#showEvent(name, data);
      }
    } catch {
      if (signal.aborted) problem = "Stopped. A write that had started still finishes.";
    }
    this.#timeline.end(result?.calls);
    if (result) this.#showResult(result);
    else this.#end(problem, request);
    return result;
  }

  /** What a screen reader says when a request has ended. */
  get summary() {
    const parts = this.element.querySelectorAll(".answer, .approval p, .problem");
    return [...parts].map((part) => part.textContent).join(" ");
  }

  #showEvent(name, event) {
    this.#timeline.add(name, event);
    if (name === "round_started") this.#find(".answer").replaceChildren();
    if (name === "text_delta") this.#find(".answer").append(event.text);
  }

  #showResult(result) {
    this.#find(".answer").textContent = result.text;
    if (result.status === "paused") {
      this.#askForApproval(result);
    } else if (result.status !== "completed") {
      this.#end(`The run ended as ${result.status}${result.reason ? `: ${result.reason}` : ""}.`);
    }
  }

  #askForApproval({ run_id, pending }) {
    const decisions = {};
    for (const call of pending) {
      const card = fromTemplate("approval");
      const signature = `${call.name} ${showJson(call.arguments)}`;
      card.querySelector("code").textContent = signature;
      card.setAttribute("aria-label", `Approve or deny ${signature}`);
      const decide = (approved) => {
        decisions[call.id] = approved;
        card.querySelector("b").textContent = approved ? "Approved" : "Denied";
        card.classList.add("decided");
        for (const button of card.querySelectorAll("button")) button.remove();
        // No write starts until all are decided, so the decisions go together.
        const undecided = this.#find(".approval:not(.decided)");
        if (undecided) undecided.focus();
        else this.#send(this, { path: `runs/${run_id}/resume`, body: { decisions } });
      };
      card.querySelector(".approve").onclick = () => decide(true);
      card.querySelector(".deny").onclick = () => decide(false);
      this.#find(".approvals").append(card);
    }
  }

  /** Repeating a request is safe: the service continues the run, and repeats no write. */
  #end(problem, request) {
    this.#find(".problem").textContent = problem;
    this.#find(".retry").hidden = !request;
    this.#find(".retry").onclick = () => this.#send(this, request);
  }
}
