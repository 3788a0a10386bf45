"""Imports the file or module that `--app` names, or says in one line why it cannot."""

import importlib
import sys
import traceback
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from .errors import CommandError


def import_app(source: str) -> ModuleType:
    """As `python FILE` and `python -m MODULE` do, this lets it import its neighbours."""
    is_file = source.lower().endswith(".py") or not all(map(str.isidentifier, source.split(".")))
    path = Path(source).expanduser().absolute()
    if is_file and not (path.suffix.lower() == ".py" and path.is_file()):
        problem = "is not a .py file" if path.exists() else "does not exist"
        raise CommandError(f"--app {source} {problem}")
    sys.path.insert(0, str(path.parent if is_file else Path.cwd()))
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the answer
            return _import_file(path) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise CommandError(f"cannot import {source}: {describe(error)}") from error


def describe(error: BaseException) -> str:
    """The exception, and the last line of a module's own that led to it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    if frames and not isinstance(error, SyntaxError):  # which has its place in its text
        return f"{text} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return text


def _import_file(path: Path) -> ModuleType:
    # Under its own name where that is free, so that a neighbour's import does not run it again.
    name = f"{path.stem}_app" if path.stem in sys.modules else path.stem
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec, "it is None only without a loader"
    module = sys.modules[name] = module_from_spec(spec)  # annotations are looked up there
    loader.exec_module(module)
    return module
