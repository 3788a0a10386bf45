"""Server-sent events, a chunk at a time: the SDK's decoder builds a model for each."""

from .._types.json import Json, loads

_MALFORMED = {
    "type": "error",
    "error": {"code": "server_error", "message": "the stream has an event that is not JSON"},
}


class EventDecoder:
    def __init__(self) -> None:
        self.done = False
        """The server has sent `[DONE]`."""
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Json]:
        lines, newline, rest = chunk.rpartition(b"\n")
        if not newline:
            self._unfinished_line += rest
            return []
        lines = b"".join((self._unfinished_line, lines, newline))
        self._unfinished_line[:] = rest
        events, data = [], self._data
        for line in lines.splitlines():
            if line[:5] == b"data:":
                data.append(line[5:])
            elif not line and data:
                payload = b"\n".join(data).lstrip()
                data.clear()
                if payload[:1] == b"{":
                    try:
                        events.append(loads(payload))
                    except (ValueError, RecursionError):
                        events.append(_MALFORMED)  # it may have been a call, so it is not skipped
                elif payload[:6] == b"[DONE]":
                    self.done = True
        return events
