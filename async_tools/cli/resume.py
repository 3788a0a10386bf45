"""`async-tools resume`: list what waits in a journal, or act on one run.

Cancelling and resolving need only the journal. Deciding, answering and retrying carry the run on,
so they need its tools and a model too.
"""

import argparse
from typing import Any

import async_tools as at
from async_tools.journal import Approval

from .._seams import find_tool, missing_tools, run_of_call, stored_calls
from .._types.calls import place_of
from . import interrupts, journals
from .answers import typed_answer
from .application import Application
from .choice import choose_application
from .conversation import WAITING, after_jobs, carry_on, finish, open_conversation, settled_late
from .edits import edited_value, read_edits
from .errors import CommandError
from .listing import list_runs
from .options import fold, yes_or_no
from .report import Report


def run(args: argparse.Namespace) -> int:
    journals.require_existing(args.journal)
    args.edit = read_edits(args.edit)
    args.answer = {fold(id): text for id, text in args.answer}
    _check_flags(args)
    app = choose_application(args)
    args.user = args.user and app.spell(args.user)
    args.run_id = args.run_id and app.spell(args.run_id)
    if not (args.run_id or _named_calls(args)):
        return interrupts.run(list_runs(args))
    return interrupts.run(_act(args, app))


def _check_flags(args: argparse.Namespace) -> None:
    if both := {*args.approve, *args.edit} & set(args.deny):
        raise CommandError(f"{min(both)} is both approved and denied")
    names_a_write = args.approve or args.deny or args.edit
    if both := {*args.approve, *args.edit, *args.deny} & set(args.answer):
        raise CommandError(f"{min(both)} is both decided and answered")
    if args.cancel and (names_a_write or args.yes or args.answer):
        raise CommandError("--cancel withdraws every waiting write, so it takes no decisions")
    if (args.resolve or args.retry) and (names_a_write or args.answer):
        raise CommandError("--resolve and --retry take no decisions or answers beside them")
    if args.resolve and yes_or_no(args.resolve[1]) is None:
        raise CommandError("--resolve takes an id, and then yes if the write happened or else no")
    if args.resolve and not args.by:
        raise CommandError("--resolve needs --by, to record who has checked")
    if not (args.run_id or _named_calls(args)) and (names_a_write or args.yes or args.cancel):
        raise CommandError("--yes, --approve, --deny, --edit and --cancel need a run id")


def _named_calls(args: argparse.Namespace) -> list[str]:
    """The ids by which the run can be found."""
    if args.resolve or args.retry:
        return [args.retry or args.resolve[0]]
    return list(args.answer)


async def _act(args: argparse.Namespace, app: Application) -> int:
    report = Report(as_json=args.json)
    try:
        async with journals.open_journal(args.journal) as journal:
            stored = await _find(args, app, journal)
            if args.cancel:
                return await _cancel(args, journal, stored, report)
            if args.resolve:
                return await _resolve(args, journal, report)
        return await _resume(args, app, stored, report)
    except at.RunError as error:
        raise CommandError(str(error)) from error


async def _find(
    args: argparse.Namespace, app: Application, journal: journals.Journal
) -> at.Result[Any]:
    """The run as it is stored. This settles `args.run_id` and `args.user`."""
    for id in _named_calls(args):
        user, run_id = await run_of_call(journal, id)
        if (args.user or user, args.run_id or run_id) != (user, run_id):
            raise CommandError(f"{id} is a call of another run: {run_id} of {user}")
        args.user, args.run_id = user, run_id
    if args.user is None:
        args.user = await journals.owner_of(journal, args.run_id) if args.app else None
    args.user = args.user or app.default_user
    try:
        return await journal.result(args.run_id, user=args.user)
    except at.RunError as error:
        if error.code != "unknown_run":
            raise
        advice = "check the id, --user and --app; without an id, `resume` lists the runs"
        raise CommandError(f"there is no run {args.run_id!r} of {args.user}: {advice}") from error


async def _cancel(
    args: argparse.Namespace, journal: journals.Journal, before: at.Result[Any], report: Report
) -> int:
    result = await journal.cancel(args.run_id, user=args.user, by=args.by)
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


async def _resolve(args: argparse.Namespace, journal: journals.Journal, report: Report) -> int:
    id, happened = args.resolve[0], bool(yes_or_no(args.resolve[1]))
    was_unknown = await _is_unknown(journal, args.user, id)
    if was_unknown:
        await journal.resolve(id, happened=happened, by=args.by)
    write = await _write(args, journal, id)
    if not was_unknown and write.status != ("ok" if happened else "tool_error"):
        known = f"that {write.name} is {write.status}, not unknown; nothing was changed"
        raise CommandError(f"{known}. `async-tools show` says who settled it")
    if args.json:
        report.result(await journal.result(args.run_id, user=args.user))
    tense = "is" if was_unknown else "was already"
    report.call(write, f"{tense} recorded as {'done' if happened else 'not done'}.")
    return 0


async def _is_unknown(journal: journals.Journal, user: str, id: str) -> bool:
    return any(each.id == id for each in await journal.unknown_outcomes(user=user))


async def _write(args: argparse.Namespace, journal: journals.Journal, id: str) -> at.Call:
    """The call that has this `UnknownOutcome.id`."""
    for _, record in await stored_calls(journal, args.run_id, args.user):
        if record.intent and record.intent.idempotency_key == id:
            return record.call
    raise CommandError(f"{id} is not the id of an unknown outcome; `resume` alone lists those")


async def _resume(
    args: argparse.Namespace, app: Application, stored: at.Result[Any], report: Report
) -> int:
    async with open_conversation(args, app, report) as opened:
        runner, journal, _ = opened
        assert journal is not None
        await _require_tools(runner, stored, args.user)
        decisions = _verdicts(args, stored.pending) | await _answers(args, app, journal, report)
        left_over = [
            each
            for each in await journal.paused(user=args.user)
            if each.run_id == args.run_id and not args.answer
        ]
        options = {"deps": app.deps, "by": args.by, "on_event": report.on_event}
        async with app.doing_jobs(runner):
            result: at.Result[Any]
            if args.retry:
                result = await runner.retry(args.retry, **options)
            else:
                result = await runner.resume(args.run_id, decisions, user=args.user, **options)
            result = await carry_on(args, app, runner, result, report)
        async with app.doing_jobs(runner, left_over):  # only now, or they would make the run busy
            pass
        result = await after_jobs(opened, args.user, result)
        await _note_late_verdicts(args, journal, stored, report)
        for call in await _outcomes_to_show(args, journal, stored, result):
            report.late_write(call)
        is_still_unknown = args.retry and await _is_unknown(journal, args.user, args.retry)
    if is_still_unknown:
        report.result(result)
        raise CommandError("the write's outcome is still unknown; retry it later, or resolve it")
    return finish(args, result, report)


async def _require_tools(runner: at.Runner, stored: at.Result[Any], user: str) -> None:
    """In the wrong application, an approval would be spent on a call that cannot run."""
    if missing := await missing_tools(runner, stored.run_id, user):
        raise CommandError(
            f"run {stored.run_id} waits for {min(missing)}, which is not one of these tools; "
            "pass the --app that it began with, or --cancel"
        )


def _verdicts(args: argparse.Namespace, waiting: list[at.Pending]) -> dict[str, Any]:
    decisions: dict[str, Any] = dict.fromkeys(args.approve, True) | dict.fromkeys(args.deny, False)
    for pending_id, texts in args.edit.items():
        before = next((each.arguments for each in waiting if each.id == pending_id), {})
        changes = {name: edited_value(text, before.get(name)) for name, text in texts.items()}
        decisions[pending_id] = at.Edit(changes)
    return decisions


async def _answers(
    args: argparse.Namespace, app: Application, journal: journals.Journal, report: Report
) -> dict[str, at.Answer]:
    answers = {}
    for id, text in args.answer.items():
        call = await journal.pending(id)
        if call is None:
            report.note(f"{id} no longer waits, so this answer is not used.", "bold yellow")
        else:
            answers[id] = at.Answer(typed_answer(text, find_tool(app.executor, call.name)))
    return answers


async def _note_late_verdicts(
    args: argparse.Namespace, journal: journals.Journal, stored: at.Result[Any], report: Report
) -> None:
    waited, given = {pending.id for pending in stored.pending}, _verdicts(args, stored.pending)
    for each in await journal.approvals(user=args.user, run_id=args.run_id):
        is_late_edit = each.id in args.edit and each.id not in waited
        if is_late_edit or bool(given.get(each.id, each.approved)) != bool(each.approved):
            report.note(f"{each.id} {_standing(each)}, and that stands.", "bold yellow")


def _standing(request: Approval) -> str:
    if request.lapsed:
        return "has lapsed"
    if request.withdrawn:
        return "was withdrawn"
    return f"was already {'approved' if request.approved else 'denied'}"


async def _outcomes_to_show(
    args: argparse.Namespace,
    journal: journals.Journal,
    stored: at.Result[Any],
    result: at.Result[Any],
) -> list[at.Call]:
    """The calls whose outcomes the run's answer cannot tell of, since it was given before them."""
    if args.retry:
        return [await _write(args, journal, args.retry)]
    settled = await settled_late(journal, args.user, result)
    if stored.status == "completed":
        return settled
    shown_before = {place_of(call) for call in stored.calls if call.status not in WAITING}
    return [call for call in settled if place_of(call) not in shown_before]
