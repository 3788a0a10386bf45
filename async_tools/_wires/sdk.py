"""Every use of the OpenAI SDK that goes beyond its documented interface.

A request always goes through the user's client, so that its URL, authentication, timeouts and
retries apply. There are two ways in. The fast one posts bytes that we encoded, and gives back the
unread HTTP response. The other calls `create` as any program would, and is taken when a tracing
library has patched the client, since a tracer understands nothing else.

`tests/wires/test_sdk.py` checks each assumption made here against the installed SDK, so that an
upgrade which breaks one fails there, by name.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from os.path import dirname, join
from types import FunctionType, MethodType
from typing import Any, Self

import httpx2
import openai
from openai import AsyncAzureOpenAI, AsyncOpenAI
from openai._models import FinalRequestOptions
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from .._types.json import loads
from .decoding import within_limit

_SDK_FOLDER = join(dirname(openai.__file__), "")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One of a client's two ways to ask a model: Responses or Chat Completions."""

    client: AsyncOpenAI
    path: str
    resource: Any
    """The SDK's object for the path. Getting it loads its modules, so that no run has to."""
    parameters: Container[str]
    """The fields that the resource's `create` takes by name."""

    @classmethod
    def responses(cls, client: AsyncOpenAI) -> Self:
        parameters = ResponseCreateParamsStreaming.__annotations__
        return cls(client, "/responses", client.responses, parameters)

    @classmethod
    def chat(cls, client: AsyncOpenAI) -> Self:
        parameters = CompletionCreateParamsStreaming.__annotations__
        return cls(client, "/chat/completions", client.chat.completions, parameters)

    def is_instrumented(self) -> bool:
        """Tracers replace `create` or `request`, on the class or on one object, at any time."""
        return not (
            _is_the_sdks_own(self.resource.create) and _is_the_sdks_own(self.client.request)
        )

    async def create(self, content: bytes) -> Any:
        """Make a plain SDK call with this body. Returns the SDK's typed response or stream."""
        # Decoding gives the tracer a copy, which it may keep or change.
        body = loads(content)
        # Tracers do not look in `extra_body`, so it holds only what the SDK has no name for.
        named = {name: value for name, value in body.items() if name in self.parameters}
        others = {name: value for name, value in body.items() if name not in named}
        return await self.resource.create(**named, extra_body=others or None)

    async def post(self, content: bytes) -> httpx2.Response:
        """Send what `create` would send, without its conversions. The response is unread."""
        client, path = self.client, self.path
        body: dict[str, Any] = {"content": content}
        if isinstance(client, AsyncAzureOpenAI) and path == "/chat/completions":
            body = {"body": loads(content)}  # Azure's client reads the deployment from a dict.
        elif type(client) is AsyncOpenAI:
            base_url = str(client.base_url)
            if "?" not in base_url and "#" not in base_url:
                path = base_url.removesuffix("/") + path  # The SDK is slow to join URLs.
        # It is also slow to copy the default of each option that it is not given.
        options: Any = {"params": {}, "headers": {}, "security": {"bearer_auth": True}}
        options.update(max_retries=client.max_retries, timeout=client.timeout)
        response: httpx2.Response = await client.post(  # type: ignore[call-overload, unused-ignore]
            path, cast_to=httpx2.Response, options=options, stream=True, **body
        )
        return response


def _is_the_sdks_own(method: Any) -> bool:
    # A wrapper copies the original's name and module, and a proxy even passes `isinstance`.
    # The exact types, and the file that the code is in, cannot be copied.
    return (
        type(method) is MethodType
        and type(method.__func__) is FunctionType
        and method.__func__.__code__.co_filename.startswith(_SDK_FOLDER)
    )


_limit: ContextVar[tuple[int, int] | None] = ContextVar("body_limit", default=None)
"""In a task that is sending one of our requests: the lowest status to limit, and the bytes."""
_requests_waiting: Counter[Any] = Counter()
"""How many of our requests need the hook, for each HTTP client."""


@contextmanager
def limited_bodies(client: AsyncOpenAI, max_bytes: int, *, errors_only: bool) -> Iterator[None]:
    """Limit the bodies that the SDK reads by itself, for the requests made within this block.

    The SDK reads an error's body to any length, and has no option to stop it. The only place to
    step in is a response hook of its HTTP client. The hook is there only while one of our requests
    waits for the SDK, and it does nothing to the client's other requests.
    """
    http = getattr(client, "_client", None)
    # A wrapper that stands in for the client may hide its HTTP client. Then nothing is limited.
    hooks = getattr(http, "event_hooks", {"response": []})
    # The list is replaced and never changed, since another request may be iterating over it.
    if not _requests_waiting[http]:
        hooks["response"] = [_limit_body, *hooks["response"]]
    _requests_waiting[http] += 1
    token = _limit.set((300 if errors_only else 0, max_bytes))
    try:
        yield
    finally:
        _limit.reset(token)
        _requests_waiting[http] -= 1
        if not _requests_waiting[http]:
            del _requests_waiting[http]
            hooks["response"] = [hook for hook in hooks["response"] if hook is not _limit_body]


async def _limit_body(response: Any) -> None:
    limit = _limit.get()
    if limit and response.status_code >= limit[0] and not response.is_closed:
        response.stream = _limited_stream_type(response.__module__)(response, limit[1])
        response.headers.pop("content-encoding", None)  # The new stream is already unpacked.


class _LimitedStream:
    """A response's body, which fails when it has unpacked to more than `max_bytes`."""

    def __init__(self, response: Any, max_bytes: int) -> None:
        self._original = type(response)(200, headers=response.headers, stream=response.stream)
        self._chunks = within_limit(self._original.aiter_bytes(), max_bytes)

    def __aiter__(self) -> AsyncGenerator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._original.aclose()


@cache
def _limited_stream_type(response_module: str) -> type:
    """The SDK takes clients of both httpx and httpx2, and each accepts only its own streams."""
    library = import_module(response_module.partition(".")[0])
    return type("LimitedStream", (_LimitedStream, library.AsyncByteStream), {})


def can_sign_in_to_sockets(client: AsyncOpenAI) -> bool:
    """The SDK signs only HTTP requests for a provider (Bedrock, Vertex) or a workload identity."""
    return client._provider_runtime is None and client.workload_identity is None


def fixed_credentials(client: AsyncOpenAI) -> object:
    """A value that changes when `request_headers` would, or None if they can change by themselves.

    It costs far less than the headers do, which matters on a socket, where a request costs little.
    """
    if type(client) is not AsyncOpenAI or client._api_key_provider is not None:
        return None
    return client.api_key, client.organization, client.project, dict(client._custom_headers)


async def request_headers(client: AsyncOpenAI) -> dict[str, str]:
    """The headers that a request from this task would have, by their names in lower case.

    This calls the client's function for a key or an Azure token, if it has one.
    """
    options = await client._prepare_options(
        FinalRequestOptions.construct(
            method="post", url="/responses", params={}, headers={}, security={"bearer_auth": True}
        )
    )
    layers = client.auth_headers, client.default_headers, options.headers or {}
    headers = {name.lower(): value for layer in layers for name, value in layer.items()}
    return {name: value for name, value in headers.items() if isinstance(value, str)}
