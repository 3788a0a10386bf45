"""Tell when a conversation is over. No I/O."""

from collections.abc import Iterator

from .._types.calls import place_of
from .._types.outcomes import Outcome, as_text, value_of
from .._types.records import Round
from .progress import Ending
from .run import Run


def ending_of(run: Run, answered: Round) -> Ending | None:
    """None if the model has outputs to read, or has yet to answer."""
    reply = run.progress.reply
    assert reply is not None
    if kind := reply.left_for_the_client():
        why = f"the response has a {kind} item, which the caller must answer"
        return Ending("incomplete", reply.cut_short or why, reply.text())
    if call := run.final_call(answered.calls):
        sent = value_of(Outcome(call.status, call.output))  # all that is left after a resume
        value = run.finals.get(place_of(call), sent)
        return Ending(
            "completed", None, as_text(sent if isinstance(value, Iterator) else value), value
        )
    if reply.cut_short:
        return Ending("incomplete", reply.cut_short, reply.text())
    if answered.calls and not run.must_answer:
        return None
    if reply.is_refusal():
        return Ending("refused", None, reply.text())
    if run.must_answer:
        why = "the model used all its rounds of calls and was told to answer"
        return Ending("round_limit", why, reply.text())
    return Ending("completed", None, reply.text()) if reply.has_answer() else None
