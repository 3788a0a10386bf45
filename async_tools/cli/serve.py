"""`async-tools serve`: the shop over HTTP, with a page that shows each run's timeline."""

import argparse
import asyncio
import os
import socket
from pathlib import Path

from openai import AsyncOpenAI

from async_tools.testing import ScriptedModel
from async_tools_db import DEFAULT_CUSTOMER, Database

from ..shop.scripted import shop_script
from ..shop.slow_shop import SlowShop
from . import endpoint, journals, options
from .conversation import shop_runner
from .errors import CommandError
from .report import Report
from .shops import add_shop_argument, require_customer, temporary_shop
from .web.hosts import is_loopback
from .web.tokens import Tokens

_TOKENS_VARIABLE = "ASYNC_TOOLS_TOKENS"
# Seconds that --demo adds, so that the bars can be seen to grow.
_FIRST_TOKEN, _PER_CALL, _PER_WORD, _PER_READ = 0.3, 0.15, 0.02, 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --demo, the endpoint comes from OPENAI_API_KEY and OPENAI_BASE_URL."
    add = parser.add_argument
    models = parser.add_mutually_exclusive_group()
    models.add_argument("--demo", action="store_true", help="use a scripted model; needs no key")
    models.add_argument("--model", type=options.some_text, help=endpoint.MODEL_HELP)
    add("--no-delay", action="store_true", help="with --demo, add no delays")
    add(
        "--host",
        type=_host,
        default="127.0.0.1",
        help="anything but loopback needs tokens (default: %(default)s)",
    )
    add("--port", type=_port, default=8000, help="0 picks a free one (default: %(default)s)")
    add(
        "--tokens",
        metavar="PATH",
        type=options.file_path,
        help=f"a file of CUSTOMER=TOKEN lines (default: the entries in {_TOKENS_VARIABLE})",
    )
    add(
        "--user",
        type=options.folded,
        default=DEFAULT_CUSTOMER,
        help="the customer, when there are no tokens (default: %(default)s)",
    )
    add_shop_argument(parser)
    add(
        "--journal",
        type=journals.location,
        help="a file or postgresql:// URL that keeps the runs (default: a temporary file)",
    )


def _host(value: str) -> str:
    return options.folded(value.strip().strip("[]"))


def _port(value: str) -> int:
    port = options.whole_number(value)
    if port > 65535:
        raise argparse.ArgumentTypeError(f"{value!r} is not a port from 0 to 65535")
    return port


def run(args: argparse.Namespace) -> int:
    tokens = _read_tokens(args.tokens)
    check_host(args.host, tokens)
    asyncio.run(_serve(args, tokens))
    return 0


def check_host(host: str, tokens: Tokens | None) -> None:
    if not (tokens or is_loopback(host)):
        raise CommandError(
            f"{host} is not loopback, so it needs bearer tokens: pass --tokens, "
            f"or set {_TOKENS_VARIABLE}"
        )


async def _serve(args: argparse.Namespace, tokens: Tokens | None) -> None:
    try:
        from .web.server import serve
        from .web.site import create_site
    except ModuleNotFoundError as error:
        advice = 'run pip install ".[serve]" in a clone of the project'
        raise CommandError(f"this needs the 'serve' extra of async-tools: {advice}") from error

    report = Report(as_json=False)
    report.show_logs("info")
    client, model, notice = _model(args)
    with _listen(args.host, args.port) as listener, temporary_shop() as sample:
        async with (
            client,
            journals.open_journal(args.journal or sample.with_name("journal.db")) as journal,
            SlowShop(journals.shop_to_begin_in(args.db, args.journal, report) or sample) as db,
        ):
            await _check_customers(db, args.user, tokens)
            db.delay = _PER_READ if args.demo and not args.no_delay else 0
            runner = shop_runner(client, model, journal)
            site = create_site(runner, db, user=args.user, tokens=tokens, notice=notice)
            report.note(notice)
            ready = f"Serving on {_url(listener)} (Ctrl-C stops it)"
            await serve(site, listener, on_ready=lambda: report.note(ready, "bold"))


def _model(args: argparse.Namespace) -> tuple[AsyncOpenAI, str, str]:
    """The client, the model's name, and what to tell people about them."""
    if not args.demo:
        model = args.model or endpoint.default_model()
        return endpoint.make_client(), model, f"The model is {model}. No delays are added."
    notice = "The model is scripted: it picks calls by keyword. The executor and the shop are real."
    if args.no_delay:
        return ScriptedModel(shop_script).client(), "scripted", f"{notice} No delays are added."
    slow = ScriptedModel(
        shop_script, first_token=_FIRST_TOKEN, per_call=_PER_CALL, per_word=_PER_WORD
    )
    delays = (
        f"Added delays: model {_FIRST_TOKEN * 1000:g} ms to begin, {_PER_CALL * 1000:g} ms a call "
        f"and {_PER_WORD * 1000:g} ms a word; database {_PER_READ * 1000:g} ms a read."
    )
    return slow.client(), "scripted", f"{notice} {delays}"


def _read_tokens(path: Path | None) -> Tokens | None:
    try:
        text = path.read_text("utf-8-sig", "replace") if path else os.environ.get(_TOKENS_VARIABLE)
        return None if text is None else Tokens(text)
    except OSError as error:
        # Without the path, in case the entries themselves were given in its place.
        raise CommandError(f"cannot read the --tokens file: {error.strerror}") from error
    except ValueError as error:
        raise CommandError(f"{path or _TOKENS_VARIABLE}: {error}") from error


async def _check_customers(db: Database, user: str, tokens: Tokens | None) -> None:
    for number, customer in enumerate(tokens.users if tokens else [user], 1):
        # An entry that is the wrong way round has its token where the customer belongs.
        await require_customer(db, customer, f"for token entry {number}" if tokens else repr(user))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise CommandError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
