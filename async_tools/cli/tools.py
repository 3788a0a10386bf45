"""`async-tools tools`: what the model is told of each tool, and what is wrong with the rest."""

import argparse
import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import async_tools as at

from .._seams import Tool, tools_of
from .application import Application
from .choice import choose_application
from .errors import CommandError
from .report import Report
from .safe_text import one_line
from .terminal import make_console, say


def run(args: argparse.Namespace) -> int:
    report = Report(as_json=True)
    try:
        with _collecting_errors() as errors:
            executor = asyncio.run(_executor(choose_application(args), report))
        if args.json:
            report.json(executor.schemas)
        else:
            for tool in tools_of(executor).values():
                _show(tool)
    except CommandError:
        if not errors:  # otherwise it may only follow from them, as "has no tools" does
            raise
    for error in errors:
        report.note(one_line(error), "red")
    if errors:
        raise CommandError(f"{len(errors)} of the declarations failed")
    return 0


async def _executor(app: Application, report: Report) -> at.Executor:
    async with app.open(report.note):
        return app.executor


def _show(tool: Tool) -> None:
    console = make_console()
    kind = f"{tool.kind}{_approval(tool)}"
    say(console, f"{tool.name} ({kind})", "bold")
    say(console, f"  {one_line(tool.schema.get('description') or 'It has no description.')}")
    if tool.text_argument:
        say(console, f"    {tool.text_argument}: text, not JSON", "dim")
    parameters = tool.schema.get("parameters", {})
    for name, schema in {**parameters.get("properties", {}), **parameters.get("$defs", {})}.items():
        say(console, f"    {one_line(name)}: {json.dumps(schema, ensure_ascii=False)}", "dim")


def _approval(tool: Tool) -> str:
    if tool.kind != "write":
        return ""
    if callable(tool.approval):
        return ", may need approval"
    return ", needs approval" if tool.approval else ", needs no approval"


@contextmanager
def _collecting_errors() -> Iterator[list[str]]:
    """A bad declaration would end the import. Here its function is left plain, and all are seen."""
    errors: list[str] = []

    def declare(decorator: Callable[..., Any], function: Any = None, /, **options: Any) -> Any:
        if function is None:
            return partial(declare, decorator, **options)
        try:
            return decorator(function, **options)
        except (TypeError, ValueError) as error:
            caller = sys._getframe(1)
            errors.append(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}: {error}")
            return function

    names = ("read_tool", "batch_tool", "write_tool", "client_tool")
    forgiving: dict[str, Any] = {name: partial(declare, getattr(at, name)) for name in names}
    with patch.multiple(at, **forgiving):
        yield errors
