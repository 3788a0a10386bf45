"""Journals: they let a run wait, move between processes, survive a crash, and be part of a chat.

A journal loads a run's ledger, lends it to one process at a time, and stores its changes. It makes
no result and ends no run itself: it asks the ledger to, and stores what that changed.

    _journal     what an application calls; `_lists` has its queries, and `_records` its answers
    _leases      who may take a run; `_lease` is one such hold, and `_renewal` keeps it
    _reader      tables to ledger, and `_writer` ledger to tables, in the JSON of `_format`
    _items       histories, stored once however many runs share them
    _requests    requests for approval, and `_answers` calls that wait for a value
    _turns       how a run joins a chat; `_mail` is what else reaches it, and `_chats` reads one
    _lookups     what a service reads
    _notices     what `notify` is told
    _prune       deleting by age, and on request
    _schema      the tables, and `_migration_*` the way from older ones
    _store       what all this needs of a database: `_sqlite` and `_postgres` provide it

A transaction that writes takes its locks in one order, so none waits for another in a circle: the
user's lock, then one run's row, then the rows of chats by their ids. The user's lock is shared,
except by the few transactions that delete or fork, which so have all of that user's rows.
"""

from ._postgres import PostgresJournal
from ._records import (
    Approval,
    Chat,
    ChatPage,
    ChatSummary,
    InterruptedRun,
    Notice,
    PausedRun,
    UnknownOutcome,
    WaitingCall,
)
from ._sqlite import SQLiteJournal
from ._store import JournalError

__all__ = [
    "Approval",
    "Chat",
    "ChatPage",
    "ChatSummary",
    "InterruptedRun",
    "JournalError",
    "Notice",
    "PausedRun",
    "PostgresJournal",
    "SQLiteJournal",
    "UnknownOutcome",
    "WaitingCall",
]
