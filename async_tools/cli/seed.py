"""`async-tools seed`: make a sample shop."""

import argparse
import signal

from rich.progress import MofNCompleteColumn, Progress

from async_tools_db import seed
from async_tools_db.seeding import SAMPLE_ORDERS

from .terminal import make_console, say


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up too
    orders = SAMPLE_ORDERS if args.orders is None else args.orders
    console = make_console(stderr=True)
    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("Seeding", total=orders)
        seed(args.path, orders, lambda done: progress.update(task, completed=done))
    say(make_console(), f"Made {args.path} with {orders:,} orders.")
    return 0
