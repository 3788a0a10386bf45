// What a run did and when: from its events as they come, or from its stored result.
// Times are in milliseconds from its start, without the waits between its requests.

import { readOutput } from "./text.js";

const KEPT_REPORTS = 100;
const PAUSE_MS = 250;

export class Trace {
  responses = [];
  pauses = [];
  calls = new Map();
  text = "";
  reasoning = "";
  isLive = false;
  #offset = 0; // where the current request begins
  #latest = 0; // the server's clock at its latest event
  #latestSeenAt = 0;

  get now() {
    return this.#latest + (this.isLive ? performance.now() - this.#latestSeenAt : 0);
  }

  add(name, event) {
    if (!this.isLive) {
      this.isLive = true;
      this.#offset = this.#latest;
      if (this.#offset) this.pauses.push(this.#offset);
    }
    const now = (this.#latest = this.#offset + event.elapsed_ms);
    this.#latestSeenAt = performance.now();
    switch (name) {
      case "round_started":
      case "round_discarded":
        this.#forget(event.round, now);
        this.responses.push({ round: event.round, start: now, end: null });
        break;
      case "text_delta":
        this.text += event.text;
        break;
      case "reasoning_delta":
        this.reasoning += event.text;
        break;
      case "response_ended":
        Object.assign(this.responses.at(-1) ?? {}, { end: now, isWhole: true });
        break;
      case "call_started":
        this.#update(event, { status: "running", output: "", start: now, end: null });
        break;
      case "call_emitted": {
        const { reports } = this.#update(event);
        if (reports.push(event.data) > KEPT_REPORTS) reports.shift();
        break;
      }
      case "call_ended": {
        const call = this.#update(event);
        if (call.end === null) call.end = call.start + event.duration_ms;
      }
    }
  }

  /** The stream is over. What was running is not known to have ended. */
  close() {
    this.#latest = this.now;
    this.isLive = false;
    for (const span of [...this.responses, ...this.calls.values()]) {
      if (span.end === null) span.end = this.#latest;
      if (span.status === "running") span.status = "stopped";
    }
  }

  /** Takes the service's word. If it tells of anything that was not seen, the bars are its too. */
  settle(result) {
    const responses = result.responses ?? [];
    const isUnseen = (call) => call.started_at && this.calls.get(keyOf(call))?.start === undefined;
    const wasSeen = ({ round }) => this.responses.some((r) => r.round === round && r.isWhole);
    const isPartial = result.calls.some(isUnseen) || !responses.every(wasSeen);
    const isOpen = ["running", "interrupted"].includes(result.status);
    if (!isOpen && result.status !== "failed") {
      const kept = new Set(result.calls.map(keyOf));
      for (const key of this.calls.keys()) if (!kept.has(key)) this.calls.delete(key);
      this.text = result.text;
      this.reasoning ||= reasoningOf(result);
    }
    const leftWaiting = leftWaitingIn(result);
    for (const call of result.calls) {
      const isCutOff = isOpen && ["pending", "started"].includes(call.status);
      const isLate = call.kind === "write" && leftWaiting.has(call.call_id);
      this.#update(call, { isLate, ...(isCutOff && { status: "stopped" }) });
    }
    if (isPartial) this.#layOut(responses, [...this.calls.values()]);
  }

  #update(told, more = {}) {
    const key = keyOf(told);
    if (!this.calls.has(key)) this.calls.set(key, { reports: [] });
    return Object.assign(this.calls.get(key), told, more);
  }

  /** A round that is asked for again takes back its text and its calls. */
  #forget(round, now) {
    this.text = this.reasoning = "";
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
    const started = calls.filter((call) => call.started_at);
    started.sort((a, b) => a.started_at - b.started_at);
    const rounds = new Set([...responses, ...started].map((each) => each.round));
    let end = 0;
    for (const round of [...rounds].sort((a, b) => a - b)) {
      const begin = end;
      const response = responses.findLast((each) => each.round === round);
      if (response) {
        end += response.duration_ms;
        this.responses.push({ round, start: begin, end, isWhole: true });
      }
      const own = started.filter((call) => call.round === round && !call.isLate);
      if (!own.length) continue;
      const anchor = own.findLast((call) => call.kind !== "write") ?? own[0];
      // A read begins once the model has written it, and a write once the response has ended.
      const written = calls.filter((call) => call.round === round).length;
      const unwritten = anchor.kind === "write" ? 0 : 1 - (anchor.index + 1) / written;
      const anchorAt = end - unwritten * (end - begin - (response?.first_token_ms ?? 0));
      let zero = Math.min(anchor.started_at * 1000 - anchorAt, own[0].started_at * 1000 - begin);
      for (const call of own) {
        if (call.started_at * 1000 - zero > end + PAUSE_MS) {
          zero = call.started_at * 1000 - end;
          this.pauses.push(end);
        }
        const start = call.started_at * 1000 - zero;
        this.#update(call, { start, end: start + call.duration_ms });
        end = Math.max(end, start + call.duration_ms);
      }
    }
    for (const call of started.filter((each) => each.isLate)) {
      this.pauses.push(end);
      Object.assign(call, { start: end, end: (end += call.duration_ms) });
    }
    this.#latest = end;
  }
}

/** The writes that the run went on without. Its items keep what the model was told of them. */
function leftWaitingIn({ items }) {
  const own = items.slice(items.findLastIndex((item) => item.role === "user"));
  const waited = own.filter((item) => readOutput(item.output)?.code === "awaiting_approval");
  return new Set(waited.map((item) => item.call_id));
}

function reasoningOf({ items }) {
  const last = items.findLast((item) => item.type === "reasoning" || item.role === "user");
  if (last?.type !== "reasoning") return "";
  return [...(last.summary ?? []), ...(last.content ?? [])].map((part) => part.text).join("\n");
}

/** Not the call_id, which a server may repeat. */
function keyOf({ round, index }) {
  return `${round}.${index}`;
}
