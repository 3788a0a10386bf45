// Talks to the service. EventSource can neither POST nor send a token, so this uses fetch.
//
// A server that has frozen refuses nothing: it is only silent. So a read that is slow counts as a
// failure does, and the page says that the service does not answer until it hears from it again.

import { byId, parseJson } from "./text.js";

const SLOW_MS = 3000;
const LOST_MS = 40_000; // an idle stream is pinged every 15 s
const DOWN = ["unreachable", "journal", "shutting_down"];

/** The service's error, or `unreachable` where there was no answer or only a proxy's. */
export class Problem extends Error {
  constructor({ error, ...rest } = {}, response = null) {
    super(error?.message ?? "the service cannot be reached");
    this.code = error?.code ?? "unreachable";
    this.body = rest;
    this.status = response?.status;
  }

  /** Whether the same request may succeed a little later. */
  get isPassing() {
    return [...DOWN, "busy", "overloaded", "lease_lost"].includes(this.code);
  }
}

/** Whether the service is answering. The window gets a `reachability` event when that changes. */
export const isReachable = () => byId("unreachable").hidden;

function setReachable(isSo) {
  if (isSo === isReachable()) return;
  byId("unreachable").hidden = isSo;
  dispatchEvent(new Event("reachability"));
}

/** The service as one user sees it. Once `signal` is aborted, nothing more is sent as them. */
export class Service {
  #headers;
  #onRefused;

  constructor(token = "", signal = new AbortController().signal, onRefused = () => {}) {
    const sendable = token.replace(/[^ -~]/gu, "?"); // a header cannot hold the rest
    this.#headers = token ? { Authorization: `Bearer ${sendable}` } : {};
    this.#onRefused = onRefused;
    this.signal = signal;
  }

  async get(path) {
    const timer = setTimeout(() => this.signal.aborted || setReachable(false), SLOW_MS);
    const sent = this.#fetch({ path }, this.signal, AbortSignal.timeout(LOST_MS));
    return readJson(await sent.finally(() => clearTimeout(timer)));
  }

  async post(path, body) {
    return readJson(await this.#fetch({ path, body }));
  }

  async delete(path) {
    await this.#fetch({ path, method: "DELETE" });
  }

  /** Yields [name, data] for "run_id" and then each event, up to "result"; or throws a Problem. */
  async *stream({ path, body, headers }, signal) {
    headers = { ...headers, Accept: "text/event-stream" };
    const response = await this.#fetch({ path, body, headers }, signal);
    yield ["run_id", decodeURIComponent(response.headers.get("Run-Id") ?? "")];
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (;;) {
      const timer = setTimeout(() => reader.cancel(), LOST_MS);
      const chunk = await reader.read().catch(() => ({ done: true }));
      clearTimeout(timer);
      if (chunk.done) throw new Problem();
      setReachable(true);
      const blocks = (unread + chunk.value).split("\n\n");
      unread = blocks.pop();
      for (const block of blocks) {
        const [, name, data] = /^event: (\w+)\ndata: (.*)$/s.exec(block) ?? []; // or a ping
        if (name === "error") throw new Problem(parseJson(data));
        if (name) yield [name, parseJson(data)];
        if (name === "result") return;
      }
    }
  }

  async #fetch({ path, body, headers, method }, signal = this.signal, deadline = signal) {
    const response = await fetch(path, {
      method: method ?? (body ? "POST" : "GET"),
      headers: { ...this.#headers, ...headers, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([this.signal, signal, deadline]),
    }).catch(() => null);
    const problem = response?.ok ? null : await problemOf(response);
    if (!(signal.aborted || this.signal.aborted)) setReachable(!DOWN.includes(problem?.code));
    if (response?.status === 401) this.#onRefused();
    if (problem) throw problem;
    return response;
  }
}

async function problemOf(response) {
  if (!response) return new Problem();
  const answer = await readJson(response).catch(() => null);
  if (answer?.error?.code) return new Problem(answer, response);
  const error = { code: "http", message: `the answer was HTTP ${response.status}` };
  return new Problem(response.status < 500 ? { error } : {}, response);
}

async function readJson(response) {
  try {
    return parseJson(await response.text());
  } catch {
    throw new Problem();
  }
}

/** A tag for paths, which escapes what is put in them: path`runs/${id}/stop`. */
export function path(strings, ...names) {
  return String.raw(strings, ...names.map(encodeURIComponent));
}

export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16)); // randomUUID needs HTTPS
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
