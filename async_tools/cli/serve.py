"""`async-tools serve`: an application over HTTP, with a page that shows each run's timeline."""

import argparse
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from openai import AsyncOpenAI

from async_tools.testing import ScriptedModel

from .._seams import model_of
from . import interrupts
from .application import Application
from .choice import choose_application
from .errors import CommandError
from .flags import TOKENS_VARIABLE
from .report import Report
from .runners import open_runner
from .web.hosts import is_loopback
from .web.people import People
from .web.tokens import Tokens, read_tokens

# Seconds that --demo adds, so that the bars can be seen to grow.
_FIRST_TOKEN, _PER_CALL, _PER_WORD, _PER_READ = 0.3, 0.15, 0.02, 0.5
_PER_EXPORT = 3
_NO_DECIDER = "Warning: nobody can approve a refund. Name a user who has a token with --decider."


def run(args: argparse.Namespace) -> int:
    app = choose_application(args)
    tokens = read_tokens(args.tokens, app.spell)
    check_host(args.host, tokens)
    interrupts.run(_serve(args, app, People(app, tokens, args.user, args.decider)))
    return 0


def check_host(host: str, tokens: Tokens | None) -> None:
    if not (tokens or is_loopback(host)):
        raise CommandError(
            f"{host} is not loopback, so it needs bearer tokens: pass --tokens, "
            f"or set {TOKENS_VARIABLE}"
        )


async def _serve(args: argparse.Namespace, app: Application, people: People) -> None:
    try:
        from .web.server import serve
        from .web.site import create_site
    except ModuleNotFoundError as error:
        advice = 'run pip install ".[serve]" in a clone of the project'
        raise CommandError(f"this needs the 'serve' extra of async-tools: {advice}") from error

    report = Report(as_json=False)
    report.show_logs("info")
    with _listen(args.host, args.port) as listener, interrupts.temporary_folder() as folder:
        async with (
            _scripted_client(args, app) if args.demo else nullcontext() as scripted,
            open_runner(
                args, app, report, scripted=scripted, default_journal=folder / "journal.db"
            ) as opened,
        ):
            runner, journal, _ = opened
            assert journal is not None
            await people.check()
            notice = _slow_down(args, app) if args.demo else f"The model is {model_of(runner)}."
            report.note(notice)
            if people.lack_a_decider:
                report.note(_NO_DECIDER, "bold yellow")
            if deciders := " or ".join(people.made_tokens):
                notice += f" To decide as {deciders}, open the link in the server's terminal."
            site = create_site(runner, app, people, notice)

            def announce() -> None:
                report.note(f"Serving on {_url(listener)} (Ctrl-C stops it)", "bold")
                for decider, token in people.made_tokens.items():
                    report.note(f"To decide as {decider}, open {_url(listener)}/#token={token}")

            async with app.doing_jobs(runner, await journal.paused()):
                await serve(site, listener, on_ready=announce)


@asynccontextmanager
async def _scripted_client(
    args: argparse.Namespace, app: Application
) -> AsyncIterator[AsyncOpenAI]:
    model = (
        ScriptedModel(app.script)
        if args.no_delay
        else ScriptedModel(
            app.script, first_token=_FIRST_TOKEN, per_call=_PER_CALL, per_word=_PER_WORD
        )
    )
    if args.wire == "websocket":  # a socket needs a real port
        async with model.serve() as url, AsyncOpenAI(api_key="scripted", base_url=url) as client:
            yield client
    else:
        async with model.client() as client:
            yield client


def _slow_down(args: argparse.Namespace, app: Application) -> str:
    """Add the demo's delay to the application, and say what is real and what is added."""
    notice = (
        'The model is scripted: it makes the calls that you type, as NAME {"argument": "value"}; '
        "type anything else for a list. The executor and tools are real."
        if args.app
        else "The model is scripted: it picks calls by keyword. The executor and the shop are real."
    )
    if args.no_delay:
        return f"{notice} No delays are added."
    of_shop = ""
    if app.add_delays(read=_PER_READ, job=_PER_EXPORT):
        of_shop = f"; database {_PER_READ * 1000:g} ms a read, and {_PER_EXPORT} s an export"
    return (
        f"{notice} Added delays: model {_FIRST_TOKEN * 1000:g} ms to begin, "
        f"{_PER_CALL * 1000:g} ms a call and {_PER_WORD * 1000:g} ms a word{of_shop}."
    )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CommandError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    # Connections inherit this. Without it, a small write can wait 40 ms for the client's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
