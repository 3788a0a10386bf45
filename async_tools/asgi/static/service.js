// Talks to the service. EventSource can neither POST nor send a token, so this uses fetch.

import { parseJson } from "./text.js";

/** The service's error, or `unreachable` where there was no answer or only a proxy's. */
export class Problem extends Error {
  constructor({ error, ...rest } = {}, response = null) {
    super(error?.message ?? "the service cannot be reached");
    this.code = error?.code ?? "unreachable";
    this.body = rest;
    this.status = response?.status;
    this.retryAfter = Number(response?.headers.get("Retry-After")) || 0;
  }

  /** Whether the same request may succeed a little later. */
  get isPassing() {
    const codes = ["unreachable", "busy", "overloaded", "journal", "lease_lost", "shutting_down"];
    return codes.includes(this.code);
  }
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
    return readJson(await this.#fetch(path, {}));
  }

  async post(path, body) {
    return readJson(await this.#fetch(path, { body }));
  }

  /** Yields [name, data] for "run_id" and then each event, up to "result"; or throws a Problem. */
  async *stream({ path, body, headers }, signal) {
    headers = { ...headers, Accept: "text/event-stream" };
    const response = await this.#fetch(path, { body, headers, signal });
    yield ["run_id", decodeURIComponent(response.headers.get("Run-Id") ?? "")];
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (;;) {
      const chunk = await reader.read().catch(() => ({ done: true }));
      if (chunk.done) throw new Problem();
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

  async #fetch(path, { body, headers, signal = this.signal }) {
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { ...this.#headers, ...headers, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([this.signal, signal]),
    }).catch(() => {
      throw new Problem();
    });
    if (response.ok) return response;
    if (response.status === 401) this.#onRefused();
    const answer = await readJson(response).catch(() => null);
    if (answer?.error?.code) throw new Problem(answer, response);
    const error = { code: "http", message: `the answer was HTTP ${response.status}` };
    throw new Problem(response.status < 500 ? { error } : {}, response);
  }
}

async function readJson(response) {
  try {
    return parseJson(await response.text());
  } catch {
    throw new Problem();
  }
}

export function runPath(runId, action = "") {
  return `runs/${encodeURIComponent(runId)}${action}`;
}
