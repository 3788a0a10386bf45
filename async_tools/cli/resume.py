"""`async-tools resume`: list paused runs, or decide on one and continue it."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path

from async_tools import Pending, Result, RunError
from async_tools_db import DEFAULT_CUSTOMER, Database

from ..shop.run_ids import run_prefix
from . import endpoint, journals, options
from .conversation import add_shared_arguments, finish, open_runner
from .errors import CommandError
from .report import Report
from .safe_text import approval_question, signature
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
        paused = await journal.paused(user=args.user)
        interrupted = await journal.interrupted(user=args.user)
    runs = [(run.run_id, run.user, "paused", run.pending) for run in paused]
    runs += [(run.run_id, run.user, "interrupted", []) for run in interrupted]
    if args.json:
        Report(as_json=True).json(
            [
                {
                    "run_id": run_id,
                    "user": user,
                    "status": status,
                    "pending": [*map(asdict, waiting)],
                }
                for run_id, user, status, waiting in runs
            ]
        )
        return 0
    console = make_console()
    for run_id, user, status, waiting in runs:
        say(console, f"{run_id}  user {user}  {status}", "bold")
        for pending in waiting:
            say(console, f"  {pending.id}  {signature(pending.name, pending.arguments)}")
    if not runs:
        say(console, "No paused runs.")
    return 0


async def _resume(args: argparse.Namespace) -> int:
    client = endpoint.make_client()
    report = Report(as_json=args.json)
    async with (
        journals.open_journal(args.journal) as journal,
        _open_its_shop(args, journal) as db,
        open_runner(args, client, endpoint.default_model(), journal, report) as runner,
    ):
        by_flags = dict.fromkeys(args.approve, True) | dict.fromkeys(args.deny, False)
        decisions = by_flags
        while True:
            result: Result[None] = await runner.resume(
                args.run_id, decisions, deps=db, user=args.user, on_event=report.on_event
            )
            decisions = await _decide(args, result.pending, report)
            if not decisions:
                break
        for each in await journal.approvals(user=args.user, run_id=args.run_id):
            if by_flags.get(each.id, each.approved) != each.approved:
                first = "approved" if each.approved else "denied"
                report.note(f"{each.id} was already {first}, and that stands.", "bold yellow")
    return finish(args, result, report)


@asynccontextmanager
async def _open_its_shop(
    args: argparse.Namespace, journal: journals.Journal
) -> AsyncIterator[Database]:
    try:
        await journal.result(args.run_id, user=args.user)
    except RunError as error:
        if error.code != "unknown_run":
            raise
        advice = "check the id and --user; without an id, `resume` lists the runs"
        raise CommandError(f"{error} of {args.user}: {advice}") from error
    path = args.db or journals.default_shop(args.journal)
    if args.db or path.exists():
        async with open_shop(path, args.user) as db:
            if args.run_id.startswith(run_prefix(db)):
                yield db
                return
    raise CommandError(
        f"run {args.run_id} did not begin in the shop {path}; pass the --db that it began with"
    )


async def _decide(
    args: argparse.Namespace, waiting: list[Pending], report: Report
) -> dict[str, bool]:
    if not (args.yes or can_ask(report.console)):
        return {}
    decisions = {}
    for pending in waiting:
        question = approval_question(pending.name, pending.arguments)
        answer = args.yes or await confirm(report.console, question)
        if answer is None:
            break
        decisions[pending.id] = answer
    return decisions
