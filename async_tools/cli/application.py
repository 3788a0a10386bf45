"""What a command works on: the sample shop, or whatever `--app` names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import async_tools as at
from async_tools.journal import PausedRun
from async_tools.testing import Turn


class Application(ABC):
    title: str
    default_user: str
    instructions: str | None = None
    examples: Sequence[tuple[str, str]] = ()
    """For the page: a label and a question each."""
    default_decider: str | None = None
    """Who decides for others where there are no tokens, and no --decider."""

    # These are known once it is open.
    executor: at.Executor
    own_runner: at.Runner | None = None
    deps: Any = None
    run_prefix = ""

    @abstractmethod
    def open(
        self, note: Callable[[str], None], run_id: str | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Open it for new runs, or to continue `run_id`. `note` tells the person at the keys."""

    @abstractmethod
    def script(self, turn: Turn) -> Any:
        """The scripted model of `serve --demo`."""

    def spell(self, name: str) -> str:
        """A user or a run id as it is stored."""
        return name

    def user(self, typed: str | None) -> str:
        return self.spell(typed) if typed else self.default_user

    async def require_user(self, user: str, shown_as: str) -> None:
        """Refuse a user whom the application does not know."""
        return

    def owner_decides(self, pending: at.Pending, *, there_are_deciders: bool) -> bool:
        """Whether this write is for its owner to decide, and not for the deciders."""
        return not there_are_deciders

    def add_delays(self, *, read: float, job: float) -> bool:
        """Slow it down for a demo, if it can. The delays are in seconds."""
        return False

    def doing_jobs(
        self, runner: at.Runner, left_over: Iterable[PausedRun] = ()
    ) -> AbstractAsyncContextManager[None]:
        """Do the jobs that its tools begin in the block, and those that `left_over` wait for.

        Only the shop needs the command for this. Any other application does its own jobs.
        """
        return nullcontext()
