// What to say under a run that has not simply answered, and what to offer.

import { isReachable } from "./service.js";

const RISK = "Asking again starts over, and may repeat a write.";
const STATUSES = {
  cancelled: "Stopped. What had not begun will not run.",
  failed: "The run failed.",
  incomplete: "The answer was cut short.",
  invalid_output: "The answer is not in the form that was asked for.",
  refused: "The model refused.",
  round_limit: "The run used all of its rounds, so the answer may be partial.",
  stopped: "The application stopped the run.",
  timeout: "The run took too long, and was ended.",
  token_limit: "The run used all of its tokens.",
};

/** Gives { note, tone, offer }. An offer is "again", "retry", "continue" or "end". */
export function endingOf(run) {
  const { problem, result, stopping, me } = run;
  if (run.lostAs)
    return { note: run.lostAs === "unfinished" ? "How this ended is not known." : "" };
  if (stopping === "asked") {
    const unheard = "The service has not confirmed it, so a write may still begin.";
    return waiting(isReachable() ? "Stopping…" : `Stopping… ${unheard}`);
  }
  if (stopping && me.journal && run.isUnderWay) {
    return waiting("Stopping. A write that has begun is left to finish.");
  }
  if (run.isStreaming && problem) return waiting(`Trying again: ${problem.message}.`);
  if (run.isStreaming) return waiting(run.trace.isSilent ? "Under way…" : "");
  if (!me.journal && (problem || (stopping && !result))) {
    const what = problem ? `That failed: ${problem.message}.` : "Stopped.";
    return { note: `${what} ${RISK}`, tone: problem ? "bad" : "quiet", offer: "again" };
  }
  if (result?.status === "running") return waiting("Under way…");
  if (problem && !run.deciding) {
    const offer = result?.status === "interrupted" ? "retry" : undefined;
    return { note: `That failed: ${problem.message}.`, tone: "bad", offer };
  }
  if (result?.status === "interrupted") return { note: "This was interrupted.", offer: "continue" };
  if (result?.status === "paused" && run.pending.every(({ kind }) => kind === "later")) {
    if (!run.pending.length) return { note: "Nothing waits any more.", offer: "continue" };
    return { note: "The chat goes on when the job is done.", offer: "end" };
  }
  if (run.wasOvertaken) return waiting("Your decision came too late, and was not used.");
  const note = STATUSES[result?.status] ?? "";
  const reason = result?.status === "stopped" && result.reason;
  return { note: reason ? `${note} ${reason}` : note };
}

function waiting(note) {
  return { note, tone: "waiting" };
}
