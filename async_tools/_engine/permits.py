"""A limit on concurrency in which guesses give way to real calls.

A guess is work that nobody has asked for yet, such as a prefetch. It queues for a permit as a call
does. But a real call that finds no permit free cancels the guesses that are queued ahead of it, and
the latest one that has a permit. A guess only reads, so nothing is lost but its head start. From
the moment that a real call waits for a guess, the guess counts as that call.
"""

from contextvars import ContextVar

import anyio.lowlevel

current_guess: ContextVar["Guess | None"] = ContextVar("async_tools guess", default=None)


class Guess:
    def __init__(self) -> None:
        self.cancel_scope = anyio.CancelScope()
        self.is_wanted = False
        """A real call waits for it, so it no longer gives way."""
        self.queued_at: list[Permits] = []
        self.waits_for: list[Guess] = []
        """The shared queries that it has joined."""

    def want(self) -> None:
        if not self.is_wanted:
            self.is_wanted = True
            for permits in self.queued_at:
                permits.promote(self)
            for guess in self.waits_for:
                guess.want()

    def leave_queues(self) -> None:
        for permits in self.queued_at:
            permits.guesses.pop(self, None)


def is_guessing() -> bool:
    """Whether this task works for a guess that no real call waits for."""
    guess = current_guess.get()
    return guess is not None and not guess.is_wanted


async def give_way() -> None:
    """Cancel the guess that this task works for. An exception could be caught by a hook."""
    guess = current_guess.get()
    if guess:
        guess.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint()


class Permits:
    def __init__(self, limit: int) -> None:
        self._semaphore = anyio.Semaphore(limit, fast_acquire=True)
        self.guesses: dict[Guess, bool] = {}
        """In order of arrival, and for each whether it has its permit yet."""

    async def acquire(self) -> None:
        guess = current_guess.get()
        if guess is None or guess.is_wanted:
            if self.guesses and not self._semaphore.value:
                self._make_room()
            await self._semaphore.acquire()
        else:
            guess.queued_at.append(self)
            self.guesses[guess] = False
            await self._semaphore.acquire()
            self.guesses[guess] = True

    def release(self) -> None:
        self._semaphore.release()

    __aenter__ = acquire

    async def __aexit__(self, *exception: object) -> None:
        self._semaphore.release()

    def promote(self, guess: Guess) -> None:
        """If it is still queued, others give way to it as to a call that has just come."""
        has_permit = self.guesses.pop(guess, True)
        if not has_permit:
            self._make_room()

    def _make_room(self) -> None:
        while self.guesses:
            guess, has_permit = self.guesses.popitem()
            if not guess.is_wanted:
                guess.cancel_scope.cancel()
                if has_permit:
                    return
