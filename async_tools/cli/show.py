"""`async-tools show`: a stored run, for an operator. It needs no key and no tools."""

import argparse
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console

import async_tools as at

from .._seams import CallRecord, stored_calls
from .._types.calls import Place
from .._types.json import Json, clip
from . import interrupts, journals
from .errors import CommandError
from .options import fold
from .report import Report
from .safe_text import WAITS_FOR, one_line, redact, signature
from .terminal import make_console, say
from .timeline import ms

_LONGEST_TEXT = 300


def run(args: argparse.Namespace) -> int:
    journals.require_existing(args.journal)
    story = interrupts.run(_read(args))
    if args.json:
        Report(as_json=True).json(to_jsonable_python(story, inf_nan_mode="null"))
    else:
        _print(make_console(), story)
    return 0


async def _read(args: argparse.Namespace) -> Json:
    async with journals.open_journal(args.journal) as journal:
        user, result = await _find(journal, args.run_id, args.user)
        calls = await stored_calls(journal, result.run_id, user)
        approvals = await journal.approvals(user=user, run_id=result.run_id)
        unknown = {each.id for each in await journal.unknown_outcomes(user=user)}
        stalled = [
            each for each in await journal.interrupted(user=user) if each.run_id == result.run_id
        ]
    reason = stalled[0].reason if stalled else result.reason
    return {
        "run_id": result.run_id,
        "user": user,
        "chat": result.chat,
        "status": result.status,
        "reason": reason and redact(reason),
        "question": _last_question(result.items),
        "text": result.text,
        "responses": [asdict(response) for response in result.responses],
        "calls": [_call(path, record, unknown) for path, record in calls],
        "approvals": [asdict(approval) for approval in approvals],
        "usage": result.usage,
    }


async def _find(
    journal: journals.Journal, run_id: str, user: str | None
) -> tuple[str, at.Result[Any]]:
    """The owner and the run. Names count as they were typed, or else as the shop spells them."""
    for id in (run_id, fold(run_id)):
        for owner in [user, fold(user)] if user else [await journals.owner_of(journal, id)]:
            try:
                if owner:
                    return owner, await journal.result(id, user=owner)
            except at.RunError as error:
                if error.code != "unknown_run":
                    raise CommandError(str(error)) from error
    whose = f" of {user}" if user else ""
    raise CommandError(f"there is no run {run_id!r}{whose} in this journal")


def _last_question(items: list[Json]) -> str:
    content = next((item["content"] for item in reversed(items) if item.get("role") == "user"), "")
    if isinstance(content, str):
        return content
    return " ".join(part.get("text") or f"({part.get('type')})" for part in content)


def _call(path: tuple[Place, ...], record: CallRecord, unknown: set[str]) -> Json:
    call, request = record.call, record.request
    key = record.intent.idempotency_key if record.intent else None
    waits = {"kind": request.kind, "id": request.id} if request and record.is_undecided else None
    return {
        "path": path,
        "name": call.name,
        "arguments": record.intent.arguments if record.intent else call.arguments,
        "status": "outcome_unknown" if key in unknown else call.status,
        "output": call.output,
        "started_at": call.started_at and datetime.fromtimestamp(call.started_at, UTC),
        "duration_ms": call.duration_ms,
        "waits": {"kind": "unknown", "id": key} if key in unknown else waits,
        "error": record.error and redact(record.error),
        "operator": record.operator,
    }


def _print(console: Console, story: Json) -> None:
    chat = f"  chat {story['chat']}" if story["chat"] else ""
    say(console, f"{story['run_id']}  user {story['user']}{chat}  {story['status']}", "bold")
    if story["reason"]:
        say(console, f"  {one_line(story['reason'])}", "red")
    say(console, f"Question: {_short(story['question'])}")
    rounds = {each["round"] for each in story["responses"]}
    for round in sorted(rounds | {call["path"][0][0] for call in story["calls"]}):
        responses = [each for each in story["responses"] if each["round"] == round]
        timings = "".join(
            f"  {each['model']} {ms(each['duration_ms'] / 1000)}" for each in responses
        )
        say(console, f"Round {round}  {one_line(timings)}".rstrip(), "bold")
        for call in story["calls"]:
            if call["path"][0][0] == round:
                _print_call(console, call)
    if story["approvals"]:
        say(console, "Decisions", "bold")
    for approval in story["approvals"]:
        say(console, f"  {signature(approval['name'], approval['arguments'])}")
        say(console, f"    asked {_time(approval['requested_at'])}; {one_line(_verdict(approval))}")
    if story["text"]:
        say(console, f"Answer: {_short(story['text'])}")
    if story["usage"]:
        counts = (story["usage"].get(name, 0) for name in ("input_tokens", "output_tokens"))
        say(console, "Tokens: {:,} in, {:,} out".format(*counts), "dim")


def _print_call(console: Console, call: Json) -> None:
    indent = "    " * (len(call["path"]) - 1)  # A sub-agent's calls stand under its own.

    def detail(text: str, style: str = "") -> None:
        say(console, f"{indent}    {text}", style)

    say(
        console, f"{indent}  {signature(call['name'], call['arguments'])}  {call['status']}", "cyan"
    )
    if call["started_at"]:
        detail(f"began {_time(call['started_at'])}, took {ms(call['duration_ms'] / 1000)}", "dim")
    if call["output"]:
        detail(f"output: {_short(str(call['output']))}", "dim")
    if call["error"]:
        detail(f"last exception: {one_line(call['error'])}", "red")
    if call["operator"]:
        detail(f"answered, retried or resolved by {call['operator']}")
    if call["waits"]:
        detail(f"{WAITS_FOR[call['waits']['kind']]}; its id is {call['waits']['id']}", "yellow")


def _verdict(approval: Json) -> str:
    if approval["lapsed"]:
        return "lapsed"
    if approval["approved"] is None and not approval["withdrawn"]:
        return "undecided"
    word = "approved" if approval["approved"] else "denied"
    if approval["withdrawn"]:
        word = "approved and then withdrawn" if approval["approved"] else "withdrawn"
    who = f" by {approval['by']}" if approval["by"] else ""
    when = f" {_time(approval['decided_at'])}" if approval["decided_at"] else ""
    edit = f", as {signature(approval['name'], approval['edited'])}" if approval["edited"] else ""
    reason = f": {approval['reason']}" if approval["reason"] else ""
    return f"{word}{who}{when}{edit}{reason}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _short(text: str) -> str:
    return one_line(clip(text, _LONGEST_TEXT))
