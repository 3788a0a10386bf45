"""Show a typed answer while the model writes it, as `OutputDelta` events.

Parsing an answer at every delta would be quadratic. It is parsed again only when it has grown by a
sixteenth, so all the parses together read it about eighteen times, however long it is.
"""

from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from .._tools.answer_type import AnswerType
from .._types.reply import Reply
from .run import Run

_GROWTH = 16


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
