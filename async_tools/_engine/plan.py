"""Decide which of a response's calls may run together, with no I/O.

A lock would keep writes apart, but not in the model's order. So the calls are cut into steps
beforehand. Steps are taken one after another, and the calls of a step run together.
"""

from collections.abc import Iterable

from .call import CallRecord

Step = list[CallRecord]

IN_ORDER = ("write", "client")
"""The kinds of call that wait for the whole response, and that later calls wait for."""


def plan(records: Iterable[CallRecord]) -> list[Step]:
    """The first step holds the reads before any other call, and may be empty."""
    steps: list[Step] = [[]]
    keys: set[object] = set()
    for record in records:
        if not _joins(record, steps[-1], keys):
            steps.append([])
            keys.clear()
        steps[-1].append(record)
        keys.add(record.checked.key)
    return steps


def _joins(record: CallRecord, step: Step, keys: set[object]) -> bool:
    if not step or step[0].is_read:
        return record.is_read
    if not step[0].is_write:  # Client tools that follow each other are answered together.
        return record.call.kind == "client"
    # Writes run together only if their keys name one argument and differ in value.
    key, first = record.checked.key, step[0].checked.key
    return bool(key and first and key[0] == first[0] and key not in keys)
