"""Work out the items of a streamed response from the events that describe them.

A server describes an item up to five times: when it is added, in deltas, when the deltas end,
when the item is done, and in the response's last event. Real servers leave out any of these,
repeat them, and change the ids between them. So there are two jobs here. `Drafts` finds which
item an event is about, and a `Draft` collects what was said of one item and gives its final form.

Where the descriptions of a call disagree, a read believes `output_item.done`. A write is marked
incomplete instead, because nobody can tell which version the model meant.
"""

from collections import defaultdict, deque
from collections.abc import Container
from typing import Any

from ..._types.json import Json
from ..decoding import StreamedArguments, meaning_of
from ..failures import BrokenStream

TEXT_FIELD = {"function_call": "arguments", "custom_tool_call": "input"}
"""The field that holds a call's text, for each type of call."""


def require_item(item: Any) -> Json:
    if not (isinstance(item, dict) and isinstance(item.get("type"), str)):
        raise BrokenStream("the response has an item that is not an object with a type")
    return item


class Draft:
    """All that the events have said of one item."""

    __slots__ = ("added", "deltas", "early_index", "finished", "length", "position", "whole_texts")

    def __init__(self, added: Json, position: int) -> None:
        self.added = added
        """The item as it was first seen."""
        self.position = position
        self.deltas = StreamedArguments()
        self.length = 0
        """The characters in its deltas."""
        self.whole_texts: list[Any] = []
        """The text of each event that ended the deltas."""
        self.finished: list[Json] = []
        """The item as each event gave it in full, the most trusted first."""
        self.early_index: int | None = None
        """Its index among the calls, for as long as it could still start early."""

    def final_item(self, writes: Container[str]) -> Json:
        item = self.finished[0]
        if item["type"] in TEXT_FIELD:
            return self._final_call(item, TEXT_FIELD[item["type"]], writes)
        if item["type"] == "message" and not item.get("content"):
            return next((each for each in self.finished if each.get("content")), item)
        return item

    def _final_call(self, item: Json, field: str, writes: Container[str]) -> Json:
        name = item.get("name")
        is_whole = name and item.get("call_id") and str(item.get(field))[-1:] == "}"
        is_read = name == self.added.get("name") and str(name) not in writes
        if is_whole and is_read and len(self.finished) == 1:
            return item  # This is the usual case, and the other events can add nothing to it.
        versions = [*self.finished, self.added]
        for key in ("name", "call_id", "namespace"):
            if not item.get(key) and _values(versions, key):
                item = {**item, key: _values(versions, key)[0]}
        texts = [*_values(self.finished, field), *self.whole_texts, self.deltas.text()]
        if self.added.get(field) != "{}":  # Some servers begin with `{}` for "none yet".
            texts.append(self.added.get(field))
        texts = [text for text in texts if text and not (isinstance(text, str) and text.isspace())]
        if texts and texts[0] != item.get(field):
            item = {**item, field: texts[0]}
        is_write = any(str(each) in writes for each in _values(versions, "name"))
        is_in_doubt = is_write and (_names_differ(item, versions) or _texts_differ(texts, field))
        if is_in_doubt or "incomplete" in _values(self.finished, "status"):
            return {**item, "status": "incomplete"}
        return item


def _values(items: list[Json], key: str) -> list[Any]:
    return [item[key] for item in items if item.get(key)]


def _names_differ(item: Json, versions: list[Json]) -> bool:
    keys = ("name", "namespace")
    return any(value != item[key] for key in keys for value in _values(versions, key))


def _texts_differ(texts: list[Any], field: str) -> bool:
    """Whether another version of a call's text contradicts the first, which is the most trusted."""
    others = [text for text in texts if text != texts[0]]
    if field == "input" or not others:
        return any(not str(texts[0]).startswith(str(text)) for text in others)
    meant = meaning_of(texts[0])
    # A version that is not JSON has merely lost or repeated a delta. The exception is a trusted
    # version of `{}`, since that is what some servers put in place of the model's bad JSON.
    harmless = (meant,) if meant == "{}" else (meant, None)
    return meant is not None and any(meaning_of(text) not in harmless for text in others)


class Drafts:
    """The items of one response, so far."""

    def __init__(self) -> None:
        self.all: list[Draft] = []
        self.by_key: dict[object, Draft] = {}
        """By each key that a delta may name: `output_index`, `id`, or on llama.cpp `call_id`."""
        self._by_ids: dict[tuple[str, str, str], Draft] = {}

    def find(self, index: int | None, item: Json, *, is_done: bool) -> Draft | None:
        """The draft that an `added` or `done` event is about. None if the item is a new one."""
        kind, item_id, call_id = ids = _type_and_ids(item)
        draft = self._by_ids.get(ids)
        # Some servers give every item the same id, so one id counts only at the same position.
        if draft and ((item_id and call_id) or (any(ids[1:]) and index in (None, draft.position))):
            if index is not None:
                self.by_key[index] = draft
            return draft
        draft = self.by_key.get(index if index is not None else item_id or call_id or None)
        if index is None and not draft:
            draft = self.by_key.get(call_id)
        if not draft or draft.added["type"] != kind:
            return None
        # The ids did not match, so an event that comes a second time must be an exact repeat.
        if not is_done:
            return draft if not draft.finished and item == draft.added else None
        if draft.finished:
            return draft if item in draft.finished else None
        _, first_id, first_call_id = _type_and_ids(draft.added)
        shares_an_id = (item_id and item_id == first_id) or (call_id and call_id == first_call_id)
        if not shares_an_id and item.get("name") and item["name"] != draft.added.get("name"):
            # Another call has taken this position, so what was said of the first does not apply.
            draft.added, draft.deltas, draft.whole_texts = item, StreamedArguments(), []
        self._by_ids[ids] = draft
        return draft

    def add(self, index: int | None, item: Json) -> Draft:
        draft = Draft(item, len(self.all) if index is None else index)
        self.all.append(draft)
        _, item_id, call_id = ids = _type_and_ids(item)
        self._by_ids[ids] = self.by_key[index] = self.by_key[item_id] = self.by_key[call_id] = draft
        self.by_key.pop("", None)
        return draft

    def merged_with(self, output: list[Any]) -> list[Draft]:
        """All the drafts in order, given the last event's output, which may lack or add some."""
        drafts = sorted(self.all, key=lambda draft: draft.position)
        if [draft.finished for draft in drafts] == [[item] for item in output]:
            return drafts
        output = _without_repeats(output)
        paired = _pair(drafts, output)
        for position, draft in paired.items():
            draft.finished.append(output[position])
        if len(paired) == len(output):
            return drafts
        merged = []
        for position, item in enumerate(output):
            draft = paired.get(position) or Draft(item, position)
            draft.finished = draft.finished or [item]
            merged.append(draft)
        taken = set(paired.values())
        for draft in drafts:
            if draft not in taken:
                merged.insert(draft.position, draft)
        return merged


def _type_and_ids(item: Json) -> tuple[str, str, str]:
    return item["type"], str(item.get("id") or ""), str(item.get("call_id") or "")


def _without_repeats(output: list[Any]) -> list[Json]:
    unique: dict[object, Json] = {}
    for position, item in enumerate(map(require_item, output)):
        if unique.setdefault(_type_and_ids(item) if item.get("id") else position, item) != item:
            unique[position] = item
    return list(unique.values())


def _pair(drafts: list[Draft], output: list[Json]) -> dict[int, Draft]:
    """The draft for each position of `output` that has one.

    Ids are tried first. vLLM makes up new ones for its last event, so what is left is paired by
    ever fewer fields, and at last by type and order alone.
    """
    paired: dict[int, Draft] = {}
    for fields in (
        ("id", "call_id"), ("id",), ("call_id",), ("name", "arguments", "input"), ("name",), (),
    ):  # fmt: skip
        if len(paired) in (len(drafts), len(output)):
            break
        taken = set(paired.values())
        unpaired: dict[str, deque[Draft]] = defaultdict(deque)
        for draft in drafts:
            if draft not in taken:
                unpaired[_key((draft.finished or [draft.added])[0], fields)].append(draft)
        for position, item in enumerate(output):
            alike = unpaired[_key(item, fields)]
            if alike and position not in paired and (not fields or any(map(item.get, fields))):
                paired[position] = alike.popleft()
    return paired


def _key(item: Json, fields: tuple[str, ...]) -> str:
    return repr([item["type"], *map(item.get, fields)])
