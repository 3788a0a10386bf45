"""`async-tools resume`: list paused runs, or decide on one and continue it, or cancel it."""

import argparse
import asyncio
from pathlib import Path
from typing import Any

import async_tools as at
from async_tools.journal import Approval

from .._seams import late_calls, missing_tools
from .._types.calls import place_of
from . import endpoint, journals
from .application import Application
from .choice import choose_application
from .conversation import finish, open_runner
from .edits import edited_value, read_edits
from .errors import CommandError
from .listing import list_runs
from .report import Report
from .safe_text import approval_question
from .terminal import can_ask, confirm


def run(args: argparse.Namespace) -> int:
    if isinstance(args.journal, Path) and not args.journal.exists():
        raise CommandError(f"the journal {args.journal} does not exist")
    args.edit = read_edits(args.edit)
    if both := {*args.approve, *args.edit} & set(args.deny):
        raise CommandError(f"{min(both)} is both approved and denied")
    decides = args.yes or args.approve or args.deny or args.edit
    if args.cancel and decides:
        raise CommandError("--cancel withdraws every waiting write, so it takes no decisions")
    if not args.run_id and (decides or args.cancel):
        raise CommandError("--yes, --approve, --deny, --edit and --cancel need a run id")
    app = choose_application(args)
    args.user = args.user and app.spell(args.user)
    if not args.run_id:
        return asyncio.run(list_runs(args))
    args.run_id = app.spell(args.run_id)
    return asyncio.run(_cancel(args, app) if args.cancel else _resume(args, app))


async def _cancel(args: argparse.Namespace, app: Application) -> int:
    report = Report(as_json=args.json)
    async with journals.open_journal(args.journal) as journal:
        before = await _find(args, app, journal)
        try:
            result = await journal.cancel(args.run_id, user=args.user, by=args.by)
        except at.RunError as error:
            raise CommandError(str(error)) from error
    if args.json:
        report.result(result)
    if before.pending or before.status != result.status:
        report.note(f"Cancelled run {args.run_id}. What waited will never run.")
    else:
        report.note(f"Run {args.run_id} had already ended as {result.status}.")
    for call in result.calls:
        if call.kind == "write" and call.status in ("ok", "outcome_unknown"):
            report.call(call, "had already run" if call.status == "ok" else "may have taken effect")
    return 0


async def _resume(args: argparse.Namespace, app: Application) -> int:
    client = endpoint.make_client()
    report = Report(as_json=args.json)
    async with client, journals.open_journal(args.journal) as journal:
        stored = await _find(args, app, journal)
        async with (
            app.open(report.note, args.run_id),
            open_runner(args, app, client, endpoint.default_model(), journal, report) as runner,
        ):
            await app.require_user(args.user, repr(args.user))
            await _require_tools(runner, stored, args.user)
            decisions = by_flags = _by_flags(args, stored.pending)
            while True:
                result: at.Result[None] = await runner.resume(
                    args.run_id,
                    decisions,
                    deps=app.deps,
                    user=args.user,
                    by=args.by,
                    on_event=report.on_event,
                )
                decisions = await _decide(args, result.pending, report)
                if not decisions:
                    break
        waited = {pending.id for pending in stored.pending}
        for each in await journal.approvals(user=args.user, run_id=args.run_id):
            is_late_edit = each.id in args.edit and each.id not in waited
            if is_late_edit or bool(by_flags.get(each.id, each.approved)) != bool(each.approved):
                report.note(f"{each.id} {_standing(each)}, and that stands.", "bold yellow")
        if stored.status == "completed":  # its answer was given while these waited
            late = await late_calls(journal, args.run_id, args.user)
    if stored.status != "completed":
        late = {place_of(call) for call in stored.calls if call.status == "awaiting_approval"}
    for call in result.calls:
        if place_of(call) in late and call.status != "awaiting_approval":
            report.late_write(call)
    return finish(args, result, report)


def _standing(request: Approval) -> str:
    if request.lapsed:
        return "has lapsed"
    if request.withdrawn:
        return "was withdrawn"
    return f"was already {'approved' if request.approved else 'denied'}"


async def _find(
    args: argparse.Namespace, app: Application, journal: journals.Journal
) -> at.Result[Any]:
    """The run as it is stored. This settles `args.user`."""
    if args.user is None:
        args.user = await _owner(args.run_id, journal) if args.app else None
    args.user = args.user or app.default_user
    try:
        return await journal.result(args.run_id, user=args.user)
    except at.RunError as error:
        if error.code != "unknown_run":
            raise CommandError(str(error)) from error
        advice = "check the id, --user and --app; without an id, `resume` lists the runs"
        raise CommandError(f"there is no run {args.run_id!r} of {args.user}: {advice}") from error


async def _owner(run_id: str, journal: journals.Journal) -> str | None:
    """Whose run waits under this id, or else had a write to decide."""
    waiting: list[Any] = [*await journal.paused(), *await journal.interrupted()]
    runs = [run for run in waiting if run.run_id == run_id]
    owners = sorted({each.user for each in runs or await journal.approvals(run_id=run_id)})
    if len(owners) > 1:
        raise CommandError(f"{', '.join(owners)} each have a run {run_id}: choose with --user")
    return owners[0] if owners else None


async def _require_tools(runner: at.Runner, stored: at.Result[Any], user: str) -> None:
    """In the wrong application, an approval would be spent on a call that cannot run."""
    if missing := await missing_tools(runner, stored.run_id, user):
        raise CommandError(
            f"run {stored.run_id} waits for {min(missing)}, which is not one of these tools; "
            "pass the --app that it began with, or --cancel"
        )


def _by_flags(args: argparse.Namespace, waiting: list[at.Pending]) -> dict[str, Any]:
    decisions: dict[str, Any] = dict.fromkeys(args.approve, True) | dict.fromkeys(args.deny, False)
    for pending_id, texts in args.edit.items():
        before = next((each.arguments for each in waiting if each.id == pending_id), {})
        changes = {name: edited_value(text, before.get(name)) for name, text in texts.items()}
        decisions[pending_id] = at.Edit(changes)
    return decisions


async def _decide(
    args: argparse.Namespace, waiting: list[at.Pending], report: Report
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
