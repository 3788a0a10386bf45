"""Lets a test move its event loop's clock, so that it never races a real timer.

`on_virtual_clock` jumps whenever every task waits, which is wrong while a thread, a socket or a
database is at work. Tests that have those use a timeout too long to pass by itself, wait until the
work has reached the right point, and then skip the clock past the timeout.

Only the running loop is affected, and each test has a loop of its own. Every timer on that loop
feels a skip, so lift the limits that the test is not about. Timers in other processes do not.
"""

import asyncio
import math
import time
from contextlib import asynccontextmanager, contextmanager

import anyio
import pytest
import trio
from trio.testing import MockClock

import async_tools as at

NO_TIME_LIMITS = at.Limits(timeout=math.inf, run_timeout=math.inf)

skips_on_both_backends = pytest.mark.parametrize(
    "anyio_backend", ["asyncio", ("trio", {"clock": MockClock(rate=1)})], ids=["asyncio", "trio"]
)
"""For a test that also runs on trio, whose clock has to be chosen before the loop starts."""


class _AsyncioClock:
    def __init__(self):
        self.skipped, self.stopped_at = 0, None

    def __call__(self):
        return (self.stopped_at or time.monotonic()) + self.skipped

    def jump(self, seconds):
        self.skipped += seconds


def _clock():
    if trio.lowlevel.in_trio_task():
        return trio.lowlevel.current_clock()
    loop = asyncio.get_running_loop()
    if not isinstance(loop.time, _AsyncioClock):
        loop.time = _AsyncioClock()
    return loop.time


def skip_ahead(seconds):
    _clock().jump(seconds)


def seconds_skipped():
    """So far, on asyncio."""
    return _clock().skipped


async def pass_time(seconds):
    """As `sleep`, but at once: the timers that fall due in that time fire before it returns."""
    skip_ahead(seconds)
    await anyio.sleep(0.001)


async def until(condition):
    """It has no deadline of its own, since a skip would pass that too. pytest's timeout ends it."""
    while not condition():
        await anyio.sleep(0.005)


@asynccontextmanager
async def skipping(seconds, *, once):
    """Skips ahead as soon as `once()` is true, if that is before the block ends."""

    async def skip():
        await until(once)
        skip_ahead(seconds)

    async with anyio.create_task_group() as group:
        group.start_soon(skip)
        yield
        group.cancel_scope.cancel()


@contextmanager
def fast_clock():
    """A second passes every millisecond, on asyncio. For a block in which nothing can succeed."""

    async def tick():
        while True:
            await pass_time(1)

    ticking = asyncio.create_task(tick())
    try:
        yield
    finally:
        ticking.cancel()


@contextmanager
def stopped_clock():
    """No timer fires in the block, on asyncio. For a wait that a server's timer has to end."""
    clock = _clock()
    clock.stopped_at = time.monotonic()
    try:
        yield
    finally:
        clock.stopped_at = None
