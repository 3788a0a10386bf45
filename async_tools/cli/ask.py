"""`async-tools ask`: one question to a real model."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from async_tools import Call, Result
from async_tools_db import DEFAULT_CUSTOMER

from ..shop.run_ids import new_run_id
from . import endpoint, journals, options
from .conversation import add_shared_arguments, finish, open_runner
from .report import Report
from .safe_text import approval_question
from .shops import add_shop_argument, open_shop
from .terminal import can_ask, confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The endpoint comes from OPENAI_API_KEY and OPENAI_BASE_URL."
    add = parser.add_argument
    add("question", metavar="QUESTION", type=options.some_text, help="in quotes")
    add_shop_argument(parser)
    add(
        "--user",
        type=options.folded,
        default=DEFAULT_CUSTOMER,
        help="the customer (default: %(default)s)",
    )
    add("--model", type=options.some_text, help=endpoint.MODEL_HELP)
    add("--temperature", metavar="T", type=options.temperature, help="from 0 to 2")
    add(
        "--journal",
        type=journals.location,
        help="a file or postgresql:// URL in which the run can pause for approval",
    )
    add_shared_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return asyncio.run(_ask(args))


async def _ask(args: argparse.Namespace) -> int:
    client = endpoint.make_client()
    model = args.model or endpoint.default_model()
    report = Report(as_json=args.json)
    async with (
        journals.open_journal(args.journal) if args.journal else nullcontext() as journal,
        open_runner(args, client, model, journal, report) as runner,
        open_shop(journals.shop_to_begin_in(args.db, args.journal, report), args.user) as db,
    ):
        run_id = new_run_id(db) if args.journal else None
        if run_id:
            report.note(f"Run {run_id}")  # first, so that it can be resumed after a crash
        result: Result[None] = await runner.run(
            args.question,
            deps=db,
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
