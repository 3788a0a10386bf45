"""What `ask` and `resume` share: asking the person at the terminal, and how a run ends."""

import argparse
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import async_tools as at

from .._seams import late_calls
from .._types.calls import place_of
from .._types.errors import Unfinished
from . import endpoint, options
from .answers import NoAnswer, ask_for_answer
from .application import Application
from .errors import CommandError
from .journals import Journal
from .report import Report
from .runners import Opened, open_runner
from .safe_text import approval_question, waiting_line
from .terminal import can_ask, confirm

PAUSED = 3
WAITING = ("awaiting_approval", "answer_later")
"""The statuses of a call that its run has gone on without."""
_RESUMABLE = ("api", "lease_lost")
_HOW_TO_GO_ON = {
    "approval": "To decide, run this on a terminal, or add --yes, --approve ID or --deny ID:",
    "client": "To answer, run this on a terminal, or add --answer ID VALUE:",
    "later": "To answer in the job's place, run this with --answer ID VALUE:",
}


@asynccontextmanager
async def open_conversation(
    args: argparse.Namespace, app: Application, report: Report
) -> AsyncIterator[Opened]:
    """A run that fails in the block is reported, and ends the command."""
    report.show_logs(args.log_level)
    async with open_runner(args, app, report) as opened:
        await app.require_user(args.user, repr(args.user))
        try:
            yield opened
        except at.RunError as error:
            report.result(error.result)
            if isinstance(error, Unfinished):
                report.note(
                    "The chat's last run has to end first. To continue it (--cancel ends it):"
                )
                _show_resume_command(args, error.run_id, report)
            elif opened.journal and error.result.run_id and error.code in _RESUMABLE:
                report.note("The run and its writes are kept. To continue it (--cancel ends it):")
                _show_resume_command(args, error.result.run_id, report)
            raise CommandError(endpoint.explain(error, opened.client)) from error


async def carry_on(
    args: argparse.Namespace,
    app: Application,
    runner: at.Runner,
    result: at.Result[Any],
    report: Report,
) -> at.Result[Any]:
    """Resume a run for as long as `--yes` or the person at the terminal has a word for it."""
    while True:
        decisions = await _decide(args, app, result.pending, report)
        if not decisions:
            return result
        result = await runner.resume(
            result.run_id,
            decisions,
            deps=app.deps,
            user=args.user,
            by=getattr(args, "by", None),
            on_event=report.on_event,
        )


async def _decide(
    args: argparse.Namespace, app: Application, waiting: list[at.Pending], report: Report
) -> dict[str, bool | at.Answer]:
    decisions: dict[str, bool | at.Answer] = {}
    asks = can_ask(report.console)
    for each in waiting:
        if each.kind == "approval" and (args.yes or asks):
            question = approval_question(each.name, each.arguments)
            verdict = args.yes or await confirm(report.console, question)
            if verdict is None:
                break
            decisions[each.id] = verdict
        elif each.kind == "client" and asks:
            try:
                value = await ask_for_answer(
                    report.console, app.executor, each.name, each.arguments
                )
            except NoAnswer:
                break
            decisions[each.id] = at.Answer(value)
    return decisions


async def after_jobs(opened: Opened, user: str, result: at.Result[Any]) -> at.Result[Any]:
    """The run as it stands now, if a job may have answered since `result` was made."""
    if opened.journal and any(each.kind == "later" for each in result.pending):
        return await opened.journal.result(result.run_id, user=user)
    return result


async def settled_late(journal: Journal, user: str, result: at.Result[Any]) -> list[at.Call]:
    """The calls that the run went on without, and that have their outcomes by now."""
    late = await late_calls(journal, result.run_id, user)
    return [call for call in result.calls if place_of(call) in late and call.status not in WAITING]


def finish(args: argparse.Namespace, result: at.Result[Any], report: Report) -> int:
    """Show how the run ended, and give the exit status."""
    report.result(result)
    if result.pending:
        report.note("Paused. Waiting:" if result.status == "paused" else "Waiting:", "bold yellow")
        for each in result.pending:
            report.note(waiting_line(each.id, each.name, each.arguments, each.kind))
        for kind in dict.fromkeys(each.kind for each in result.pending):
            report.note(_HOW_TO_GO_ON[kind])
        _show_resume_command(args, result.run_id, report)
    if result.status == "paused":
        return PAUSED
    if result.status == "running":
        report.note("Another process has the run, and will take the answer up.")
    elif result.status != "completed":
        reason = f": {result.reason}" if result.reason else ""
        raise CommandError(f"the run ended as {result.status}{reason}")
    return 0


def _show_resume_command(args: argparse.Namespace, run_id: str, report: Report) -> None:
    journal = options.without_password(args.journal) if args.journal else "JOURNAL"
    words = ["async-tools", "resume", run_id, "--journal", journal]
    if args.db:
        words += ["--db", str(args.db)]
    if args.app:
        words += ["--app", args.app]
    if args.wire != "http":
        words += ["--wire", args.wire]
    report.note("  " + shlex.join([*words, "--user", args.user]))
    if not args.journal:
        report.note("JOURNAL stands for the file or the URL of the Runner's journal.")
    elif journal != str(args.journal):
        report.note("The journal's password is left out: put it back, or set PGPASSWORD.")
