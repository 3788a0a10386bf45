from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any
from uuid import uuid4

from .._observe.outbox import Listener
from .._tools.kinds import request_tools
from .._tools.tool import Tool, tool_of
from .._types.callbacks import hook_list
from .._types.json import state_copy
from .._types.limits import Limits, require_limits
from .._types.records import Round
from .._types.reply import Reply
from .._types.tasks import in_own_task
from .._wires.chat.reply import as_completion, response_of
from .._wires.chat.tools import ChatTools
from .answer import Answer
from .progress import Progress
from .run import Approver, AroundCall, Caller, Kit, Run
from .watch import Watch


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
        self._kit = Kit(by_name, require_limits(limits) or Limits(), hooks)

    @property
    def schemas(self) -> list[Any]:
        """The `tools` of a Responses request."""
        return request_tools(deepcopy(tool.schema) for tool in self._kit.tools.values())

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
        on_event: Listener | None = None,
        run_id: str | None = None,
        tools: Iterable[str] | None = None,
        state: dict[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Round:
        """Answer each call of a response or its items, or of a Chat completion or its message."""
        if completion := as_completion(response):
            schemas = request_tools(tool.schema for tool in self._kit.tools.values())
            response = response_of(completion, ChatTools(schemas))
        caller, reply = Caller(deps, user, approve, on_event), Reply.given(response)
        progress = Progress({}, {name: tool.schema for name, tool in self._kit.tools.items()})
        progress.limits, reply.custom = require_limits(limits), progress.custom_tools()
        progress.offered = self._kit.names(tools)
        run = Run(run_id or uuid4().hex, self._kit, caller, progress)
        if state is not None:  # the caller has the loop, and so keeps the one dict
            run.state, progress.state = state, state_copy(state)
        return await in_own_task(lambda: _answer(run, reply))


async def _answer(run: Run, reply: Reply) -> Round:
    async def fetch(on_call: object) -> Reply:
        return reply

    watch = Watch(run)
    watch.answer = answer = Answer(run)
    async with run.delivering_events():
        with watch.over():
            await answer.complete(fetch)
    if watch.error:
        watch.fill_in()
        raise watch.error
    answered = answer.so_far()
    answered.final = run.final_call(answered.calls)
    return answered
