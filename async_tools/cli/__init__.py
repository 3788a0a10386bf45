"""The `async-tools` command.

A command is a line in COMMANDS, a function in `flags` that adds its arguments, and a module here
with `run(args) -> exit status`. That module is imported only once the arguments are accepted.
"""

import argparse
import io
import sys
from importlib import import_module
from typing import NoReturn

from . import flags
from .errors import CommandError
from .safe_text import one_line, redact

COMMANDS = {
    "demo": "watch a scripted model call the shop's tools; needs no key",
    "ask": "put a question to a real model that has the tools",
    "resume": "list what waits in a journal, or decide, answer or resolve it",
    "show": "print a stored run: its calls, times, decisions and errors; needs no key",
    "tools": "list the tools, and what is wrong with their declarations",
    "serve": "serve the tools over HTTP, with a page that shows each run live",
    "worker": "run the tools as a Temporal worker",
    "seed": "make a sample shop database",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats the arguments it rejects, and one may hold a password.
        super().error(one_line(redact(message)))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version  # takes as long as all of --help

        print(version("async-tools"))
        parser.exit()


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show Chinese
    try:
        return _run(_parser().parse_args(argv or ["--help"]))
    except KeyboardInterrupt:
        return _fail("interrupted", 130)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="async-tools",
        description="Run a model's function calls against your tools, or a sample shop.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", dest="command", required=True)
    for name, summary in COMMANDS.items():
        getattr(flags, name)(commands.add_parser(name, help=summary, description=summary))
    return parser


def _run(args: argparse.Namespace) -> int:
    from async_tools_db import DatabaseError

    try:
        return int(import_module(f"{__name__}.{args.command}").run(args))
    except (CommandError, DatabaseError) as error:
        return _fail(str(error), 1)


def _fail(message: str, status: int) -> int:
    print(f"async-tools: {one_line(redact(message))}", file=sys.stderr)
    return status
