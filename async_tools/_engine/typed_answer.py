"""Read the model's answer as the run's `output` type, and send back one that does not fit.

An answer that is sent back stays in the history as an ordinary round, and a developer's note after
it gives the reason. So every wire can carry it, and a service's client is not shown the note. The
ledger counts these rounds, and the count is stored in the same commit as the note.
"""

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from .._tools.answer_type import AnswerType
from .._types.json import clip
from .._types.mask import mask_text
from .._types.records import Result
from .._types.reply import MISFIT_NOTE
from .ledger import Ending
from .run import Run

_MAX_REASON_LENGTH = 4000


@dataclass(frozen=True, slots=True)
class TypedAnswer:
    """A run's `output`, if it has one, and its runner's `output_retries`."""

    type: AnswerType | None
    retries: int

    def read(self, ending: Ending) -> Ending:
        """The ending, with its answer read as the type."""
        return self._read(ending)[0]

    async def end_or_send_back(self, run: Run, ending: Ending) -> None:
        """Close the round in which the model has answered."""
        ledger = run.ledger
        ending, can_be_mended = self._read(ending)
        # A final tool's value is the application's, and asking again could repeat a write.
        is_models_own = not any(record.call.status == "ok" for record in ledger.open)
        if can_be_mended and is_models_own and ledger.sent_back < self.retries:
            reason = clip(mask_text(ending.reason or ""), _MAX_REASON_LENGTH)
            ledger.send_back(MISFIT_NOTE + to_json(reason).decode())
            await run.commit()
        else:
            ledger.close_round(ending)

    def _read(self, ending: Ending) -> tuple[Ending, bool]:
        if self.type is None:
            return ending, False
        result: Result[Any] = Result(**ending._asdict())
        can_be_mended = self.type.read(result)
        return Ending(result.status, result.reason, result.text, result.output), can_be_mended
