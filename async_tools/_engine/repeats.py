"""Which writes must be skipped, because the model does not know what became of an earlier one.

A model that is told "it waits for approval" or "its outcome is unknown" may well ask again, and
a second yes would then pay a refund twice. So such a write leaves its *marks* here: hashes of its
name and arguments, and the value of its `key`. A later write that has one of them is skipped.
If the write succeeds, its marks stay until the model has been told so.

A run and its sub-agents share one `Repeats`. A journal stores `unknown` and `untold`, and works
the rest out again whenever it loads the run.
"""

from dataclasses import dataclass, field

from .._types.calls import Place
from .call import CallRecord

Path = tuple[Place, ...]
"""The places that lead through sub-agents to a call. Paths sort in the model's order."""


@dataclass(slots=True)
class Repeats:
    waiting: dict[str, Path] = field(default_factory=dict)
    """For each mark of a late write that waits, the path to that write."""
    unknown: set[str] = field(default_factory=set)
    """The marks of the writes whose outcome is unknown."""
    untold: set[str] = field(default_factory=set)
    """The marks of the writes that have succeeded since the model read another output for them."""
    in_chat: set[str] = field(default_factory=set)
    """The marks of the writes of the chat's other runs that wait, or whose outcome is unknown."""

    def add_waiting(self, record: CallRecord, path: Path) -> None:
        for mark in record.marks:
            self.waiting.setdefault(mark, path)

    def remove_waiting(self, record: CallRecord, path: Path) -> None:
        for mark in record.marks:
            if self.waiting.get(mark) == path:
                del self.waiting[mark]

    def note_outcome(self, record: CallRecord, *, is_news: bool, by_key: bool) -> None:
        """`by_key` is for a chat. Outside one, only the very same write counts as a repeat."""
        if record.phase == "unknown":
            self.unknown |= _marks(record, by_key)
        elif self.unknown:
            self.unknown -= _marks(record, by_key)
        if is_news and record.call.status == "ok":
            self.untold |= _marks(record, by_key)

    def why_to_skip(
        self, record: CallRecord, path: Path, previous: CallRecord | None
    ) -> str | None:
        """`previous` is the write before this one in its response that has the same key."""
        has_marks = self.waiting or self.in_chat or self.unknown or self.untold
        marks = record.current_marks() if has_marks else ()
        if any(self.waiting.get(mark, path) < path for mark in marks):
            return "an earlier write to the same thing is still waiting for approval or an answer"
        if self.in_chat.intersection(marks):
            return "a write to the same thing in an earlier turn still waits, or may have happened"
        if previous and previous.has_output and previous.call.status != "ok":
            return f"an earlier write to the same {record.tool.key} did not succeed"
        if self.unknown.intersection(marks):
            return "it repeats a write whose outcome is unknown"
        if self.untold.intersection(marks):
            return "an earlier write to the same thing has succeeded meanwhile"
        return None


def _marks(record: CallRecord, by_key: bool) -> set[str]:
    """A stored call cannot work out the mark of its key, but has it among those that it kept."""
    return {*record.marks, *record.current_marks()} if by_key else record.argument_marks()
