"""The worker's side: one activity, which runs any of the worker's tools as an executor would.

Whatever a tool does, the activity itself succeeds and carries the outcome as its result. Temporal
therefore retries only when a worker has died or stalled, and never stores a traceback.
"""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import anyio

from .. import Executor
from .._seams import Log, Tool, run_here, tools_of
from .._types.context import RemoteContext, SharedContext
from .._types.errors import Abort
from .._types.extras import needs_extra
from .._types.limits import Limits
from .._types.outcomes import Outcome, timed_out
from .._types.tasks import in_own_task
from ._payloads import ACTIVITY, REQUEST, Request, kind_of, pack, pack_abort, unavailable

with needs_extra("temporal"):
    from temporalio import activity
    from temporalio.client import Client
    from temporalio.worker import Worker

_HEARTBEAT = timedelta(seconds=1)  # A cancellation arrives as the answer to a heartbeat.


def worker(
    client: Client,
    tools: Iterable[Callable[..., Any]],
    *,
    task_queue: str,
    deps: Any = None,
    **options: Any,
) -> Worker:
    """Make a Temporal worker that runs these tools for executors that use `remote`.

    Args:
        client: A connected Temporal client.
        tools: The declared tools. Each needs the name, kind and parameters of its stand-in.
        task_queue: The queue from which to take calls.
        deps: What the tools get as `ctx.deps`. The executor's `deps` do not travel.
        **options: Passed to `temporalio.worker.Worker`, such as `max_concurrent_activities`.

    Returns:
        A worker that has not started. Await its `run()`, or use it in `async with`.
    """
    by_name = tools_of(Executor(tools))

    @activity.defn(name=ACTIVITY)
    async def call(payload: bytes) -> bytes:
        request = REQUEST.validate_json(payload)
        return await in_own_task(lambda: _run_activity(by_name.get(request.tool), request, deps))

    defaults: dict[str, Any] = {
        # By default a shutdown cancels started calls. Let each end, or reach its own timeout.
        "graceful_shutdown_timeout": timedelta(days=365),
        "max_heartbeat_throttle_interval": _HEARTBEAT,
    }
    return Worker(client, task_queue=task_queue, activities=[call], **{**defaults, **options})


async def _run_activity(tool: Tool | None, request: Request, deps: Any) -> bytes:
    is_write = tool is not None and tool.kind == "write"
    # A started write is never cut short, not even when Temporal has given up on this worker.
    with anyio.CancelScope(shield=is_write):
        async with anyio.create_task_group() as group:
            group.start_soon(_send_heartbeats)
            try:
                outcomes = await _outcomes(tool, request, deps)
                _log_errors([outcome.error for outcome in outcomes])
                payload = pack(outcomes, request.max_payload_bytes, is_write=is_write)
            except Abort as error:
                _log_errors([error])
                payload = pack_abort(error)
            group.cancel_scope.cancel()
    return payload


async def _outcomes(tool: Tool | None, request: Request, deps: Any) -> list[Outcome]:
    remaining = request.deadline - time.time()
    if tool is None:
        why = f"The worker has no tool {request.tool!r}."
    elif kind_of(tool) != request.kind:
        why = f"The worker has {tool.name!r} as kind {kind_of(tool)!r}, not {request.kind!r}."
    elif remaining <= 0:
        why = "By the worker's clock, the call's time was up before it could start."
    else:
        with anyio.move_on_after(remaining):
            return await _run(tool, request, deps)
        return [timed_out(request.timeout, is_write=tool.kind == "write")] * len(request.calls)
    return [unavailable(why, RuntimeError(why))] * len(request.calls)


async def _run(tool: Tool, request: Request, deps: Any) -> list[Outcome]:
    context = SharedContext if tool.shared else RemoteContext
    ctx = context(deps, request.user, request.idempotency_key, ticket=request.ticket)
    limits = Limits(timeout=request.timeout, max_output_bytes=request.max_output_bytes)
    return await run_here(tool, ctx, request.calls, limits)


async def _send_heartbeats() -> None:
    """Beat until cancelled. It waits before the first beat, so a short call sends none."""
    interval = min(_HEARTBEAT, (activity.info().heartbeat_timeout or _HEARTBEAT) / 4)
    while True:
        await anyio.sleep(interval.total_seconds())
        activity.heartbeat()


def _log_errors(errors: list[BaseException | None]) -> None:
    """Log each distinct error under the activity's id, which the executor's log names too."""
    for error in {id(error): error for error in errors if error is not None}.values():
        Log(activity.info().activity_id).failure("tool_failed", error)
