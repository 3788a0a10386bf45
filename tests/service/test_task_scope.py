"""The scope round each write takes back its own cancellation, and no other."""

import asyncio
from itertools import permutations

import anyio
import pytest

from async_tools.asgi._task_scope import TaskScope


async def spin():
    """asyncio cancels a task that has only yielded in another way than one that waits."""
    while True:
        await asyncio.sleep(0)


@pytest.mark.parametrize("wait", [anyio.sleep_forever, spin])
@pytest.mark.parametrize(
    "order", [("own",), *permutations(["own", "anyio"]), *permutations(["own", "native"])], ids=str
)
async def test_each_cancellation_ends_only_what_it_was_meant_for(order, wait):
    own, outer, reached = TaskScope(), anyio.CancelScope(), []

    async def write():
        with outer:
            with own:
                await wait()
            await asyncio.sleep(0.001)
            reached.append("after its own")
        await asyncio.sleep(0)
        reached.append("after anyio's")

    task = asyncio.create_task(write())
    await asyncio.sleep(0)
    for name in order:
        {"own": own, "anyio": outer, "native": task}[name].cancel()
    await asyncio.wait([task])
    if "native" in order:
        assert task.cancelled() and reached == []
    else:
        assert reached == ["after its own"] * ("anyio" not in order) + ["after anyio's"]
        assert task.cancelling() == 0


async def test_an_error_that_follows_the_cancellation_is_raised():
    with pytest.raises(OSError), TaskScope() as scope:
        asyncio.get_running_loop().call_soon(scope.cancel)
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError
    assert asyncio.current_task().cancelling() == 0


async def test_a_wait_that_follows_the_cancellation_is_cancelled_too():
    with TaskScope() as scope:
        asyncio.get_running_loop().call_soon(scope.cancel)
        try:
            await anyio.sleep_forever()
        finally:
            await anyio.sleep_forever()  # as middleware does that sends a last body
    await asyncio.sleep(0)
    assert asyncio.current_task().cancelling() == 0
