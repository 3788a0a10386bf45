"""`async-tools ask`: one question to a real model."""

import argparse
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from async_tools import Call, Result

from .._seams import Turn
from .._types.names import is_name
from . import interrupts
from .answers import ask_for_answer
from .application import Application
from .choice import choose_application
from .conversation import after_jobs, carry_on, finish, open_conversation, settled_late
from .errors import CommandError
from .report import Report
from .safe_text import approval_question
from .terminal import can_ask, confirm

_LONGEST_CHAT = 128
_Callback = Callable[[object, Call], Awaitable[Any]]


def run(args: argparse.Namespace) -> int:
    app = choose_application(args)
    args.user = app.user(args.user)
    args.chat = args.chat and app.spell(args.chat)
    if args.journal and not is_name(args.user):
        raise CommandError("--user takes 1 to 255 printable characters")
    if args.chat is not None and not (is_name(args.chat) and len(args.chat) <= _LONGEST_CHAT):
        raise CommandError(f"--chat takes 1 to {_LONGEST_CHAT} printable characters")
    return interrupts.run(_ask(args, app))


async def _ask(args: argparse.Namespace, app: Application) -> int:
    report = Report(as_json=args.json)
    async with open_conversation(args, app, report) as opened:
        runner, journal, _ = opened
        if args.chat and not journal:
            raise CommandError("--chat needs a --journal to keep the chat in")
        run_id = app.run_prefix + secrets.token_hex(6) if journal else None
        if run_id:
            report.note(f"Run {run_id}")  # first, so that it can be resumed after a crash
        async with app.doing_jobs(runner):
            result: Result[Any] = await runner.run(
                args.question,
                deps=app.deps,
                user=args.user,
                approve=_approver(args, report),
                # With a journal a client tool pauses the run, and `carry_on` asks.
                answer=None if journal else _answerer(app, report),
                on_event=report.on_event,
                run_id=run_id,
                chat=_chat(args.chat, app.run_prefix),
                request={} if args.temperature is None else {"temperature": args.temperature},
            )
            result = await carry_on(args, app, runner, result, report)
        result = await after_jobs(opened, args.user, result)
        for call in await settled_late(journal, args.user, result) if journal else ():
            report.late_write(call)
    return finish(args, result, report)


def _chat(name: str | None, prefix: str) -> Any:
    """A chat stays with its shop, under the name by which `serve` knows it too."""
    return Turn(f"{prefix}/{name}", scope=prefix) if name and prefix else name


def _approver(args: argparse.Namespace, report: Report) -> _Callback | None:
    async def approve(ctx: object, call: Call) -> bool | None:
        question = approval_question(call.name, call.arguments)
        return args.yes or await confirm(report.console, question)

    # With nobody to ask, the library refuses the write, or pauses if it has a journal.
    return approve if args.yes or can_ask(report.console) else None


def _answerer(app: Application, report: Report) -> _Callback | None:
    async def answer(ctx: object, call: Call) -> Any:
        if call.kind != "client":  # Not a `ToolError`, which would say that nothing has changed.
            raise CommandError("a job can be answered only with --journal")
        return await ask_for_answer(report.console, app.executor, call.name, call.arguments)

    return answer if can_ask(report.console) else None
