import signal

import pytest


def pytest_configure():
    """A background job ignores SIGINT, and so would every process that a test sends Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def anyio_backend():
    return "asyncio"
