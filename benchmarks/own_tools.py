"""Workloads made from a user's file, which lists `CALLS = [(async_function, arguments), ...]`."""

import inspect
import runpy
import sys
from pathlib import Path

from pydantic_core import to_jsonable_python

from benchmarks.contenders import EVERY_WIRE, STANDARD
from benchmarks.script import Call, Json, Script
from benchmarks.tools import Function, Tools
from benchmarks.workloads import Workload, given


class BadToolsFile(Exception):
    pass


async def own_workloads(path: Path) -> list[Workload]:
    if not path.is_file():
        raise BadToolsFile(f"{path} is not a file")
    sys.path.append(str(path.resolve().parent))  # for the modules beside it
    listed = runpy.run_path(str(path)).get("CALLS")
    if not listed:
        raise BadToolsFile(f"{path} must set CALLS = [(async_function, arguments), ...]")

    calls = []
    for entry in listed:
        match entry:
            case (function, dict(arguments)) if inspect.iscoroutinefunction(function):
                calls.append(await tried(function, arguments))
            case _:
                raise BadToolsFile(f"{path}: {entry!r} is not (async function, dict of arguments)")

    tools = given(Tools(list(dict.fromkeys(function for function, _ in listed))))
    return [
        Workload(name, title, Script([calls], stream), tools, "wall", 1, names, 7, runs_per_turn=1)
        for name, title, stream, names in [
            ("own", "your tools", False, STANDARD),
            ("own-streamed", "your tools, streamed", True, EVERY_WIRE),
        ]
    ]


async def tried(function: Function, arguments: Json) -> Call:
    """Direct calls tell the server what every contender must send back."""
    name, signature = function.__name__, inspect.signature(function)
    for parameter in signature.parameters.values():
        if parameter.annotation is parameter.empty:
            raise BadToolsFile(f"{name}: the parameter {parameter.name!r} needs a type")
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise BadToolsFile(f"{name} cannot take {arguments}: {error}") from None
    first, second = [to_jsonable_python(await function(**arguments)) for _ in range(2)]
    if first != second:
        raise BadToolsFile(f"{name} must return the same value every time, for {arguments}")
    return Call(name, arguments, first)
