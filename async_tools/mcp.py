"""An MCP server's tools, as tools of an executor."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from zlib import crc32

from pydantic_core import from_json, to_json

from . import read_tool, write_tool
from ._seams import Check, WriteOptions, checkable
from ._types.errors import ToolError
from ._types.extras import needs_extra
from ._types.json import Json
from ._types.mask import mask_text
from ._types.outcomes import Content

with needs_extra("mcp"):
    from mcp import Client, ClientSession, types

__all__ = ["tools"]

_MAX_PAGES = 1000
_IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")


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
    options: Mapping[str, WriteOptions] | None = None,
) -> list[Callable[..., Any]]:
    """The server's tools. Each is a write, unless it is in `reads` or its hint is trusted.

    `atomic` lists the writes that have changed nothing when they report an error. `options` holds
    a decorator's options for single tools. Every name here is the server's, without `prefix`.
    """
    if not re.fullmatch(r"[a-zA-Z0-9_-]{0,32}", prefix):
        raise ValueError(f"prefix {prefix!r} must be at most 32 letters, digits, '_' or '-'")
    listed = await _list_tools(session.session if isinstance(session, Client) else session)
    reads, atomic = _known("reads", reads, listed), _known("atomic", atomic, listed)
    options = options or {}
    _known("options", options, listed)
    declared: list[Callable[..., Any]] = []
    owners: dict[str, str] = {}
    for name in listed if only is None else _known("only", only, listed):
        tool = listed[name]
        if tool.output_schema:  # the SDK keeps this dict, and would fail every call over a pattern
            tool.output_schema.update(checkable(tool.output_schema, by_python=True))
        hint = tool.annotations is not None and tool.annotations.read_only_hint is True
        is_read = name in reads or (trust_read_only_hint and hint)
        settings: Json = {
            "name": _legal(prefix + name),
            "description": tool.description or tool.title or "",
            "parameters": checkable(tool.input_schema),
            "strict": False,
            "authorize": authorize,
            "timeout": timeout,
            **options.get(name, {}),
        }
        if (owner := owners.setdefault(settings["name"], name)) != name:
            raise ValueError(
                f"the server's tools {owner!r} and {name!r} would both be {settings['name']!r}; "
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
        if (cursor := page.next_cursor) in followed:  # some servers end with "", or ignore cursors
            return listed
        followed.add(cursor)
    raise RuntimeError(f"the MCP server's list of tools did not end after {_MAX_PAGES} pages")


def _known(option: str, names: Iterable[str], listed: Mapping[str, object]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{option} is a list of names: write {option}=[{names!r}]")
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        if name not in listed:
            raise ValueError(f"{option}: the server has no tool {name!r}; it has {list(listed)}")
    return chosen


def _legal(name: str) -> str:
    """MCP allows dots, and twice the length that the Responses API does."""
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return legal if 0 < len(legal) <= 64 else f"{legal[:55]}_{crc32(name.encode()):08x}"


def _caller(
    session: ClientSession | Client, name: str, *, fails_cleanly: bool
) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Any:
        result = await session.call_tool(name, arguments)
        if not result.is_error:
            return _value(result)
        if fails_cleanly:
            raise ToolError(_error_text(result))
        # Servers report a crash in mid-write in the same way as a refusal.
        raise RuntimeError(f"the MCP server reported an error: {_error_text(result)}")

    return call


def _error_text(result: types.CallToolResult) -> str:
    """Some servers send the text of any exception, with whatever it holds."""
    texts = [part["text"] for part in _parts(result) if "text" in part]
    text = " ".join(texts).partition("Traceback (most recent call last)")[0]
    return mask_text(" ".join(text.split()), 2000) or "The tool failed and gave no reason."


def _value(result: types.CallToolResult) -> Any:
    parts, structured = _parts(result), result.structured_content
    if structured is not None and all(block.type == "text" for block in result.content):
        text = "\n".join(part["text"] for part in parts[1:])
        return {"structured": structured, "text": text} if text.strip() else structured
    if any(part["type"] != "input_text" for part in parts):
        return Content(parts)
    return "\n".join(part["text"] for part in parts) if parts else None


def _parts(result: types.CallToolResult) -> list[Json]:
    """Structured content first, and then the blocks that do not merely repeat it."""
    if (structured := result.structured_content) is None:
        return [_part(block) for block in result.content]
    # The SDK wraps a value that is no object, and repeats a list as one block an element.
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    value = structured["result"] if is_wrapped else structured
    blocks = result.content
    if isinstance(value, list) and len(value) == len(blocks) and all(map(_spells, blocks, value)):
        blocks = []
    others = (each for each in blocks if not (_spells(each, structured) or _spells(each, value)))
    return [_text(to_json(structured).decode()), *map(_part, others)]


def _spells(block: types.ContentBlock, value: Any) -> bool:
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
    """A part that the API refuses would fail the whole next request."""
    kind = (mime_type or "binary").partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
    if kind not in (*_IMAGES, "application/pdf"):
        return _text(f"[Left out: {kind} content cannot be shown.]")
    base64 = "".join(base64.rpartition(",")[2].split())  # it may come as a data URL, or in lines
    url = f"data:{kind};base64,{base64}"
    with suppress(ValueError):
        if b64decode(base64, validate=True):
            if kind in _IMAGES:
                return {"type": "input_image", "image_url": url}
            return {"type": "input_file", "filename": "resource.pdf", "file_data": url}
    return _text(f"[Left out: the {kind} content is damaged.]")


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}
