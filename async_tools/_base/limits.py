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

    def __post_init__(self) -> None:
        for limit in fields(self):
            require_positive(limit.name, getattr(self, limit.name), whole=limit.type is int)


def require_positive(name: str, value: object, *, whole: bool = False) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and value > 0):  # type: ignore[operator]
        raise ValueError(f"{name} must be a {'whole ' * whole}number above 0, not {value!r}")
