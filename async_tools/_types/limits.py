"""`Limits`, and the checks of numbers that options share."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a model can ask for. Times are seconds; `math.inf` lifts one."""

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
    """0 turns `ctx.prefetch` off."""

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
