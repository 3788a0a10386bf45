"""Each tool's `max_concurrency`, shared by all the runs of one executor.

A slot is one of the tool's `Permits`, with two additions. A sync tool's thread cannot be stopped,
so it keeps the slot after its call has timed out. And a tool that runs the same executor inside
itself would wait for ever for its own slot, so such an inner call borrows the outer call's.
"""

from contextvars import ContextVar

from anyio.lowlevel import RunVar

from .permits import Permits

_innermost: ContextVar["Slot | None"] = ContextVar("async_tools slot", default=None)


class Slot:
    """A permit that is given back when its last holder, the call or its thread, lets go."""

    def __init__(self, pool: Permits, taken_from: Permits) -> None:
        self.pool = pool
        self.outer = _innermost.get()
        self.lent = Permits(1)
        """Inner calls of the same tool take turns to borrow this slot."""
        self.is_in_use = True
        self._taken_from = taken_from
        self._holders = 1
        _innermost.set(self)

    def share(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._taken_from.release()

    def leave(self) -> None:
        self.is_in_use = False
        self.release()


class Slots:
    def __init__(self) -> None:
        # One set for each event loop: an executor is often a global that outlives several.
        self._pools: RunVar[dict[str, Permits]] = RunVar("async_tools slots")

    async def take(self, name: str, limit: int) -> Slot:
        pools = self._pools.get(None)
        if pools is None:
            pools = {}
            self._pools.set(pools)
        if name not in pools:
            pools[name] = Permits(limit)
        lender = _innermost.get()
        while lender and not (lender.is_in_use and lender.pool is pools[name]):
            lender = lender.outer
        source = lender.lent if lender else pools[name]
        await source.acquire()
        return Slot(pools[name], source)
