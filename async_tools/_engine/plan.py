"""The order of a response's calls, decided without I/O."""

from collections.abc import Iterable

from .check import Checked


def plan(calls: Iterable[Checked]) -> list[list[Checked]]:
    """Steps to take one after another; the calls in a step run together.

    The first step holds the reads before any write, and may be empty.
    """
    steps: list[list[Checked]] = [[]]
    keys: set[object] = set()
    for checked in calls:
        if not _joins(checked, steps[-1], keys):
            steps.append([])
            keys.clear()
        steps[-1].append(checked)
        keys.add(checked.key)
    return steps


def _joins(checked: Checked, step: list[Checked], keys: set[object]) -> bool:
    if not step or not step[0].is_write:
        return not checked.is_write
    first = step[0].key
    # Writes run together only if their keys name one argument and differ in value.
    return bool(checked.key and first and checked.key[0] == first[0] and checked.key not in keys)
