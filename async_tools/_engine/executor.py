"""`Executor`: a set of tools, and the answer to one response for those who keep their own loop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from .._observe.outbox import Listener
from .._tools.kinds import request_tools
from .._tools.tool import Tool, tool_of
from .._types.callbacks import hook_list
from .._types.json import copied
from .._types.limits import Limits, require_limits
from .._types.records import Call
from .._types.reply import Reply
from .._types.tasks import in_own_task
from .._wires.chat.messages import chat_messages
from .._wires.chat.reply import as_completion, response_of
from .._wires.chat.servers import Server
from .._wires.chat.tools import ChatTools
from .ledger import Ledger
from .loop import conclude, final_call, under_clock
from .run import Approver, AroundCall, Caller, Run, Toolset
from .schedule import Schedule
from .state import json_copy


@dataclass(slots=True)
class Round:
    """The answer to one response."""

    outputs: list[Any]
    items: list[Any]
    """The response's items as they are to be replayed, then the outputs."""
    calls: list[Call]
    final: Call | None = None
    """The first call of a `final` tool that succeeded."""

    @property
    def messages(self) -> list[Any]:
        """`items` for Chat Completions: the assistant's message, then the tools'."""
        return chat_messages(self.items, Server())


class Executor:
    """Answers the function calls in a response. One executor serves any number of runs."""

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        limits: Limits | None = None,
        around_call: AroundCall | Sequence[AroundCall] | None = None,
    ) -> None:
        by_name: dict[str, Tool] = {}
        for tool in map(tool_of, tools):
            if by_name.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name!r}; give one another name=...")
        hooks = hook_list("around_call", around_call, "ctx", "call", "proceed")
        self._toolset = Toolset(by_name, require_limits(limits) or Limits(), hooks)

    @property
    def schemas(self) -> list[Any]:
        """The `tools` of a Responses request."""
        return request_tools(copied(self._toolset.schemas()).values())

    @property
    def chat_schemas(self) -> list[Any]:
        """The `tools` of a Chat Completions request."""
        return list(ChatTools(self.schemas).functions.values())

    async def execute(
        self,
        response: object,
        *,
        deps: Any = None,
        user: str | None = None,
        approve: Approver | None = None,
        answer: Approver | None = None,
        on_event: Listener | None = None,
        run_id: str | None = None,
        tools: Iterable[str] | None = None,
        state: dict[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Round:
        """Answer each call of a response or its items, or of a Chat completion or its message."""
        toolset, schemas = self._toolset, self._toolset.schemas()
        completion = as_completion(response)
        if completion:
            response = response_of(completion, ChatTools(request_tools(schemas.values())))
        caller, reply = Caller(deps, user, approve, on_event, answer), Reply.given(response)
        ledger = Ledger(run_id or uuid4().hex, {}, schemas, limits=require_limits(limits))
        ledger.offer(toolset.names(tools))
        reply.custom = ledger.custom_tools()
        if state is not None:  # The caller has the loop, and so keeps the one dict.
            ledger.state.values, ledger.state.kept = state, json_copy(state)
        return await in_own_task(lambda: _answer(Run(ledger, toolset, caller), reply))


async def _answer(run: Run, reply: Reply) -> Round:
    async def fetch(on_call: object) -> Reply:
        return reply

    ledger = run.ledger
    async with run.delivering_events():
        with under_clock(run, lambda halt: ledger.interrupt(halt) if halt else None):
            await Schedule(run).answer_response(fetch)
    if ledger.halt and ledger.halt.error:
        conclude(ledger)
        raise ledger.halt.error
    items, outputs = ledger.answered()
    calls, final = [record.call for record in ledger.open], final_call(ledger)
    return Round(outputs, items + outputs, calls, final.call if final else None)
