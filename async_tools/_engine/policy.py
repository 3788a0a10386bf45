"""Ask a tool's own `authorize` and `approval` about a call."""

from collections.abc import Awaitable, Callable

import anyio
import anyio.lowlevel

from .._observe.callbacks import call_back
from .._tools.tool import Check
from .._types.json import arguments_copy
from .._types.outcomes import failure
from .check import Checked
from .run import Run


async def authorized(run: Run, checked: Checked, *, final: bool = True) -> bool:
    """If the answer is no and `final`, that is the call's outcome."""
    why = await objection(run, checked)
    if why and final:
        run.settle(checked, failure("forbidden", why))
    return why is None


async def objection(run: Run, checked: Checked) -> str | None:
    if checked.tool.authorize is None:
        return None
    answer = await ask_tool(run, checked, "authorize", checked.tool.authorize)
    return None if answer is True else refusal("This call is not permitted", answer)


async def ask_tool(run: Run, checked: Checked, role: str, check: Check) -> object:
    def ask() -> object:
        return check(run.context(checked.call), arguments_copy(checked.arguments))

    with anyio.move_on_after(checked.tool.timeout or run.limits.timeout):
        return await call_back(run.log, role, ask)
    return "the check took too long"


async def those_that(
    run: Run, test: Callable[[Checked], Awaitable[bool]], calls: list[Checked]
) -> list[Checked]:
    """Calls that have checks of their own to wait for are tested together."""
    if sum(bool(each.tool.authorize) or callable(each.tool.approval) for each in calls) < 2:
        return [checked for checked in calls if await test(checked)]
    untested, passed = iter(calls), set()

    async def work() -> None:
        for checked in untested:
            if await test(checked):
                passed.add(checked)

    async with anyio.create_task_group() as group:
        for _ in calls[: run.limits.max_concurrency]:
            group.start_soon(work)
    await anyio.lowlevel.checkpoint_if_cancelled()  # a test that was cancelled has no answer
    return [checked for checked in calls if checked in passed]


def refusal(message: str, answer: object) -> str:
    return f"{message}: {answer}" if isinstance(answer, str) and answer else f"{message}."
