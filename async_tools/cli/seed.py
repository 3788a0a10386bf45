"""`async-tools seed`: make a sample shop."""

import argparse
import signal

from rich.progress import MofNCompleteColumn, Progress

from async_tools_db import seed
from async_tools_db.seeding import SAMPLE_ORDERS

from .options import file_path, whole_number
from .terminal import make_console, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=file_path, help="the file to make")
    parser.add_argument(
        "--orders",
        metavar="N",
        type=whole_number,
        default=SAMPLE_ORDERS,
        help="how many orders in all (default, and least: the %(default)s samples)",
    )


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up too
    console = make_console(stderr=True)
    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("Seeding", total=args.orders)
        seed(args.path, args.orders, lambda done: progress.update(task, completed=done))
    say(make_console(), f"Made {args.path} with {args.orders:,} orders.")
    return 0
