"""Rebuild a run's events from what the journal has of it. No I/O."""

from collections.abc import Iterator

from .._types.calls import OUTPUT_TYPES
from .._types.json import Json
from .._types.reply import text_of

_STARTED = ("round", "index", "call_id", "name", "arguments")
_ENDED = (*_STARTED, "status", "output", "duration_ms", "prefetched", "ahead_ms")


class Replay:
    """It is shown a run again and again as that grows, and gives each event once."""

    def __init__(self) -> None:
        self.told: set[tuple[object, ...]] = set()

    def news(self, result: Json) -> list[tuple[str, Json]]:
        """`result` is as a client may see it, with only the run's own items."""
        news = []
        for name, data in _events(result):
            key = name, data["round"], data.get("index"), data.get("status")
            if key not in self.told:
                self.told.add(key)
                news.append((name, data | {"elapsed_ms": 0}))
        return news


def _events(result: Json) -> Iterator[tuple[str, Json]]:
    texts = texts_of(result)
    calls: dict[int, list[Json]] = {}
    for call in result["calls"]:
        calls.setdefault(call["round"], []).append(call)
    for round in sorted(texts.keys() | calls.keys()):
        if round:  # Reads that a hook added before the first request are in round 0.
            yield "round_started", {"round": round}
        if round in texts:
            yield "text_delta", {"round": round, "text": texts[round]}
        for call in calls.get(round, ()):
            # A write is stored just before it begins, so it has no time until it has ended.
            is_under_way = result["status"] == "running" and call["status"] == "pending"
            if call["started_at"] is not None or is_under_way:
                yield "call_started", {name: call[name] for name in _STARTED}
            if call["status"] != "pending":
                yield "call_ended", {name: call[name] for name in _ENDED}


def texts_of(result: Json) -> dict[int, str]:
    """What the model said in each round."""
    texts: dict[int, str] = {}
    round = 1
    for round, item in with_rounds(result):
        text = text_of([item])
        if text and not is_given(item):
            texts[round] = texts.get(round, "") + text
    if result["status"] == "completed" and result["text"]:
        texts.setdefault(round, result["text"])  # a final tool's value
    elif result["status"] == "cancelled":
        last_said = texts[max(texts)] if texts else ""
        if not last_said.endswith(result["text"]):  # A stop cut it off, so no item has it.
            texts[round] = result["text"]
    return texts


def with_rounds(result: Json) -> Iterator[tuple[int, Json]]:
    """Each item, and the round that the run is in once it has that item.

    Items don't name their round, but their calls do.
    """
    rounds = (call["round"] for call in result["calls"])
    round, has_text = 1, False
    for item in result["items"]:
        if item.get("type") in OUTPUT_TYPES:
            round, has_text = next(rounds, round) + 1, False
        elif not is_given(item):
            has_text = has_text or bool(text_of([item]))
        elif has_text:  # It came during an answer, so the model was asked again.
            round, has_text = round + 1, False
        yield round, item


def is_given(item: Json) -> bool:
    """Whether it is a message from the user or the application. The model's items have a type."""
    return item.get("role") == "user" or "type" not in item
