// The question box and the examples.

import { isPlainEnter } from "./fields.js";
import * as memory from "./memory.js";
import { byId, fromTemplate } from "./text.js";

const PAUSED = "This chat goes on once what waits above is settled. Or start a new chat.";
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
      const question = box.value.trim();
      if (!this.#mayAsk(question)) return;
      this.#fill(""); // first, since a question that is refused comes straight back
      this.ask(question);
    };
    byId("stop").onclick = () => {
      this.#chat.last.stop();
      this.focus();
    };
    box.oninput = () => memory.draft.set(box.value);
    box.onkeydown = (event) => {
      if (!isPlainEnter(event)) return;
      event.preventDefault();
      byId("ask").requestSubmit();
    };
  }

  attach(chat) {
    this.#chat = chat;
    box.value = memory.draft.get();
    byId("ask-problem").textContent = "";
    this.draw();
  }

  detach() {
    this.#chat = null;
    box.value = "";
  }

  /** Puts a question that the service has not taken back in the box, before what is typed there. */
  takeBack(why = "") {
    this.#fill([memory.unsent.get(), memory.draft.get()].filter(Boolean).join("\n"));
    memory.unsent.set("");
    byId("ask-problem").textContent = why;
  }

  ask(question) {
    if (!this.#mayAsk(question)) return;
    this.focus();
    byId("trouble").textContent = byId("ask-problem").textContent = "";
    this.#chat.ask(question);
  }

  focus() {
    // On a phone it would raise the keyboard over the answer.
    if (!matchMedia("(pointer: coarse)").matches) box.focus({ preventScroll: true });
  }

  draw() {
    const { last, isLoading } = this.#chat;
    const canStop = Boolean(last?.isUnderWay && !last.stopping);
    if (document.activeElement === byId(canStop ? "send" : "stop")) this.focus();
    byId("chat").classList.toggle("begun", Boolean(last) || isLoading);
    byId("stop").hidden = !canStop;
    byId("send").hidden = canStop;
    byId("send").disabled = this.#isBusy;
    if (!this.#isPaused && byId("ask-problem").textContent === PAUSED) {
      byId("ask-problem").textContent = "";
    }
    for (const example of byId("examples").querySelectorAll("button")) {
      example.disabled = this.#isBusy || this.#isPaused;
    }
  }

  #fill(text) {
    box.value = text;
    memory.draft.set(text);
  }

  #mayAsk(question) {
    if (!question || this.#isBusy) return false;
    if (this.#isPaused) byId("ask-problem").textContent = PAUSED;
    return !this.#isPaused;
  }

  get #isBusy() {
    return this.#chat.isLoading || Boolean(this.#chat.last?.isUnderWay);
  }

  get #isPaused() {
    const { last } = this.#chat;
    return last?.result?.status === "paused" && last.pending.length > 0;
  }
}
