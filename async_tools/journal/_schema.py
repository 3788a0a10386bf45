"""The journal's tables. A released format's statements are never edited."""

from ._migration_chats import make_chats_of_format_2
from ._migration_runs import list_unknown_sub_agents, move_runs_of_format_1
from ._store import JournalError, Sql

FORMAT = 3

_FORMAT_1 = [
    """CREATE TABLE async_tools_runs (
            user_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            input_hash TEXT NOT NULL,
            status TEXT NOT NULL,
            progress TEXT,
            result TEXT,
            holder TEXT,
            lease_until DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (user_id, run_id)
        )""",
    "CREATE INDEX async_tools_runs_paused ON async_tools_runs (updated_at) WHERE status = 'paused'",
    """CREATE TABLE async_tools_calls (
            user_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            round INTEGER NOT NULL,
            place INTEGER NOT NULL,
            status TEXT NOT NULL,
            record TEXT NOT NULL,
            arguments TEXT,
            idempotency_key TEXT,
            idempotent INTEGER,
            started_at DOUBLE PRECISION,
            PRIMARY KEY (user_id, run_id, round, place),
            FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
        )""",
    "CREATE INDEX async_tools_calls_unknown ON async_tools_calls (started_at) "
    "WHERE status IN ('started', 'outcome_unknown')",
    """CREATE TABLE async_tools_approvals (
            user_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            round INTEGER NOT NULL,
            place INTEGER NOT NULL,
            id TEXT NOT NULL,
            name TEXT NOT NULL,
            arguments TEXT NOT NULL,
            requested_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL,
            verdict TEXT,
            decided_by TEXT,
            decided_at DOUBLE PRECISION,
            PRIMARY KEY (user_id, run_id, round, place),
            FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
        )""",
]

# A `path` is '' for the run itself, and '2.0/' for the sub-agent that answers call 0 of round 2.
# No statement of a format 1 process can change what is here: each needs a table or a column that
# is gone, and its `prune` is stopped by the key of `async_tools_progress`.
_FORMAT_2 = [
    "ALTER TABLE async_tools_runs ADD COLUMN created_at DOUBLE PRECISION NOT NULL DEFAULT 0",
    "ALTER TABLE async_tools_runs ADD COLUMN reason TEXT",
    "ALTER TABLE async_tools_runs ADD COLUMN title TEXT",
    "ALTER TABLE async_tools_runs ADD COLUMN label TEXT",
    "ALTER TABLE async_tools_runs ADD COLUMN thread TEXT",
    "DROP INDEX async_tools_runs_paused",
    "CREATE TABLE async_tools_items (id TEXT PRIMARY KEY, parent TEXT, body TEXT NOT NULL)",
    "CREATE INDEX async_tools_items_parent ON async_tools_items (parent)",
    """CREATE TABLE async_tools_progress (
        user_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        path TEXT NOT NULL,
        last_item TEXT,
        setup TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (user_id, run_id, path),
        FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs
    )""",
    "CREATE INDEX async_tools_progress_last_item ON async_tools_progress (last_item)",
    "CREATE INDEX async_tools_progress_setup ON async_tools_progress (setup)",
    """CREATE TABLE async_tools_parts (
        user_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        path TEXT NOT NULL,
        name TEXT NOT NULL,
        place INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (user_id, run_id, path, name, place),
        FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
    )""",
    """CREATE TABLE async_tools_outcomes (
        user_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        path TEXT NOT NULL,
        round INTEGER NOT NULL,
        place INTEGER NOT NULL,
        status TEXT NOT NULL,
        marks TEXT,
        started_at DOUBLE PRECISION,
        idempotency_key TEXT,
        idempotent INTEGER,
        arguments TEXT,
        record TEXT NOT NULL,
        PRIMARY KEY (user_id, run_id, path, round, place),
        FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
    )""",
    "CREATE INDEX async_tools_outcomes_unknown ON async_tools_outcomes (started_at) "
    "WHERE status IN ('started', 'outcome_unknown')",
    """CREATE TABLE async_tools_requests (
        user_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        path TEXT NOT NULL,
        round INTEGER NOT NULL,
        place INTEGER NOT NULL,
        id TEXT NOT NULL,
        name TEXT NOT NULL,
        late INTEGER NOT NULL,
        requested_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        verdict TEXT,
        decided_by TEXT,
        decided_at DOUBLE PRECISION,
        closed TEXT,
        arguments TEXT NOT NULL,
        PRIMARY KEY (user_id, run_id, path, round, place),
        FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
    )""",
    "CREATE INDEX async_tools_requests_id ON async_tools_requests (id)",
    "CREATE INDEX async_tools_requests_undecided ON async_tools_requests (requested_at) "
    "WHERE verdict IS NULL",
]
_AFTER_THE_MOVE = [
    "DROP TABLE async_tools_calls",
    "DROP TABLE async_tools_approvals",
    "ALTER TABLE async_tools_runs DROP COLUMN progress",
    "ALTER TABLE async_tools_runs DROP COLUMN result",
    # The condition always holds. It keeps the index for queries that repeat it: PostgreSQL would
    # otherwise take it for the primary key's equal, and read all of a user's runs to find one.
    "CREATE INDEX async_tools_runs_newest ON async_tools_runs (user_id, created_at) "
    "WHERE created_at >= 0",
]

# Every statement with which a format 2 process takes, changes or prunes a run names `lease_until`.
# So the new name of that column keeps such a process from doing harm.
_FORMAT_3 = [
    "ALTER TABLE async_tools_runs RENAME COLUMN lease_until TO held_until",
    "ALTER TABLE async_tools_runs ADD COLUMN chat_id TEXT",
    "ALTER TABLE async_tools_runs ADD COLUMN turn INTEGER",
    "ALTER TABLE async_tools_runs ADD COLUMN previous_run_id TEXT",
    "ALTER TABLE async_tools_runs ADD COLUMN stop_by TEXT",
    "ALTER TABLE async_tools_runs ADD COLUMN has_answers INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX async_tools_runs_chat ON async_tools_runs (user_id, chat_id, turn) "
    "WHERE chat_id IS NOT NULL",
    "CREATE INDEX async_tools_runs_stopping ON async_tools_runs (stop_by) "
    "WHERE stop_by IS NOT NULL",
    "ALTER TABLE async_tools_outcomes ADD COLUMN late INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE async_tools_outcomes ADD COLUMN ticket TEXT",
    "ALTER TABLE async_tools_outcomes ADD COLUMN waits_for TEXT",
    "ALTER TABLE async_tools_outcomes ADD COLUMN expires_at DOUBLE PRECISION",
    "ALTER TABLE async_tools_outcomes ADD COLUMN answer TEXT",
    "ALTER TABLE async_tools_outcomes ADD COLUMN answered_at DOUBLE PRECISION",
    "ALTER TABLE async_tools_outcomes ADD COLUMN error TEXT",
    "ALTER TABLE async_tools_outcomes ADD COLUMN operator TEXT",
    "CREATE INDEX async_tools_outcomes_ticket ON async_tools_outcomes (ticket) "
    "WHERE ticket IS NOT NULL",
    "CREATE INDEX async_tools_outcomes_key ON async_tools_outcomes (idempotency_key) "
    "WHERE idempotency_key IS NOT NULL",
    "CREATE INDEX async_tools_outcomes_waiting ON async_tools_outcomes (expires_at) "
    "WHERE status = 'awaiting_answer'",
    """CREATE TABLE async_tools_chats (
        user_id TEXT NOT NULL,
        chat_id TEXT NOT NULL,
        scope TEXT NOT NULL,
        title TEXT,
        created_at DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        last_run_id TEXT,
        turns INTEGER NOT NULL DEFAULT 0,
        mail INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (user_id, chat_id)
    )""",
    "CREATE INDEX async_tools_chats_newest ON async_tools_chats (user_id, updated_at, chat_id) "
    "WHERE updated_at >= 0",
    """CREATE TABLE async_tools_mail (
        user_id TEXT NOT NULL,
        chat_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        kind TEXT NOT NULL,
        key TEXT,
        marks TEXT,
        body TEXT NOT NULL,
        PRIMARY KEY (user_id, chat_id, number),
        FOREIGN KEY (user_id, chat_id) REFERENCES async_tools_chats ON DELETE CASCADE
    )""",
    "CREATE UNIQUE INDEX async_tools_mail_key ON async_tools_mail (user_id, chat_id, key) "
    "WHERE key IS NOT NULL",
    """CREATE TABLE async_tools_follows (
        user_id TEXT NOT NULL,
        chat_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        path TEXT NOT NULL,
        round INTEGER NOT NULL,
        place INTEGER NOT NULL,
        marks TEXT NOT NULL,
        PRIMARY KEY (user_id, chat_id, run_id, path, round, place),
        FOREIGN KEY (user_id, chat_id) REFERENCES async_tools_chats ON DELETE CASCADE,
        FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
    )""",
    # With fewer columns, SQLite would prefer the primary key, and read all of a user's rows.
    "CREATE INDEX async_tools_follows_run ON async_tools_follows "
    "(run_id, user_id, path, round, place, chat_id)",
    """CREATE TABLE async_tools_notices (
        id TEXT PRIMARY KEY,
        user_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        chat_id TEXT,
        kind TEXT NOT NULL,
        body TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        position INTEGER NOT NULL,
        due_at DOUBLE PRECISION NOT NULL,
        attempts INTEGER NOT NULL
    )""",
    "CREATE INDEX async_tools_notices_due ON async_tools_notices (due_at, created_at)",
    "CREATE INDEX async_tools_notices_line ON async_tools_notices "
    "(user_id, run_id, attempts, position)",
    "CREATE TABLE async_tools_settings (name TEXT PRIMARY KEY)",
]
_CALLS_OF_FORMAT_2 = [
    "UPDATE async_tools_outcomes SET late = 1 WHERE (user_id, run_id, path, round, place) IN "
    "(SELECT user_id, run_id, path, round, place FROM async_tools_requests WHERE late = 1)",
]
_AFTER_THE_CHATS = [
    "ALTER TABLE async_tools_runs DROP COLUMN label",
    "ALTER TABLE async_tools_runs DROP COLUMN thread",
]


async def stored_version(sql: Sql) -> int:
    """The journal's format, which must be one that this release knows."""
    [(version,)] = await sql.run("SELECT coalesce(max(version), 0) FROM async_tools_journal", {})
    if version > FORMAT:
        raise JournalError(
            f"the journal has format {version}, which is newer than this release's "
            f"{FORMAT}: upgrade async-tools"
        )
    return int(version)


async def migrate(sql: Sql) -> None:
    """In one transaction. The caller holds a lock that keeps other processes from doing it too."""
    await sql.run("CREATE TABLE IF NOT EXISTS async_tools_journal (version INTEGER NOT NULL)", {})
    current = await stored_version(sql)
    if current < 1:
        await _run_all(sql, [*_FORMAT_1, "INSERT INTO async_tools_journal VALUES (1)"])
    if current < 2:
        await _run_all(sql, _FORMAT_2)
    if current < 3:
        await _run_all(sql, [*_FORMAT_3, *_CALLS_OF_FORMAT_2])
    # Rows are moved by today's reader and writer, and so only once all of today's tables are there.
    if current < 2:
        await move_runs_of_format_1(sql)
        await _run_all(sql, [*_AFTER_THE_MOVE, "INSERT INTO async_tools_journal VALUES (2)"])
    if current < 3:
        await list_unknown_sub_agents(sql)
        await make_chats_of_format_2(sql)
        await _run_all(sql, [*_AFTER_THE_CHATS, "INSERT INTO async_tools_journal VALUES (3)"])


async def _run_all(sql: Sql, statements: list[str]) -> None:
    for statement in statements:
        await sql.run(statement, {})
