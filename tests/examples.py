"""The Python examples in the README and docs, to be run as they stand."""

import ast
import inspect
import re

from tests.support import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


async def run_examples(*sources, **names):
    """In order, in one namespace, which is returned."""
    assert sources
    for source in sources:
        running = eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.isawaitable(running):
            await running
    return names
