"""`async-tools resume`: list paused runs, or decide on one and continue it."""

import argparse
import asyncio
from dataclasses import asdict
from pathlib import Path

from async_tools import Pending, Result
from async_tools_db import DEFAULT_CUSTOMER

from . import endpoint, journals, options
from .conversation import add_shared_arguments, finish, open_runner
from .errors import CommandError
from .report import Report
from .safe_text import signature
from .shops import open_shop
from .terminal import can_ask, confirm, make_console, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_id", metavar="RUN_ID", nargs="?", type=options.folded, help="leave it out to list")
    add("--journal", required=True, type=journals.location, help="a file or postgresql:// URL")
    add(
        "--db",
        metavar="PATH",
        type=options.file_path,
        help="the shop that the run began in (default: JOURNAL.shop)",
    )
    add(
        "--user",
        type=options.folded,
        help=f"the run's owner (default: {DEFAULT_CUSTOMER}; in a list, everyone)",
    )
    for verb in ("approve", "deny"):
        add(
            f"--{verb}",
            metavar="ID",
            type=options.folded,
            action="append",
            default=[],
            help=f"{verb} one waiting write; may be repeated",
        )
    add_shared_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if isinstance(args.journal, Path) and not args.journal.exists():
        raise CommandError(f"the journal {args.journal} does not exist")
    if both := set(args.approve) & set(args.deny):
        raise CommandError(f"{min(both)} is both approved and denied")
    if args.run_id:
        args.user = args.user or DEFAULT_CUSTOMER
        return asyncio.run(_resume(args))
    if args.yes or args.approve or args.deny:
        raise CommandError("--yes, --approve and --deny need a run id")
    return asyncio.run(_list(args))


async def _list(args: argparse.Namespace) -> int:
    async with journals.open_journal(args.journal) as journal:
        runs = await journal.paused(user=args.user)
    if args.json:
        Report(as_json=True).json(
            [
                {"run_id": run.run_id, "user": run.user, "pending": list(map(asdict, run.pending))}
                for run in runs
            ]
        )
        return 0
    console = make_console()
    for run in runs:
        say(console, f"{run.run_id}  user {run.user}", "bold")
        for pending in run.pending:
            say(console, f"  {pending.id}  {signature(pending.name, pending.arguments)}")
    if not runs:
        say(console, "No paused runs.")
    return 0


async def _resume(args: argparse.Namespace) -> int:
    client = endpoint.make_client()
    report = Report(as_json=args.json)
    async with (
        open_runner(args, client, endpoint.default_model(), report) as runner,
        open_shop(args.db or journals.default_shop(args.journal), args.user) as db,
    ):
        journals.check_same_shop(args.run_id, db)
        decisions = dict.fromkeys(args.approve, True) | dict.fromkeys(args.deny, False)
        while True:
            result: Result[None] = await runner.resume(
                args.run_id, decisions, deps=db, user=args.user, on_event=report.on_event
            )
            decisions = await _decide(args, result.pending, report)
            if not decisions:
                break
    return finish(args, result, report)


async def _decide(
    args: argparse.Namespace, waiting: list[Pending], report: Report
) -> dict[str, bool]:
    if not (args.yes or can_ask(report.console)):
        return {}
    return {
        pending.id: args.yes
        or await confirm(report.console, f"Run {signature(pending.name, pending.arguments)}?")
        for pending in waiting
    }
