"""Starts the scripted server and makes clients for it."""

import dataclasses
import ssl
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from openai import AsyncOpenAI, DefaultAioHttpClient, DefaultAsyncHttpxClient

from benchmarks.script import Json, Script

ROOT = Path(__file__).parent.parent
# No proxy, and no certificates to load for each client: the server is plain HTTP on loopback.
PLAIN: Json = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


class ScriptedModel:
    def __init__(self, port: int) -> None:
        self.origin = f"http://127.0.0.1:{port}"

    def serve(self, script: Script) -> str:
        """Returns the base URL at which the model follows this script."""
        return self.origin + _post(f"{self.origin}/scripts", dataclasses.asdict(script))["path"]


def traffic(base_url: str) -> Json:
    """What the server has had at this URL: its `wires`, `bytes` and most `sockets` at once."""
    return _post(f"{base_url}/traffic", {})


def _post(url: str, body: Json) -> Any:
    return httpx2.post(url, json=body, timeout=60, **PLAIN).raise_for_status().json()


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


def connect(base_url: str, *, on_aiohttp: bool = False) -> AsyncOpenAI:
    # The SDK's own pool sizes, but connections stay open while the others take their turns.
    limits = httpx2.Limits(
        max_connections=1000, max_keepalive_connections=100, keepalive_expiry=None
    )
    http = DefaultAioHttpClient if on_aiohttp else DefaultAsyncHttpxClient
    return AsyncOpenAI(
        base_url=base_url,
        api_key="unused",
        max_retries=0,
        timeout=120,  # a burst of a thousand can keep the loop busy past the default 5 s to connect
        http_client=http(limits=limits, **PLAIN),
    )
