"""A run's typed answer: show it while it is written, and send it back if it does not fit.

An answer that is sent back stays in the history as an ordinary round, and a developer's note after
it gives the reason. So every wire can carry it, and a service's client is not shown the note. The
ledger counts these rounds, and the count is stored in the same commit as the note.

Parsing an answer at every delta would be quadratic. It is parsed again only when it has grown by a
sixteenth, so all the parses together read it about eighteen times, however long it is.
"""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from .._tools.answer_type import AnswerType
from .._types.json import clip
from .._types.mask import mask_text
from .._types.records import Result
from .._types.reply import MISFIT_NOTE, Reply
from .ledger import Ending, Ledger
from .run import Run

_GROWTH = 16
_MAX_REASON_LENGTH = 4000


@dataclass(frozen=True, slots=True)
class TypedAnswer:
    """A run's `output`, if it has one, and its runner's `output_retries`."""

    type: AnswerType | None
    retries: int

    def read(self, ending: Ending) -> Ending:
        """The ending, with its answer read as the type."""
        return self._read(ending)[0]

    def judge(self, ledger: Ledger, ending: Ending) -> Ending | str:
        """As `read`, but if the open round's answer is to be sent back, the note for the model."""
        ending, can_be_mended = self._read(ending)
        # A final tool's value is the application's, and asking again could repeat a write.
        is_models_own = not any(record.call.status == "ok" for record in ledger.open)
        if can_be_mended and is_models_own and ledger.sent_back < self.retries:
            reason = clip(mask_text(ending.reason or ""), _MAX_REASON_LENGTH)
            return MISFIT_NOTE + to_json(reason).decode()
        return ending

    def _read(self, ending: Ending) -> tuple[Ending, bool]:
        if self.type is None:
            return ending, False
        result: Result[Any] = Result(**ending._asdict())
        can_be_mended = self.type.read(result)
        return Ending(result.status, result.reason, result.text, result.output), can_be_mended


@dataclass(slots=True)
class _Draft:
    """The JSON text of an answer, as far as it has been written."""

    source: object
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    parse_at: int = 0


class Previews:
    """Makes the `OutputDelta` events of one response: of its text, and of its first final call."""

    def __init__(self, run: Run, answer_type: AnswerType | None, final_tools: list[str]) -> None:
        self._run = run
        self._type = answer_type
        self._final_tools = final_tools
        self._text: _Draft | None = None
        self._call: _Draft | None = None
        self._shown: dict[str | None, bytes] = {}

    @classmethod
    def of(cls, run: Run, answer_type: AnswerType | None) -> "Previews | None":
        """None if nobody listens, or there is nothing to show."""
        if run.outbox is None:
            return None
        tools = run.offered_tools().items()
        final = [name for name, tool in tools if tool.final and tool.schema["type"] == "function"]
        return cls(run, answer_type, final) if answer_type or final else None

    def add(self, source: object, tool: str | None, piece: str) -> None:
        """Takes what a wire gives to `Request.on_piece`."""
        draft = self._draft_of(source, tool)
        if draft is None:
            return
        draft.pieces.append(piece)
        draft.length += len(piece)
        if draft.length >= draft.parse_at:
            draft.parse_at = draft.length + draft.length // _GROWTH
            draft.pieces = ["".join(draft.pieces)]
            self._show(tool, _without_open_number(draft.pieces[0]))

    def finish(self, reply: Reply) -> None:
        """Show the whole answer, which the deltas may not have reached or added up to."""
        calls = reply.calls()
        final = next((each for each in calls if each.get("name") in self._final_tools), None)
        if final and isinstance(final.get("arguments"), str):
            self._show(final["name"], final["arguments"])
        elif self._type and not calls and reply.has_answer() and not reply.is_refusal():
            self._show(None, reply.text())

    def _draft_of(self, source: object, tool: str | None) -> _Draft | None:
        if tool is None and self._type:
            # A wire may drop a response and ask again, and then the text starts anew.
            if self._text is None or self._text.source is not source:
                self._text = _Draft(source)
            return self._text
        if tool in self._final_tools:
            self._call = self._call or _Draft(source)
            return self._call if self._call.source is source else None
        return None

    def _show(self, tool: str | None, text: str) -> None:
        try:
            parsed = from_json(text.encode(), allow_inf_nan=False, allow_partial="trailing-strings")
        except ValueError:
            return
        plain = to_json(parsed, inf_nan_mode="null")  # 1e999 is parsed as infinity.
        if not isinstance(parsed, dict) or plain == self._shown.get(tool):
            return
        self._shown[tool], value = plain, from_json(plain)
        if tool is None and self._type and self._type.is_wrapped:
            value = value.get("value")
        if value is not None:
            self._run.observer.output(self._run.ledger.round, value, tool)


def _without_open_number(text: str) -> str:
    """A price of 120 must not be shown as 1, and then as 12."""
    head = text.rstrip("0123456789.eE+-")
    return head if head.rstrip().endswith((":", ",", "[")) else text
