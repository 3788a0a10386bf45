"""Opens the shop that a command works on."""

import argparse
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

from async_tools_db import Database, customers, seed

from .errors import CommandError
from .options import file_path


def add_shop_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        metavar="PATH",
        type=file_path,
        help="the shop (default: a fresh temporary one, or JOURNAL.shop with --journal)",
    )


@contextmanager
def temporary_shop() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="async-tools-") as folder:
        path = Path(folder, "shop.db")
        seed(path)
        yield path


@asynccontextmanager
async def open_shop(path: Path | None, customer: str) -> AsyncIterator[Database]:
    """The shop at `path`, or a fresh temporary one, if `customer` has an account in it."""
    with nullcontext(path) if path else temporary_shop() as file:
        async with Database(file) as db:
            await require_customer(db, customer, repr(customer))
            yield db


async def require_customer(db: Database, customer: str, shown_as: str) -> None:
    if not await customers.exists(db.read, customer):
        raise CommandError(
            f"the shop has no customer {shown_as}; the samples are sample-a and sample-b"
        )
