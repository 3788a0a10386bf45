"""Tell which item an event is about. Servers omit, repeat and change every kind of key."""

from collections import defaultdict, deque
from typing import Any

from ..._types.json import Json
from ..failures import BrokenStream
from .drafts import Draft


def checked(item: Any) -> Json:
    if not (isinstance(item, dict) and isinstance(item.get("type"), str)):
        raise BrokenStream("the response has an item that is not an object with a type")
    return item


def _ids(item: Json) -> tuple[str, str, str]:
    return item["type"], str(item.get("id") or ""), str(item.get("call_id") or "")


class Items:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.at: dict[object, Draft] = {}
        """By what a delta may name: `output_index`, `id`, or on llama.cpp `call_id`."""
        self._by_ids: dict[tuple[str, str, str], Draft] = {}

    def find(self, index: int | None, item: Json, *, is_done: bool) -> Draft | None:
        """The draft that an `added` or `done` event is about, unless the item is a new one."""
        kind, item_id, call_id = ids = _ids(item)
        draft = self._by_ids.get(ids)
        # One id alone proves little: some servers give it to every item.
        if draft and ((item_id and call_id) or (any(ids[1:]) and index in (None, draft.place))):
            if index is not None:
                self.at[index] = draft
            return draft
        draft = self.at.get(index if index is not None else item_id or call_id or None)
        if index is None and not draft:
            draft = self.at.get(call_id)
        if not draft or draft.added["type"] != kind:
            return None
        if not is_done:
            return draft if not draft.finished and item == draft.added else None
        if draft.finished:
            return draft if item in draft.finished else None
        _, first_id, first_call_id = _ids(draft.added)
        shares_an_id = (item_id and item_id == first_id) or (call_id and call_id == first_call_id)
        if not shares_an_id and item.get("name") and item["name"] != draft.added.get("name"):
            draft.added, draft.deltas, draft.whole = item, [], []  # another call took its place
        self._by_ids[ids] = draft
        return draft

    def add(self, index: int | None, item: Json) -> Draft:
        draft = Draft(item, len(self.drafts) if index is None else index)
        self.drafts.append(draft)
        _, item_id, call_id = ids = _ids(item)
        self._by_ids[ids] = self.at[index] = self.at[item_id] = self.at[call_id] = draft
        self.at.pop("", None)
        return draft

    def with_output(self, output: list[Any]) -> list[Draft]:
        """All the drafts, in order, given the last event's output: it may lack or add some."""
        drafts = sorted(self.drafts, key=lambda draft: draft.place)
        if len(drafts) == len(output) and all(
            draft.finished == [item] for draft, item in zip(drafts, output, strict=True)
        ):
            return drafts
        output = _without_repeats(output)
        paired = _pair(drafts, output)
        for place, draft in paired.items():
            draft.finished.append(output[place])
        if len(paired) == len(output):
            return drafts
        merged = []
        for place, item in enumerate(output):
            merged.append(paired.get(place) or Draft(item, place))
            merged[-1].finished = merged[-1].finished or [item]
        taken = set(paired.values())
        for draft in drafts:
            if draft not in taken:
                merged.insert(draft.place, draft)
        return merged


def _without_repeats(output: list[Any]) -> list[Json]:
    unique: dict[object, Json] = {}
    for place, item in enumerate(map(checked, output)):
        if unique.setdefault(_ids(item) if item.get("id") else place, item) != item:
            unique[place] = item
    return list(unique.values())


def _pair(drafts: list[Draft], output: list[Json]) -> dict[int, Draft]:
    """By id where that works. vLLM makes up new ids, so then by ever looser likeness."""
    paired: dict[int, Draft] = {}
    for fields in (
        ("id", "call_id"), ("id",), ("call_id",), ("name", "arguments", "input"), ("name",), (),
    ):  # fmt: skip
        if len(paired) in (len(drafts), len(output)):
            break
        taken = set(paired.values())
        waiting: dict[str, deque[Draft]] = defaultdict(deque)
        for draft in drafts:
            if draft not in taken:
                waiting[_likeness((draft.finished or [draft.added])[0], fields)].append(draft)
        for place, item in enumerate(output):
            is_told = not fields or any(item.get(field) for field in fields)
            if place not in paired and is_told and (alike := waiting[_likeness(item, fields)]):
                paired[place] = alike.popleft()
    return paired


def _likeness(item: Json, fields: tuple[str, ...]) -> str:
    return repr([item["type"], *map(item.get, fields)])
