"""`async-tools ask`: one question to a real model."""

import argparse
import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from async_tools import Call, Result

from . import endpoint, journals
from .application import Application
from .choice import choose_application
from .conversation import finish, open_runner
from .report import Report
from .safe_text import approval_question
from .terminal import can_ask, confirm


def run(args: argparse.Namespace) -> int:
    app = choose_application(args)
    args.user = app.user(args.user)
    return asyncio.run(_ask(args, app))


async def _ask(args: argparse.Namespace, app: Application) -> int:
    client = endpoint.make_client()
    model = args.model or endpoint.default_model()
    report = Report(as_json=args.json)
    async with (
        client,
        journals.open_journal(args.journal) if args.journal else nullcontext() as journal,
        app.open(report.note),
        open_runner(args, app, client, model, journal, report) as runner,
    ):
        await app.require_user(args.user, repr(args.user))
        run_id = app.run_prefix + secrets.token_hex(6) if args.journal else None
        if run_id:
            report.note(f"Run {run_id}")  # first, so that it can be resumed after a crash
        result: Result[None] = await runner.run(
            args.question,
            deps=app.deps,
            user=args.user,
            approve=_approver(args, report),
            on_event=report.on_event,
            run_id=run_id,
            request={} if args.temperature is None else {"temperature": args.temperature},
        )
    return finish(args, result, report)


def _approver(
    args: argparse.Namespace, report: Report
) -> Callable[[object, Call], Awaitable[bool | None]] | None:
    async def approve(ctx: object, call: Call) -> bool | None:
        question = approval_question(call.name, call.arguments)
        return args.yes or await confirm(report.console, question)

    # With nobody to ask, the library refuses the write, or pauses if it has a journal.
    return approve if args.yes or can_ask(report.console) else None
