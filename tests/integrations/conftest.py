import os
from uuid import uuid4

import pytest
from temporalio.client import Client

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
