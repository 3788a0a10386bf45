"""async-tools, with every check and default on."""

import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

import async_tools as at
from async_tools.journal import SQLiteJournal
from benchmarks.contenders import Converse, Setup
from benchmarks.script import MODEL, QUESTION
from benchmarks.tools import Tools


def declare(tools: Tools) -> list[Any]:
    if tools.batched:
        return [at.batch_tool(function) for function in tools.batched]
    if tools.are_writes:
        return [at.write_tool(function) for function in tools.functions]
    return [at.read_tool(function) for function in tools.functions]


def conversation(setup: Setup, **runner_options: Any) -> Converse:
    # Only the growth measure has responses wider than the default limit.
    limits = at.Limits(max_calls=max(at.Limits().max_calls, setup.widest_round))
    executor = at.Executor(declare(setup.tools), limits=limits)
    runner = at.Runner(
        setup.client, executor, model=MODEL, stream=setup.script.stream, **runner_options
    )

    async def converse() -> str:
        return (await runner.run(QUESTION, user="ada", approve=lambda ctx, call: True)).text

    return converse


@asynccontextmanager
async def default(setup: Setup) -> AsyncIterator[Converse]:
    yield conversation(setup)


@asynccontextmanager
async def unbatched(setup: Setup) -> AsyncIterator[Converse]:
    yield conversation(replace(setup, tools=replace(setup.tools, batched=())))


@asynccontextmanager
async def with_journal(setup: Setup) -> AsyncIterator[Converse]:
    with tempfile.TemporaryDirectory() as folder:
        async with SQLiteJournal(Path(folder) / "journal.db") as journal:
            yield conversation(setup, journal=journal)


@asynccontextmanager
async def with_json_logs(setup: Setup) -> AsyncIterator[Converse]:
    converse = conversation(setup)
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

        yield converse_and_log
        if not log.tell():
            raise RuntimeError("JSON logging was on, but nothing was logged")
