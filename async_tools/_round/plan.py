"""The order of a response's calls, decided without I/O."""

from collections.abc import Iterable

from .check import Job


def plan(jobs: Iterable[Job]) -> list[list[Job]]:
    """Steps to take one after another; the calls in a step run together.

    The first step holds the reads before any write, and may be empty.
    """
    steps: list[list[Job]] = [[]]
    keys: set[object] = set()
    for job in jobs:
        if not _joins(job, steps[-1], keys):
            steps.append([])
            keys.clear()
        steps[-1].append(job)
        keys.add(job.key)
    return steps


def _joins(job: Job, step: list[Job], keys: set[object]) -> bool:
    if not step or not step[0].is_write:
        return not job.is_write
    first = step[0].key
    # Writes run together only if their keys name one argument and differ in value.
    return bool(job.key and first and job.key[0] == first[0] and job.key not in keys)
