// One run's bars: the model's responses on top, and a row for each call under them.

import { fromTemplate, showJson, showTime } from "./text.js";

export class Timeline {
  #root;
  #bars = [];
  #rows = new Map();
  #response = null;
  #offset = 0; // where the current request begins; the wait for approval is left out
  #latest = 0; // the server's clock at its latest event
  #latestSeenAt = 0;
  #live = false;

  constructor(root) {
    this.#root = root;
  }

  begin() {
    this.#offset = this.#latest;
    if (this.#offset) this.#addBar(this.#root.querySelector(".model"), "pause").end = this.#offset;
    this.#latestSeenAt = performance.now();
    this.#live = true;
    const animate = () => {
      this.#draw();
      if (this.#live) requestAnimationFrame(animate);
    };
    animate();
  }

  add(name, event) {
    this.#latest = this.#offset + event.elapsed_ms;
    this.#latestSeenAt = performance.now();
    if (name === "round_started") {
      this.#response = this.#addBar(this.#root.querySelector(".model"), "response");
      this.#root.querySelector(".model .state").textContent =
        event.round === 1 ? "1 round" : `${event.round} rounds`;
    } else if (name === "response_ended") {
      this.#response.end = this.#latest;
    } else if (name === "call_started") {
      const row = this.#show({ ...event, status: "running" });
      row.bar = this.#addBar(row.element, "call");
    } else if (name === "call_ended") {
      const { bar } = this.#show(event);
      if (bar) bar.end ??= bar.start + event.duration_ms;
    }
  }

  /** `calls` has those that never started, too. */
  end(calls = []) {
    const now = this.#now();
    for (const bar of this.#bars) if (bar.end === null) bar.end = this.#latest = now;
    this.#live = false;
    for (const call of calls) this.#show(call);
    for (const row of this.#rows.values()) {
      if (row.element.dataset.status === "running") this.#showStatus(row, "stopped");
    }
    this.#draw();
  }

  #show(call) {
    const row = this.#rowFor(call);
    const find = (selector) => row.element.querySelector(selector);
    find(".label b").textContent = call.name;
    if (call.arguments) {
      const values = Object.values(call.arguments).filter((value) => value !== null);
      find(".hint").textContent = values.map((v) => showJson(v).replace(/^"|"$/g, "")).join(", ");
      find(".arguments").textContent = showJson(call.arguments, 2);
    }
    if (call.output) {
      const output = typeof call.output === "string" ? JSON.parse(call.output) : call.output;
      find(".output").textContent = showJson(output, 2);
    }
    this.#showStatus(row, call.status, call.duration_ms);
    return row;
  }

  #showStatus({ element }, status, ms) {
    element.dataset.status = status;
    element.querySelector(".state").textContent =
      status === "ok" ? `✓ ${showTime(ms)}` : status.replaceAll("_", " ");
  }

  #rowFor({ round, index }) {
    const key = `${round}.${index}`; // a server may repeat a call_id
    if (!this.#rows.has(key)) {
      const row = { round, index, element: fromTemplate("call"), bar: null };
      const [next] = [...this.#rows.values()]
        .filter((other) => other.round === round && other.index > index)
        .sort((a, b) => a.index - b.index);
      this.#root.querySelector(".calls").insertBefore(row.element, next?.element ?? null);
      this.#rows.set(key, row);
    }
    return this.#rows.get(key);
  }

  #addBar(row, kind) {
    const bar = { element: document.createElement("span"), start: this.#latest, end: null };
    bar.element.className = `bar ${kind}`;
    row.querySelector(".track").append(bar.element);
    this.#bars.push(bar);
    return bar;
  }

  #now() {
    return this.#latest + (this.#live ? performance.now() - this.#latestSeenAt : 0);
  }

  #draw() {
    const now = this.#now();
    const span = Math.max(now, this.#live ? 2000 : 1); // room for the bars to grow into
    const percent = (ms) => `${(100 * ms) / span}%`;
    for (const { element, start, end } of this.#bars) {
      element.style.left = percent(start);
      element.style.width = percent((end ?? now) - start);
    }
    const step = tickStep(span);
    this.#root.style.setProperty("--step", percent(step));
    const ticks = [];
    for (let at = 0; at <= span; at += step) {
      const tick = document.createElement("span");
      tick.textContent = at ? showTime(at) : "0";
      tick.style.left = percent(at);
      ticks.push(tick);
    }
    this.#root.querySelector(".ticks").replaceChildren(...ticks);
  }
}

/** A round number that cuts the span into five parts or fewer. */
function tickStep(span) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  return power * [1, 2, 5, 10].find((factor) => power * factor * 5 >= span);
}
