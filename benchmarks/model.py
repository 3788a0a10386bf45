"""Starts the scripted server and makes clients for it."""

import dataclasses
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from benchmarks.script import Script

ROOT = Path(__file__).parent.parent


class ScriptedModel:
    def __init__(self, port: int) -> None:
        self.origin = f"http://127.0.0.1:{port}"

    def serve(self, script: Script) -> str:
        """Returns the base URL at which the model follows this script."""
        stored = httpx2.post(
            f"{self.origin}/scripts", json=dataclasses.asdict(script), timeout=60, trust_env=False
        )
        return f"{self.origin}{stored.raise_for_status().json()['path']}"


@contextmanager
def scripted_model() -> Iterator[ScriptedModel]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.server"],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the parent, which then closes stdin
    ) as process:
        assert process.stdout is not None
        yield ScriptedModel(int(process.stdout.readline()))


def connect(base_url: str) -> AsyncOpenAI:
    # The SDK's own pool sizes, but connections stay open while the others take their turns.
    limits = httpx2.Limits(
        max_connections=1000, max_keepalive_connections=100, keepalive_expiry=None
    )
    return AsyncOpenAI(
        base_url=base_url,
        api_key="unused",
        max_retries=0,
        timeout=120,  # a burst of a thousand can keep the loop busy past the default 5 s to connect
        http_client=DefaultAsyncHttpxClient(limits=limits, trust_env=False),
    )
