"""The default application, and which shop file it opens."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import async_tools as at
from async_tools.journal import PausedRun
from async_tools.testing import Turn
from async_tools_db import DEFAULT_CUSTOMER, customers, seed
from async_tools_db.text import fold

from .._seams import journal_of
from ..shop.exports import exporting
from ..shop.scenes import EXAMPLES
from ..shop.scripted import shop_script
from ..shop.slow_shop import SlowShop
from ..shop.tools import FOR_THE_MANAGER, INSTRUCTIONS, MANAGER, TOOLS
from .application import Application
from .errors import CommandError
from .interrupts import temporary_folder
from .options import Location


class SampleShop(Application):
    title = "Sample shop"
    default_user = DEFAULT_CUSTOMER
    instructions = INSTRUCTIONS
    examples = EXAMPLES
    default_decider = MANAGER
    deps: SlowShop

    def __init__(self, path: Path | None, journal: Location | None) -> None:
        self.executor = at.Executor(TOOLS)
        self._path, self._journal = path, journal

    @asynccontextmanager
    async def open(
        self, note: Callable[[str], None], run_id: str | None = None
    ) -> AsyncIterator[None]:
        path = self._path or (_shop_beside(self._journal) if self._journal else None)
        elsewhere = CommandError(
            f"run {run_id} did not begin in the shop {path}; "
            "pass the --db or --app that it began with"
        )
        if path and not self._path and not path.exists():
            if run_id:
                raise elsewhere
            seed(path)
            note(f"Made the sample shop {path}, which stays with the journal.")
        with nullcontext(path) if path else temporary_shop() as file:
            async with SlowShop(file) as self.deps:
                # A run's id begins with its shop's, so an approval cannot be spent in another.
                self.run_prefix = f"{self.deps.id}-"
                if run_id and not run_id.startswith(self.run_prefix):
                    raise elsewhere
                yield

    def script(self, turn: Turn) -> Any:
        return shop_script(turn)

    def spell(self, name: str) -> str:
        return fold(name)

    async def require_user(self, user: str, shown_as: str) -> None:
        if not await customers.exists(self.deps.read, user):
            raise CommandError(
                f"the shop has no customer {shown_as}; the samples are sample-a and sample-b"
            )

    def owner_decides(self, pending: at.Pending, *, there_are_deciders: bool) -> bool:
        return pending.name not in FOR_THE_MANAGER

    def add_delays(self, *, read: float, job: float) -> bool:
        self.deps.delay, self.deps.export_delay = read, job
        return True

    @asynccontextmanager
    async def doing_jobs(
        self, runner: at.Runner, left_over: Iterable[PausedRun] = ()
    ) -> AsyncIterator[None]:
        if journal_of(runner) is None:
            yield
            return
        async with exporting(self.deps, runner) as exporter:
            exporter.take_up(run for run in left_over if run.run_id.startswith(self.run_prefix))
            yield


@contextmanager
def temporary_shop() -> Iterator[Path]:
    with temporary_folder() as folder:
        path = folder / "shop.db"
        seed(path)
        yield path


def _shop_beside(journal: Location) -> Path:
    """A paused run outlives the command, so its shop cannot be a temporary one."""
    if not isinstance(journal, Path):
        raise CommandError("a PostgreSQL journal needs --db; `async-tools seed` makes a shop")
    return Path(f"{journal}.shop")
