"""`round.include`: reads that the application makes on the model's behalf.

They count as further calls of the round before (round 0, before the first), which is closed. So a
discarded response does not take them with it, and they use up no round. They join the ledger all at
once, when each has its output: a run that stops before then has stored nothing of them. One that
stops later finds them in its history when its hook asks again, and does not make them twice.
"""

from collections.abc import Mapping

from .._tools.tool import Tool
from .._types.calls import is_included, new_included_id
from .._types.errors import RunError, first_leaf
from .._types.json import Json, canonical
from .._types.records import Call
from .._types.reply import Reply
from .._types.values import as_text, encode
from .call import CallRecord
from .check import check
from .ledger import Halt
from .run import Run
from .schedule import Schedule


async def include(run: Run, reads: tuple[object, ...]) -> tuple[list[Call], list[Json]]:
    """Returns the call for each read, and the items that have joined the history."""
    ledger, limits = run.ledger, run.limits
    items = [_item(*_checked(run, read)) for read in reads]
    earlier = [each.call for each in ledger.records if each.call.round == ledger.rounds]
    known = {_key(call): call for call in earlier if is_included(call.call_id)}
    calls: list[Call] = []
    new: dict[CallRecord, Json] = {}
    for item in items:
        place = ledger.rounds, len(earlier) + len(new)
        record = CallRecord(*check(item, place, run.tools, limits))
        call = known.setdefault(_key(record.call), record.call)
        calls.append(call)
        if call is record.call:
            new[record] = item
    with ledger.staging_reads(list(new)):
        try:
            await Schedule(run).take_included(list(new))
        except BaseExceptionGroup as errors:
            error = first_leaf(errors)
            if isinstance(error, RunError):  # A tool has aborted the run. The hook is not at fault.
                raise Halt("failed", error=error) from None
            raise
        reply = Reply(list(new.values()), custom=run.toolset.tools)
        made, outputs = reply.answered([record.call for record in new])
        ledger.add_staged_reads(made + outputs)
    return calls, made + outputs


def _checked(run: Run, read: object) -> tuple[Tool, Json]:
    match read:
        case (str(name), Mapping() as arguments):
            return run.toolset.plain_read(name, "included"), dict(arguments)
    raise TypeError('include takes pairs, as in include(("get_order", {"order_id": "ORD-1"}))')


def _item(tool: Tool, arguments: Json) -> Json:
    """It has no `id`, which a server would look for among the items that it has made."""
    item = {"call_id": new_included_id(), "name": tool.name}
    if "namespace" in tool.schema:
        item["namespace"] = tool.schema["namespace"]["name"]
    try:
        if tool.text_argument and arguments.keys() == {tool.text_argument}:
            text = as_text(arguments[tool.text_argument])
            return {"type": "custom_tool_call", **item, "input": text}
        return {"type": "function_call", **item, "arguments": encode(arguments).decode()}
    except (TypeError, ValueError):
        raise TypeError(f"the arguments to include for {tool.name!r} must be JSON") from None


def _key(call: Call) -> tuple[str, str]:
    return call.name, canonical(call.arguments)
