"""A run's id begins with its shop's, so that an approval cannot be spent in another shop."""

import secrets

from async_tools_db import Database


def run_prefix(db: Database) -> str:
    return f"{db.id}-"


def new_run_id(db: Database) -> str:
    return run_prefix(db) + secrets.token_hex(6)
