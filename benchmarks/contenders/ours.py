"""async-tools, with every check and default on."""

import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

import async_tools as at
from async_tools.journal import SQLiteJournal
from benchmarks.contenders import LANES, Converse, Setup
from benchmarks.script import MODEL, QUESTION, Json
from benchmarks.tools import Tools


def declare(tools: Tools) -> list[Any]:
    if tools.batched:
        return [at.batch_tool(function) for function in tools.batched]
    if tools.are_writes:
        return [at.write_tool(function) for function in tools.functions]
    return [at.read_tool(function) for function in tools.functions]


def open_wire(setup: Setup) -> AbstractAsyncContextManager[Any]:
    if setup.wire == "http":
        return nullcontext(setup.client)
    from async_tools import wires  # only here, since `against` runs revisions that have none

    if setup.wire == "chat":
        return nullcontext(wires.Chat(setup.client))
    return wires.WebSocket(setup.client, lanes=LANES)


@asynccontextmanager
async def open_runner(
    setup: Setup, executor_options: Json | None = None, **runner_options: Any
) -> AsyncIterator[at.Runner]:
    limits = at.Limits(
        max_calls=max(at.Limits().max_calls, setup.widest_round),
        max_rounds=max(at.Limits().max_rounds, len(setup.script.rounds)),
    )
    executor = at.Executor(declare(setup.tools), limits=limits, **executor_options or {})
    async with open_wire(setup) as wire:
        yield at.Runner(wire, executor, model=MODEL, stream=setup.script.stream, **runner_options)


@asynccontextmanager
async def default(setup: Setup, **options: Any) -> AsyncIterator[Converse]:
    async def converse() -> str:
        return (await runner.run(QUESTION, user="ada", approve=lambda ctx, call: True)).text

    async with open_runner(setup, **options) as runner:
        yield converse


@asynccontextmanager
async def with_events(setup: Setup) -> AsyncIterator[Converse]:
    async def converse() -> str:
        async with runner.stream(QUESTION, user="ada") as events:
            return "".join([e.text async for e in events if isinstance(e, at.events.TextDelta)])

    async with open_runner(setup) as runner:
        yield converse


def unbatched(setup: Setup) -> AbstractAsyncContextManager[Converse]:
    return default(replace(setup, tools=replace(setup.tools, batched=())))


def with_hooks(setup: Setup) -> AbstractAsyncContextManager[Converse]:
    async def around_call(ctx: Any, call: Any, proceed: Any) -> Any:
        return await proceed()

    hook = {"around_call": around_call}
    return default(setup, executor_options=hook, before_round=lambda ctx, round: None)


@asynccontextmanager
async def with_journal(setup: Setup) -> AsyncIterator[Converse]:
    with tempfile.TemporaryDirectory() as folder:
        async with (
            SQLiteJournal(Path(folder) / "journal.db") as journal,
            default(setup, journal=journal) as converse,
        ):
            yield converse


@asynccontextmanager
async def with_json_logs(setup: Setup) -> AsyncIterator[Converse]:
    with tempfile.TemporaryFile("w") as log:
        settings: dict[str, Any] = {
            "processors": [
                structlog.contextvars.merge_contextvars,
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.JSONRenderer(),
            ],
            "wrapper_class": structlog.make_filtering_bound_logger(logging.INFO),
            "logger_factory": structlog.WriteLoggerFactory(log),
        }

        async def converse_and_log() -> str:
            # structlog's configuration is global, and must be gone when the others take a turn.
            structlog.configure(**settings)
            try:
                return await converse()
            finally:
                structlog.reset_defaults()

        async with default(setup) as converse:
            yield converse_and_log
        if not log.tell():
            raise RuntimeError("JSON logging was on, but nothing was logged")
