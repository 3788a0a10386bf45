import pytest
import trio
from trio.testing import MockClock


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def on_virtual_clock(monkeypatch):
    """Runs an async function where sleeping takes no real time."""

    async def inline(function, *args, **options):
        return function(*args)

    # The SDK looks up the platform in a thread, and the clock would jump while it waits.
    monkeypatch.setattr("anyio.to_thread.run_sync", inline)
    return lambda function: trio.run(function, clock=MockClock(autojump_threshold=0))
