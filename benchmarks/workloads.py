"""The workloads, and the target that async-tools has on each."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.contenders import CONTENDERS, EVERY_WIRE, STANDARD
from benchmarks.script import Call, Script
from benchmarks.tools import TABLE_ROWS, Tools, double, stock_row, stock_tools, wait

OpenTools = Callable[[], AbstractAsyncContextManager[Tools]]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    script: Script
    open_tools: OpenTools
    clock: Literal["cpu", "wall"] = "cpu"
    conversations: int = 1
    contenders: tuple[str, ...] = STANDARD
    turns: int = 21
    runs_per_turn: int = 5
    # For each of our contenders: at most this many times each yardstick.
    targets: dict[str, dict[str, float]] = field(default_factory=dict)
    limit_ms: float | None = None  # the least time that the script and the tools allow


def given(tools: Tools) -> OpenTools:
    return lambda: nullcontext(tools)


def doublings(count: int) -> list[Call]:
    return [
        Call("double", {"number": n, "label": f"n{n}"}, {"label": f"n{n}", "doubled": n * 2})
        for n in range(count)
    ]


def look_ups(count: int) -> list[Call]:
    rows = [stock_row(number * 7919 % TABLE_ROWS) for number in range(count)]
    return [Call("get_stock", {"sku": row["sku"]}, row) for row in rows]


def of_best_peer(**shares: float) -> dict[str, dict[str, float]]:
    return {f"ours-{name}": {"best peer": share} for name, share in shares.items()}


def coalesced(workload: Workload) -> Workload:
    return replace(
        workload,
        name=f"{workload.name}-coalesced",
        title=f"{workload.title}, coalesced",
        script=replace(workload.script, coalesced=True),
        contenders=tuple(name for name in workload.contenders if CONTENDERS[name].wire == "http"),
    )


def with_events(workload: Workload) -> Workload:
    readers = ("ours-events", "ours-websocket-events", "ours-chat-events")
    return replace(workload, contenders=workload.contenders + readers)


INSTANT = given(Tools([double]))
INSTANT_WRITES = given(Tools([double], are_writes=True))
ON_SOCKETS = ("ours-websocket", "openai-agents-websocket", "pydantic-ai-websocket")
NEAR_FLOOR = {"floor": 1.1}
NEAR_GATHER = {"gather": 1.2}

STREAMED = Workload(
    "streamed-8",
    "8 calls, streamed",
    Script([doublings(8)], stream=True),
    INSTANT,
    contenders=EVERY_WIRE,
    runs_per_turn=3,
    targets={"ours": {"best peer": 0.55, **NEAR_FLOOR}, **of_best_peer(websocket=0.20, chat=0.35)},
)
LONG_STREAM = replace(STREAMED, turns=5, runs_per_turn=1)
TEN_ROUNDS = replace(
    LONG_STREAM,
    name="streamed-rounds-10",
    title="10 rounds of 8, streamed",
    script=Script([doublings(8)] * 10, stream=True),
    turns=11,
    targets=of_best_peer(websocket=0.16, chat=0.22),
)
HOOKS = Workload(
    "hooks-8",
    "8 calls",
    Script([doublings(8)]),
    INSTANT,
    contenders=("ours", "ours-hooks"),
    turns=101,
    targets={"ours-hooks": {"default": 1.1}},
)
CONVERSATIONS = Workload(
    "conversations-50",
    "50 conversations of look-ups",
    Script([look_ups(8)], stream=True),
    stock_tools,
    clock="wall",
    conversations=50,
    contenders=(*STANDARD, "ours-unbatched"),
    turns=5,
    runs_per_turn=1,
    targets={"ours": {"best peer": 0.40}},
)
PACED = Workload(
    "paced",
    "paced stream, 8 slow calls",
    Script(
        [[Call("wait", {"milliseconds": ms}, {"waited": ms}) for ms in [400] + [50] * 7]],
        stream=True,
        first_token_seconds=0.1,
        seconds_per_call=0.05,
    ),
    given(Tools([wait])),
    clock="wall",
    contenders=(*STANDARD, *ON_SOCKETS, "ours-chat"),
    turns=3,
    runs_per_turn=1,
    targets={name: {"limit": 1.05} for name in ("ours", "ours-websocket", "ours-chat")},
    limit_ms=100 + 50 + 400 + 100,  # first token, first call, its tool, the answer's first token
)
JOURNAL_READS = Workload(
    "journal-reads",
    "8 reads",
    Script([doublings(8)]),
    INSTANT,
    clock="wall",
    contenders=("ours", "ours-journal"),
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload(
            "calls-2",
            "2 calls",
            Script([doublings(2)]),
            INSTANT,
            targets={"ours": {"best peer": 0.85, **NEAR_FLOOR}},
        ),
        Workload(
            "calls-8",
            "8 calls",
            Script([doublings(8)]),
            INSTANT,
            contenders=(*STANDARD, "ours-logging"),
            targets={"ours": {"best peer": 0.85, **NEAR_GATHER, **NEAR_FLOOR}},
        ),
        Workload(
            "calls-64",
            "64 calls",
            Script([doublings(64)]),
            INSTANT,
            runs_per_turn=3,
            targets={"ours": {"best peer": 0.65, **NEAR_GATHER, "floor": 1.2}},
        ),
        Workload(
            "rounds-10",
            "10 rounds of 8 calls",
            Script([doublings(8)] * 10),
            INSTANT,
            runs_per_turn=1,
            targets={"ours": {"best peer": 0.65, **NEAR_FLOOR}},
        ),
        Workload(
            "sqlite-64",
            "64 SQLite look-ups",
            Script([look_ups(64)]),
            stock_tools,
            contenders=(*STANDARD, "ours-unbatched"),
            runs_per_turn=3,
            targets={"ours": {"best peer": 0.40}, **of_best_peer(unbatched=0.70)},
        ),
        replace(
            STREAMED,
            name="streamed-2",
            title="2 calls, streamed",
            script=Script([doublings(2)], stream=True),
            targets=of_best_peer(websocket=0.20, chat=0.45),
        ),
        with_events(STREAMED),
        coalesced(STREAMED),
        with_events(TEN_ROUNDS),
        replace(
            LONG_STREAM,
            name="streamed-rounds-50",
            title="50 rounds of 2, streamed",
            script=Script([doublings(2)] * 50, stream=True),
            targets=of_best_peer(websocket=0.15),
        ),
        replace(
            LONG_STREAM,
            name="streamed-at-once-50",
            title="50 at once, streamed",
            conversations=50,
            targets=of_best_peer(websocket=0.18),
        ),
        CONVERSATIONS,
        coalesced(CONVERSATIONS),
        PACED,
        replace(
            PACED,
            name="paced-done-last",
            title="paced stream, done events last",
            script=replace(PACED.script, done_last=True),
            contenders=(*STANDARD, *ON_SOCKETS),
        ),
        HOOKS,
        replace(
            HOOKS,
            name="hooks-streamed-8",
            title=STREAMED.title,
            script=STREAMED.script,
            contenders=(*HOOKS.contenders, "ours-websocket", "ours-websocket-hooks"),
        ),
        JOURNAL_READS,
        replace(
            JOURNAL_READS,
            name="journal-writes-1",
            title="1 write",
            script=Script([doublings(1)]),
            open_tools=INSTANT_WRITES,
        ),
        replace(
            JOURNAL_READS,
            name="journal-writes-8",
            title="8 writes",
            open_tools=INSTANT_WRITES,
        ),
    ]
}
