"""Every command's arguments. This imports nothing heavy, which keeps `--help` fast."""

from argparse import ArgumentParser

from ..shop.scenes import SCENES
from . import options

DEFAULT_MODEL = "gpt-4o-mini"
TOKENS_VARIABLE = "ASYNC_TOOLS_TOKENS"
_ENDPOINT = "endpoint comes from OPENAI_API_KEY and OPENAI_BASE_URL."
_MODEL = f"default: MODEL_NAME, or {DEFAULT_MODEL}, or that of the --app's Runner"
_USER = "default: sample-a, or local with --app"
_NEW_SHOP = "the shop (default: a fresh temporary one, or JOURNAL.shop with --journal)"
_JOURNAL = "a file or postgresql:// URL"


def demo(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scene", nargs="?", type=options.folded, choices=SCENES, help="show only this scene")
    add("--yes", action="store_true", help="approve the writes without asking")
    add("--no-delay", action="store_true", help="add no delays")
    add("--svg", metavar="PATH", type=options.file_path, help="also save the output as a picture")


def ask(parser: ArgumentParser) -> None:
    parser.epilog = f"The {_ENDPOINT}"
    add = parser.add_argument
    add("question", metavar="QUESTION", type=options.some_text, help="in quotes")
    _application(parser, db=_NEW_SHOP)
    add("--user", type=options.some_text, help=f"who asks ({_USER})")
    add("--model", type=options.some_text, help=_MODEL)
    add("--temperature", metavar="T", type=options.temperature, help="from 0 to 2")
    add("--journal", type=options.journal, help=f"{_JOURNAL} in which the run can pause")
    add(
        "--chat",
        metavar="NAME",
        type=options.some_text,
        help="go on with this chat of the journal, or begin it",
    )
    _conversation(parser)


def resume(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run_id", metavar="RUN_ID", nargs="?", type=options.some_text, help="leave it out to list")
    add("--journal", required=True, type=options.journal, help=_JOURNAL)
    _application(parser, db="the shop that the run began in (default: JOURNAL.shop)")
    add("--user", type=options.some_text, help="the run's owner; in a list, show only their runs")
    add("--by", metavar="NAME", type=options.some_text, help="who decides (default: the owner)")
    for verb in ("approve", "deny"):
        add(
            f"--{verb}",
            metavar="ID",
            type=options.folded,
            action="append",
            default=[],
            help=f"{verb} one waiting write; may be repeated",
        )
    add(
        "--edit",
        metavar=("ID", "NAME=VALUE"),
        nargs=2,
        type=options.some_text,
        action="append",
        default=[],
        help="approve one waiting write with this argument replaced; may be repeated",
    )
    add(
        "--answer",
        metavar=("ID", "VALUE"),
        nargs=2,
        type=options.some_text,
        action="append",
        default=[],
        help="answer one client tool or job; may be repeated",
    )
    operations = parser.add_mutually_exclusive_group()
    operations.add_argument(
        "--resolve",
        metavar=("ID", "yes|no"),
        nargs=2,
        type=options.folded,
        help="record whether a write of unknown outcome happened; needs --by, and no key",
    )
    operations.add_argument(
        "--retry",
        metavar="ID",
        type=options.folded,
        help="run an idempotent write of unknown outcome again",
    )
    operations.add_argument(
        "--cancel", action="store_true", help="end the run for good, and withdraw what waits"
    )
    _conversation(parser)


def show(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run_id", metavar="RUN_ID", type=options.some_text, help="as `ask` and `resume` print it")
    add("--journal", required=True, type=options.journal, help=_JOURNAL)
    add("--user", type=options.some_text, help="the run's owner, if several have a run of this id")
    add("--json", action="store_true", help="print it as JSON, with nothing cut short")


def tools(parser: ArgumentParser) -> None:
    _application(parser)
    parser.add_argument("--json", action="store_true", help="print the schemas as they are sent")


def seed(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", type=options.file_path, help="the file to make")
    add(
        "--orders",
        metavar="N",
        type=options.whole_number,
        help="how many orders in all (default, and least: the samples)",
    )


def serve(parser: ArgumentParser) -> None:
    parser.epilog = f"Without --demo, the {_ENDPOINT}"
    add = parser.add_argument
    _application(parser, db=_NEW_SHOP)
    models = parser.add_mutually_exclusive_group()
    models.add_argument("--demo", action="store_true", help="use a scripted model; needs no key")
    models.add_argument("--model", type=options.some_text, help=_MODEL)
    _wire(parser)
    add("--no-delay", action="store_true", help="with --demo, add no delays")
    add(
        "--host",
        type=options.host,
        default="127.0.0.1",
        help="anything but loopback needs tokens (default: %(default)s)",
    )
    add("--port", type=options.port, default=8000, help="0 picks a free one (default: %(default)s)")
    add(
        "--tokens",
        metavar="PATH",
        type=options.file_path,
        help=f"a file of USER=TOKEN lines (default: the entries in {TOKENS_VARIABLE})",
    )
    add("--user", type=options.some_text, help=f"the user, when there are no tokens ({_USER})")
    add(
        "--decider",
        metavar="USER",
        type=options.some_text,
        action="append",
        default=[],
        help="a user who decides on others' writes, in their place; may be repeated",
    )
    add("--journal", type=options.journal, help=f"{_JOURNAL} (default: a temporary file)")


def worker(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _application(parser, db="the shop", required=True)
    add(
        "--temporal",
        metavar="HOST:PORT",
        type=options.some_text,
        default="127.0.0.1:7233",
        help="the Temporal server (default: %(default)s)",
    )
    add("--namespace", type=options.some_text, default="default", help="default: %(default)s")
    add("--task-queue", type=options.some_text, default="shop", help="default: %(default)s")
    add(
        "--slots",
        metavar="N",
        type=options.whole_number,
        default=100,
        help="how many calls to run at a time (default: %(default)s)",
    )


def _application(parser: ArgumentParser, db: str = "", required: bool = False) -> None:
    either = parser.add_mutually_exclusive_group(required=required)
    either.add_argument(
        "--app",
        metavar="FILE_OR_MODULE[:NAME]",
        type=options.some_text,
        help="your own tools or Runner, in place of the sample shop",
    )
    if db:
        either.add_argument("--db", metavar="PATH", type=options.file_path, help=db)


def _wire(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--wire",
        type=options.folded,
        choices=["http", "websocket", "chat"],
        default="http",
        help="Responses over HTTP or WebSocket, or Chat Completions (default: %(default)s)",
    )


def _conversation(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _wire(parser)
    add("--yes", action="store_true", help="approve writes without asking")
    add("--json", action="store_true", help="print the whole result as JSON")
    add("--no-stream", action="store_true", help="wait for each whole response")
    add(
        "--log-level",
        type=options.folded,
        choices=["debug", "info", "warning", "error"],
        default="info",
        help="which logs go to stderr (default: %(default)s)",
    )
