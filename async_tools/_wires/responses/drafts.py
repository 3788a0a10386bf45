"""An item of a streamed response, and what to make of the events that describe it."""

import re
from collections.abc import Container
from typing import Any

from ..._types.json import Json, canonical, loads

TEXT_FIELD = {"function_call": "arguments", "custom_tool_call": "input"}
_STRUCTURE = re.compile(r'\\.|["{}]', re.DOTALL)


class Draft:
    """An item is told up to five times: added, in deltas, whole, done, and in the last event."""

    __slots__ = (
        "_depth", "_in_string", "_scanned", "added", "deltas", "early", "finished", "place",
        "room", "whole",
    )  # fmt: skip

    def __init__(self, added: Json, place: int) -> None:
        self.added = added
        self.place = place
        self.deltas: list[str] = []
        self.whole: list[Any] = []
        """The text of each event that ended the deltas."""
        self.finished: list[Json] = []
        """The item as each event gave it in full, the most trusted first."""
        self.early: int | None = None
        """Its place among the calls, while it could yet start early."""
        self.room = 0
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    def closed_arguments(self) -> str | None:
        """After a delta with a `}`: the arguments, if it closed them. No text is scanned twice."""
        deltas = self.deltas
        # Stopping at a brace means that no escape is ever cut in two.
        head, brace, tail = deltas.pop().rpartition("}")
        deltas.append(head + brace)
        for token in _STRUCTURE.findall("".join(deltas[self._scanned :])):
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string and len(token) == 1:
                self._depth += 1 if token == "{" else -1
        self._scanned = len(deltas)
        deltas.append(tail)
        return None if self._depth else "".join(deltas)

    def settle(self, writes: Container[str]) -> Json:
        """The item. A write whose events conflict is marked incomplete, so that it does not run."""
        item = self.finished[0]
        field = TEXT_FIELD.get(item["type"])
        if field is None:
            if item["type"] == "message" and not item.get("content"):
                return next((each for each in self.finished if each.get("content")), item)
            return item
        is_whole = item.get("name") and item.get("call_id") and str(item.get(field))[-1:] == "}"
        if is_whole and len(self.finished) == 1:
            names = item["name"], self.added.get("name")
            if names[0] == names[1] and str(names[0]) not in writes:
                return item  # a read has no more to learn from its other events
        told = [*self.finished, self.added]
        for name in ("name", "call_id", "namespace"):
            if not item.get(name) and (value := next(_given(told, name), None)):
                item = {**item, name: value}
        texts = [*_given(self.finished, field), *self.whole, "".join(self.deltas)]
        if (opening := self.added.get(field)) != "{}":  # which some servers use for "none yet"
            texts.append(opening)
        texts = [text for text in texts if text and not (isinstance(text, str) and text.isspace())]
        if texts and texts[0] != item.get(field):
            item = {**item, field: texts[0]}
        is_cut = any(each.get("status") == "incomplete" for each in self.finished)
        is_write = any(isinstance(name, str) and name in writes for name in _given(told, "name"))
        if is_cut or (is_write and _conflict(item, told, field, texts)):
            return item if item.get("status") == "incomplete" else {**item, "status": "incomplete"}
        return item


def _given(items: list[Json], name: str) -> Any:
    return filter(None, [item.get(name) for item in items])


def _conflict(item: Json, told: list[Json], field: str, texts: list[Any]) -> bool:
    for name in ("name", "namespace"):
        if any(value != item[name] for value in _given(told, name)):
            return True
    others = [text for text in texts if text != texts[0]]
    if field == "input" or not others:
        return any(not str(texts[0]).startswith(str(text)) for text in others)
    meant = _meaning(texts[0])
    # Text that is not JSON has lost or repeated a delta. But `{}` is how a server hides bad JSON.
    allowed = (meant,) if meant == "{}" else (meant, None)
    return meant is not None and any(_meaning(text) not in allowed for text in others)


def _meaning(arguments: Any) -> str | None:
    try:
        return canonical(loads(arguments.encode()) if isinstance(arguments, str) else arguments)
    except (ValueError, RecursionError):
        return None
