// What became of a write or a client tool, in words that do not depend on the model's.

import { fromTemplate, readOutput, showHint, showValue, visible } from "./text.js";
import { keyOf } from "./trace.js";

const UNCHANGED = "Nothing was changed.";
const IN_DOUBT = "It may have happened: check before you ask again.";
const UNENDED = ["pending", "awaiting_approval", "running", "no news"];
const OUTCOMES = {
  cancelled: ["quiet", "Not run", UNCHANGED],
  approval_required: ["quiet", "Not run", "It needs approval, which needs a journal."],
  outcome_unknown: ["bad", "Outcome unknown", IN_DOUBT],
  stopped: ["bad", "Cut off", IN_DOUBT],
};

/** The lines of a run, each a call with what the journal has of its request. Cards have none. */
export function writesOf({ trace, result, pending }) {
  const writes = [];
  for (const call of trace.ordered) {
    const isItsOwn = (each) => keyOf(each) === keyOf(call);
    // These have another name than the call if they are from its sub-agent.
    const requests = result?.approvals.filter(isItsOwn) ?? [];
    const jobs = pending.filter((each) => each.kind === "later" && isItsOwn(each));
    const isJob = ({ name }) => jobs.some((job) => job.name === name);
    for (const request of requests.filter((each) => each.approved !== null)) {
      const isCall = request.name === call.name;
      const write = isCall ? { ...request, ...call } : request;
      const values = request.edited ?? request.arguments;
      writes.push({
        ...write,
        arguments: values,
        ...(isJob(request) && { status: "answer_later" }),
      });
    }
    const unasked = jobs.filter((job) => !requests.some(({ name }) => name === job.name));
    writes.push(...unasked.map((job) => ({ ...job, status: "answer_later" })));
    const isPlain = !requests.length && !jobs.length && !UNENDED.includes(call.status);
    if (isPlain && ["write", "client"].includes(call.kind)) writes.push(call);
  }
  return writes;
}

/** Gives { tone, verdict, why }. The tone is "waiting" until the write has ended. */
export function describeWrite(write) {
  const { status, approved, by } = write;
  const told = readOutput(write.output);
  const say = (tone, verdict, ...parts) => ({
    tone,
    verdict,
    why: parts.filter(Boolean).join(" "),
  });
  if (write.withdrawn) return say("quiet", "Withdrawn", UNCHANGED);
  if (write.lapsed) return say("quiet", "Not run", "Nobody decided in time.", UNCHANGED);
  if (approved === false) {
    const reason = write.reason && `Reason: ${visible(write.reason)}`;
    return say("quiet", by ? `Denied by ${visible(by)}` : "Denied", UNCHANGED, reason);
  }
  if (write.kind === "client") {
    if (status !== "ok") return say("quiet", "Not answered", told?.error);
    return say("good", "Answered", describeValue(told?.data));
  }
  const yes = approved && by && `Approved by ${visible(by)}${describeEdit(told, write)}.`;
  if (["answer_later", "running"].includes(status)) return say("waiting", "Under way", yes);
  if (UNENDED.includes(status)) return say("waiting", "Approved and waiting", yes);
  if (status === "ok") {
    const value = describeValue(told?.data);
    return say("good", "Done", yes, value && `Result: ${value}`);
  }
  if (status in OUTCOMES) return say(...OUTCOMES[status]);
  return say("bad", "Not done", UNCHANGED, told?.error);
}

/** Whoever asked for the write may not have seen the edit. */
function describeEdit(told, { edited }) {
  const note = Array.isArray(told) ? readOutput(told.at(-1)?.text) : told;
  const changes = Object.entries(note?.arguments_changed_by_approver ?? {});
  const words = changes.map(([name, to]) => `${visible(name)} to ${showValue(to).slice(0, 200)}`);
  if (words.length) return `, who changed ${words.join(", ")}`;
  return edited ? ", with changes" : "";
}

function describeValue(value) {
  if (value === null || value === undefined) return "";
  const isRecord = Object.getPrototypeOf(value) === Object.prototype;
  const describe = ([name, each]) => `${visible(name)} = ${showValue(each)}`;
  const words = isRecord ? Object.entries(value).map(describe).join(" · ") : showValue(value);
  return words.length > 300 ? `${words.slice(0, 300)}…` : words;
}

export function drawWrite(write) {
  const { tone, verdict, why } = describeWrite(write);
  const element = fromTemplate("write");
  element.dataset.tone = tone;
  element.querySelector("b").textContent = verdict;
  const what = `${visible(write.name)} ${showHint(write.arguments).slice(0, 200)}`;
  element.querySelector(".what").textContent = what;
  element.querySelector(".why").textContent = why;
  const isLate = write.isLate && tone !== "waiting";
  element.querySelector(".when").textContent = isLate ? "Settled after the answer above." : "";
  return element;
}
