// Draws a trace: the model's responses on top, and a row for each call under them.

import { isReachable } from "./service.js";
import * as text from "./text.js";
import { keyOf } from "./trace.js";

const WORDS = { pending: "waiting", awaiting_approval: "waiting", answer_later: "under way" };

export class Timeline {
  #root;
  #trace;
  #rows = new Map();
  #frame = null;

  constructor(root, trace) {
    this.#root = root;
    this.#trace = trace;
  }

  draw() {
    const { calls, responses, isLive } = this.#trace;
    this.#root.hidden = !(isLive || calls.size || responses.some((each) => each.isWhole));
    const rounds = responses.at(-1)?.round;
    text.setText(this.#root.querySelector(".state"), rounds ? text.count(rounds, "round") : "");
    for (const [call, row] of this.#rows) {
      if (calls.get(keyOf(call)) === call) continue;
      row.remove();
      this.#rows.delete(call);
    }
    const list = this.#root.querySelector(".calls");
    for (const [place, call] of this.#trace.ordered.entries()) {
      if (!this.#rows.has(call)) {
        const row = text.fromTemplate("call");
        row.ontoggle = () => fillDetails(row, call);
        this.#rows.set(call, list.insertBefore(row, list.children[place] ?? null));
      }
      fillRow(this.#rows.get(call), call);
    }
    this.#drawBars();
  }

  #drawBars() {
    const { now, isLive, responses, pauses } = this.#trace;
    const span = Math.max(now, isLive ? 2000 : 1); // room for the bars to grow into
    const percent = (ms) => `${(100 * ms) / span}%`;
    const place = (track, marks) => {
      while (track.children.length > marks.length) track.lastChild.remove();
      for (const [index, { kind, start, end, label = "" }] of marks.entries()) {
        const mark = track.children[index] ?? track.appendChild(document.createElement("span"));
        mark.className = kind;
        mark.style.left = percent(start);
        mark.style.width = end === undefined ? "" : percent((end ?? now) - start);
        text.setText(mark, label);
      }
    };
    place(this.#root.querySelector(".track"), [
      ...responses.map((r) => ({ ...r, kind: r.isDiscarded ? "bar discarded" : "bar response" })),
      ...pauses.map((start) => ({ kind: "pause", start })),
    ]);
    for (const [call, row] of this.#rows) place(row.querySelector(".track"), marksOf(call));
    const step = tickStep(span);
    this.#root.style.setProperty("--step", percent(step));
    const ticks = [];
    for (let start = 0; start < span; start += step) {
      const kind = start > span * 0.94 ? "tick edge" : "tick";
      ticks.push({ kind, start, label: start ? text.showTime(start) : "0" });
    }
    place(this.#root.querySelector(".ticks"), ticks);
    cancelAnimationFrame(this.#frame);
    if (isLive && isReachable()) this.#frame = requestAnimationFrame(() => this.#drawBars());
  }
}

/** A prefetched read is striped for as long as it ran before the model's call, which is a dot. */
function marksOf({ start, end, prefetched, ahead_ms }) {
  if (start === undefined) return [];
  if (!prefetched) return [{ kind: "bar call", start, end }];
  const calledAt = start + ahead_ms;
  return [
    { kind: "lead", start, end: calledAt },
    { kind: "bar call ahead", start, end: Math.min(end, calledAt) },
    ...(end > calledAt ? [{ kind: "bar call", start: calledAt, end }] : []),
    { kind: "called", start: calledAt },
  ];
}

function fillRow(row, call) {
  const set = (selector, words) => text.setText(row.querySelector(selector), words);
  const heard = call.status ?? "running";
  const status = heard === "running" && !isReachable() ? "no news" : heard;
  const isUnanswered = call.kind === "client" && status === "tool_error";
  const word = isUnanswered ? "no answer" : (WORDS[status] ?? status.replaceAll("_", " "));
  row.dataset.status = word;
  set(".label b", text.visible(call.name));
  set(".hint", text.showHint(call.arguments).slice(0, 200));
  set(".state", status === "ok" ? `✓ ${describeLength(call)}` : word);
  const isReporting = status === "running" && call.reports.length;
  set(".progress", isReporting ? text.showValue(call.reports.at(-1)).slice(0, 200) : "");
  set(".early", call.prefetched ? `began ${text.showTime(call.ahead_ms)} before its call` : "");
  if (row.open) fillDetails(row, call);
}

/** The time that a tool took says nothing of how long a person or a job did. */
function describeLength({ kind, isLate, ranLate, duration_ms }) {
  if (kind === "client") return "answered";
  return isLate && !ranLate ? "done" : text.showTime(duration_ms);
}

function fillDetails(row, call) {
  const set = (selector, words) => text.setText(row.querySelector(selector), words);
  set(".arguments", text.showJson(call.arguments ?? {}, 2));
  set(".output", call.output ? text.showJson(text.readOutput(call.output), 2) : "None yet.");
  set(".reports pre", call.reports.map(text.showValue).join("\n"));
}

/** A round number that cuts the span into five parts or fewer. */
function tickStep(span) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  return power * [1, 2, 5, 10].find((factor) => power * factor * 5 >= span);
}
