import gc
import signal

import pytest

from tests.support import Stage


def pytest_configure():
    """A background job ignores SIGINT, and so would every process that a test sends Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
