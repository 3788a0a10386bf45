from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs the {extra!r} extra of async-tools ({error.name} is missing): "
            f'run pip install ".[{extra}]" in a clone of the project',
            name=error.name,
        ) from None
