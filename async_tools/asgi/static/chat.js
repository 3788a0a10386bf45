// One chat, shown as the journal has it. It is read again and again, so other tabs' turns and other
// people's decisions appear by themselves. The page adds only a question that is on its way.

import * as memory from "./memory.js";
import { drawMessage, textOf } from "./messages.js";
import { Run } from "./run.js";
import * as scroll from "./scroll.js";
import { newId, path } from "./service.js";
import { announce, byId, setChildren, setText } from "./text.js";
import { Turn } from "./turn.js";
import { pause, persist } from "./waiting.js";

const TURNS_AT_ONCE = 20;
const UNSETTLED_SECONDS = 2;
const SETTLED_SECONDS = 15;
const RISK = "What it did stays done, so asking again may repeat a write.";

export class Chat {
  id = null;
  /** Whether the service has had it. A new chat has only an id, made here. */
  isKept = false;
  isLoading = false;
  isGone = false;
  #turns = [];
  #told = []; // what the application has added, and no run has taken yet
  #shownFrom = null; // the index of the oldest turn that is shown
  #readAt = 0;
  #alarm = new AbortController();
  #context;
  #listeners;

  /** `context` has the `service`, `me`, and `view`, a signal that ends with this chat's showing. */
  constructor(context, listeners) {
    this.#context = { ...context, readChat: () => this.#read() };
    this.#listeners = listeners;
    byId("turns").replaceChildren();
    byId("told").replaceChildren();
    byId("earlier").hidden = true;
    byId("earlier").onclick = () => this.#showEarlier();
    const drawAll = () => this.#turns.forEach((turn) => turn.draw());
    addEventListener("reachability", drawAll, { signal: context.view });
    // If the user comes back during a read, that read may be too old, so another follows it.
    addEventListener("focus", () => this.#alarm.abort(), { signal: context.view });
    this.#watch();
  }

  get last() {
    return this.#turns.at(-1)?.run;
  }

  async load(id) {
    Object.assign(this, { id, isLoading: true });
    this.#listeners.onChange();
    try {
      await persist(() => this.#read(true), this.#context.view);
      scroll.toEnd();
      this.#focusCard(this.#turns.at(-1));
    } finally {
      this.isLoading = false;
      if (!this.isKept) this.id = null;
      if (!this.#context.view.aborted) this.#listeners.onChange();
      this.#alarm.abort();
    }
  }

  async ask(question) {
    const { service, me, view } = this.#context;
    if (this.isGone) return this.#listeners.onRestart(question);
    memory.unsent.set(question);
    const { body, headers } = this.#requestFor(question);
    if (new Blob([JSON.stringify(body)]).size > me.max_body_bytes) {
      const most = me.max_body_bytes.toLocaleString("en");
      return this.#listeners.onUnsent(`That is too long: the service takes ${most} bytes at most.`);
    }
    const turn = this.#turnFor(question);
    this.#show([...this.#turns, turn]);
    scroll.toEnd();
    const { run } = turn;
    await run.start(body, headers);
    if (run.id || service.signal.aborted) return;
    if (!view.aborted) this.#show(this.#turns.filter((each) => each !== turn));
    this.#listeners.onUnsent(whyUnsent(run, me));
    if (run.stopping && me.journal) await this.#stopIfItBegan(question);
  }

  /** A question that is asked again after a failure has the same key, so it cannot run twice. */
  #requestFor(input) {
    if (!this.#context.me.journal) return { body: { input } };
    const place = this.isKept ? this.id : "new";
    let tried = JSON.parse(memory.tried.get() || "{}");
    if (tried.input !== input || tried.place !== place) {
      tried = { input, place, chatId: this.id ?? newId(), key: newId() };
    }
    memory.tried.set(JSON.stringify(tried));
    this.id = tried.chatId;
    return { body: { input, chat_id: this.id }, headers: { "Idempotency-Key": tried.key } };
  }

  /** The service may have taken a question whose answer was lost. */
  async #stopIfItBegan(question) {
    const { service } = this.#context;
    const stop = async () => {
      const last = (await service.get(path`chats/${this.id}`)).turns.at(-1);
      memory.tried.set("");
      this.isKept = true;
      if (last?.question === question && ["running", "paused"].includes(last.status)) {
        await service.post(path`runs/${last.run_id}/stop`, {});
      }
    };
    await persist(stop, service.signal).catch(() => {}); // there is no such chat
    this.#alarm.abort();
  }

  async #watch() {
    const { service, me, view } = this.#context;
    while (!view.aborted) {
      const runs = this.#turns.map(({ run }) => run);
      const isUnsettled = (run) => run.isUnderWay || run.pending.length || hasUnendedWrite(run);
      const seconds = runs.some(isUnsettled) ? UNSETTLED_SECONDS : SETTLED_SECONDS;
      if (!this.#alarm.signal.aborted) {
        await pause(seconds, AbortSignal.any([view, this.#alarm.signal]));
      }
      const wasWoken = this.#alarm.signal.aborted;
      this.#alarm = new AbortController();
      if (view.aborted || this.isLoading || (document.hidden && !wasWoken)) continue;
      // A stream cannot tell a slow tool from a frozen server, but any small request can.
      const isOnlyStreaming = this.last?.isStreaming && !runs.some((run) => run.pending.length);
      if (isOnlyStreaming) await service.get("me").catch(() => {});
      else if (me.journal && !this.isGone) await this.#read().catch(() => {});
    }
  }

  async #read(isExpected = this.isKept) {
    if (!isExpected) return;
    const askedAt = performance.now();
    const chat = await this.#context.service.get(path`chats/${this.id}`).catch((problem) => {
      if (problem.code === "unknown_chat" && this.isKept) this.#lose();
      throw problem;
    });
    if (this.#context.view.aborted || askedAt < this.#readAt) return;
    this.#readAt = askedAt;
    this.isKept = true;
    const known = new Map(this.#turns.map((turn) => [turn.run.id, turn]));
    const turns = [];
    const earlier = chat.earlier.filter(({ role }) => role).map((m) => ({ ...m, isEarlier: true }));
    this.#told = chat.told;
    for (const stored of chat.turns) {
      // While a question is on its way, a turn that is new here may be that very question.
      if (known.has(null) && !known.has(stored.run_id)) continue;
      const turn = known.get(stored.run_id) ?? this.#turnFor("");
      known.delete(stored.run_id);
      turn.run.question = textOf(stored.question);
      turn.run.told = turns.length ? stored.told : [...earlier, ...stored.told];
      turn.run.load(stored, askedAt);
      turns.push(turn);
    }
    const newer = [...known.values()].filter(({ run }) => run.hasNewsSince(askedAt));
    if (newer.length < known.size) {
      setText(byId("trouble"), `The service no longer has the start of this chat. ${RISK}`);
    }
    this.#show([...turns, ...newer]);
  }

  #lose() {
    if (this.#context.view.aborted) return;
    this.isGone = true;
    const words = `The service no longer has this chat, so a question begins a new one. ${RISK}`;
    setText(byId("trouble"), words);
    for (const { run } of this.#turns) run.lose();
  }

  /** A long chat is shown from its last turns, or from the first in which something waits. */
  #show(turns) {
    this.#turns = turns;
    const waiting = turns.findIndex(({ run }) => run.pending.length);
    const recent = Math.max(0, turns.length - TURNS_AT_ONCE);
    this.#shownFrom = Math.min(this.#shownFrom ?? recent, recent, waiting < 0 ? recent : waiting);
    const shown = turns.slice(this.#shownFrom);
    const list = byId("turns");
    for (const [place, turn] of shown.entries()) {
      const there = list.children[place] ?? null;
      if (there !== turn.element) list.insertBefore(turn.element, there);
      turn.isLast = turn === turns.at(-1);
      turn.draw();
    }
    while (list.children.length > shown.length) list.lastChild.remove();
    byId("earlier").hidden = !this.#shownFrom;
    setChildren(byId("told"), this.#told.map(drawMessage));
    this.#listeners.onChange();
  }

  #showEarlier() {
    this.#turns[this.#shownFrom].element.focus({ preventScroll: true });
    this.#shownFrom = Math.max(0, this.#shownFrom - TURNS_AT_ONCE);
    this.#show(this.#turns);
  }

  #turnFor(question) {
    const run = new Run(this.#context, question);
    const turn = new Turn(run, () => this.ask(run.question));
    let isUnsent = Boolean(question);
    let wasAt = "";
    run.onChange = () => {
      if (isUnsent && run.id) {
        isUnsent = false;
        this.#noteTaken(turn);
      }
      if (this.#context.view.aborted) return;
      turn.draw();
      const { id, isStreaming, problem, result, pending, stopping } = run;
      const isAt = [
        id,
        isStreaming,
        problem?.code,
        result?.status,
        pending.length,
        stopping,
      ].join();
      if (isAt === wasAt) return;
      wasAt = isAt;
      if (this.isLoading) return;
      this.#listeners.onChange();
      this.#listeners.onNews();
      announce(isStreaming && !problem && !stopping ? "" : turn.summary);
      if (!isStreaming) this.#focusCard(turn);
      // A join that has failed waits for the next look, so that it is not repeated without rest.
      if (result?.status !== "running") this.#alarm.abort();
    };
    return turn;
  }

  #noteTaken(turn) {
    memory.unsent.set("");
    memory.tried.set("");
    this.isKept = this.#context.me.journal;
    turn.run.told = this.#told.splice(0);
    // A question that was asked again turns out to be a turn that is shown already.
    const isTwin = (each) => each !== turn && each.run.id === turn.run.id;
    if (!this.#context.view.aborted) this.#show(this.#turns.filter((each) => !isTwin(each)));
  }

  #focusCard(turn) {
    const focused = document.activeElement;
    const idle = [document.body, turn?.element, byId("question")];
    if (idle.includes(focused) && !focused.value) turn?.focusCard();
  }
}

function hasUnendedWrite({ result }) {
  const isUnended = ({ status }) => ["pending", "awaiting_approval"].includes(status);
  return result?.approvals.some((request) => request.approved && isUnended(request));
}

function whyUnsent({ problem, stopping }, me) {
  const mayHaveBegun = !me.journal && (stopping || problem.code === "unreachable");
  const risk = mayHaveBegun ? " If the service got it, asking again may repeat a write." : "";
  if (stopping) return `Stopped.${risk}`;
  if (problem?.code === "busy") return "Not sent: this chat is answering another question.";
  if (problem?.code === "unfinished") return "Not sent: something in this chat waits.";
  return `That failed: ${problem?.message ?? "it was not sent"}.${risk}`;
}
