"""How a new run joins its chat.

A chat's row names its last run. A new run locks that row, reads the history that the last run ended
with, and names itself, all in the commit that stores it. So two runs can never follow the same one.

That is possible only once the last run has ended. If it has not, or a call that the chat follows
has lapsed, the transaction is given up with `NeedsTidying`. The caller then sees to those runs,
each in a transaction of its own so as to keep the order of locks, and tries again.
"""

from uuid import uuid4

from .._seams import Ledger, Turn, calls_of
from .._types.errors import Unfinished
from .._types.json import Json
from . import _answers, _mail, _requests
from ._format import dump_title, load
from ._reader import History, place_names, read, read_history
from ._store import THIS_CHAT, THIS_RUN, Sql, unknown_chat, unknown_run

_ITS_CALL = (
    "user_id = f.user_id AND run_id = f.run_id AND path = f.path AND round = f.round "
    "AND place = f.place"
)
_HAS_LAPSED = (
    f"(SELECT {_requests.IS_OVERDUE} FROM async_tools_requests WHERE {_ITS_CALL}) OR (SELECT "
    f"{_answers.IS_WAITING} AND expires_at <= :now FROM async_tools_outcomes WHERE {_ITS_CALL})"
)


class NeedsTidying(Exception):
    def __init__(self, unended: str | None, lapsed: set[str]) -> None:
        self.unended = unended
        """The chat's last run, if it has no ending."""
        self.lapsed = lapsed
        """The runs that have a call whose time has run out."""


class NeedsUsersLock(Exception):
    """A fork copies what other runs are changing, so it must hold the user's lock alone."""


async def join(
    sql: Sql, names: Json, ledger: Ledger, turn: Turn, *, is_alone: bool, tidied: set[str]
) -> History | None:
    """Make a new run the next turn of its chat. Returns the history that it follows, if any."""
    user, run_id = names["user"], names["run_id"]
    values = names | {"scope": turn.scope, "title": dump_title(ledger.items)}
    if turn.after is None:
        chat = turn.chat or run_id
    else:
        chat = await _chat_after(sql, values, turn.after, is_alone=is_alone)
    values["chat"] = chat
    last, turns, letters = await _lock_chat(sql, values)
    if turn.after not in (None, last):
        raise NeedsUsersLock  # Another turn has just come first, so this one is a fork after all.
    before = await read_history(sql, {"user": user, "run_id": last}) if last else None
    followed = await _followed(sql, values) if last else []
    lapsed = {of_run for of_run, _, has_lapsed in followed if has_lapsed} - tidied
    if lapsed or (before and not before.ledger.ending):
        raise NeedsTidying(None if before and before.ledger.ending else last, lapsed)
    heard = before.ledger.heard if before else 0
    mail = await _mail.unheard(sql, user, chat, heard) if letters > heard else []

    ledger.follow(before and before.ledger, mail, turn.first_state or {})
    ledger.family.chat, ledger.family.agents_pause = chat, turn.agents_pause
    ledger.family.repeats.in_chat = {mark for _, marks, _ in followed for mark in load(marks)}
    await _append(sql, values, [(run_id, last)], turns)
    return before


async def _lock_chat(sql: Sql, values: Json) -> tuple[str | None, int, int]:
    """Make the chat if it is new. Returns its last run, and its counts of turns and of mail."""
    rows = await sql.run(
        "INSERT INTO async_tools_chats AS c (user_id, chat_id, scope, title, created_at, "
        "updated_at) VALUES (:user, :chat, coalesce(:scope, ''), :title, :now, :now) "
        "ON CONFLICT (user_id, chat_id) DO UPDATE SET updated_at = :now, "
        "title = coalesce(c.title, :title), scope = coalesce(:scope, c.scope) "
        "WHERE c.last_run_id IS NULL OR c.scope = coalesce(:scope, c.scope) "
        "RETURNING last_run_id, turns, mail",
        values,
    )
    if not rows:  # It is another app's.
        raise unknown_chat(values["chat"])
    return rows[0][0], rows[0][1], rows[0][2]


async def _followed(sql: Sql, values: Json) -> list[tuple[str, str, bool]]:
    return await sql.run(
        f"SELECT run_id, marks, {_HAS_LAPSED} FROM async_tools_follows AS f WHERE {THIS_CHAT}",
        values,
    )


async def _append(sql: Sql, values: Json, runs: list[tuple[str, str | None]], turns: int) -> None:
    """Add runs, each given with the one that it follows, to a chat that has had so many turns."""
    rows = [
        values | {"run_id": run_id, "previous": previous, "turn": turn}
        for turn, (run_id, previous) in enumerate(runs, turns + 1)
    ]
    await sql.run_each(
        "UPDATE async_tools_runs SET chat_id = :chat, previous_run_id = :previous, turn = :turn "
        f"WHERE {THIS_RUN}",
        rows,
    )
    await sql.run_each(
        f"UPDATE async_tools_chats SET last_run_id = :run_id, turns = :turn WHERE {THIS_CHAT}",
        rows[-1:],
    )


# ---- Going on from a run, rather than in a chat


async def _chat_after(sql: Sql, values: Json, after: str, *, is_alone: bool) -> str:
    """The chat whose last run is `after`. If there is none, one is made."""
    rows = await sql.run(
        "SELECT r.chat_id, c.last_run_id, c.scope, coalesce(c.title, r.title) FROM "
        "async_tools_runs AS r LEFT JOIN async_tools_chats AS c ON c.user_id = r.user_id "
        "AND c.chat_id = r.chat_id WHERE r.user_id = :user AND r.run_id = :after",
        values | {"after": after},
    )
    if not rows:
        raise unknown_run(after)
    [(chat, last, scope, title)] = rows
    if last == after and values["scope"] in (None, scope):
        return str(chat)
    if not is_alone:
        raise NeedsUsersLock
    new = values | {"chat": after if chat is None else values["run_id"], "title": title}
    if await sql.run(f"SELECT 1 FROM async_tools_chats WHERE {THIS_CHAT}", new):
        new["chat"] = uuid4().hex  # It would be named after its first run, but that name is taken.
    if chat is None:
        await adopt(sql, new, [(after, None)], set())
    else:
        await _fork(sql, new, chat, after)
    return str(new["chat"])


async def _fork(sql: Sql, values: Json, source: str, after: str) -> None:
    """Begin a chat from a run in the middle of another. It hears of that one's writes too."""
    before = await read_history(sql, values | {"run_id": after})
    if not before.ledger.ending:
        raise Unfinished(f"run {after!r} has not ended", after)
    rows = [values | {"source": source, "after": after, "heard": before.ledger.heard}]
    of_source = "WHERE user_id = :user AND chat_id = :source"
    for statement in (
        "INSERT INTO async_tools_chats (user_id, chat_id, scope, title, created_at, updated_at, "
        "last_run_id, mail) SELECT user_id, :chat, coalesce(:scope, scope), title, :now, :now, "
        f":after, mail FROM async_tools_chats {of_source}",
        "INSERT INTO async_tools_follows SELECT user_id, :chat, run_id, path, round, place, marks "
        f"FROM async_tools_follows {of_source}",
        "INSERT INTO async_tools_mail SELECT user_id, :chat, number, kind, key, marks, body "
        f"FROM async_tools_mail {of_source} AND number > :heard AND kind <> 'messages'",
    ):
        await sql.run_each(statement, rows)


async def adopt(
    sql: Sql, values: Json, runs: list[tuple[str, str | None]], untold: set[str]
) -> None:
    """Make a chat of runs that were stored without one, each given with the run that it follows.

    The model has not heard what became of the last run's late writes, nor of those whose requests
    are in `untold`, which may belong to other runs. `values` has `user`, `chat`, `scope`, `title`.
    """
    user, chat, last = values["user"], values["chat"], runs[-1][0]
    await _lock_chat(sql, values)
    await _append(sql, values, runs, 0)
    found = await sql.run(
        "SELECT DISTINCT o.run_id FROM async_tools_runs AS r JOIN async_tools_outcomes AS o ON "
        "o.user_id = r.user_id AND o.run_id = r.run_id WHERE r.user_id = :user AND r.chat_id = "
        ":chat AND (o.late = 1 OR o.status = 'outcome_unknown')",
        values,
    )
    for id in untold:
        found += await sql.run("SELECT run_id FROM async_tools_requests WHERE id = :id", {"id": id})
    for run_id in sorted({run_id for (run_id,) in found}):
        names = {"user": user, "run_id": run_id}
        for ledger, record in calls_of((await read(sql, names)).ledger):
            place = place_names(names, ledger, record)
            if record.is_followed:
                await _mail.follow(sql, [place | {"chat": chat, "marks": _mail.dump_marks(record)}])
            is_untold = run_id == last or (record.request and record.request.id in untold)
            if is_untold and record.has_outcome and not record.pauses:
                await _mail.post(sql, user, [(chat, _mail.news_letter(place, record))])


# ---- A turn that is taken up again


async def catch_up(sql: Sql, names: Json, ledger: Ledger) -> None:
    """Give a stored run what has happened in its chat since."""
    chat = ledger.family.chat
    if chat is None:
        return
    heard = ledger.heard if ledger.reply else None  # That response was made without later news.
    ledger.family.repeats.in_chat = await _mail.marks(sql, names, chat, heard)
    # A write that is run late, or retried, sees the state that the chat has now.
    if ledger.ending and (ledger.has_late_calls or ledger.family.repeats.unknown):
        [(last,)] = await sql.run(
            f"SELECT last_run_id FROM async_tools_chats WHERE {THIS_CHAT}", names | {"chat": chat}
        )
        head = (await read_history(sql, names | {"run_id": last}, with_items=False)).ledger
        await _mail.fetch_state(sql, names["user"], chat, head)
        ledger.state = head.state


async def catch_up_unended(sql: Sql, names: Json, ledger: Ledger) -> None:
    """A turn that goes on makes its chat's changes its own, so make its `Writer` before this."""
    if ledger.family.chat and not ledger.ending:
        await _mail.fetch_state(sql, names["user"], ledger.family.chat, ledger)
