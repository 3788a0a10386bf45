"""An MCP server's tools, as tools of an executor."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from zlib import crc32

from pydantic_core import to_json

from . import read_tool, write_tool
from ._base.errors import ToolError
from ._base.extras import needs_extra
from ._base.json import Json
from ._base.mask import mask_text
from ._base.outcomes import Content
from ._seams import Check, WriteOptions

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
        hint = tool.annotations is not None and tool.annotations.read_only_hint is True
        is_read = name in reads or (trust_read_only_hint and hint)
        settings: Json = {
            "name": _legal(prefix + name),
            "description": tool.description or tool.title or "",
            "parameters": {"properties": {}, **tool.input_schema},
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
    for _ in range(_MAX_PAGES):
        page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        listed.update((tool.name, tool) for tool in page.tools)
        if (cursor := page.next_cursor) is None:
            return listed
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
    return legal if len(legal) <= 64 else f"{legal[:55]}_{crc32(name.encode()):08x}"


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
    text = " ".join(each.text for each in result.content if isinstance(each, types.TextContent))
    text = text.partition("Traceback (most recent call last)")[0]
    return mask_text(" ".join(text.split()), 2000) or "The tool failed and gave no reason."


def _value(result: types.CallToolResult) -> Any:
    """Where there is structured content, the text blocks repeat it."""
    structured = result.structured_content
    if structured is None:
        parts = [_part(block) for block in result.content]
    else:
        others = [_part(block) for block in result.content if block.type != "text"]
        if not others:
            return structured
        parts = [_text(to_json(structured).decode()), *others]
    if any(part["type"] != "input_text" for part in parts):
        return Content(parts)
    return "\n".join(part["text"] for part in parts) if parts else None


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
    url = f"data:{mime_type};base64,{base64}"
    if mime_type in _IMAGES:
        return {"type": "input_image", "image_url": url}
    if mime_type == "application/pdf":
        return {"type": "input_file", "filename": "resource.pdf", "file_data": url}
    return _text(f"[Left out: {mime_type or 'binary'} content cannot be shown.]")


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}
