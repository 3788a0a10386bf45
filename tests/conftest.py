import signal

import pytest


def pytest_configure():
    """A background job ignores SIGINT, and so would every process that a test sends Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One test restarts PostgreSQL, so all that use it take turns in one process."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "postgres" in item.fixturenames or parameters.get("address") == "postgres":
            item.add_marker(pytest.mark.xdist_group("postgres"))
