import os
from uuid import uuid4

import pytest
from temporalio.client import Client

from .recorder import Recorder
from .workers import Fleet


@pytest.fixture
def address():
    if not (address := os.environ.get("ASYNC_TOOLS_TEST_TEMPORAL")):
        pytest.skip("no Temporal server: set ASYNC_TOOLS_TEST_TEMPORAL to its host:port")
    return address


@pytest.fixture
async def client(address):
    return await Client.connect(address)


@pytest.fixture
def queue():
    return f"test-{uuid4().hex}"


@pytest.fixture
def fleet(address, queue, tmp_path):
    fleet = Fleet(address, queue, tmp_path)
    yield fleet
    fleet.kill_all()


@pytest.fixture
def spans(caplog):
    recorder = Recorder()
    yield recorder
    assert len(recorder.started) == len(recorder.ended), "a span was left open"
    complaints = [r for r in caplog.get_records("call") if r.name.startswith("opentelemetry")]
    assert not complaints
    failures = [r for r in caplog.get_records("call") if "observer_failed" in r.getMessage()]
    assert not [r.exc_info[1] for r in failures if not isinstance(r.exc_info[1], ConnectionError)]
