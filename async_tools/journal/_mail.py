"""What reaches a chat from outside its current run, and the writes that it is waiting to hear of.

A chat *follows* each write of its runs that waits, or whose outcome is unknown. It skips repeats of
that write, and is sent its news as mail. A chat that was forked from it follows the write too.

Mail is numbered under the lock of its chat's row, so it is committed in the order of its numbers,
and a reader that has seen one number has missed none below it.
"""

from collections.abc import Iterable

from .._seams import CallRecord, Ledger, Mail, news_of
from .._types.json import Json
from ._format import dump, load
from ._store import THIS_CALL, THIS_CHAT, THIS_RUN, Sql


def letter(kind: str, body: object, key: str | None = None, marks: str | None = None) -> Json:
    """A chat takes one letter for each `key`, which makes a commit safe to repeat."""
    return {"kind": kind, "body": dump(body), "key": key, "marks": marks}


def news_letter(place: Json, record: CallRecord) -> Json:
    key = "news {run_id} {path}{round}.{place} ".format(**place) + record.call.status
    return letter("news", news_of(record.call), key, dump_marks(record))


def dump_marks(record: CallRecord) -> str:
    """A stored call cannot work out the mark of its key, so it keeps the marks that it had."""
    return dump(sorted({*record.marks, *record.current_marks()}))


async def post(sql: Sql, user: str, letters: Iterable[tuple[str, Json]]) -> None:
    """Send each letter to its chat."""
    for chat, each in sorted(letters, key=lambda pair: pair[0]):
        row = [{"user": user, "chat": chat, **each}]
        await sql.run_each(f"UPDATE async_tools_chats SET mail = mail + 1 WHERE {THIS_CHAT}", row)
        await sql.run_each(
            "INSERT INTO async_tools_mail SELECT user_id, chat_id, mail, :kind, :key, :marks, "
            f":body FROM async_tools_chats WHERE {THIS_CHAT} ON CONFLICT DO NOTHING",
            row,
        )


async def unheard(sql: Sql, user: str, chat: str, heard: int) -> list[Mail]:
    rows = await sql.run(
        f"SELECT number, kind, body FROM async_tools_mail WHERE {THIS_CHAT} AND number > :heard "
        "ORDER BY number",
        {"user": user, "chat": chat, "heard": heard},
    )
    return [Mail(number, kind, load(body)) for number, kind, body in rows]


async def fetch_state(sql: Sql, user: str, chat: str, ledger: Ledger) -> None:
    ledger.hear_state(await unheard(sql, user, chat, ledger.state_heard))


async def marks(sql: Sql, names: Json, chat: str, heard: int | None = None) -> set[str]:
    """Those of the writes that the chat follows in other runs than this one.

    With `heard`, a write also counts if it is settled, but the model has yet to be told.
    """
    followed = f"SELECT marks FROM async_tools_follows WHERE {THIS_CHAT} AND run_id <> :run_id"
    untold = f" UNION ALL SELECT marks FROM async_tools_mail WHERE {THIS_CHAT} AND number > :heard"
    statement = followed if heard is None else followed + untold
    rows = await sql.run(statement, names | {"chat": chat, "heard": heard})
    return {mark for (text,) in rows if text for mark in load(text)}


async def follow(sql: Sql, rows: list[Json]) -> None:
    """Each row has a call's place, a `chat` and `marks`."""
    await sql.run_each(
        "INSERT INTO async_tools_follows VALUES (:user, :chat, :run_id, :path, :round, :place, "
        ":marks) ON CONFLICT (user_id, chat_id, run_id, path, round, place) "
        "DO UPDATE SET marks = excluded.marks",
        rows,
    )


async def unfollow(sql: Sql, places: list[Json]) -> None:
    await sql.run_each(f"DELETE FROM async_tools_follows WHERE {THIS_CALL}", places)


async def followers(sql: Sql, names: Json) -> list[tuple[str, str, int, int]]:
    """Each chat that follows a call of this run, with that call's path, round and place."""
    return await sql.run(
        f"SELECT chat_id, path, round, place FROM async_tools_follows WHERE {THIS_RUN}", names
    )
