// One chat: its turns, loaded from the service or asked here.

import { Run } from "./run.js";
import * as scroll from "./scroll.js";
import { runPath } from "./service.js";
import { announce, byId } from "./text.js";
import { Turn } from "./turn.js";
import { persist } from "./waiting.js";

const TURNS_AT_ONCE = 20;

export class Chat {
  isLoading = false;
  #turns = [];
  #context;
  #listeners;

  /** `context` has the `service`, `me`, and `view`, a signal that ends with this chat's showing. */
  constructor(context, listeners) {
    this.#context = context;
    this.#listeners = listeners;
    byId("turns").replaceChildren();
    byId("earlier").hidden = true;
  }

  /** The latest run, whether or not the service has it. */
  get last() {
    return this.#turns.at(-1)?.run;
  }

  /** The latest run that the service has. */
  get head() {
    return this.#turns.findLast(({ run }) => run.id)?.run;
  }

  /** Shows the chat of `runId`, up to the run that `newestOf` knows as its newest. */
  async load(runId, newestOf) {
    this.isLoading = true;
    this.#listeners.onChange();
    try {
      const result = await this.#fetch(runId);
      const newest = (await newestOf(result.chat_id)) ?? runId;
      await this.#prepend(newest === runId ? result : await this.#fetch(newest));
      scroll.toEnd();
      this.#focusCard(this.#turns.at(-1));
    } finally {
      this.isLoading = false;
      if (!this.#context.view.aborted) this.#listeners.onChange();
    }
  }

  ask(question) {
    const previous = this.head;
    const turn = this.#turnFor(question);
    for (const earlier of this.#turns.slice(-1)) {
      earlier.isLast = false;
      earlier.draw();
    }
    this.#turns.push(turn);
    byId("turns").append(turn.element);
    turn.run.start(previous);
    scroll.toEnd();
  }

  #fetch(runId) {
    const { service, view } = this.#context;
    return persist(() => service.get(runPath(runId)), view);
  }

  /** Adds `newest` and the runs before it, above those that are shown. */
  async #prepend(newest) {
    const results = [newest];
    const before = ({ previous_run_id: id }) => id && this.#fetch(id).catch(() => null); // pruned
    let earlier = await before(newest);
    while (earlier && results.push(earlier) < TURNS_AT_ONCE) earlier = await before(earlier);
    earlier &&= await before(earlier);
    if (this.#context.view.aborted) return;
    for (const result of results) {
      const turn = this.#turnFor(questionOf(result));
      turn.isLast = !this.#turns.length;
      this.#turns.unshift(turn);
      byId("turns").prepend(turn.element);
      turn.run.recover(result);
    }
    byId("earlier").hidden = !earlier;
    byId("earlier").onclick = () => {
      this.#turns[0].element.focus({ preventScroll: true });
      byId("earlier").hidden = true;
      this.#prepend(earlier);
    };
  }

  #turnFor(question) {
    const run = new Run(this.#context, question);
    const turn = new Turn(run, this.#listeners.onRestart);
    let wasAt = "";
    run.onChange = () => {
      turn.draw();
      const { id, isPlaying, problem, result } = run;
      const isAt = [id, isPlaying, problem?.code, result?.status, result?.pending.length].join();
      if (isAt === wasAt) return;
      wasAt = isAt;
      if (this.isLoading) return;
      this.#listeners.onChange();
      announce(isPlaying && !problem ? "" : turn.summary);
      if (!isPlaying) this.#focusCard(turn);
    };
    return turn;
  }

  /** The card takes the focus, not its button, so that a stray Enter approves nothing. */
  #focusCard({ element }) {
    const focused = document.activeElement;
    const isIdle = [document.body, element, byId("question")].includes(focused) && !focused.value;
    if (isIdle) element.querySelector(".approval")?.focus({ preventScroll: true });
  }
}

function questionOf({ items }) {
  const content = items.findLast((item) => item.role === "user")?.content ?? "";
  if (typeof content === "string") return content;
  return content.map((part) => part.text ?? `[${part.filename ?? "image"}]`).join(" ");
}
