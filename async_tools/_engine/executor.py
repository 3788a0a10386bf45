"""`Executor`: a set of tools, and the outputs of one response for those who keep their own loop."""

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
    """What `Executor.execute` made of one response.

    Attributes:
        outputs: One output item for each call, in order. With server-side state, send only these.
        items: The response's items as they are to be replayed, and then the outputs. Add these to
            your history.
        calls: Each call, with its status and output.
        final: The first call of a `final` tool that succeeded, if any.
    """

    outputs: list[Any]
    items: list[Any]
    calls: list[Call]
    final: Call | None = None

    @property
    def messages(self) -> list[Any]:
        """`items` for Chat Completions: the assistant's message, then the tools'."""
        return chat_messages(self.items, Server())


class Executor:
    """A set of tools, with the limits and hooks that their calls are held to.

    Give it to a `Runner`, or call `execute` from a loop of your own. One executor serves any number
    of runs at once.

    Args:
        tools: Functions that were declared with `read_tool`, `batch_tool`, `write_tool` or
            `client_tool`, and sub-agents from `Runner.as_tool`.
        limits: The limits of every run that brings none of its own. The default is `Limits()`.
        around_call: An async function `(ctx, call, proceed)`, or a list of them, outermost first.
            It wraps every call, after `authorize` and approval and inside the call's timeout.
            `await proceed()` gives the tool's value, or raises what the tool raised.

            For a read, the hook has the last word: what it returns or raises stands in for the
            tool's, and a timeout counts as the tool's. The tool runs as often as the hook proceeds,
            which may be never. Cancelling `proceed` cancels an async tool, and waits for a thread.

            For a write, the status is always the tool's. If that is `ok`, the hook's value is its
            data, and it has none if the hook raised or timed out. If the hook never proceeds the
            call is `skipped`, with the message of any `ToolError` that it raised. A second
            `proceed` raises, unless the write is idempotent and the first one raised. If `proceed`
            is cancelled, the write goes on and the call waits for it.

    Raises:
        TypeError: If something in `tools` is not a tool, or a hook cannot take those arguments.
        ValueError: If two tools have the same name.
    """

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
        """Answer each call of one response, for a loop of your own.

        It remembers nothing from one response to the next, has no journal, and sends only the
        events of calls.

        Args:
            response: A response or a list of its items, or a Chat completion or its message, as SDK
                objects or dicts. A list counts as complete unless one of its items says otherwise.
            deps: What tools get as `ctx.deps`.
            user: What tools get as `ctx.user`.
            approve: Decides on each write, as in `Runner.run`. Without it, a write that needs a yes
                is `approval_required`.
            answer: Gives the value of a client tool or a job, as in `Runner.run`.
            on_event: A function `(event)`, sync or async, that is given each event.
            run_id: A label for logs and for `ctx.run_id`. The default is random.
            tools: The names of the tools that may be called. The default is all.
            state: The dict that tools get as `ctx.state`. It is not copied, so pass the same one
                each round.
            limits: Replaces all of the executor's limits.

        Returns:
            The outputs, and the items to add to your history.

        Raises:
            RunError: `aborted` if a tool raised `Abort`, and `state` if `ctx.state` is no longer
                JSON. A call that fails raises nothing: it has an output that says so.
            TypeError: If `response` is none of those things.
            ValueError: If `tools` names a tool that the executor lacks.
        """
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
        return await in_own_task(lambda: _execute(Run(ledger, toolset, caller), reply))


async def _execute(run: Run, reply: Reply) -> Round:
    async def fetch(on_call: object) -> Reply:
        return reply

    ledger = run.ledger
    async with run.delivering_events():
        with under_clock(run, lambda halt: ledger.interrupt(halt) if halt else None):
            await Schedule(run).take_response(fetch)
    if ledger.halt and ledger.halt.error:
        conclude(ledger)
        raise ledger.halt.error
    items, outputs = ledger.round_items()
    calls, final = [record.call for record in ledger.open], final_call(ledger)
    return Round(outputs, items + outputs, calls, final.call if final else None)
