"""Each contender as a service.

`/chat` is the least route: `{"chat", "input"}` in, events out. Before the measured turn it is
given `{"chat", "earlier"}`, to store.
"""

from dataclasses import dataclass
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_core import to_json

from benchmarks.responses import message_item
from benchmarks.script import Json, Wire
from benchmarks.tools import Function


@dataclass(frozen=True)
class Setup:
    client: AsyncOpenAI
    wire: Wire
    functions: list[Function]
    folder: Path


def stored_items(earlier: list[list[str]]) -> list[Json]:
    """The items that a service would hold if it had been asked these turns."""
    part = {"type": "output_text", "annotations": [], "logprobs": []}
    return [
        {"role": role, "content": text}
        if role == "user"
        else message_item() | {"id": f"msg_{number:048}", "content": [part | {"text": text}]}
        for number, (role, text) in enumerate(earlier)
    ]


def event(name: str, data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), to_json(data))
