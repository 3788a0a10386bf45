"""Read a user's chats, and tell one something."""

import math
from typing import Any

from .._seams import add_usage, items_of
from .._types.json import Json
from .._types.records import Result
from . import _answers, _mail, _requests
from ._format import load
from ._pages import next_cursor, page_values
from ._reader import Stored, as_it_stands, read
from ._records import Chat, ChatPage, ChatSummary
from ._store import ITS_RUN, STATUS, THIS_CHAT, Sql, time_of, unknown_chat

_WAITING = (
    f"(SELECT count(*) FROM async_tools_requests WHERE {ITS_RUN} AND {_requests.IS_OPEN}) + "
    f"(SELECT count(*) FROM async_tools_outcomes WHERE {ITS_RUN} AND {_answers.IS_OPEN})"
)
_SUMMARY = (
    f"SELECT updated_at, chat_id, title, created_at, (SELECT {STATUS} FROM async_tools_runs "
    f"WHERE user_id = c.user_id AND run_id = c.last_run_id), (SELECT sum({_WAITING}) FROM "
    "async_tools_runs AS r WHERE user_id = c.user_id AND chat_id = c.chat_id) "
    "FROM async_tools_chats AS c"
)
_IN_SCOPE = "(:scope IS NULL OR scope = :scope)"


async def page(
    sql: Sql, user: str, limit: int, cursor: str | None, scope: str | None = None
) -> ChatPage:
    """With `scope`, only the chats of the app that has this `run_prefix`."""
    rows = await sql.run(
        f"{_SUMMARY} WHERE user_id = :user AND updated_at >= 0 AND {_IN_SCOPE} AND (updated_at, "
        "chat_id) < (:at, :id) ORDER BY updated_at DESC, chat_id DESC LIMIT :limit + 1",
        {"user": user, "scope": scope, **page_values(limit, cursor, math.inf)},
    )
    return ChatPage([_summary(row) for row in rows[:limit]], next_cursor(rows, limit))


async def summary(sql: Sql, user: str, chat: str, scope: str | None = None) -> ChatSummary | None:
    values = {"user": user, "chat": chat, "scope": scope}
    rows = await sql.run(f"{_SUMMARY} WHERE {THIS_CHAT} AND {_IN_SCOPE}", values)
    return _summary(rows[0]) if rows else None


def _summary(row: Any) -> ChatSummary:
    updated_at, chat, title, created_at, status, waiting = row
    times = time_of(created_at), time_of(updated_at)
    return ChatSummary(chat, load(title) or "", *times, status, int(waiting or 0))


async def whole(sql: Sql, user: str, chat: str) -> Chat:
    """Each run is read on from where the one before it ended, so no item is read twice."""
    about = await summary(sql, user, chat)
    if about is None:
        raise unknown_chat(chat)
    runs: list[Result[Any]] = []
    usage: Json = {}
    last: Stored | None = None
    for run_id, status in await sql.run(
        f"SELECT run_id, {STATUS} FROM async_tools_runs WHERE {THIS_CHAT} ORDER BY turn",
        {"user": user, "chat": chat},
    ):
        stored = await read(sql, {"user": user, "run_id": run_id}, after=last)
        result = as_it_stands(stored.ledger, status)
        if last:
            start = stored.ledger.start
            result.items = result.items[len(last.ledger.items) if start is None else start :]
        runs.append(result)
        add_usage(usage, result.usage)
        last = stored
    mail = await _mail.unheard(sql, user, chat, last.ledger.heard if last else 0)
    items, state = items_of(mail), {}
    if last:
        last.ledger.hear_state(mail)
        items, state = last.ledger.history()[0] + items, last.ledger.state.values
    pending = [each for run in runs for each in run.pending]
    return Chat(**vars(about), items=items, state=state, runs=runs, pending=pending, usage=usage)


async def tell(sql: Sql, user: str, chat: str, items: list[Json], key: str | None) -> None:
    await sql.lock(user, shared=True)
    await sql.run_each(
        "INSERT INTO async_tools_chats (user_id, chat_id, scope, created_at, updated_at) VALUES "
        "(:user, :chat, '', :now, :now) ON CONFLICT (user_id, chat_id) "
        "DO UPDATE SET updated_at = :now",
        [{"user": user, "chat": chat}],
    )
    await _mail.post(sql, user, [(chat, _mail.letter("messages", items, key and f"told {key}"))])
