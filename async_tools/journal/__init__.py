"""Journals: they let a run pause for approval, move between processes, and survive a crash."""

from ._postgres import PostgresJournal
from ._records import Approval, InterruptedRun, PausedRun, UnknownOutcome
from ._sqlite import SQLiteJournal
from ._store import JournalError

__all__ = [
    "Approval",
    "InterruptedRun",
    "JournalError",
    "PausedRun",
    "PostgresJournal",
    "SQLiteJournal",
    "UnknownOutcome",
]
