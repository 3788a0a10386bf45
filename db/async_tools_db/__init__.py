"""The sample shop's SQLite database. These names are internal and may change."""

from .errors import DatabaseError, Refused
from .pool import Database
from .sample import DEFAULT_CUSTOMER
from .seeding import seed

__all__ = ["DEFAULT_CUSTOMER", "Database", "DatabaseError", "Refused", "seed"]
