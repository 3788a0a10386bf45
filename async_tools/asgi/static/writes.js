// What became of a write, in words that do not depend on the model's.

import { fromTemplate, readOutput, showHint, showValue, visible } from "./text.js";

const UNCHANGED = "Nothing was changed.";
const DECLINED = "This call was declined";
const OUTCOMES = {
  ok: ["good", "Done"],
  denied: ["quiet", "Denied", UNCHANGED],
  cancelled: ["quiet", "Not run", UNCHANGED],
  approval_required: ["quiet", "Not run", "It needs approval, which needs a journal."],
  outcome_unknown: ["bad", "Outcome unknown", "It may have happened: check before you ask again."],
  pending: ["waiting", "Not run yet", "It waits for the other decisions."],
};

export function describeWrite({ status, output }) {
  const [tone, verdict, meaning = ""] = OUTCOMES[status] ?? ["bad", "Not done", UNCHANGED];
  const told = readOutput(output);
  const hasMore = status === "denied" || !(status in OUTCOMES);
  const error = (hasMore && told?.error) || "";
  const more = error === `${DECLINED}.` ? "" : error.replace(`${DECLINED}:`, "Reason:");
  return { tone, verdict, why: [describeEdit(told), meaning, more].filter(Boolean).join(" ") };
}

/** Whoever asked for the write may not have seen the edit. */
function describeEdit(told) {
  const note = Array.isArray(told) ? readOutput(told.at(-1)?.text) : told;
  const changes = Object.entries(note?.arguments_changed_by_approver ?? {});
  const words = changes.map(([name, to]) => `${visible(name)} to ${showValue(to).slice(0, 200)}`);
  return words.length ? `The approver changed ${words.join(", ")}.` : "";
}

export function drawWrite(call) {
  const { tone, verdict, why } = describeWrite(call);
  const element = fromTemplate("write");
  element.dataset.tone = tone;
  element.querySelector("b").textContent = verdict;
  const what = `${visible(call.name)} ${showHint(call.arguments).slice(0, 200)}`;
  element.querySelector(".what").textContent = what;
  const when = call.isLate ? "This was settled after the answer above." : "";
  element.querySelector(".why").textContent = `${why} ${when}`.trim();
  return element;
}
