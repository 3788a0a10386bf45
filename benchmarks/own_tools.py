"""Workloads made from a user's file, which lists `CALLS = [(async_function, arguments), ...]`."""

import inspect
import runpy
from pathlib import Path

from pydantic_core import to_jsonable_python

from benchmarks.script import Call, Script
from benchmarks.tools import Tools
from benchmarks.workloads import Workload, given


class BadToolsFile(Exception):
    pass


async def own_workloads(path: Path) -> list[Workload]:
    if not path.is_file():
        raise BadToolsFile(f"{path} is not a file")
    listed = runpy.run_path(str(path)).get("CALLS")
    if not listed:
        raise BadToolsFile(f"{path} must set CALLS = [(async_function, arguments), ...]")

    calls = []
    for entry in listed:
        match entry:
            case (function, dict(arguments)) if inspect.iscoroutinefunction(function):
                # A direct call tells the server what every contender must send back.
                expected = to_jsonable_python(await function(**arguments))
                calls.append(Call(function.__name__, arguments, expected))
            case _:
                raise BadToolsFile(f"{path}: {entry!r} is not (async function, dict of arguments)")

    tools = given(Tools(list(dict.fromkeys(function for function, _ in listed))))
    return [
        Workload(name, title, Script([calls], stream), tools, "wall", turns=7, runs_per_turn=1)
        for name, title, stream in [
            ("own", "your tools", False),
            ("own-streamed", "your tools, streamed", True),
        ]
    ]
