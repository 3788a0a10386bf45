import gc
import signal
from collections import Counter

import pytest

from tests.support import Stage


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests too")


def pytest_configure():
    # A background job ignores SIGINT, and so would every process that a test sends Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # At its default of 700, the collector takes a good part of the time that imports take.
    gc.set_threshold(20_000)


def pytest_collection_modifyitems(config, items):
    """Only a bare `pytest` leaves the slow tests out: whoever chooses tests gets all of those."""
    option = config.option
    if option.slow or option.file_or_dir or option.keyword or option.markexpr or option.lf:
        return
    for item in items:
        if item.get_closest_marker("slow") or _repeats_on_another_wire(item):
            item.add_marker(pytest.mark.skip(reason="slow: pass --slow, or name their files"))


def _repeats_on_another_wire(item):
    """A test with a journal waits for the disk, so the quick run takes it on one wire."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "address" in parameters and parameters.get("wire", "http") != "http"


def pytest_terminal_summary(terminalreporter):
    """A line for each reason to skip. `-rs` would print one for each place in the code."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("skipped")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:4} {reason}")


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """A full collection of all that pytest and the peers import can stop a test for a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["http", "http whole", "chat", "websocket"])
def wire(request):
    """How a test's scripted models are reached: see `tests.support.Stage`."""
    return request.param


@pytest.fixture
async def stage(wire, anyio_backend):
    if wire == "websocket" and anyio_backend == "trio":
        wire = "chat whole"  # on trio a socket's requests go over HTTP
    async with Stage(wire) as entered:
        yield entered
