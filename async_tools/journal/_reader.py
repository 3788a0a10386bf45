"""A run, or one of its sub-agents, as it is stored."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any

from .._engine.lease import Asked, Earlier, Intent
from .._engine.progress import Progress, Waiting
from .._types.calls import Place, place_of, read_call
from .._types.json import Json, copied
from .._types.records import Call, Pending, Result
from . import _items
from ._format import load, load_call, load_progress, load_reply, load_responses, load_verdict
from ._requests import IS_OVERDUE, LAPSED, LAPSED_OUTCOME
from ._store import THIS_RUN, Sql

HERE = f"{THIS_RUN} AND path = :path"
BELOW = "substr(path, 1, length(:path)) = :path"


def path_to(path: str, place: Place) -> str:
    return f"{path}{place[0]}.{place[1]}/"


def places_in(path: str) -> list[Place]:
    steps = (step.partition(".") for step in path.split("/")[:-1])
    return [(int(round), int(index)) for round, _, index in steps]


@dataclass(slots=True)
class Stored:
    names: Json
    """`user`, `run_id` and `path`."""
    progress: Progress
    last_item: str | None
    setup: str
    earlier: Earlier = field(default_factory=Earlier)
    open: dict[Place, Call] = field(default_factory=dict)
    """The records of the response being answered."""
    pending: list[Pending] = field(default_factory=list)
    """The open requests, its sub-agents' too, that it cannot go on without."""
    undecided: set[Place] = field(default_factory=set)
    """The calls that have such a request, or a late one."""

    def call_at(self, place: Place) -> Call:
        progress = self.progress
        if place[0] > progress.rounds:
            if place in self.open:
                return self.open[place]
            assert progress.reply is not None
            return _unanswered(progress.reply.calls()[place[1]], place)
        call, asked = progress.call_at(place), self.earlier.asked.get(place)
        if place in self.earlier.begun:
            return replace(call, status="pending", output="")
        if asked and asked.verdict == LAPSED and call.status == "awaiting_approval":
            return replace(call, status=LAPSED_OUTCOME.status, output=LAPSED_OUTCOME.output)
        return call

    def open_calls(self) -> list[Call]:
        items, round = self.progress.reply.calls() if self.progress.reply else [], self.round
        return [
            self.open.get((round, index)) or _unanswered(item, (round, index))
            for index, item in enumerate(items)
        ]

    @property
    def round(self) -> int:
        return self.progress.rounds + 1

    def result(self, status: str) -> Result[Any]:
        progress = self.progress
        waiting = {each.place: each.pending for each in progress.waiting}
        result: Result[Any] = Result(
            status=status,
            items=list(progress.items),
            calls=[
                self.call_at(place_of(call)) if place_of(call) in waiting else call
                for call in progress.calls
            ],
            usage=progress.usage,
            run_id=self.names["run_id"],
            response_id=progress.response_id,
            pending=[each for place, each in waiting.items() if place in self.undecided],
            state=copied(progress.state),
            responses=list(progress.responses),
        )
        if status in ("running", "interrupted"):
            reached = {*self.earlier.ended, *self.earlier.begun}
            result.calls += [call for place, call in self.open.items() if place in reached]
        elif status == "paused" and progress.reply:
            so_far = progress.reply.answered(self.open_calls())
            result.items += progress.to_keep(so_far)
            result.calls += so_far.calls
            result.text, result.pending = progress.text(), self.pending + result.pending
        elif progress.ending:
            result.status, result.reason, result.text, result.output = progress.ending
        return result


def _unanswered(item: Json, place: Place) -> Call:
    return read_call(item, *place, sys.maxsize)[0]


async def read(sql: Sql, names: Json) -> Stored | None:
    rows = await sql.run(
        f"SELECT last_item, setup, body FROM async_tools_progress WHERE {HERE}", names
    )
    if not rows:
        return None
    [(last_item, setup, body)] = rows
    *_, tools, request = await _items.read(sql, setup)
    progress = load_progress(body, request, tools, await _items.read(sql, last_item))
    stored = Stored(names, progress, last_item, setup)
    await _read_parts(sql, stored)
    await _read_requests(sql, stored)
    await _read_outcomes(sql, stored)
    return stored


async def _read_parts(sql: Sql, stored: Stored) -> None:
    progress = stored.progress
    for name, place, body in await sql.run(
        f"SELECT name, place, body FROM async_tools_parts WHERE {HERE} ORDER BY place", stored.names
    ):
        if name == "responses":
            progress.responses[place:] = load_responses(body)
        elif name == "reply":
            progress.reply = load_reply(body)
        elif name == "state":
            progress.state = load(body)
        elif name == "unknown_writes":
            progress.unknown_writes = set(load(body))


async def _read_requests(sql: Sql, stored: Stored) -> None:
    here, pending = stored.names["path"], []
    for path, round, index, id, name, late, arguments, text, is_overdue in await sql.run(
        f"SELECT path, round, place, id, name, late, arguments, verdict, {IS_OVERDUE} "
        f"FROM async_tools_requests WHERE {THIS_RUN} AND {BELOW}",
        stored.names,
    ):
        places = [*places_in(path.removeprefix(here)), (round, index)]
        verdict = LAPSED if is_overdue else load_verdict(text)
        if path == here:
            stored.earlier.asked[places[0]] = Asked(id, places[0], name, load(arguments), verdict)
        if verdict is None:
            stored.undecided.add(places[0])
            if not late:
                pending.append((places, Pending(id, name, load(arguments))))
    stored.pending = [each for _, each in sorted(pending, key=lambda pair: pair[0])]


async def _read_outcomes(sql: Sql, stored: Stored) -> None:
    progress, earlier, here = stored.progress, stored.earlier, stored.names["path"]
    for path, round, index, status, marks, key, idempotent, arguments, record in await sql.run(
        "SELECT path, round, place, status, marks, idempotency_key, idempotent, arguments, record "
        f"FROM async_tools_outcomes WHERE {THIS_RUN} AND {BELOW} "
        "AND (path = :path OR started_at IS NOT NULL) ORDER BY round, place",
        stored.names,
    ):
        if path != here:
            earlier.delegated.add(places_in(path.removeprefix(here))[0])
            continue
        place, call = (round, index), load_call(record, round, index, progress.items)
        is_open = round > progress.rounds
        if is_open:
            stored.open[place] = call
        else:
            progress.calls.append(call)
        if status == "started" and (is_open or marks):
            earlier.begun[place] = Intent(load(arguments), key, bool(idempotent))
        elif is_open and status != "pending":
            earlier.ended[place] = call
        if marks:
            asked = earlier.asked[place]
            request = Pending(asked.id, asked.name, copied(asked.arguments))
            progress.waiting.append(Waiting(place, request, load(marks)))
    earlier.delegated = {
        place for place in earlier.delegated - earlier.ended.keys() if place[0] == stored.round
    }
