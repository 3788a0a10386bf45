"""`async-tools resume` without a run id: the runs that wait, and the writes to be checked."""

import argparse
from dataclasses import asdict
from typing import Any

from .journals import open_journal
from .report import Report
from .safe_text import one_line, redact, waiting_line
from .terminal import make_console, say


async def list_runs(args: argparse.Namespace) -> int:
    rows: dict[tuple[str, str], dict[str, Any]] = {}

    def row(run: Any, status: str) -> dict[str, Any]:
        """A run can be in several of the journal's lists, and is shown once."""
        about = {"run_id": run.run_id, "user": run.user, "status": status}
        empty: dict[str, Any] = {"pending": [], "reason": None, "unknown_outcomes": []}
        return rows.setdefault((run.user, run.run_id), about | empty)

    async with open_journal(args.journal) as journal:
        for paused in await journal.paused(user=args.user):
            row(paused, "paused")["pending"] = [asdict(each) for each in paused.pending]
        for run in await journal.interrupted(user=args.user):
            row(run, "").update(status="interrupted", reason=redact(run.reason))
        for write in await journal.unknown_outcomes(user=args.user):
            unknown = {"id": write.id, "name": write.name, "arguments": write.arguments}
            row(write, "unresolved")["unknown_outcomes"].append(unknown)
    if args.json:
        Report(as_json=True).json(list(rows.values()))
        return 0
    console = make_console()
    for each in rows.values():
        say(console, f"{each['run_id']}  user {each['user']}  {each['status']}", "bold")
        if each["reason"]:
            say(console, f"  {one_line(each['reason'])}")
        for pending in each["pending"]:
            say(console, waiting_line(**pending))
        for unknown in each["unknown_outcomes"]:
            say(console, waiting_line(**unknown, kind="unknown"), "yellow")
    if not rows:
        say(console, "No paused runs.")
    return 0
