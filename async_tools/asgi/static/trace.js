// What a run did and when: from its events as they come, or from its stored result.
// Times are in milliseconds from its start, without the waits between its requests.

import { readOutput } from "./text.js";

const KEPT_REPORTS = 100;
const PAUSE_MS = 250;
const UNENDED = ["pending", "running", "stopped", "no news"];
// The journal has no calls of a response that was cut off, so what was seen of one stays.
const CUT_SHORT = ["running", "interrupted", "cancelled", "failed", "timeout"];

export class Trace {
  responses = [];
  pauses = [];
  calls = new Map();
  reasoning = "";
  isLive = false;
  #said = new Map(); // the model's text in each round
  #isReplay = false; // the stream was joined, so it begins with what is stored already
  #offset = 0; // where the current request begins
  #latest = 0; // the server's clock at its latest event
  #latestSeenAt = 0;

  get now() {
    return this.#latest + (this.isLive ? performance.now() - this.#latestSeenAt : 0);
  }

  /** Whether nothing is seen to be going on. Another replica tells only of what it has stored. */
  get isSilent() {
    const isOpen = ({ end }) => end === null;
    return this.#isReplay && ![...this.responses, ...this.calls.values()].some(isOpen);
  }

  get ordered() {
    return [...this.calls.values()].sort((a, b) => a.round - b.round || a.index - b.index);
  }

  /** What the model has said, a round at a time, with each message before the round that read it. */
  textsWith(messages) {
    const told = messages.map((message) => [message.round, message]);
    const rounds = [...told, ...this.#said].sort(([a], [b]) => a - b);
    return rounds.map(([, text]) => text).filter(Boolean);
  }

  add(name, event) {
    if (!this.isLive) {
      this.isLive = true;
      this.#isReplay = name === "joined";
      this.#offset = this.#latest;
      this.#latestSeenAt = performance.now();
      if (this.#offset && !this.#isReplay) this.pauses.push(this.#offset);
    }
    if (name === "joined") return;
    if (name === "round_started" || name === "round_discarded") {
      this.#said.delete(event.round);
      this.reasoning = "";
    }
    if (this.#isReplay && this.#isDrawn(name, event)) return;
    const now = this.#offset + event.elapsed_ms;
    this.#latest = Math.max(this.#isReplay ? this.#latest : 0, now);
    this.#latestSeenAt = performance.now();
    switch (name) {
      case "round_started":
      case "round_discarded":
        this.#forget(event.round, now);
        this.responses.push({ round: event.round, start: now, end: null });
        break;
      case "text_delta":
        this.#said.set(event.round, (this.#said.get(event.round) ?? "") + event.text);
        break;
      case "reasoning_delta":
        this.reasoning += event.text;
        break;
      case "response_ended":
        Object.assign(this.responses.at(-1) ?? {}, { end: now, isWhole: true });
        break;
      case "call_started":
        this.#update(event, { status: "running", output: "", start: now, end: null, reports: [] });
        break;
      case "call_emitted": {
        const { reports } = this.#update(event);
        if (reports.push(event.data) > KEPT_REPORTS) reports.shift();
        break;
      }
      case "call_ended": {
        const call = this.#update(event);
        if (call.end !== null) break;
        // A prefetched call's events come when it has its result, which it may have had to wait for.
        if (call.prefetched)
          call.start = Math.max(0, now - Math.max(call.ahead_ms, call.duration_ms));
        call.end = call.start + call.duration_ms;
      }
    }
  }

  /** Whether a replayed event is of a bar that is there already. If so, the clock is set by that. */
  #isDrawn(name, event) {
    const isWhole = (each) => each.round === event.round && each.isWhole;
    const call = this.calls.get(keyOf(event));
    const hasEnded = call && !UNENDED.includes(call.status);
    const span = name.startsWith("call_") ? hasEnded && call : this.responses.find(isWhole);
    if (!span || name.endsWith("_delta")) return false;
    const at = name.endsWith("_ended") ? span.end : name === "round_started" && span.start;
    if (typeof at === "number" && !span.prefetched) this.#offset = at - event.elapsed_ms;
    return true;
  }

  /** The stream is over. What was running is not known to have ended, and gets this status. */
  close(status) {
    this.#latest = this.now;
    this.isLive = false;
    for (const span of [...this.responses, ...this.calls.values()]) {
      if (span.end === null) span.end = this.#latest;
      if (span.status === "running") span.status = status;
    }
  }

  /** Takes a stored result. If that has anything that was not seen live, the bars are laid anew. */
  settle(result) {
    const { responses, status } = result;
    const isUnseen = (call) => call.started_at && this.calls.get(keyOf(call))?.start === undefined;
    const wasSeen = ({ round }) => this.responses.some((r) => r.round === round && r.isWhole);
    const isPartial = result.calls.some(isUnseen) || !responses.every(wasSeen);
    if (!CUT_SHORT.includes(status)) {
      const kept = new Set(result.calls.map(keyOf));
      for (const key of this.calls.keys()) if (!kept.has(key)) this.calls.delete(key);
      if (result.texts) this.#said.clear();
      this.reasoning ||= reasoningOf(result);
    }
    for (const { round, text } of result.texts ?? []) this.#said.set(round, text);
    if (status === "completed" && result.text) this.#said.set(responses.at(-1)?.round, result.text);
    const leftWaiting = leftWaitingIn(result);
    const jobs = new Set(result.pending.filter(({ kind }) => kind === "later").map(keyOf));
    for (const call of result.calls) {
      const told = call.kind === "write" ? leftWaiting.get(call.call_id) : undefined;
      const own = this.#update(call, {
        isLate: Boolean(told),
        ranLate: told === "awaiting_approval",
      });
      if (jobs.has(keyOf(call))) own.status = "answer_later";
      // An interrupted run lists a call with no outcome only if it is a write that had begun.
      else if (status === "interrupted" && call.status === "pending") own.status = "stopped";
    }
    for (const call of this.calls.values()) {
      if (call.status === "no news" && status !== "running") call.status = "stopped";
    }
    if (isPartial) this.#layOut(responses, [...this.calls.values()]);
  }

  #update(told, more = {}) {
    const key = keyOf(told);
    if (!this.calls.has(key)) this.calls.set(key, { reports: [] });
    return Object.assign(this.calls.get(key), told, more);
  }

  /** A round that is asked for again takes back its calls. */
  #forget(round, now) {
    for (const [key, call] of this.calls) if (call.round >= round) this.calls.delete(key);
    for (const response of this.responses.filter((each) => each.round >= round)) {
      Object.assign(response, { end: response.end ?? now, isWhole: false, isDiscarded: true });
    }
  }

  /** A stored response has a length but no start, so it is placed by when its calls began. */
  #layOut(responses, calls) {
    this.responses = [];
    this.pauses = [];
    for (const call of this.calls.values()) call.start = call.end = undefined;
    const calledAt = (call) => call.started_at * 1000 + call.ahead_ms;
    const started = calls.filter((call) => call.started_at);
    started.sort((a, b) => calledAt(a) - calledAt(b));
    const rounds = new Set([...responses, ...started].map((each) => each.round));
    let end = 0;
    let zero = null; // the time of day at the left edge, which a pause moves on
    for (const round of [...rounds].sort((a, b) => a - b)) {
      const begin = end;
      const response = responses.findLast((each) => each.round === round);
      if (response) {
        end += response.duration_ms;
        this.responses.push({ round, start: begin, end, isWhole: true });
      }
      const own = started.filter((call) => call.round === round && !call.ranLate);
      if (!own.length) continue;
      const anchor = own.findLast((call) => call.kind !== "write") ?? own[0];
      // A read begins once the model has written it, and a write once the response has ended.
      const written = calls.filter((call) => call.round === round).length;
      const unwritten = anchor.kind === "write" ? 0 : 1 - (anchor.index + 1) / written;
      const anchorAt = end - unwritten * (end - begin - (response?.first_token_ms ?? 0));
      const firstAt = calledAt(own[0]) - zero;
      if (zero === null || firstAt < begin || firstAt > end + PAUSE_MS) {
        zero = Math.min(calledAt(anchor) - anchorAt, calledAt(own[0]) - begin);
      }
      for (const call of own) {
        if (calledAt(call) - zero > end + PAUSE_MS) {
          zero = calledAt(call) - end;
          this.pauses.push(end);
        }
        const start = Math.max(0, call.started_at * 1000 - zero);
        this.#update(call, { start, end: start + call.duration_ms });
        end = Math.max(end, start + call.duration_ms);
      }
    }
    for (const call of started.filter((each) => each.ranLate)) {
      this.pauses.push(end);
      Object.assign(call, { start: end, end: (end += call.duration_ms) });
    }
    this.#latest = end;
  }
}

/** The writes that the run went on without, each with the code that the model was told. */
function leftWaitingIn({ items, question }) {
  const isWholeChat = question === undefined; // a stream's result, and not a chat's turn
  const own = isWholeChat ? items.slice(items.findLastIndex(({ role }) => role === "user")) : items;
  const told = own.map((item) => [item.call_id, readOutput(item.output)?.code]);
  return new Map(told.filter(([, code]) => ["awaiting_approval", "answer_later"].includes(code)));
}

function reasoningOf({ items }) {
  const last = items.findLast((item) => item.type === "reasoning" || item.role === "user");
  if (last?.type !== "reasoning") return "";
  return [...(last.summary ?? []), ...(last.content ?? [])].map((part) => part.text).join("\n");
}

/** Not the call_id, which a server may repeat. */
export function keyOf({ round, index }) {
  return `${round}.${index}`;
}
