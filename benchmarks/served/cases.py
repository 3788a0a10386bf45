"""The services that are measured, and what each is compared with."""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Literal

from benchmarks.contenders import WIRES
from benchmarks.script import Wire
from benchmarks.served.client import History
from benchmarks.served.turn import Shape

TUNED = ("aiohttp", "httptools", "uvloop")


@dataclass(frozen=True)
class Case:
    label: str
    kind: Literal["ours", "peer", "baseline"]
    app: str  # in `apps`, and imported only by the service's own process
    route: str = "/runs"
    needs: tuple[str, ...] = ()
    wire: Wire = "websocket"
    is_tuned: bool = False
    """Whether it runs on `TUNED`, and not on httpx2, h11 and asyncio's own loop."""
    history: History = "asked"
    shape: Shape = field(default_factory=Shape)
    varies: str | None = None  # the case that it is, but for one thing
    of: str = ""  # what a table calls that case

    @property
    def setup(self) -> str:
        return WIRES[self.wire] + ", tuned" * self.is_tuned

    @property
    def missing_modules(self) -> list[str]:
        needed = (*self.needs, *(TUNED if self.is_tuned else ()))
        return [module for module in needed if find_spec(module) is None]


_SERVICES = {
    "ours": Case("async-tools", "ours", "ours:service"),
    "openai-agents": Case(
        "openai-agents", "peer", "openai_agents:service", "/chat", ("agents",), history="posted"
    ),
    "pydantic-ai": Case(
        "pydantic-ai", "peer", "pydantic_ai:service", "/ai-sdk", ("pydantic_ai",), history="sent"
    ),
    "floor": Case("floor", "baseline", "floor:service", "/chat", history="posted"),
}
_WIRES: tuple[Wire, ...] = ("websocket", "http")
SIDE_BY_SIDE = {
    f"{name}-{wire}{'-tuned' * is_tuned}": replace(case, wire=wire, is_tuned=is_tuned)
    for is_tuned in (False, True)
    for wire in _WIRES
    for name, case in _SERVICES.items()
    if name in ("ours", "openai-agents") or not is_tuned  # The others would only take time.
}
CAPACITY = ["ours-websocket", "openai-agents-websocket"]

_LONG = Shape(history_bytes=400_000)
_TOKENS_ALONE = Shape(earlier_turns=0, rounds=0, tools=1)


_OURS = replace(_SERVICES["ours"], varies="ours-websocket", of="`/runs`")
_LISTENING = replace(_OURS, route="/chat", shape=_TOKENS_ALONE)

CASES = SIDE_BY_SIDE | {
    "ai-sdk": replace(_OURS, label="`/ai-sdk`", route="/ai-sdk"),
    "ag-ui": replace(_OURS, label="`/ag-ui`", route="/ag-ui"),
    "long-ascii": replace(
        _OURS,
        label="a history of 400 kB, all ASCII",
        shape=replace(_LONG, is_ascii=True),
        of="40 kB",
    ),
    "long": replace(
        _OURS,
        label="a history of 400 kB, not all ASCII",
        shape=_LONG,
        varies="long-ascii",
        of="ASCII",
    ),
    "on-event": replace(
        _LISTENING, label="only the tokens, to `on_event`", app="ours:on_event", varies=None
    ),
    "stream": replace(
        _LISTENING,
        label="only the tokens, from `runner.stream`",
        app="ours:stream",
        varies="on-event",
        of="`on_event`",
    ),
}
