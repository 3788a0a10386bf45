// Waiting, and trying again.

/** Ends early when the user or the network comes back, or when `signal` is aborted. */
export function pause(seconds, signal) {
  const over = new AbortController();
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    setTimeout(resolve, seconds * 1000);
    const options = { signal: over.signal };
    signal.addEventListener("abort", resolve, options);
    for (const name of ["focus", "online", "visibilitychange"]) {
      addEventListener(name, resolve, options);
    }
  }).finally(() => over.abort());
}

export function backOff(failures) {
  return Math.min(0.25 * 2 ** failures, 5);
}

/** Repeats a request that is safe to repeat until the service answers it. */
export async function persist(request, signal) {
  for (let failures = 0; ; failures++) {
    try {
      const answer = await request();
      signal.throwIfAborted();
      return answer;
    } catch (problem) {
      if (signal.aborted || !problem.isPassing) throw problem;
      await pause(backOff(failures), signal);
      signal.throwIfAborted();
    }
  }
}
