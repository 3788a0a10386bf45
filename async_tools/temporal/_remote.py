"""The executor's side: sends calls as one activity, and makes outcomes of whatever comes back.

A write's activity is named after its idempotency key, which a journal keeps. A write that is sent
again after a resume thus meets its earlier activity, and joins it or takes its result. Only
an idempotent write that failed is run afresh. The functions at the end turn each kind of failure
into an outcome; docs/scaling.md has them as a table.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast
from uuid import uuid4

import anyio
from pydantic_core import from_json, to_json

from .._seams import Tool, elsewhere, is_repeat
from .._types.context import Context
from .._types.extras import needs_extra
from .._types.json import Json
from .._types.limits import Limits, require_positive
from .._types.outcomes import Outcome, failure, outcome_unknown, timed_out
from ._payloads import (
    ACTIVITY,
    REQUEST,
    UNAVAILABLE,
    Request,
    has_failed,
    kind_of,
    overflow,
    unavailable,
    unpack,
)
from ._refusals import Refused, is_refusal, reason, with_honest_refusals

with needs_extra("temporal"):
    from temporalio import exceptions
    from temporalio.client import ActivityFailureError, Client
    from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy, RetryPolicy
    from temporalio.service import RPCError

F = TypeVar("F", bound=Callable[..., Any])

_YEAR = 365 * 86_400.0  # Temporal has no infinite timeout.
_MIN_PAYLOAD_BYTES = 65_536  # The output of any failure fits in this.
# A call waits for a worker for only this share of its timeout. That way we learn that it never
# started before its time is up, when a write's outcome would be unknown.
_SHARE_FOR_WAITING = 0.8
# Retries are bounded, because a call that kills its worker would kill them all in turn.
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_attempts=3)
_ONCE = RetryPolicy(maximum_attempts=1)


def remote(
    tool: F,
    client: Client,
    *,
    task_queue: str,
    heartbeat_timeout: float = 5,
    max_payload_bytes: int = 2_000_000,
) -> F:
    """Make a stand-in for a tool, whose calls run on Temporal workers.

    Args:
        tool: A declared tool. Its function is never called in this process.
        client: A connected Temporal client.
        task_queue: The queue whose workers have the tool.
        heartbeat_timeout: A worker that is silent for this many seconds counts as dead.
        max_payload_bytes: The most that is sent each way. Keep it a little under the server's
            limit, which is 2 MiB by default.

    Returns:
        A tool with the same name, kind and parameters, to give to an `Executor`.

    Raises:
        TypeError: If `client` is not a Temporal client.
        ValueError: If `task_queue` is empty, or a limit is too small.
    """
    if not isinstance(client, Client):
        raise TypeError(f"client must be a temporalio Client, not {type(client).__name__}")
    if not (isinstance(task_queue, str) and task_queue):
        raise ValueError(f"task_queue must be a name, not {task_queue!r}")
    require_positive("heartbeat_timeout", heartbeat_timeout)
    require_positive("max_payload_bytes", max_payload_bytes, whole=True)
    if max_payload_bytes < _MIN_PAYLOAD_BYTES:
        raise ValueError(f"max_payload_bytes must be at least {_MIN_PAYLOAD_BYTES}")
    client = with_honest_refusals(client)
    sender = _Sender(client, task_queue, min(heartbeat_timeout, _YEAR), max_payload_bytes)
    return cast(F, elsewhere(tool, sender.send))


@dataclass(frozen=True)
class _Sender:
    client: Client
    task_queue: str
    heartbeat_timeout: float
    max_payload_bytes: int

    async def send(
        self, tool: Tool, ctx: Context[Any], calls: list[Json], limits: Limits
    ) -> list[Outcome]:
        timeout = min(tool.timeout or limits.timeout, _YEAR)
        request = Request(
            tool=tool.name,
            kind=kind_of(tool),
            calls=[],
            user=None if tool.shared else ctx.user,
            idempotency_key=ctx.idempotency_key,
            ticket=None if tool.shared else ctx.ticket,
            timeout=timeout,
            deadline=time.time() + timeout,
            max_output_bytes=limits.max_output_bytes,
            max_payload_bytes=self.max_payload_bytes,
        )
        room = self.max_payload_bytes - len(REQUEST.dump_json(request))
        left_out = overflow([len(to_json(call)) + 1 for call in calls], room)
        request.calls.extend(call for index, call in enumerate(calls) if index not in left_out)
        answers = iter(await self._outcomes(tool, ctx, request) if request.calls else ())
        refusal = failure(
            "invalid_arguments",
            f"Not run: a worker takes at most {self.max_payload_bytes} bytes of arguments at a "
            "time. Send less, or make fewer calls together.",
        )
        return [refusal if index in left_out else next(answers) for index in range(len(calls))]

    async def _outcomes(self, tool: Tool, ctx: Context[Any], request: Request) -> list[Outcome]:
        activity_id = f"{tool.name}-{request.idempotency_key or uuid4().hex}"
        try:
            payload = await self._execute(tool, request, activity_id)
        except ActivityFailureError as error:
            return [_failed(tool, request, error)] * len(request.calls)
        except Refused as error:
            ending = outcome_unknown if is_repeat(ctx) else _nothing_changed
            return [ending(reason(error.__cause__), error)] * len(request.calls)
        except (RPCError, RuntimeError) as error:
            # A client that connects lazily raises RuntimeError when it cannot connect.
            return [_lost(tool, reason(error), error)] * len(request.calls)
        except anyio.get_cancelled_exc_class():
            # Only a read is cancelled on the worker: a started write goes on, as it does locally.
            # At the deadline there is no need, because the worker stops by itself.
            if tool.kind != "write" and time.time() < request.deadline - 0.01:
                with anyio.move_on_after(1, shield=True), suppress(RPCError, RuntimeError):
                    await self.client.get_activity_handle(activity_id).cancel()
            raise
        return [_received(tool, outcome, activity_id) for outcome in unpack(payload)]

    async def _execute(
        self, tool: Tool, request: Request, activity_id: str, *, afresh: bool = False
    ) -> bytes:
        may_repeat = tool.kind != "write" or tool.idempotent
        policy = ActivityIDReusePolicy
        reuse = policy.ALLOW_DUPLICATE_FAILED_ONLY if may_repeat else policy.REJECT_DUPLICATE
        try:
            handle = await self.client.start_activity(
                ACTIVITY,
                REQUEST.dump_json(request),
                id=activity_id,
                task_queue=self.task_queue,
                schedule_to_close_timeout=timedelta(seconds=request.timeout),
                schedule_to_start_timeout=timedelta(seconds=request.timeout * _SHARE_FOR_WAITING),
                heartbeat_timeout=timedelta(seconds=self.heartbeat_timeout),
                # A worker may die just after its tool has returned `Later`.
                retry_policy=_RETRY if may_repeat and not tool.answer_validator else _ONCE,
                id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=policy.ALLOW_DUPLICATE if afresh else reuse,
            )
        except exceptions.ActivityAlreadyStartedError as earlier:
            handle = self.client.get_activity_handle(activity_id, run_id=earlier.run_id)
            # An activity succeeds even if its tool failed, and then a retry has to run the tool.
            if may_repeat and has_failed(await handle.result()):
                return await self._execute(tool, request, activity_id, afresh=True)
        except RPCError as error:
            if is_refusal(error):
                raise Refused(error.message) from error
            raise
        payload: bytes = await handle.result()
        return payload


def _received(tool: Tool, outcome: Outcome, activity_id: str) -> Outcome:
    """A worker's outcome. A failure gets an error that points the log to the worker's log."""
    if outcome.status not in (UNAVAILABLE, "internal_error", "outcome_unknown"):
        return outcome
    error = RuntimeError(f"activity {activity_id} failed; its worker's log has the cause")
    if outcome.status == UNAVAILABLE:
        return _not_started(tool, from_json(str(outcome.output))["error"], error)
    return outcome._replace(error=error)


def _failed(tool: Tool, request: Request, error: ActivityFailureError) -> Outcome:
    """The outcome of an activity on which Temporal gave up."""
    expired = error.cause.type if isinstance(error.cause, exceptions.TimeoutError) else None
    if expired == exceptions.TimeoutType.SCHEDULE_TO_START:
        return _not_started(tool, "No worker was free to take the call.", error)
    if expired in (None, exceptions.TimeoutType.HEARTBEAT):
        return _lost(tool, "The worker stopped before the call had finished.", error)
    return timed_out(request.timeout, is_write=tool.kind == "write")


def _not_started(tool: Tool, why: str, error: BaseException) -> Outcome:
    """This attempt never started, but an idempotent write may have had an earlier one that did."""
    return outcome_unknown(why, error) if tool.idempotent else _nothing_changed(why, error)


def _nothing_changed(why: str, error: BaseException) -> Outcome:
    return unavailable(f"{why} Nothing changed.", error)


def _lost(tool: Tool, why: str, error: BaseException) -> Outcome:
    """The call may or may not have run, which matters only for a write."""
    return outcome_unknown(why, error) if tool.kind == "write" else unavailable(why, error)
