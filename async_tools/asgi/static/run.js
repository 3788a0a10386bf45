// One turn of a chat: what the service last said of it, and the stream that is open for it, if any.
//
// With a journal a run does not depend on this page. It goes on when a stream is dropped, so Stop
// is a request of its own, and every request here is safe to repeat. Without a journal, dropping
// the stream cancels the run, and nothing is repeated.

import { path } from "./service.js";
import { Trace } from "./trace.js";
import { backOff, pause, persist } from "./waiting.js";

export class Run {
  id = null;
  result = null;
  trace = new Trace();
  /** Other messages than the question, each with the `round` that read it, or 0 if it came first. */
  told = [];
  /** The calls that wait. */
  pending = [];
  /** The id of the one whose decision is on its way. */
  deciding = null;
  /** Whether the user's last decision came after another, which stands. */
  wasOvertaken = false;
  /** Why the latest request is being repeated, or what it failed with. */
  problem = null;
  /** "asked" once Stop has been pressed, and "confirmed" once no write can begin any more. */
  stopping = null;
  /** Set if the service no longer has it: "finished" or "unfinished", as it was last seen. */
  lostAs = null;
  onChange = () => {};
  #stream = null;
  #patience = new AbortController();
  #heardAt = 0;

  /** `view` is aborted when the chat is no longer shown. `readChat` throws if it cannot be read. */
  constructor({ service, me, view, readChat }, question) {
    Object.assign(this, { service, me, view, readChat, question });
  }

  get isStreaming() {
    return Boolean(this.#stream);
  }

  get isUnderWay() {
    return this.isStreaming || this.result?.status === "running";
  }

  /** Whether the service may have said more of it than a read that began at this time can show. */
  hasNewsSince(time) {
    return this.isStreaming || this.#heardAt > time;
  }

  /** Takes its turn from a read of the chat, and joins it if it is running. */
  load(turn, askedAt) {
    if (this.hasNewsSince(askedAt)) return;
    const hasFailed = ["interrupted", "failed"].includes(turn.status);
    if (!hasFailed || this.problem?.isPassing) this.problem = null;
    this.id = turn.run_id;
    this.#accept(turn);
    if (turn.status === "running") this.#play({ path: path`runs/${this.id}/events` });
  }

  lose() {
    const isOpen = ["running", "paused", "interrupted"].includes(this.result?.status ?? "running");
    this.lostAs = isOpen || this.pending.length ? "unfinished" : "finished";
    this.pending = [];
    this.result &&= { ...this.result, status: "lost" };
    this.onChange();
  }

  /** Asks the question. If the run has no `id` afterwards, `problem` says why it did not begin. */
  start(body, headers) {
    return this.#play({ path: "runs", body, headers });
  }

  /** Resolves to the Problem that the decision was refused with, if it was. */
  async decide(id, decision) {
    this.deciding = id;
    await this.resume({ [id]: decision });
    const refusal = this.deciding && this.problem;
    const request = this.result?.approvals.find((each) => each.id === id);
    if (refusal) this.problem = null;
    else this.wasOvertaken = Boolean(request) && isOvertaken(decision, request, this.me.user);
    this.deciding = null;
    this.onChange();
    return refusal;
  }

  resume(decisions = {}) {
    this.stopping = null;
    return this.#play({ path: path`runs/${this.id}/resume`, body: { decisions } });
  }

  /** If the run's id is not known yet, the request goes when it is. It outlasts the view. */
  async stop() {
    this.stopping = this.me.journal ? "asked" : "confirmed";
    this.#patience.abort();
    if (!this.me.journal) this.#stream?.abort();
    this.onChange();
    if (!(this.me.journal && this.id)) return;
    const send = () => this.service.post(path`runs/${this.id}/stop`, {});
    try {
      const result = await persist(send, this.service.signal);
      this.stopping = "confirmed";
      this.#heardAt = performance.now();
      if (!this.isStreaming) this.#accept(result);
    } catch (problem) {
      Object.assign(this, { problem, stopping: null });
    }
    this.onChange();
  }

  /** Follows a request's stream. One that changes something is repeated until its stream begins. */
  async #play(request) {
    if (this.#stream) return;
    this.#stream = new AbortController();
    this.#patience = new AbortController();
    const patience = AbortSignal.any([this.#patience.signal, this.view]);
    if (request.body) Object.assign(this, { problem: null, wasOvertaken: false });
    this.onChange();
    const attempt = { hasBegun: false, wasLost: false };
    for (let failures = 0; !(failures && patience.aborted); failures++) {
      try {
        // A service that has lost the chat must not begin it anew.
        if (failures) await this.readChat();
        if (!(failures && patience.aborted)) await this.#follow(request, attempt);
        break;
      } catch (problem) {
        this.trace.close(this.me.journal ? "no news" : "stopped");
        if (this.#stream.signal.aborted) break;
        this.problem = problem;
        if (problem.body?.result) this.#accept(problem.body.result);
        if (!this.#repeats(request, attempt, problem)) break;
        this.onChange();
        await pause(backOff(failures), patience);
      }
    }
    this.#stream = null;
    this.#heardAt = performance.now();
    this.onChange();
  }

  #repeats(request, attempt, { code, isPassing }) {
    attempt.wasLost ||= code === "unreachable";
    const isAnothersTurn = code === "busy" && !this.id && !attempt.wasLost;
    return this.me.journal && request.body && isPassing && !attempt.hasBegun && !isAnothersTurn;
  }

  async #follow({ headers, ...request }, attempt) {
    const { signal } = this.#stream;
    headers = { ...headers, "Run-Detached": "true" };
    for await (const [name, data] of this.service.stream({ ...request, headers }, signal)) {
      if (name === "run_id") {
        attempt.hasBegun = true;
        this.#begin(data);
      } else if (name === "result") {
        this.trace.close("no news");
        this.#accept(data);
      } else {
        this.trace.add(name, data);
      }
      this.onChange();
    }
  }

  #begin(id) {
    const wasUnnamed = !this.id;
    this.id ??= id;
    this.pending = this.pending.filter((each) => !this.deciding || each.id !== this.deciding);
    this.problem = this.deciding = null;
    if (this.me.journal) this.result = { approvals: [], ...this.result, status: "running" };
    if (wasUnnamed && this.stopping) this.stop();
    // Only now may leaving drop the stream: a Stop that came early needed the id.
    const stream = this.#stream;
    if (this.view.aborted) stream.abort();
    else this.view.addEventListener("abort", () => stream.abort(), { signal: stream.signal });
  }

  #accept(result) {
    this.result = result;
    this.pending = result.pending;
    this.trace.settle(result);
    this.onChange();
  }
}

/** Whether a request has been decided, and not by this decision. */
function isOvertaken(decision, { approved, withdrawn, edited, by }, user) {
  if (approved === null) return false;
  if (decision.withdraw) return !withdrawn;
  if (decision.arguments) return !approved || by !== user;
  return approved !== (decision === true) || Boolean(edited);
}
