from .._types.limits import require_positive
from ._journal import DAY, BaseJournal
from ._notices import Notify


class PostgresJournal(BaseJournal):
    """A journal in PostgreSQL, which replicas on many machines may share.

    Open it with `async with`, and pass it to `Runner(journal=...)`. It needs the `postgres` extra.

    Args:
        dsn: A URL or a libpq connection string.
        lease: For how many seconds a process that has died keeps its runs. A live one renews its
            leases.
        approval_timeout: For how many seconds a call waits for a decision or an answer, unless its
            tool or its `Later` says otherwise. It is fixed when the wait begins. A request for
            approval that outlasts it is `denied`.
        timeout: For how many seconds to wait for the server. Queueing behind this process's own
            runs does not count.
        connections: The most connections that it opens.
        notify: An async function that is given each `Notice`, outside the run, and again with
            back-off until it returns. Once a journal has been opened with one, every process that
            uses it stores notices.

    Raises:
        JournalError: On opening, if the database cannot be used, or has a newer format.
    """

    def __init__(
        self,
        dsn: str,
        lease: float = 30,
        *,
        approval_timeout: float = DAY,
        timeout: float = 10,
        connections: int = 10,
        notify: Notify | None = None,
    ) -> None:
        from ._postgres_store import Server  # psycopg is an extra

        require_positive("timeout", timeout)
        require_positive("connections", connections, whole=True)
        require_positive("lease", lease)
        super().__init__(Server(dsn, timeout, connections, lease), lease, approval_timeout, notify)
