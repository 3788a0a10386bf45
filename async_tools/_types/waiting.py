"""What the application says of a call that waits: `Edit`, `Answer` and `Later`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from .limits import require_positive

Value = TypeVar("Value", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Edit:
    """A decision on a write: yes, with some of its arguments replaced.

    Return it from `approve`, or give it to `Runner.resume`. The edited arguments are what runs, and
    the call's output tells the model of the change. If they fail a check, `resume` raises
    `invalid_decision` and the request still waits; from `approve`, the call is `invalid_arguments`
    or `forbidden`.

    Args:
        arguments: The arguments to replace, by name. They are validated and authorised as the
            model's are. The tool's `key` argument cannot change.

    Raises:
        TypeError: If `arguments` is not a mapping.
    """

    arguments: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping):
            raise TypeError('Edit takes the arguments to replace, as in Edit({"amount": 20})')
        object.__setattr__(self, "arguments", to_jsonable_python(dict(self.arguments)))


@dataclass(frozen=True, slots=True)
class Answer:
    """The value for a client tool or a job, among the decisions of `Runner.resume`.

    Args:
        value: What the call returns, or a `ToolError` if it failed. It is validated against the
            tool's return annotation.
    """

    value: Any


class Later(Generic[Value]):
    """Return it from a write tool to say that the value will come later, to `Runner.answer`.

    Hand `ctx.ticket` to whatever does the work: it is the id to answer. The write has begun, and
    never runs again. Annotate the tool with `Later[T]` to have the answer validated as a `T`.

    Args:
        pause: Whether the run waits for the answer. If not, the model is told `answer_later`, the
            run goes on, and its chat hears of the value when it comes.
        timeout: The seconds after which the call is `outcome_unknown`, which a late answer still
            resolves. The default is the journal's `approval_timeout`.

    Raises:
        TypeError: If `pause` is not True or False.
        ValueError: If `timeout` is not a number above 0.
    """

    __slots__ = ("pause", "timeout")

    def __init__(self, *, pause: bool = True, timeout: float | None = None) -> None:
        if not isinstance(pause, bool):
            raise TypeError("pause must be True or False")
        if timeout is not None:
            require_positive("timeout", timeout)
        self.pause = pause
        self.timeout = timeout

    def __repr__(self) -> str:
        return f"Later(pause={self.pause}, timeout={self.timeout})"
