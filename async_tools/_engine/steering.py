"""`before_round`: what a hook may read and change of the next request.

A hook gets copies, so that its changes hold for one request and never reach the ledger. Copying a
long history is costly, so each copy is made only when the hook first asks for it. What it has
touched is checked afterwards, above all that no call has been parted from its output.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property
from typing import Any

import anyio
from pydantic_core import to_json

from .._types.calls import CALL_TYPES, OUTPUT_TYPES
from .._types.context import Context, Origin
from .._types.errors import RunError
from .._types.json import Json, copied, plain_items
from .._types.limits import require_positive
from .._types.mask import mask_text
from .._types.records import Call
from .include import include
from .invoke import caught
from .ledger import Halt
from .request import SERVER_STATE, body_fields, without_nulls
from .run import Run

BeforeRound = Callable[[Context[Any], "NextRound"], object]
_MEMBERS = {"number", "usage", "calls", "request", "tools", "input"}
_PRIVATE = {"_run", "_ledger", "_including", "_is_over", "_fields", "_items", "_stopped"}


class NextRound:
    """The request that is about to go to the model, as a `before_round` hook gets it.

    What the hook changes in `request`, `tools` and `input` holds for this request alone. Changing
    `tools` or earlier items costs the server's prompt cache.

    Attributes:
        number: The round, from 1.
        tools: The names of the tools to send, from among the run's own. A call to any other is
            `unknown_tool`, after a resume too.
    """

    def __init__(self, run: Run, fields: Json, items: list[Json]) -> None:
        self.number = run.ledger.round
        self.tools = list(run.ledger.tools)
        self._run = run
        self._ledger = run.ledger
        self._is_over = False
        self._fields = fields
        self._items = items
        self._stopped: Halt | None = None

    @cached_property
    def usage(self) -> dict[str, Any]:
        """The tokens that the run has used so far."""
        usage: Json = copied(self._ledger.usage)
        return {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0} | usage

    @cached_property
    def calls(self) -> list[Call]:
        """Copies of the run's calls so far."""
        return [_copy(record.call) for record in self._ledger.records]

    @cached_property
    def request(self) -> dict[str, Any]:
        """The body's fields, such as `model` and `instructions`.

        Its `tools` are the hosted ones alone. `conversation` and `previous_response_id` cannot
        change.
        """
        return dict(copied(self._fields))

    @cached_property
    def input(self) -> list[Any]:
        """The items to send; with server-side state, only the new ones.

        `Result.items` keeps everything, whatever you do to these. No call may be parted from its
        output. Reading this copies the items, which takes time in a long chat.
        """
        return list(copied(self._items))

    async def include(self, *reads: tuple[str, Mapping[str, Any]]) -> list[Call]:
        """Make these reads now, together, and add them to the history as if the model had asked.

        A read that has already been included before this round is not made again, even in a resume
        that has since run a waiting write.

        Args:
            *reads: Each is the name of a read or batch tool, and its arguments.

        Returns:
            The call for each read, with its status and output.

        Raises:
            ValueError: If a name is unknown, or is not that of a plain read or batch tool.
            TypeError: If a read is not such a pair, or its arguments are not JSON.
            RuntimeError: If the hook has already returned.
        """
        async with self._including:
            if self._is_over:
                raise RuntimeError("round.include works only until before_round has returned")
            self._ledger.offer(_tools(self.tools, self._ledger.tools))  # for what they prefetch
            calls, items = await include(self._run, reads)
        if self._items is not self._ledger.items:
            self._items = self._items + items
        if "input" in vars(self):
            self.input += tuple(copied(items))  # in place, unless the hook has made it a tuple
        vars(self).pop("calls", None)
        return [_copy(call) for call in calls]

    @cached_property
    def _including(self) -> anyio.Lock:
        return anyio.Lock(fast_acquire=True)

    def trim(self, *, max_bytes: int) -> None:
        """Drop the oldest whole turns from `input` until the rest fit. This copies no item.

        System and developer messages stay, and so does the turn in progress, even if they do not
        fit.

        Args:
            max_bytes: The size that the items may have as JSON.

        Raises:
            ValueError: If `max_bytes` is not a whole number above 0.
        """
        require_positive("max_bytes", max_bytes, whole=True)
        if "input" in vars(self):
            self.input = _trimmed(plain_items(self.input), max_bytes)
        else:
            self._items = _trimmed(self._items, max_bytes)

    def stop(self, reason: str) -> None:
        """End the run for good once this hook returns, with the status `stopped`. Nothing is sent.

        Args:
            reason: Becomes `Result.reason`.
        """
        self._stopped = Halt("stopped", str(reason))


class _RoundOrigin(Origin):
    """The way back from the context of a `before_round` hook."""

    __slots__ = ("_round",)

    def __init__(self, round: NextRound) -> None:
        self._round = round

    def emit(self, data: object) -> None:
        raise RuntimeError("ctx.emit works only in a call")

    def prefetch(self, name: str, arguments: Json) -> None:
        prefetcher = self._round._run.prefetcher
        prefetcher.variables = copy_context()
        prefetcher.guess(name, arguments, self._round.tools)


def _copy(call: Call) -> Call:
    return replace(call, arguments=copied(call.arguments), output=copied(call.output))


async def steer(
    run: Run, hooks: list[BeforeRound], fields: Json, items: list[Json]
) -> tuple[Json, list[Json]]:
    """The fields and items to send. The ledger is told which tools are offered."""
    round = NextRound(run, fields, items)
    ctx = run.context(origin=_RoundOrigin(round))
    try:
        for hook in hooks:
            said = hook(ctx, round)
            while inspect.isawaitable(said):
                said = await said
            if round._stopped:
                raise round._stopped
        run.ledger.offer(_tools(round.tools, run.ledger.tools))
        touched = vars(round)
        if "_including" in touched and round._including.locked():
            raise RuntimeError("round.include is still running: await or cancel it in the hook")
        for name in touched.keys() - _MEMBERS - _PRIVATE:
            raise AttributeError(f"round has no {name!r}; a body field goes in round.request")
        new_fields = _fields(round.request, fields) if "request" in touched else fields
        new_items = _items(round.input) if "input" in touched else round._items
        if new_items is not items:
            _require_pairs(new_items, items, run.ledger.has_server_state)
    except BaseException as raised:
        error = await caught(raised, is_write=False)
        message = f"before_round failed: {type(error).__name__}: {mask_text(str(error))}"
        raise RunError(message, code="hook") from error
    finally:
        round._is_over = True
    return new_fields, new_items


def _tools(names: Iterable[str], own: dict[str, Json]) -> list[str] | None:
    if isinstance(names, str):
        raise TypeError(f"round.tools is a list of names: write [{names!r}]")
    chosen = list(names)
    for name in chosen:
        if not isinstance(name, str) or name not in own:
            raise ValueError(f"round.tools has {name!r}, but this run's tools are {list(own)}")
    return None if chosen == list(own) else list(dict.fromkeys(chosen))


def _fields(changed: Json, before: Json) -> Json:
    fields = without_nulls(body_fields(changed, shared=False))
    for name in SERVER_STATE:
        if fields.get(name) != before.get(name):
            raise ValueError(f"round.request cannot change {name!r}: pass it to run()")
    if not fields.get("model"):
        raise ValueError("round.request has no 'model'")
    return fields


def _items(changed: object) -> list[Json]:
    if not isinstance(changed, list | tuple):
        raise TypeError(f"round.input is a list of items, not a {type(changed).__name__}")
    return plain_items(changed)


def _require_pairs(items: list[Json], before: list[Json], has_server_state: bool) -> None:
    calls, outputs = _unpaired(items)
    if calls or outputs or has_server_state:
        calls_before, outputs_before = _unpaired(before)
        owed = outputs_before - outputs if has_server_state else Counter()
        for call_id in (calls - calls_before) + (outputs - outputs_before) + owed:
            raise ValueError(f"round.input parts the call {call_id!r} from its output")


def _unpaired(items: list[Json]) -> tuple[Counter[object], Counter[object]]:
    """The calls that no output follows, and the outputs that follow no call."""
    calls: Counter[object] = Counter()
    outputs: Counter[object] = Counter()
    for item in items:
        kind, call_id = item.get("type"), item.get("call_id")
        if kind in CALL_TYPES:
            calls[call_id] += 1
        elif kind in OUTPUT_TYPES and calls[call_id]:
            calls[call_id] -= 1
        elif kind in OUTPUT_TYPES:
            outputs[call_id] += 1
    return +calls, outputs


def _trimmed(items: list[Json], max_bytes: int) -> list[Json]:
    """A turn begins with what the user says. Only the turns that stay are measured."""
    roles = [item.get("role") for item in items]
    starts = [n for n, role in enumerate(roles) if role == "user" and roles[n - 1 : n] != ["user"]]
    if not starts:
        return items
    # Outputs before the first turn answer calls that only the server has.
    owed = _unpaired(items[: starts[0]])[1]
    pinned = {
        n
        for n, role in enumerate(roles)
        if role in ("system", "developer") or (owed and n < starts[0])
    }
    room, cut = max_bytes - 1 - sum(len(to_json(items[n])) + 1 for n in pinned), len(items)
    for start in [*reversed(starts), 0]:
        room -= sum(len(to_json(items[n])) + 1 for n in range(start, cut) if n not in pinned)
        if room < 0 and cut < len(items):
            break
        cut = start
    return [items[n] for n in sorted(pinned) if n < cut] + items[cut:] if cut else items
