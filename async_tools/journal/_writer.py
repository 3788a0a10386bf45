"""Store what is new in a run, or in one of its sub-agents.

Every row has a fixed key, so what is written next is right whether or not a commit in doubt landed.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from .._engine.lease import Asked, Intent
from .._engine.progress import Progress
from .._types.calls import Place, place_of
from .._types.json import Json
from .._types.records import Call
from . import _items, _requests
from ._format import dump, dump_call, dump_progress, dump_reply, dump_responses
from ._reader import HERE, Stored, path_to
from ._store import Sql

_PROGRESS = (
    "INSERT INTO async_tools_progress VALUES (:user, :run_id, :path, :last_item, :setup, :body) "
    "ON CONFLICT (user_id, run_id, path) DO UPDATE "
    "SET last_item = excluded.last_item, setup = excluded.setup, body = excluded.body"
)
_PART = (
    "INSERT INTO async_tools_parts VALUES (:user, :run_id, :path, :name, :place, :body) "
    "ON CONFLICT (user_id, run_id, path, name, place) DO UPDATE SET body = excluded.body"
)
_CALL = "async_tools_outcomes AS o (user_id, run_id, path, round, place, status, record"
_SAME_CALL = "ON CONFLICT (user_id, run_id, path, round, place) DO UPDATE"
# An intent's arguments are kept for as long as someone may have to check the write.
_OUTCOME = (
    f"INSERT INTO {_CALL}, marks) "
    f"VALUES (:user, :run_id, :path, :round, :place, :status, :record, :marks) {_SAME_CALL} "
    "SET status = :status, record = excluded.record, marks = excluded.marks, "
    "arguments = CASE WHEN :status = 'outcome_unknown' THEN o.arguments END "
    "WHERE o.status <> 'started' OR :status NOT IN ('pending', 'awaiting_approval')"
)
# A write that waited keeps its record, which has the arguments as the model sent them.
_INTENT = (
    f"INSERT INTO {_CALL}, started_at, idempotency_key, idempotent, arguments) "
    "VALUES (:user, :run_id, :path, :round, :place, 'started', :record, :now, :key, :idempotent, "
    f":arguments) {_SAME_CALL} SET status = 'started', started_at = excluded.started_at, "
    "idempotency_key = :key, idempotent = :idempotent, arguments = excluded.arguments, "
    "record = CASE WHEN o.marks IS NULL THEN excluded.record ELSE o.record END "
    "WHERE o.status <> 'started'"
)
_OF_A_CALL = (
    "path = :path AND round = :round AND place = :place OR substr(path, 1, length(:inner)) = :inner"
)
_IN_DOUBT = object()


class _Saved(NamedTuple):
    parts: Json
    items: int = 0
    calls: int = 0
    responses: int = 0
    last_item: str | None = None
    setup: str | None = None
    setup_values: list[Json] | None = None
    row: Json | None = None


class Writer:
    def __init__(self, names: Json, progress: Progress) -> None:
        self.names = names
        self.progress = progress
        self.noted: list[Call] = []
        self.asked: list[Asked] = []
        self.undecided: set[Place] = set()
        """The calls whose end may withdraw a request."""
        self._saved = _Saved(dict.fromkeys(_parts(progress)))

    @classmethod
    def after(cls, stored: Stored) -> Self:
        writer = cls(stored.names, stored.progress)
        writer.undecided = set(stored.undecided)
        writer._saved = writer._whole(stored.last_item, stored.setup)
        return writer

    async def write(self, sql: Sql, approval_timeout: float = 0) -> Callable[[], None]:
        """Returns what to call once the transaction has committed."""
        # All is read before the first wait, since the run's other tasks go on meanwhile.
        progress, saved, names = self.progress, self._saved, self.names
        items = _items.entries(names["user"], saved.last_item, progress.items[saved.items :])
        setup = [progress.tools, progress.request]
        # A changed setup follows the one before, which is so freed with the run.
        setups = _items.entries(
            names["user"], saved.setup, () if setup == saved.setup_values else setup
        )
        now = self._whole(_last(items, saved.last_item), _last(setups, saved.setup))
        row = {"last_item": now.last_item, "setup": now.setup, "body": dump_progress(progress)}
        parts = self._changed_parts(now.parts)
        marks = {each.place: each.marks for each in progress.waiting}
        outcomes, noted = self._outcomes(marks), len(self.noted)
        asked = [(each, each.place in marks) for each in self.asked]
        self._saved = saved._replace(
            parts={k: _IN_DOUBT if (k, 0) in parts else v for k, v in saved.parts.items()}, row=None
        )

        is_first = saved.setup is None
        await _items.append(
            sql, await _items.unstored(sql, [setups, items]) if is_first else setups + items
        )
        await sql.run_each(_PROGRESS, [] if row == saved.row else [names | row])
        rows = [names | {"name": k, "place": n, "body": body} for (k, n), body in parts.items()]
        await sql.run_each(_PART, [each for each in rows if each["body"]])
        await sql.run_each(
            f"DELETE FROM async_tools_parts WHERE {HERE} AND name = :name",
            [each for each in rows if not each["body"]],
        )
        await sql.run_each(_OUTCOME, outcomes)
        await _requests.record(sql, names, asked, approval_timeout)
        await _requests.withdraw(sql, _OF_A_CALL, list(filter(self._withdraws, outcomes)))

        def committed() -> None:
            self._saved = now._replace(row=row)
            del self.noted[:noted], self.asked[: len(asked)]

        return committed

    async def write_intent(self, sql: Sql, call: Call, intent: Intent) -> None:
        values = {"key": intent.idempotency_key, "idempotent": int(intent.idempotent)}
        await sql.run_each(
            _INTENT, [self._row(call, []) | values | {"arguments": dump(intent.arguments)}]
        )

    def _whole(self, last_item: str | None, setup: str | None) -> _Saved:
        progress = self.progress
        counts = len(progress.items), len(progress.calls), len(progress.responses)
        values = [progress.tools, progress.request]
        return _Saved(_parts(progress), *counts, last_item, setup, values)

    def _changed_parts(self, now: Json) -> dict[tuple[str, int], str | None]:
        saved, changed = self._saved, {}
        for name, value in now.items():
            if value is not saved.parts[name] and (name == "reply" or value != saved.parts[name]):
                changed[name, 0] = dump_reply(value) if name == "reply" and value else value
        if responses := self.progress.responses[saved.responses :]:
            changed["responses", saved.responses] = dump_responses(responses)
        return changed

    def _outcomes(self, marks: dict[Place, list[str]]) -> list[Json]:
        progress, saved, positions = self.progress, self._saved, defaultdict(list)
        calls = {place_of(call): call for call in (*self.noted, *progress.calls[saved.calls :])}
        for position in range(saved.items, len(progress.items)) if calls else ():
            positions[str(progress.items[position].get("call_id"))].append(position)
        return [
            # Some servers give all calls one id; the nearest will do.
            self._row(call, positions[call.call_id][-4:])
            | {"status": call.status, "marks": dump(marks[place]) if place in marks else None}
            for place, call in calls.items()
        ]

    def _row(self, call: Call, positions: list[int]) -> Json:
        record = dump_call(call, self.progress.items, positions)
        inner = path_to(self.names["path"], place_of(call))
        place = {"round": call.round, "place": call.index, "inner": inner}
        return self.names | place | {"record": record}

    def _withdraws(self, row: Json) -> bool:
        has_ended = row["status"] not in ("pending", "awaiting_approval")
        return has_ended and (row["round"], row["place"]) in self.undecided


def _parts(progress: Progress) -> dict[str, Any]:
    """What may be large, and so is written only when it has changed."""
    return {
        "reply": progress.reply,
        "state": dump(progress.state) if progress.state else None,
        "unknown_writes": dump(sorted(progress.unknown_writes))
        if progress.unknown_writes
        else None,
    }


def _last(rows: list[Json], otherwise: str | None) -> str | None:
    return rows[-1]["id"] if rows else otherwise
