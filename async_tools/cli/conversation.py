"""What `ask` and `resume` share: their runner, and how a run ends."""

import argparse
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from openai import AsyncOpenAI

import async_tools as at

from . import endpoint, journals, options
from .application import Application
from .errors import CommandError
from .report import Report
from .safe_text import signature

PAUSED = 3
_RESUMABLE = ("api", "lease_lost")


@asynccontextmanager
async def open_runner(
    args: argparse.Namespace,
    app: Application,
    client: AsyncOpenAI,
    model: str,
    journal: journals.Journal | None,
    report: Report,
) -> AsyncIterator[at.Runner]:
    """A run that fails in the block is reported, and ends the command."""
    report.show_logs(args.log_level)
    async with endpoint.open_wire(args.wire, client) as wire:
        try:
            yield app.runner(wire, model, journal, stream=not args.no_stream)
        except at.RunError as error:
            report.result(error.result)
            if journal and error.result.run_id and error.code in _RESUMABLE:
                report.note("The run and its writes are kept. To continue it (--cancel ends it):")
                _show_resume_command(args, error.result.run_id, report)
            raise CommandError(endpoint.explain(error, client)) from error


def finish(args: argparse.Namespace, result: at.Result[Any], report: Report) -> int:
    """Show how the run ended, and give the exit status."""
    report.result(result)
    if result.pending:
        paused = "Paused. " if result.status == "paused" else ""
        report.note(f"{paused}Waiting for approval:", "bold yellow")
        for pending in result.pending:
            report.note(f"  {pending.id}  {signature(pending.name, pending.arguments)}")
        report.note("To decide, run this on a terminal, or add --yes, --approve ID or --deny ID:")
        _show_resume_command(args, result.run_id, report)
    if result.status == "paused":
        return PAUSED
    if result.status != "completed":
        reason = f": {result.reason}" if result.reason else ""
        raise CommandError(f"the run ended as {result.status}{reason}")
    return 0


def _show_resume_command(args: argparse.Namespace, run_id: str, report: Report) -> None:
    journal = options.without_password(args.journal)
    words = ["async-tools", "resume", run_id, "--journal", journal]
    if args.db:
        words += ["--db", str(args.db)]
    if args.app:
        words += ["--app", args.app]
    if args.wire != "http":
        words += ["--wire", args.wire]
    report.note("  " + shlex.join([*words, "--user", args.user]))
    if journal != str(args.journal):
        report.note("The journal's password is left out: put it back, or set PGPASSWORD.")
