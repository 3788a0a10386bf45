"""Put together what arrives in pieces: a body, its server-sent events, and a call's arguments.

Nothing here looks at a byte twice, so the cost is linear however small the pieces are. The SDK
has a decoder of events too, but it builds a typed model for each one.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from .._types.json import Json, canonical, loads
from .failures import TooLarge

GARBLED_EVENT = {
    "type": "error",
    "error": {"code": "server_error", "message": "the stream has an event that is not JSON"},
}
"""Stands for an event that cannot be read. It is not skipped, since it may have held a call."""
_ESCAPE_QUOTE_OR_BRACE = re.compile(r'\\.|["{}]', re.DOTALL)


async def within_limit(chunks: AsyncGenerator[bytes], max_bytes: int) -> AsyncGenerator[bytes]:
    size = 0
    async with aclosing(chunks):
        async for chunk in chunks:
            size += len(chunk)
            if size > max_bytes:
                raise TooLarge(max_bytes)
            yield chunk


class EventDecoder:
    """Finds the server-sent events in a body. Data that is not a JSON object is skipped."""

    def __init__(self) -> None:
        self.done = False
        """The server has sent `[DONE]`."""
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Json]:
        """Returns the events that this chunk completes."""
        if self._unfinished_line or not chunk.endswith(b"\n"):
            chunk = self._whole_lines(chunk)
        events, data = [], self._data
        for line in chunk.splitlines():
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line and data:
                payload = b"\n".join(data).lstrip()
                data.clear()
                if payload.startswith(b"{"):
                    try:
                        events.append(loads(payload))
                    except (ValueError, RecursionError):
                        events.append(GARBLED_EVENT)
                elif payload.startswith(b"[DONE]"):
                    self.done = True
        return events

    def _whole_lines(self, chunk: bytes) -> bytes:
        """The lines that this chunk ends. What follows them is kept for the next."""
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            lines = b"".join((self._unfinished_line, lines, newline))
            self._unfinished_line.clear()
        self._unfinished_line += rest
        return lines


class StreamedArguments:
    """A call's arguments as they are written. It counts braces to learn when they are whole."""

    __slots__ = ("_depth", "_in_string", "_scanned", "pieces")

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    def text(self) -> str:
        return "".join(self.pieces)

    def text_if_closed(self) -> str | None:
        """The text, if the last piece closed its object. That piece must hold a `}`."""
        pieces = self.pieces
        # The scan stops at a brace, so that it never stops inside an escape.
        head, brace, tail = pieces.pop().rpartition("}")
        pieces.append(head + brace)
        for token in _ESCAPE_QUOTE_OR_BRACE.findall("".join(pieces[self._scanned :])):
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string and len(token) == 1:
                self._depth += 1 if token == "{" else -1
        self._scanned = len(pieces)
        pieces.append(tail)
        return None if self._depth else "".join(pieces)


def meaning_of(arguments: object) -> str | None:
    """The same text for the same JSON, however it is spelled. None if it is not JSON."""
    try:
        return canonical(loads(arguments.encode()) if isinstance(arguments, str) else arguments)
    except (ValueError, RecursionError):
        return None
