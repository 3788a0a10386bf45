"""A small back end whose reads a test can count and hold."""

from collections import defaultdict

import anyio
import anyio.lowlevel

import async_tools as at


async def turns(count=40):
    """Let the other tasks go as far as they can without a timer."""
    for _ in range(count):
        await anyio.lowlevel.checkpoint()


class Store:
    """A read gives its key and the number of writes so far. It waits if its key begins "held"."""

    def __init__(self):
        self.writes = 0
        self.log = []
        self.gates = defaultdict(anyio.Event)

    async def read(self, key: str):
        self.log.append(key)
        value = f"{key} {self.writes}"
        try:
            if key.startswith("held"):
                await self.gates[key].wait()
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await turns(5)  # Whoever cancels it must also wait for it.
            self.log.append(f"{key} cancelled")
            raise
        return value

    async def write(self):
        self.log.append("write")
        self.writes += 1

    def tools(self, **options):
        return [at.read_tool(self.read, **options), at.write_tool(self.write, approval=False)]


def guessing(*keys, tool="read", at_round=1):
    """A `before_round` hook. The reads have gone as far as they can when it returns."""

    async def hook(ctx, round):
        if round.number == at_round:
            for key in keys:
                ctx.prefetch(tool, key=key)
            await turns()

    return hook


def including(*keys, tool="read", at_round=1):
    async def hook(ctx, round):
        if round.number == at_round:
            await round.include(*[(tool, {"key": key}) for key in keys])

    return hook


def prefetched(result):
    return [call.prefetched for call in result.calls]
