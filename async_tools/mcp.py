"""An MCP server's tools, as tools of an executor.

`tools` reads the server's list once, and declares each entry with the ordinary decorators. So
validation, limits, approval and ordering are the same as for a local tool, and this module only
translates: a listing into a declaration, a call into a request, and a result into a value.

The server is believed only where that is safe. A tool is a write unless the application says
otherwise, and a write's error leaves its outcome unknown unless the application or the protocol
promises that nothing changed. What the server does not mean for the model is kept from it.
"""

import re
import warnings
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from zlib import crc32

import anyio
from pydantic_core import from_json, to_json

from . import read_tool, write_tool
from ._seams import Check, ReadOptions, WriteOptions, checkable
from ._types.context import Context, SharedContext
from ._types.errors import ToolError
from ._types.extras import needs_extra
from ._types.json import Json
from ._types.mask import mask_text
from ._types.values import Content

with needs_extra("mcp"):
    from mcp import Client, ClientSession, InputRequiredRoundsExceededError, MCPError, types
    from mcp.client import ClientRequestContext

__all__ = ["tools"]

_MAX_PAGES = 1000
_MAX_INPUT_ROUNDS = 10  # The default of the SDK's `Client`.
_IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")
# By the protocol, these errors mean that the server could not process the request. Any other may
# come from a tool that was half done. The model reads our words, not the server's.
_NOT_PROCESSED = {
    types.MISSING_REQUIRED_CLIENT_CAPABILITY: "it needs input that this application cannot give",
    types.URL_ELICITATION_REQUIRED: "the user must first take a step in a browser, such as a login",
}


async def tools(
    session: ClientSession | Client,
    *,
    reads: Iterable[str] = (),
    trust_read_only_hint: bool = False,
    atomic: Iterable[str] = (),
    only: Iterable[str] | None = None,
    prefix: str = "",
    authorize: Check | None = None,
    timeout: float | None = None,
    options: Mapping[str, ReadOptions | WriteOptions] | None = None,
) -> list[Callable[..., Any]]:
    """Declare an MCP server's tools, for an `Executor`.

    Every name in the arguments is the server's own, without `prefix`. A tool that the server hides
    from models is left out. So is one that runs only as an MCP task, with a warning.

    Args:
        session: The SDK's `Client`, or an initialised `ClientSession`. Keep it open while the
            tools are in use.
        reads: The tools that change nothing. All others are writes, which need approval and run
            in order.
        trust_read_only_hint: Also count a tool as a read if the server marks it `readOnlyHint`.
            A wrong hint lets a write run without approval, and perhaps twice.
        atomic: The writes that have changed nothing when they report an error.
        only: Take these tools and no others. Use it to leave out one whose schema is invalid.
        prefix: Put before each name, to keep two servers' tools apart.
        authorize: The decorators' option, for every tool.
        timeout: The decorators' option, for every tool.
        options: Any of the decorators' options, for single tools, as in
            `{"add_note": {"approval": False}}`.

    Returns:
        The declared tools, in the order of the server's list or of `only`.

    Raises:
        ValueError: If a name is unknown to the server, two tools would get the same name, or a
            tool's schema is invalid.
        TypeError: If a list of names is given as one string, or an option is unknown.
        RuntimeError: If the server's list does not end.
    """
    if not re.fullmatch(r"[a-zA-Z0-9_-]{0,32}", prefix):
        raise ValueError(f"prefix {prefix!r} must be at most 32 letters, digits, '_' or '-'")
    listed = await _list_tools(session.session if isinstance(session, Client) else session)
    reads, atomic = _known("reads", reads, listed), _known("atomic", atomic, listed)
    options = options or {}
    _known("options", options, listed)
    if only is None:
        only = [name for name, tool in listed.items() if _is_visible_to_models(tool)]
    declared: list[Callable[..., Any]] = []
    server_names: dict[str, str] = {}
    for name in _known("only", only, listed):
        tool = listed[name]
        obstacle = _why_unusable(tool)
        if obstacle:
            warnings.warn(f"the MCP tool {name!r} is left out: {obstacle}", stacklevel=2)
            continue
        if tool.output_schema:
            # The SDK checks each result against this very dict, so a pattern that Python cannot
            # compile would fail every call.
            tool.output_schema.update(checkable(tool.output_schema, by_python=True))
        hint = tool.annotations is not None and tool.annotations.read_only_hint is True
        is_read = name in reads or (trust_read_only_hint and hint)
        settings: Json = {
            "name": _legal_name(prefix + name),
            "description": tool.description or tool.title or "",
            "parameters": checkable(tool.input_schema),
            "strict": False,
            "authorize": authorize,
            "timeout": timeout,
            **options.get(name, {}),
        }
        first = server_names.setdefault(settings["name"], name)
        if first != name:
            raise ValueError(
                f"the server's tools {first!r} and {name!r} would both be {settings['name']!r}; "
                f"rename one with options={{{name!r}: {{'name': ...}}}}"
            )
        function = _caller(session, name, fails_cleanly=is_read or name in atomic)
        declared.append((read_tool if is_read else write_tool)(function, **settings))
    return declared


async def _list_tools(session: ClientSession) -> dict[str, types.Tool]:
    listed: dict[str, types.Tool] = {}
    cursor = None
    followed: set[str | None] = {None}
    for _ in range(_MAX_PAGES):
        page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        listed.update((tool.name, tool) for tool in page.tools)
        cursor = page.next_cursor
        if cursor in followed:  # Some servers end their list with "", and some ignore cursors.
            return listed
        followed.add(cursor)
    raise RuntimeError(f"the MCP server's list of tools did not end after {_MAX_PAGES} pages")


def _known(option: str, names: Iterable[str], listed: Mapping[str, object]) -> list[str]:
    """The names that an option gives, once each is known to be one of the server's."""
    if isinstance(names, str):
        raise TypeError(f"{option} is a list of names: write {option}=[{names!r}]")
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        if name not in listed:
            raise ValueError(f"{option}: the server has no tool {name!r}; it has {list(listed)}")
    return chosen


def _is_visible_to_models(tool: types.Tool) -> bool:
    """MCP Apps lets a server list tools that only its own user interface may call."""
    match tool.meta:
        case {"ui": {"visibility": list() | str() as visibility}}:
            return "model" in visibility
    return True


def _why_unusable(tool: types.Tool) -> str | None:
    if not _is_visible_to_models(tool):
        return "the server hides it from models"
    if tool.execution and tool.execution.task_support == "required":
        return "it runs only as an MCP task, and tasks are not supported"
    return None


def _legal_name(name: str) -> str:
    """A name that the Responses API accepts. MCP allows dots too, and twice the length."""
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return legal if 0 < len(legal) <= 64 else f"{legal[:55]}_{crc32(name.encode()):08x}"


def _caller(
    session: ClientSession | Client, name: str, *, fails_cleanly: bool
) -> Callable[..., Any]:
    """The function of one tool. With `fails_cleanly`, an error means that nothing changed."""
    send = session.call_tool if isinstance(session, Client) else partial(_call_with_input, session)

    # The context has an unlikely name, because the server's tool may have an argument `ctx`.
    async def call(_async_tools_context: Context[Any] | None = None, **arguments: Any) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            if _async_tools_context and not isinstance(_async_tools_context, SharedContext):
                text = message and _fit_to_show(message)
                _async_tools_context.emit({"progress": progress, "total": total, "message": text})

        try:
            result = await send(name, arguments, progress_callback=report)
        except MCPError as error:
            if error.code in _NOT_PROCESSED:
                raise ToolError(f"The tool did not run: {_NOT_PROCESSED[error.code]}.") from error
            raise
        if not result.is_error:
            return _value(result)
        texts = [part["text"] for part in _parts(result) if "text" in part]
        reason = _fit_to_show(" ".join(texts)) or "The tool failed and gave no reason."
        if fails_cleanly:
            raise ToolError(reason)
        # Servers report a crash in mid-write in the same way as a refusal.
        raise RuntimeError(f"the MCP server reported an error: {reason}")

    return call


async def _call_with_input(
    session: ClientSession, name: str, arguments: Json, **options: Any
) -> types.CallToolResult:
    """Call a tool, and answer its requests for input from the session's callbacks.

    Since MCP 2026-07-28, a server that needs input returns its questions and expects the call
    again, with the answers. The SDK's `Client` does that itself, but a `ClientSession` does not.
    """
    send = partial(session.call_tool, name, arguments, allow_input_required=True, **options)
    result = await send()
    for _ in range(_MAX_INPUT_ROUNDS):
        if not isinstance(result, types.InputRequiredResult):
            break
        answers: types.InputResponses = {}
        for key, request in (result.input_requests or {}).items():
            meta = request.params.meta if request.params else None
            context = ClientRequestContext(session=session, request_id=key, meta=meta)
            answer = await session.dispatch_input_request(context, request)
            if isinstance(answer, types.ErrorData):
                raise MCPError.from_error_data(answer)
            answers[key] = answer
        if not answers:  # The server has no question, and only wants to be asked again later.
            await anyio.sleep(0.25)
        result = await send(input_responses=answers or None, request_state=result.request_state)
    if isinstance(result, types.InputRequiredResult):
        raise InputRequiredRoundsExceededError(_MAX_INPUT_ROUNDS)
    return result


def _fit_to_show(text: str) -> str:
    """One line, with no traceback or secret. Some servers send the text of any exception."""
    text = text.partition("Traceback (most recent call last)")[0]
    return mask_text(" ".join(text.split()), 2000)


def _value(result: types.CallToolResult) -> Any:
    """What a local tool would have returned: data where that can say it all, else `Content`."""
    parts, structured = _parts(result), result.structured_content
    if structured is not None and all(block.type == "text" for block in _for_the_model(result)):
        text = "\n".join(part["text"] for part in parts[1:])
        return {"structured": structured, "text": text} if text.strip() else structured
    if any(part["type"] != "input_text" for part in parts):
        return Content(parts)
    if not parts:
        return "[Left out: the result is meant for the user alone.]" if result.content else None
    return "\n".join(part["text"] for part in parts)


def _for_the_model(result: types.CallToolResult) -> list[types.ContentBlock]:
    """The blocks that name no audience, or name the assistant among it."""
    return [
        block
        for block in result.content
        if not (block.annotations and block.annotations.audience)
        or "assistant" in block.annotations.audience
    ]


def _parts(result: types.CallToolResult) -> list[Json]:
    """A result as content parts: its structured content, then the blocks that add to that."""
    structured, blocks = result.structured_content, _for_the_model(result)
    if structured is None:
        return [_part(block) for block in blocks]
    # The SDK wraps a value that is not an object in {"result": ...}. It also repeats the value as
    # text: in one block, or for a list in one block for each element.
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    value = structured["result"] if is_wrapped else structured
    if isinstance(value, list) and len(value) == len(blocks) and all(map(_repeats, blocks, value)):
        blocks = []
    others = (each for each in blocks if not (_repeats(each, structured) or _repeats(each, value)))
    return [_text(to_json(structured).decode()), *map(_part, others)]


def _repeats(block: types.ContentBlock, value: Any) -> bool:
    with suppress(ValueError):
        return block.type == "text" and (block.text == value or from_json(block.text) == value)
    return False


def _part(block: types.ContentBlock) -> Json:
    if isinstance(block, types.TextContent):
        return _text(block.text)
    if isinstance(block, types.ResourceLink):
        fields = {"uri", "name", "description", "mime_type"}
        return _text(block.model_dump_json(include=fields, exclude_none=True))
    if not isinstance(block, types.EmbeddedResource):
        return _binary(block.mime_type, block.data)
    if isinstance(block.resource, types.TextResourceContents):
        return _text(f"{block.resource.uri}:\n{block.resource.text}")
    return _binary(block.resource.mime_type, block.resource.blob)


def _binary(mime_type: str | None, base64: str) -> Json:
    """An image or a PDF. Anything else becomes a note, or the API would refuse the next request."""
    kind = (mime_type or "binary").partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
    if kind not in (*_IMAGES, "application/pdf"):
        return _text(f"[Left out: {kind} content cannot be shown.]")
    base64 = "".join(base64.rpartition(",")[2].split())  # It may be a data URL, or in lines.
    url = f"data:{kind};base64,{base64}"
    with suppress(ValueError):
        if b64decode(base64, validate=True):
            if kind in _IMAGES:
                return {"type": "input_image", "image_url": url}
            return {"type": "input_file", "filename": "resource.pdf", "file_data": url}
    return _text(f"[Left out: the {kind} content is damaged.]")


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}
