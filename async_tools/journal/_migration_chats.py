"""Make chats of what the service stored in format 2.

There, a run of a front end had the hash of its `thread`, and a run that went on from another had a
`label`: its chat, its title, the run before it, and the requests whose outcome the model had not
been told. A first turn on `/runs` had neither, and is known only by how its input was hashed.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from .._types.json import Json
from ._format import dump, hash_input, load
from ._reader import read_history
from ._store import THIS_CHAT, Sql
from ._turns import adopt

_SERVICES_ID = re.compile(r"(?P<prefix>.*)[0-9a-f]{32}")


class _Run(NamedTuple):
    id: str
    created_at: float
    input_hash: str
    title: str | None
    label: Json
    thread: str | None


async def make_chats_of_format_2(sql: Sql) -> None:
    user = ""
    while True:
        [(user,)] = await sql.run(
            "SELECT min(user_id) FROM async_tools_runs WHERE user_id > :user", {"user": user}
        )
        if user is None:
            return
        rows = await sql.run(
            "SELECT run_id, created_at, input_hash, title, label, thread FROM async_tools_runs "
            "WHERE user_id = :user ORDER BY created_at, run_id",
            {"user": user},
        )
        runs = [_Run._make([*row[:4], load(row[4]) or {}, load(row[5])]) for row in rows]
        for chat, turns in _chats_of(runs).items():
            is_lone = len(turns) == 1 and not (turns[0].label or turns[0].thread)
            if not is_lone or await _is_a_services(sql, user, turns[0]):
                await _make_chat(sql, user, chat, turns)


def _chats_of(runs: list[_Run]) -> dict[str, list[_Run]]:
    """The runs are oldest first. Of a chain that forked, the newest branch keeps its id."""
    chats: dict[str, list[_Run]] = defaultdict(list)
    for run in runs:
        if run.thread:
            chats[run.thread].append(run)
    unclaimed = {run.id: run for run in runs if not run.thread}
    followed = {run.label.get("previous") for run in unclaimed.values()}
    for last in [run for run in reversed(runs) if run.id in unclaimed and run.id not in followed]:
        branch = [unclaimed.pop(last.id)]
        while branch[-1].label.get("previous") in unclaimed:
            branch.append(unclaimed.pop(branch[-1].label["previous"]))
        chat = last.label.get("chat", last.id)
        # If its own id is taken too, it is the first turn of a chain that was pruned in the middle.
        chats[last.id if chat in chats else chat][:0] = reversed(branch)
    return chats


async def _is_a_services(sql: Sql, user: str, run: _Run) -> bool:
    if not _SERVICES_ID.fullmatch(run.id):
        return False
    items = (await read_history(sql, {"user": user, "run_id": run.id})).ledger.items
    return run.input_hash == hash_input([None, items[0].get("content") if items else None])


async def _make_chat(sql: Sql, user: str, chat: str, turns: list[_Run]) -> None:
    first, last = turns[0], turns[-1]
    services_id = _SERVICES_ID.fullmatch(last.id)
    values = {
        "user": user,
        "chat": chat,
        "scope": services_id["prefix"] if services_id else "",
        "title": dump(last.label["title"]) if "title" in last.label else first.title,
    }
    runs = [(run.id, run.label.get("previous")) for run in turns]
    await adopt(sql, values, runs, set(last.label.get("untold", ())))
    await sql.run_each(
        f"UPDATE async_tools_chats SET created_at = :first, updated_at = :last WHERE {THIS_CHAT}",
        [values | {"first": first.created_at, "last": last.created_at}],
    )
