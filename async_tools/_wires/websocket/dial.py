"""Open a connection with the URL and the headers that one run's request would have over HTTP.

A client's key can differ from one request to the next: it may be assigned, or come from a function
that reads a context variable. So each request works out its `Handshake` in its own task, and uses
only a socket that was opened with an equal one.
"""

import logging
import ssl
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx2
import openai
from openai import AsyncAzureOpenAI, AsyncOpenAI, omit
from openai.resources.responses.responses import AsyncResponsesConnection

from ..sdk import fixed_credentials, request_headers
from .connection import Connection, OnMessage

# At DEBUG, `websockets` logs the key and each frame, so this does not follow the root's level.
_FRAMES_LOG = logging.getLogger("websockets.client.async_tools")
_FRAMES_LOG.setLevel(_FRAMES_LOG.level or logging.WARNING)


@dataclass(frozen=True, slots=True)
class Handshake:
    """Where a socket leads, and who it is signed in as."""

    url: httpx2.URL
    headers: tuple[tuple[str, str], ...] = field(repr=False)


class Handshakes:
    """Gives a client's handshake, and works it out again only if it may have changed."""

    def __init__(self, client: AsyncOpenAI) -> None:
        self._client = client
        self._last: tuple[object, Handshake] | None = None

    async def current(self) -> Handshake:
        client = self._client
        credentials = fixed_credentials(client)
        settings = credentials, client.base_url, client.websocket_base_url
        if credentials is None or self._last is None or self._last[0] != settings:
            headers = await request_headers(client)
            self._last = settings, Handshake(socket_url(client), tuple(headers.items()))
        return self._last[1]


def socket_url(client: AsyncOpenAI) -> httpx2.URL:
    """The URL to which the SDK adds `/responses`."""
    if client.websocket_base_url:
        return httpx2.URL(str(client.websocket_base_url))
    if _needs_azure_v1(client):
        root = client.base_url.path.rpartition("/openai/")[0]
        return client.base_url.copy_with(path=f"{root}/openai/v1/")
    return client.base_url


def is_within(url: httpx2.URL, domain: str) -> bool:
    return f".{url.host}".endswith(f".{domain}")


async def dial(
    client: AsyncOpenAI,
    handshake: Handshake,
    max_frame: int,
    tls: ssl.SSLContext | None,
    on_message: OnMessage,
) -> AsyncResponsesConnection:
    options: Any = {
        "create_connection": partial(Connection, on_message),
        "max_size": max_frame,
        # Waiting to write would hold up pings and closing, with no end. uvloop takes no more.
        "write_limit": 2**31 - 1,
        "compression": None,  # it costs more CPU time than the frames themselves
        "ping_timeout": None,  # a busy server is late with pongs; the read timeout bounds silence
        "close_timeout": 1,
        "use_sdk_errors": True,
        "logger": _FRAMES_LOG,
    }
    if tls:
        options["ssl"] = tls
    # The SDK would call a key's function again, outside the run. This copy has no function, and
    # all of its own headers give way to the handshake's.
    plain = client.with_options(api_key="unused", websocket_base_url=handshake.url)
    headers: Any = {name.lower(): omit for name in (*plain.auth_headers, *plain.default_headers)}
    headers.update(handshake.headers)
    query = {"api-version": omit} if _needs_azure_v1(client) else {}
    return await plain.responses.connect(query, headers, options).enter()


def why_refused(error: Exception) -> str:
    """The reason for the log. It leaves out the error's message, which may quote the key."""
    if isinstance(error, openai.APIStatusError):
        return f"the server refused the upgrade with status {error.status_code}"
    return f"the connection could not be opened ({type(error.__cause__ or error).__name__})"


def _needs_azure_v1(client: AsyncOpenAI) -> bool:
    """Azure has sockets only in its `v1` API, which has no deployments or dated versions."""
    is_azure = isinstance(client, AsyncAzureOpenAI) and not client.websocket_base_url
    return is_azure and "/openai/" in client.base_url.path
