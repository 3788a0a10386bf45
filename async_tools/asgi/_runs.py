"""The journal as one app sees it: only the runs that have its prefix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .._types.calls import Place
from .._types.errors import RunError
from .._types.names import is_name
from .._types.records import Call, Result
from ..journal import Approval
from ..journal._desk import Desk, RunSummary
from ..journal._journal import BaseJournal
from ._bodies import Paging
from ._problems import Problem

Requested = tuple[Approval, Call]
"""A request for approval, and its call as it stands."""


class Runs:
    def __init__(self, journal: BaseJournal, prefix: str) -> None:
        self._journal, self._desk, self._prefix = journal, Desk(journal), prefix

    async def summary(self, user: str, run_id: str) -> RunSummary | None:
        is_ours = is_name(run_id) and run_id.startswith(self._prefix)
        return await self._desk.run(user, run_id) if is_ours else None

    async def require(self, user: str, run_id: str) -> RunSummary:
        if summary := await self.summary(user, run_id):
            return summary
        raise Problem("unknown_run")

    async def result(self, user: str, run_id: str) -> Result[Any] | None:
        if not run_id.startswith(self._prefix):
            return None
        try:
            return await self._journal.result(run_id, user=user)
        except RunError as error:
            if error.code == "unknown_run":
                return None
            raise

    async def newest(self, user: str, chat: str) -> RunSummary | None:
        return await self._desk.newest(user, chat)

    async def of(self, user: str, paging: Paging) -> tuple[list[RunSummary], str | None]:
        with _checking_the_cursor():
            return await self._desk.runs(
                user, prefix=self._prefix, limit=paging.limit, cursor=paging.cursor or None
            )

    async def waiting(self, user: str | None, paging: Paging) -> tuple[list[Approval], str | None]:
        with _checking_the_cursor():
            return await self._desk.waiting(
                prefix=self._prefix, user=user, limit=paging.limit, cursor=paging.cursor or None
            )

    async def request(self, id: str) -> Requested | None:
        return await self._desk.request(id, prefix=self._prefix)

    async def asked(self, user: str, run_id: str) -> dict[str, tuple[Approval, Place]]:
        """A run's requests by id, each with the place of the run's own call."""
        return {each[0].id: each for each in await self._desk.requests(user, run_id)}

    async def requests(self, ids: Iterable[str]) -> list[Requested]:
        return [found for id in ids if (found := await self.request(id))]

    async def cancel(self, user: str, run: RunSummary) -> Result[Any]:
        return await self._journal.cancel(run.run_id, user=user, by=user)


@contextmanager
def _checking_the_cursor() -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise Problem("invalid_request", "cursor: use the `next` of the page before") from None
