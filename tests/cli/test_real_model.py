"""`ask` with a real model. It takes minutes on a CPU, so it is opt-in."""

import os
import re
import sys

import pytest

from .commands import shell

URL = os.environ.get("ASYNC_TOOLS_TEST_MODEL_URL")
QUESTION = "Please tell me the status of order ORD-1002 and the stock of product BOOK-001."


@pytest.mark.skipif(not URL, reason="set ASYNC_TOOLS_TEST_MODEL_URL to a real model's server")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("flags", ["", "--wire chat", "--wire chat --no-stream"])
async def test_a_two_call_conversation(monkeypatch, flags):
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    monkeypatch.setenv("OPENAI_API_KEY", "local")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    done = await shell(f'async-tools ask "{QUESTION}" --temperature 0 {flags}')
    print(f"\n$ {done.args}\n{done.stderr}{done.stdout}")
    assert done.returncode == 0
    assert sorted(re.findall(r"round=(\d+) .*tool=(\w+) .*status=(\w+)", done.stderr)) == [
        ("1", "get_order_status", "ok"),
        ("1", "get_stock", "ok"),
    ]
    assert re.search("processing|处理中", done.stdout, re.IGNORECASE)
    assert re.search(r"\b12\b", done.stdout)
