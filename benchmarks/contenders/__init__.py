"""Who takes part. Each contender is built once and gives a function that holds one conversation."""

import os
import pkgutil
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Literal, cast

from openai import AsyncOpenAI

from benchmarks.script import Script, Wire
from benchmarks.tools import Tools

# Set before any peer is imported, so that none of them contacts a host.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
)

WIRES: dict[Wire, str] = {"websocket": "WebSocket", "chat": "Chat", "http": "HTTP"}
LANES = 16  # what OpenAI's host allows on a socket, and so the scripted server

Converse = Callable[[], Awaitable[str]]


@dataclass(frozen=True)
class Setup:
    client: AsyncOpenAI
    tools: Tools
    script: Script
    conversations: int = 1
    wire: Wire = "http"

    @property
    def requests(self) -> int:
        return len(self.script.rounds) + 1

    @property
    def widest_round(self) -> int:
        return max(map(len, self.script.rounds))


Builder = Callable[[Setup], AbstractAsyncContextManager[Converse]]


@dataclass(frozen=True)
class Contender:
    label: str
    kind: Literal["ours", "peer", "baseline"]
    builder: str  # imported on use: the peers are optional, and slow to import
    needs: tuple[str, ...] = ()
    wire: Wire = "http"
    varies: str | None = None  # the contender that it is, but for one setting

    @property
    def title(self) -> str:
        return f"{self.label}, {WIRES[self.wire]}"

    @property
    def missing_modules(self) -> list[str]:
        return [module for module in self.needs if find_spec(module) is None]

    def build(self, setup: Setup) -> AbstractAsyncContextManager[Converse]:
        return cast(Builder, pkgutil.resolve_name(f"{__name__}.{self.builder}"))(setup)


CONTENDERS = {
    "ours": Contender("async-tools", "ours", "ours:default"),
    "sdk-runner": Contender("SDK runner", "peer", "sdk_runner:build"),
    "openai-agents": Contender("openai-agents", "peer", "openai_agents:build", ("agents",)),
    "pydantic-ai": Contender("pydantic-ai", "peer", "pydantic_ai:build", ("pydantic_ai",)),
    "langchain": Contender(
        "LangChain", "peer", "langchain:build", ("langchain", "langchain_openai")
    ),
    "serial": Contender("serial loop", "baseline", "typed_loops:serial"),
    "gather": Contender("bare gather", "baseline", "typed_loops:gather"),
    "floor": Contender("floor", "baseline", "floor:build"),
}
STANDARD = tuple(CONTENDERS)
_OTHER_WIRES: dict[Wire, list[str]] = {
    "websocket": ["ours", "openai-agents", "pydantic-ai", "floor"],
    "chat": ["ours", "openai-agents", "pydantic-ai", "langchain", "floor"],
}
CONTENDERS |= {
    f"{name}-{wire}": replace(CONTENDERS[name], wire=wire)
    for wire, names in _OTHER_WIRES.items()
    for name in names
}
EVERY_WIRE = tuple(CONTENDERS)
CONTENDERS |= {
    f"{base}-{name}": replace(
        CONTENDERS[base], label=f"async-tools, {setting}", builder=f"ours:{builder}", varies=base
    )
    for base, name, setting, builder in [
        ("ours", "unbatched", "plain read tool", "unbatched"),
        ("ours", "logging", "JSON logs on", "with_json_logs"),
        ("ours", "journal", "journal", "with_journal"),
        ("ours", "hooks", "empty hooks", "with_hooks"),
        ("ours", "events", "events read", "with_events"),
        ("ours-websocket", "events", "events read", "with_events"),
    ]
}


def best_peer(times: dict[str, float], wire: Wire) -> str | None:
    """A peer that is faster on HTTP than on a socket is measured on HTTP."""
    wires = (wire, "http") if wire == "websocket" else (wire,)
    peers = [n for n in times if CONTENDERS[n].kind == "peer" and CONTENDERS[n].wire in wires]
    return min(peers, key=times.__getitem__, default=None)
