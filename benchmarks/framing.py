"""Renders a script's responses to each wire's bytes, so that serving is only copying."""

from collections.abc import Iterable

from websockets.frames import Frame, Opcode

from benchmarks import chat, responses
from benchmarks.script import Json, Script, Wire, compact

Reply = list[tuple[float, bytes]]  # what to send, and how many seconds after the request

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def render(script: Script, wire: Wire, round_number: int, lane: str | None) -> Reply:
    api, end = chat if wire == "chat" else responses, script.seconds_for(round_number)
    if wire != "websocket" and not script.stream:
        return [(end, json_reply("200 OK", api.whole(script, round_number)))]
    events = api.events(script, round_number)
    if wire == "websocket":
        frames = by_time((due, frame(event, lane)) for due, event in events)
        return [(due, b"".join(together)) for due, together in frames.items()]
    texts = [(due, server_sent(event)) for due, event in events]
    if wire == "chat":
        texts.append((end, b"data: [DONE]\n\n"))
    parts = {due: b"".join(map(chunk, together)) for due, together in by_time(texts).items()}
    parts[0] = STREAM_HEAD + parts[0]
    parts[max(parts)] += chunk(b"")
    return list(parts.items())


def by_time(pieces: Iterable[tuple[float, bytes]]) -> dict[float, list[bytes]]:
    together: dict[float, list[bytes]] = {}
    for due, piece in pieces:
        together.setdefault(due, []).append(piece)
    return together


def json_reply(status: str, body: Json) -> bytes:
    content = compact(body).encode()
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(content)}"
    return head.encode() + b"\r\n\r\n" + content


def server_sent(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {compact(event)}\n\n".encode()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def frame(event: Json, lane: str | None) -> bytes:
    addressed = event if lane is None else {**event, "stream_id": lane}
    return Frame(Opcode.TEXT, compact(addressed).encode()).serialize(mask=False)
