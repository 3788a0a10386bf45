"""The model's endpoint: its settings, and its failures in plain words."""

import os
import textwrap
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import openai

from async_tools import wires

from .errors import CommandError
from .flags import DEFAULT_MODEL
from .safe_text import keep_secret, redact

_OPENAI_URL = "https://api.openai.com/v1"
_MESSAGE_LENGTH = 400


def default_model() -> str:
    return os.environ.get("MODEL_NAME", "").strip() or DEFAULT_MODEL


def make_client() -> openai.AsyncOpenAI:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not key:
        raise CommandError("OPENAI_API_KEY is not set; `demo` and `serve --demo` need no key")
    if not (key.isascii() and key.isprintable()):
        raise CommandError("OPENAI_API_KEY holds a character that no key has")
    keep_secret(key)
    url = os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI_URL
    if not _is_http_url(url):
        raise CommandError("OPENAI_BASE_URL must be a URL such as http://127.0.0.1:8080/v1")
    return openai.AsyncOpenAI(api_key=key, base_url=url)


def open_wire(name: str, client: openai.AsyncOpenAI) -> AbstractAsyncContextManager[Any]:
    if name == "websocket":
        return wires.WebSocket(client)
    return nullcontext(wires.Chat(client) if name == "chat" else client)


def explain(error: Exception, client: openai.AsyncOpenAI | None) -> str:
    """Why a run failed. With no `client`, the endpoint was the application's own choice."""
    cause = error.__cause__
    if client is None:
        is_key = isinstance(cause, openai.AuthenticationError)
        return "the Runner's endpoint refused its key (401)" if is_key else str(error)
    where = client.base_url.copy_with(userinfo=b"", query=None)
    if isinstance(cause, openai.AuthenticationError):
        # Servers quote the key, or part of it, so their message is left out.
        return f"{where} refused the key (401); check OPENAI_API_KEY"
    if isinstance(cause, openai.APITimeoutError):
        return f"{where} did not answer in time"
    if isinstance(cause, openai.APIConnectionError):
        return f"cannot reach {where}; check OPENAI_BASE_URL and that the server is running"
    if isinstance(cause, openai.APIStatusError):
        detail = cause.body.get("message") if isinstance(cause.body, dict) else cause.body
        message = f"{where} answered {cause.status_code}: {detail or cause.message}"
        return textwrap.shorten(redact(message), _MESSAGE_LENGTH)
    return str(error)


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and url.isprintable()
