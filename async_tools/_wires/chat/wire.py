"""Chat Completions over HTTP: translate a request, send it, and read the reply."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from openai import AsyncOpenAI

from ..._types.json import Json
from ..._types.reply import Reply
from ..encoder import Encoder
from ..exchange import exchange
from ..failures import wire_error
from ..sdk import Endpoint
from ..wire import Ask, Request, Wire
from .messages import chat_messages, request_messages
from .request import chat_fields
from .servers import Server, server_at
from .stream import ChatReader
from .tools import ChatTools
from .typed_answer import ask_with_format_described, needs_format_described


class Chat(Wire):
    """A wire for a server that has only Chat Completions. It stands wherever a client does.

    Requests, items and results keep the Responses spelling, and the wire translates them. A request
    that Chat cannot express is refused by name, before anything is sent.

    Choose it for a server with no Responses API, or a partial one, such as vLLM, Ollama, Gemini,
    Mistral, Groq or OpenRouter.

    Args:
        client: The client to send requests through, with its URL, key, timeouts and retries.

    Raises:
        TypeError: If `client` is not an `AsyncOpenAI`.
    """

    _api = "chat_completions"

    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._endpoint = Endpoint.chat(client)

    def _for_run(self) -> AbstractContextManager[Ask]:
        return nullcontext(partial(self._ask, {}))

    def _check(self, body: Json) -> None:
        if "input" not in body:
            # This is a runner's share of a request. It lacks the tools that a choice may name.
            body = {**body, "tool_choice": None}
        server = self._server(body)
        chat_fields(body, ChatTools(body.get("tools") or ()), server, stream=False)
        chat_messages(body.get("input", []), server)

    def _server(self, body: Json) -> Server:
        return server_at(str(self._client.base_url), body["model"])

    async def _ask(self, encoders: dict[object, Encoder], request: Request) -> Reply:
        """`encoders` holds the run's latest encoder, under the settings that it was made for."""
        body = request.body

        async def send(request: Request, fields: Json, addition: str = "") -> Reply:
            instructions = "\n\n".join(filter(None, [body.get("instructions"), addition]))
            if (server, instructions) not in encoders:
                translate = partial(request_messages, server=server, instructions=instructions)
                encoders.clear()
                encoders[server, instructions] = Encoder("messages", translate)
            encoder = encoders[server, instructions]
            encoder.take(body["input"])
            reader = ChatReader(request, tools, server.id)
            return await exchange(self._endpoint, encoder.body(fields), request, reader)

        try:
            server, tools = self._server(body), ChatTools(body.get("tools") or ())
            fields = chat_fields(body, tools, server, stream=request.stream)
            if needs_format_described(fields, server):
                return await ask_with_format_described(send, request, fields, server)
            return await send(request, fields)
        except Exception as error:
            raise wire_error(error, None, begun=False)  # noqa: B904 (its cause is set)
