from .._types.limits import require_positive
from ._journal import DAY, BaseJournal


class PostgresJournal(BaseJournal):
    """A journal in PostgreSQL, which replicas on many machines may share.

    `dsn` is a URL or a libpq connection string, and `connections` the most that it opens. The other
    arguments are those of `SQLiteJournal`.
    """

    def __init__(
        self,
        dsn: str,
        lease: float = 30,
        *,
        approval_timeout: float = DAY,
        timeout: float = 10,
        connections: int = 10,
    ) -> None:
        from ._postgres_store import Server  # psycopg is an extra

        require_positive("timeout", timeout)
        require_positive("connections", connections, whole=True)
        require_positive("lease", lease)
        super().__init__(Server(dsn, timeout, connections, lease), lease, approval_timeout)
