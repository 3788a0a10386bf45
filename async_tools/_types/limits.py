"""`Limits`, and the checks of numbers that options share."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a model can ask for.

    Give them to an `Executor`, or to one run, where they replace all of the executor's and a
    journal keeps them. Times are in seconds, and `math.inf` lifts one.

    Args:
        max_rounds: The rounds of calls in a run. After the last, one more request with
            `tool_choice="none"` gets an answer, and the run's status is `round_limit`.
        max_calls: The calls in one response. The first so many run, and the others get
            `too_many_calls`.
        max_concurrency: The calls or batches of a run that are in flight at once. The others wait.
        timeout: The time for one call, from when it gets its turn to run. Past it a read is
            `timeout`, and a write `outcome_unknown`. A tool's own `timeout` replaces it.
        run_timeout: The time for one `run`, `resume` or `execute`, not counting waits for an
            approval or an answer. Past it, open calls get `cancelled`, and the run's status is
            `timeout`.
        max_argument_bytes: The size of a call's arguments, 1 MiB by default. Past it the call is
            `invalid_arguments`.
        max_output_bytes: The size of a call's output, `Content` too, 256 KiB by default. Past it a
            read is `output_too_large`, and a write stays `ok` without its data.
        max_response_bytes: The size of a response or of an error's body, on any wire, 64 MiB by
            default. A larger one is dropped at once, with no retry, and a `RunError` states the
            limit.
        max_tokens: A run's tokens, with those of its sub-agents and those reported for discarded
            responses. Once they are used up no request is sent, and the status is `token_limit`.
            The response that crosses the limit is still paid for and answered. None is no limit.
        prefetch_age: How old a prefetch may be, from its start to the call that takes it. Past
            that, the call runs afresh.
        max_prefetches: The prefetches that a run holds. More are ignored, and 0 turns them off.

    Raises:
        ValueError: If a limit is not above 0, or a count is not a whole number.
    """

    max_rounds: int = 10
    max_calls: int = 128
    max_concurrency: int = 32
    timeout: float = 30
    run_timeout: float = 600
    max_argument_bytes: int = 1 << 20
    max_output_bytes: int = 256 << 10
    max_response_bytes: int = 64 << 20
    max_tokens: int | None = None
    prefetch_age: float = 30
    max_prefetches: int = 32

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            is_off = limit.name == "max_prefetches" and type(value) is int and value == 0
            if not is_off and (value is not None or limit.default is not None):
                require_positive(limit.name, value, whole=limit.type is not float)


def require_limits(limits: Limits | None) -> Limits | None:
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits must be a Limits(...), not a {type(limits).__name__}")
    return limits


def require_positive(name: str, value: object, *, whole: bool = False) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and value > 0):  # type: ignore[operator]
        raise ValueError(f"{name} must be a {'whole ' * whole}number above 0, not {value!r}")
