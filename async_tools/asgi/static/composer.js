// The question box and the examples.

import * as memory from "./memory.js";
import { byId, fromTemplate } from "./text.js";

const box = byId("question");

export class Composer {
  #chat = null;

  constructor(examples) {
    for (const [label, question] of examples) {
      const example = fromTemplate("example");
      example.querySelector("b").textContent = label;
      example.querySelector("span").textContent = question;
      example.querySelector("button").onclick = () => this.ask(question);
      byId("examples").append(example);
    }
    byId("ask").onsubmit = (event) => {
      event.preventDefault();
      if (!this.ask(box.value.trim())) return;
      box.value = "";
      memory.draft.set("");
    };
    byId("stop").onclick = () => {
      this.#chat.last.stop();
      this.focus();
    };
    box.oninput = () => memory.draft.set(box.value);
    box.onkeydown = (event) => {
      const isComposing = event.isComposing || event.keyCode === 229; // Enter picks a candidate
      if (event.key !== "Enter" || event.shiftKey || isComposing) return;
      event.preventDefault();
      byId("ask").requestSubmit();
    };
  }

  attach(chat) {
    this.#chat = chat;
    box.value = memory.draft.get();
    this.draw();
  }

  /** A question that the service has not taken is back in the box after signing in again. */
  keepUnsent() {
    const last = this.#chat?.last;
    if (last?.isPlaying && !last.id && !box.value) memory.draft.set(last.question);
    this.#chat = null;
    box.value = "";
  }

  /** Whether the question was taken. */
  ask(question) {
    if (!question || this.#isBusy) return false;
    if (this.#isPaused) {
      byId("ask-problem").textContent =
        "This chat goes on once the write above is decided or withdrawn. Or start a new chat.";
      return false;
    }
    this.focus();
    byId("trouble").textContent = "";
    this.#chat.ask(question);
    return true;
  }

  focus() {
    // On a phone it would raise the keyboard over the answer.
    if (!matchMedia("(pointer: coarse)").matches) box.focus({ preventScroll: true });
  }

  draw() {
    const isPlaying = Boolean(this.#chat.last?.isPlaying);
    if (document.activeElement === byId(isPlaying ? "send" : "stop")) this.focus();
    byId("chat").classList.toggle("begun", Boolean(this.#chat.last) || this.#chat.isLoading);
    byId("stop").hidden = !isPlaying;
    byId("send").hidden = isPlaying;
    byId("send").disabled = this.#chat.isLoading;
    if (!this.#isPaused) byId("ask-problem").textContent = "";
    for (const example of byId("examples").querySelectorAll("button")) {
      example.disabled = this.#isBusy || this.#isPaused;
    }
  }

  get #isBusy() {
    return this.#chat.isLoading || Boolean(this.#chat.last?.isPlaying);
  }

  get #isPaused() {
    const { head } = this.#chat;
    return head?.result?.status === "paused" && head.problem?.code !== "unknown_run";
  }
}
