"""The records that a caller gets back."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from .values import as_plain

Output = TypeVar("Output", default=Any)


@dataclass(slots=True)
class Call:
    """One call that the model made, and what became of it.

    The model reads `{"ok": true, "data": ...}` for a call that is `ok`, and otherwise
    `{"ok": false, "error": "...", "code": "..."}`, where the code is the call's status. Later
    versions may add codes.

    - `ok`: The tool returned.
    - `pending`: It has no output yet, as in a paused run. The model never sees this.
    - `unknown_tool`: There is no such tool, or it was not offered. The error lists those that are.
    - `invalid_arguments`: The JSON is bad, cut off, too large or too deep, or a field is wrong,
      missing or extra. The error names the field.
    - `tool_error`: The tool raised or returned `ToolError`, or that was its answer.
    - `internal_error`: A read raised any other exception, or returned what has no JSON form. The
      model gets a fixed sentence, and the log gets the traceback.
    - `timeout`: A read took too long, a call never got a thread, or a client tool was not answered
      in time.
    - `output_too_large`: A read's output is past `max_output_bytes`.
    - `too_many_calls`: The call is past `Limits.max_calls`.
    - `forbidden`: The tool's `authorize` or `callers` did not permit it.
    - `approval_required`: The write needs a yes, and there was nobody to ask.
    - `denied`: The approver said no, or did not decide in time.
    - `awaiting_approval`: A write with `pause=False` waits for a yes, and has not run.
    - `answer_later`: A write has returned `Later(pause=False)`, and its value is still to come.
    - `outcome_unknown`: **The write may or may not have happened.** It timed out, raised anything
      but `ToolError`, lost its process, or returned `Later` and got no answer.
    - `skipped`: The write did not run. An earlier one in the response with the same `key` value did
      not succeed, or it repeats a write of this run or chat that still waits or whose outcome is
      unknown, or an `around_call` hook did not let it proceed.
    - `unavailable`: Nothing ran. A remote tool could not be run, too many threads hang, or there
      was nobody to answer a client tool.
    - `cancelled`: The run ended first, or the write was in a response that was cut short.

    Attributes:
        call_id: The model's id for the call. Some servers repeat ids, so tell calls apart by
            `round` and `index`.
        name: The tool that it names.
        round: The round that it was made in, from 1. A read of `NextRound.include` counts in the
            round before, which can be 0.
        index: Its place among that round's calls, from 0.
        arguments: The arguments as the model sent them, with any edit by an approver. In the copy
            that `approve`, `answer` and `around_call` get, they are the validated ones.
        status: One of the codes above.
        output: What the model is sent: a text of JSON, or the parts of a `Content`.
        started_at: When its tool started, in Unix time. None if it never did.
        duration_ms: How long its tool ran.
        kind: `read`, `batch`, `write` or `client`. It is empty for an unknown tool.
        prefetched: Whether `ctx.prefetch` started its tool. `started_at` and `duration_ms` are then
            those of the prefetch.
        ahead_ms: How long before the model's call a prefetched tool started.
    """

    call_id: str
    name: str
    round: int
    index: int
    arguments: dict[str, Any] = field(default_factory=dict)
    status: str = "pending"
    output: str | list[dict[str, Any]] = ""
    started_at: float | None = None
    duration_ms: float = 0.0
    kind: str = field(default="", compare=False)
    prefetched: bool = field(default=False, compare=False)
    ahead_ms: float = field(default=0.0, compare=False)


@dataclass(frozen=True, slots=True)
class Pending:
    """A call that waits for a decision or an answer.

    Attributes:
        id: What to decide on or to answer. A job's is its ticket, which is a secret.
        name: The tool.
        arguments: The validated arguments, as JSON.
        kind: `approval` for a write that waits for a yes, `client` for a client tool, and `later`
            for a write that has returned `Later`.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    kind: str = "approval"

    def __repr__(self) -> str:
        """Without a job's ticket, so that a result is safe to log."""
        shown = {each.name: repr(getattr(self, each.name)) for each in fields(self)}
        if self.kind == "later":
            shown["id"] = "<secret>"
        return f"{type(self).__name__}({', '.join(map('='.join, shown.items()))})"


class Event:
    """The base of all events. Later versions may add kinds, so ignore those that you do not know.

    Events reach `on_event` or a stream one at a time, in order. They hold copies, so changing one
    changes nothing in the run.
    """

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class ResponseEnded(Event):
    """The model has finished this round's response. Its calls may still be running.

    Attributes:
        round: The round, from 1.
        model: The model that answered.
        usage: The API's token counts for this response.
        first_token_ms: The time from the request to the first token. If the response was not
            streamed, it equals `duration_ms`.
        duration_ms: The time from the request to the response's end.
    """

    round: int
    model: str = field(default="", compare=False)
    usage: dict[str, Any] = field(default_factory=dict, compare=False)
    first_token_ms: float = field(default=0.0, compare=False)
    duration_ms: float = field(default=0.0, compare=False)


@dataclass(kw_only=True)
class Result(Generic[Output]):
    """A run, as far as it got.

    Look at `status` before you use `text` or `output`. Later versions may add statuses.

    - `completed`: The model answered, or a `final` tool did. A response with no answer, or with
      only reasoning or commentary, is asked for again and uses up a round.
    - `paused`: The run is in the journal, and waits for the decisions or answers in `pending`.
    - `round_limit`: After `Limits.max_rounds` rounds of calls, the model was told to answer. `text`
      is what it said.
    - `refused`: The model refused, and `text` is its refusal.
    - `incomplete`: The response was cut short, or holds an item that is left for you to answer,
      such as a computer call.
    - `stopped`: A hook called `NextRound.stop`, and `reason` is its reason.
    - `token_limit`: `Limits.max_tokens` is used up.
    - `timeout`: `Limits.run_timeout` has passed.
    - `invalid_output`: The answer does not fit `output`, even after any retries.
    - `failed`: An error stopped the run. You see this in a `RunError` or a `RunEnded` event, and in
      a stored run that a tool aborted.
    - `cancelled`: Its task was cancelled, or it was ended through the journal.
    - `running`: It was read from a journal while some process has it.
    - `interrupted`: It was read from a journal, and waits only to be resumed or cancelled.

    Attributes:
        status: One of the statuses above.
        text: The last response's answer, without its commentary. After a `final` tool it is that
            tool's value, as JSON unless it is a string. After `journal.stop` it may be half an
            answer, which is not among the items.
        items: The input and all that followed, as plain JSON in the Responses API's spelling. Every
            call has its output, unless the run is paused. Without `chat=`, send these back with the
            next message to go on chatting.
        calls: Every call of the run, in order.
        usage: The API's token counts, summed over the run and its sub-agents.
        run_id: The run's id.
        response_id: The id of its last response.
        pending: The calls that wait for a decision or an answer. A run that has ended can have some
            too, because of `pause=False`.
        reason: Why the status is not `completed`, where there is more to say.
        output: The typed answer, or the value of a `final` tool. Otherwise None. From a journal it
            comes back as JSON, unless `output=` is given again.
        state: `ctx.state` at the end.
        responses: The `ResponseEnded` event of each response, with its model, usage and times.
        prefetches: How many prefetches were `started`, and how many `used`, with those of
            sub-agents.
        chat: The chat that the run is a turn of, if any.
        usage_by_model: `usage` for each model, with that of sub-agents and of discarded responses.
    """

    status: str
    text: str = ""
    items: list[Any] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    run_id: str = ""
    response_id: str | None = None
    pending: list[Pending] = field(default_factory=list)
    reason: str | None = None
    output: Output | None = None
    state: dict[str, Any] = field(default_factory=dict)
    responses: list[ResponseEnded] = field(default_factory=list)
    prefetches: dict[str, int] = field(default_factory=lambda: {"started": 0, "used": 0})
    chat: str | None = None
    usage_by_model: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Give the whole result as plain JSON.

        Returns:
            A dict of every field. It holds the state and the tickets of jobs, so it is not for
            clients.
        """
        rest = replace(self, output=None)
        plain: dict[str, Any] = to_jsonable_python(rest, inf_nan_mode="null")
        plain["output"] = as_plain(self.output)
        return plain
