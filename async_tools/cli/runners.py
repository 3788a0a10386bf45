"""Opens the runner that `ask`, `resume` and `serve` use, and all that it needs.

If `--app` gives a `Runner`, that one is used, and flags replace only what they name. Otherwise the
command makes one, for the endpoint in the environment.
"""

import argparse
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple, cast

from openai import AsyncOpenAI

import async_tools as at
from async_tools.journal import JournalError

from .._seams import journal_of, runner_with
from . import endpoint
from .application import Application
from .errors import CommandError
from .journals import Journal, open_journal
from .options import Location
from .report import Report


class Opened(NamedTuple):
    runner: at.Runner
    journal: Journal | None
    client: AsyncOpenAI | None
    """None if the application's runner has its own."""


@asynccontextmanager
async def open_runner(
    args: argparse.Namespace,
    app: Application,
    report: Report,
    *,
    scripted: AsyncOpenAI | None = None,
    default_journal: Location | None = None,
) -> AsyncIterator[Opened]:
    """`scripted` replaces any model. `default_journal` is opened if there would be no journal."""
    model = "scripted" if scripted else getattr(args, "model", None)
    stream = not getattr(args, "no_stream", False)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        client, journal = scripted, None
        if not (client or args.app):  # A missing key is reported before any file is made.
            client = await enter(endpoint.make_client())
        if args.journal:
            journal = await enter(open_journal(args.journal))
        await enter(app.open(report.note, getattr(args, "run_id", None)))
        own = app.own_runner
        if own and not journal:
            journal = await _own_journal(own)
        if default_journal and not journal:
            journal = await enter(open_journal(default_journal))
        if not (client or own):
            client = await enter(endpoint.make_client())
        if not client and args.wire != "http":
            raise CommandError(f"{args.app} gives a Runner, which has its own wire: drop --wire")
        wire = await enter(endpoint.open_wire(args.wire, client)) if client else None
        if own:
            runner = runner_with(own, wire, model, journal, stream=stream)
        else:
            runner = _new_runner(app, wire, model or endpoint.default_model(), journal, stream)
        yield Opened(runner, journal, client)


async def _own_journal(runner: at.Runner) -> Journal | None:
    journal = cast(Journal | None, journal_of(runner))
    try:
        if journal:
            await journal.pending("")  # Any query shows whether it is open.
    except JournalError as error:
        advice = "name a function that opens it and yields (runner, deps), or pass --journal"
        raise CommandError(f"the Runner's journal cannot be used ({error}): {advice}") from error
    return journal


def _new_runner(
    app: Application, wire: Any, model: str, journal: Journal | None, stream: bool
) -> at.Runner:
    request: dict[str, Any] = {"instructions": app.instructions} if app.instructions else {}
    request["parallel_tool_calls"] = True
    return at.Runner(
        wire, app.executor, model=model, stream=stream, request=request, journal=journal
    )
