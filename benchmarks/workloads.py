"""The bare loop's workloads: a runner with no service around it, and almost no text."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.contenders import EVERY_WIRE, STANDARD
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
    turns: int = 9
    runs_per_turn: int = 3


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


INSTANT = given(Tools([double]))
INSTANT_WRITES = given(Tools([double], are_writes=True))
PEERS = ("sdk-runner", "openai-agents", "pydantic-ai", "langchain")

STREAMED = Workload(
    "streamed-8",
    "8 calls, streamed",
    Script([doublings(8)], stream=True),
    INSTANT,
    contenders=(*EVERY_WIRE, "ours-events", "ours-websocket-events"),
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
    contenders=("ours", *PEERS),
    turns=2,
    runs_per_turn=1,
)
JOURNAL_READS = Workload(
    "journal-reads",
    "8 reads",
    Script([doublings(8)]),
    INSTANT,
    clock="wall",
    contenders=("ours", "ours-journal"),
    turns=15,
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload(
            "calls-8",
            "8 calls",
            Script([doublings(8)]),
            INSTANT,
            contenders=(*STANDARD, "ours-logging", "ours-hooks"),
            turns=15,
        ),
        Workload("calls-64", "64 calls", Script([doublings(64)]), INSTANT, runs_per_turn=1),
        Workload(
            "sqlite-64",
            "64 SQLite look-ups",
            Script([look_ups(64)]),
            stock_tools,
            contenders=(*STANDARD, "ours-unbatched"),
            runs_per_turn=1,
        ),
        STREAMED,
        replace(
            STREAMED,
            name="streamed-rounds-10",
            title="10 rounds of 8, streamed",
            script=Script([doublings(8)] * 10, stream=True),
            contenders=EVERY_WIRE,
            turns=3,
            runs_per_turn=1,
        ),
        PACED,
        replace(
            PACED,
            name="paced-done-last",
            title="paced stream, done events last",
            script=replace(PACED.script, done_last=True),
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
