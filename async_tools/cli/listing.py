"""`async-tools resume` without a run id: the runs that wait."""

import argparse
from dataclasses import asdict
from typing import Any

from .journals import open_journal
from .report import Report
from .safe_text import one_line, redact, signature
from .terminal import make_console, say


async def list_runs(args: argparse.Namespace) -> int:
    async with open_journal(args.journal) as journal:
        paused = await journal.paused(user=args.user)
        interrupted = await journal.interrupted(user=args.user)
    runs = [_row(run, "paused", pending=[*map(asdict, run.pending)]) for run in paused]
    runs += [
        _row(run, "interrupted", reason=run.reason and redact(run.reason)) for run in interrupted
    ]
    if args.json:
        Report(as_json=True).json(runs)
        return 0
    console = make_console()
    for run in runs:
        say(console, f"{run['run_id']}  user {run['user']}  {run['status']}", "bold")
        if run["reason"]:
            say(console, f"  {one_line(run['reason'])}")
        for pending in run["pending"]:
            say(console, f"  {pending['id']}  {signature(pending['name'], pending['arguments'])}")
    if not runs:
        say(console, "No paused runs.")
    return 0


def _row(run: Any, status: str, **details: object) -> dict[str, Any]:
    known = {"run_id": run.run_id, "user": run.user, "status": status}
    return {**known, "pending": [], "reason": None, **details}
