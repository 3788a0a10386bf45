"""The `async-tools` command.

A command is a module here with `add_arguments(parser)` and `run(args) -> exit status`, and a line
in COMMANDS. Only the chosen command's module is imported, which keeps `--help` fast.
"""

import argparse
import io
import sys
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from .errors import CommandError
from .safe_text import one_line, redact

COMMANDS = {
    "demo": "watch a scripted model call the shop's tools; needs no key",
    "ask": "put a question to a real model that has the shop's tools",
    "resume": "list paused runs, or decide on one and continue it",
    "seed": "make a sample shop database",
    "serve": "serve the shop over HTTP, with a page that shows each run live",
    "worker": "run the shop's tools as a Temporal worker",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats the arguments it rejects, and one may hold a password.
        super().error(one_line(redact(message)))


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show Chinese
    try:
        args = _parser(argv[0] if argv else None).parse_args(argv or ["--help"])
        return _run(args)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="async-tools", description="Run a model's function calls against a sample shop."
    )
    parser.add_argument("--version", action="version", version=version("async-tools"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _run(args: argparse.Namespace) -> int:
    from async_tools_db import DatabaseError

    try:
        return int(args.run(args))
    except (CommandError, DatabaseError) as error:
        return _fail(str(error), 1)


def _fail(message: str, status: int) -> int:
    print(f"async-tools: {one_line(redact(message))}", file=sys.stderr)
    return status
