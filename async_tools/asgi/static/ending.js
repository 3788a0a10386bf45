// What to say under a run that has not simply answered, and what to offer.

const STATUSES = {
  cancelled: "Cancelled. What had not begun will not run.",
  failed: "The run failed.",
  incomplete: "The answer was cut short.",
  invalid_output: "The answer is not in the form that was asked for.",
  refused: "The model refused.",
  round_limit: "The run used all of its rounds, so the answer may be partial.",
  stopped: "The application stopped the run.",
  timeout: "The run took too long, and was ended.",
  token_limit: "The run used all of its tokens.",
};

/** Gives { note, tone, offer }. An offer is "retry", "continue" or "restart". */
export function endingOf(run) {
  const { problem, result } = run;
  if (run.isPlaying) return { note: problem ? delayOf(problem) : "", tone: "waiting" };
  if (problem?.code === "unknown_run") {
    return { note: "The service no longer has this chat.", tone: "bad", offer: "restart" };
  }
  if (problem && !run.request?.body?.decisions) {
    const isHopeless = problem.status < 500 && ![409, 429].includes(problem.status);
    const canRetry = run.me.journal ? run.isOpen || !run.id : true;
    const offer = canRetry && !isHopeless ? "retry" : undefined;
    return { note: `That failed: ${problem.message}.${riskOf(run)}`, tone: "bad", offer };
  }
  if (run.isStopped && (run.isOpen || !result)) {
    const note = `Stopped. A write that had started still finishes.${riskOf(run)}`;
    return { note, offer: "retry" };
  }
  if (result?.status === "running") return { note: "Under way…", tone: "waiting" };
  if (result?.status === "interrupted") return { note: "This was interrupted.", offer: "continue" };
  if (result?.status === "paused" && !result.pending.length) {
    return { note: "Nobody decided in time.", offer: "continue" };
  }
  const note = STATUSES[result?.status] ?? "";
  const reason = result?.status === "stopped" && result.reason;
  return { note: reason ? `${note} ${reason}` : note };
}

function delayOf({ code, message, retryAfter }) {
  if (code === "unreachable") return "The connection was lost. Trying again…";
  if (code !== "busy") return `Trying again: ${message}.`;
  const when = retryAfter ? `within ${retryAfter} s` : "shortly";
  return `The run is still held by a server. If that has crashed, this goes on by itself ${when}.`;
}

function riskOf(run) {
  const mayHaveRun = run.id || run.isStopped || run.problem.code === "unreachable";
  return mayHaveRun && !run.me.journal ? " Trying again starts over, and may repeat a write." : "";
}
