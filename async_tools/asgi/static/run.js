// One run, kept in step with the service through lost answers, restarts and others' decisions.
// With a journal every request here is safe to repeat: no write runs twice.

import * as memory from "./memory.js";
import { runPath } from "./service.js";
import { Trace } from "./trace.js";
import { backOff, pause } from "./waiting.js";

const WATCH_SECONDS = 2;
const MOST_BROKEN_STREAMS = 5;

export class Run {
  id = null;
  result = null;
  trace = new Trace();
  /** Why the latest request is waiting, or what it failed with. */
  problem = null;
  /** The request that is under way or has failed, until the service is known to have it. */
  request = null;
  isStopped = false;
  onChange = () => {};
  #playing = null;
  #changes = 0;

  /** `view` is aborted when the run is no longer shown. A stream that is open then plays out. */
  constructor({ service, me, view }, question) {
    Object.assign(this, { service, me, view, question });
  }

  get isPlaying() {
    return Boolean(this.#playing);
  }

  /** Whether it has to be carried on or cancelled before the chat can continue. */
  get isOpen() {
    const status = this.result?.status ?? "interrupted";
    return Boolean(this.id && this.me.journal) && ["running", "interrupted"].includes(status);
  }

  start(previous) {
    const body = { input: this.question };
    const request = { path: "runs", body };
    if (this.me.journal) {
      if (previous) body.previous_run_id = previous.id;
      if (previous?.isOpen) request.first = () => previous.#giveUp();
      request.headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
    }
    this.#play(request);
    this.#watch();
  }

  recover(result) {
    this.id = result.run_id;
    this.isStopped = memory.stopped.get() === this.id;
    this.#accept(result);
    const wasCutOff = result.status === "running" || memory.playing.get() === this.id;
    if (this.isOpen && wasCutOff && !this.isStopped) this.carryOn();
    this.#watch();
  }

  decide(id, decision) {
    this.#play(this.#resumption({ [id]: decision }));
  }

  withdraw() {
    this.#play({ first: () => this.#cancel() });
  }

  carryOn() {
    this.#play(this.request);
  }

  stop() {
    this.isStopped = true;
    if (this.id) memory.stopped.set(this.id);
    this.#playing?.abort();
  }

  #resumption(decisions) {
    return { path: runPath(this.id, "/resume"), body: { decisions } };
  }

  async #cancel() {
    this.#accept(await this.service.post(runPath(this.id, "/cancel"), {}));
  }

  /** If it has ended meanwhile, a cancel would withdraw the writes that it left waiting. */
  async #giveUp() {
    await this.#refresh();
    if (this.isOpen) await this.#cancel();
  }

  async #play(request) {
    if (this.#playing) return;
    this.#playing = new AbortController();
    const signal = AbortSignal.any([this.#playing.signal, this.view]);
    Object.assign(this, { request, problem: null, isStopped: false });
    if (memory.stopped.get() === this.id) memory.stopped.set("");
    this.#changed();
    for (let failures = 0, streams = 0; !signal.aborted; failures++) {
      try {
        await this.#send(() => streams++);
        break;
      } catch (problem) {
        this.trace.close();
        if (signal.aborted) break;
        this.problem = problem;
        if (problem.body?.result && !this.me.journal) this.#accept(problem.body.result);
        if (!problem.isPassing || !this.me.journal || streams >= MOST_BROKEN_STREAMS) break;
        this.#changed();
        await pause(Math.min(backOff(failures), problem.code === "busy" ? 1 : Infinity), signal);
      }
    }
    if (this.isStopped) this.problem = null;
    if (this.problem || this.isStopped) await this.#refresh();
    if (!this.view.aborted && memory.playing.get() === this.id) memory.playing.set("");
    this.#playing = null;
    this.#changed();
  }

  async #send(onBegun) {
    const request = this.request ?? this.#resumption({});
    await request.first?.();
    const events = request.path ? this.service.stream(request, this.#playing.signal) : [];
    for await (const [name, data] of events) {
      if (name === "run_id") {
        onBegun();
        this.id = data;
        this.problem = this.result = null;
        // From here on it is this run that goes on: a service that has lost it must not start anew.
        if (this.me.journal) this.request = null;
        memory.playing.set(this.id);
      } else if (name === "result") {
        this.trace.close();
        this.#accept(data);
      } else {
        this.trace.add(name, data);
      }
      this.#changed();
    }
    this.request = this.problem = null;
  }

  async #watch() {
    while (this.me.journal && !this.view.aborted) {
      await pause(WATCH_SECONDS, this.view);
      const isMoving = this.result ? this.result.status === "running" : Boolean(this.id);
      const isWaiting = isMoving || this.result?.pending.length;
      const isLost = this.problem?.code === "unknown_run";
      if (!isWaiting || isLost || this.#playing || document.hidden || this.view.aborted) continue;
      await this.#refresh();
      if (this.result?.status === "interrupted" && !this.problem) {
        if (memory.stopped.get() !== this.id) this.carryOn();
      }
    }
  }

  async #refresh() {
    if (!(this.id && this.me.journal)) return;
    const changes = this.#changes;
    const answer = await this.service.get(runPath(this.id)).catch((problem) => problem);
    if (changes !== this.#changes) return; // it is out of date already
    if (answer.run_id) return this.#accept(answer);
    if (answer.code === "unknown_run") this.problem = answer;
    this.#changed();
  }

  #accept(result) {
    this.result = result;
    this.trace.settle(result);
    this.#changed();
  }

  #changed() {
    this.#changes++;
    if (!this.view.aborted) this.onChange();
  }
}
