"""Lists that share their beginnings: a tree, in which a list is known by its last entry.

An entry's id is a hash of its body and of all that precedes it, starting with its user's name. So
a history is stored once for all the runs that continue it, and two users never meet. Whoever adds
entries holds the user's lock, shared; whoever frees them holds it alone.
"""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from .._types.json import Json
from ._format import dump, load
from ._store import Sql


def entries(user: str, parent: str | None, values: Iterable[Any]) -> list[Json]:
    """The rows that append `values` to the list that ends at `parent`."""
    rows = []
    for body in map(dump, values):
        before = f"after {parent}" if parent else f"user {user}"
        id = b64encode(sha256(f"{before}\n{body}".encode()).digest()[:18]).decode()
        rows.append({"id": id, "parent": parent, "body": body})
        parent = id
    return rows


async def append(sql: Sql, rows: list[Json]) -> None:
    await sql.run_each(
        "INSERT INTO async_tools_items VALUES (:id, :parent, :body) ON CONFLICT DO NOTHING", rows
    )


async def unstored(sql: Sql, lists: list[list[Json]]) -> list[Json]:
    """What each list needs appended. It looks back in doubling steps, so a few may be there."""
    steps = [1, 2, 3, *(2**n for n in range(2, 32))]
    marks, ids = _listed(rows[-n]["id"] for rows in lists for n in steps if n <= len(rows))
    found = await sql.run(f"SELECT id FROM async_tools_items WHERE id IN ({marks})", ids)
    known, missing = {id for (id,) in found}, []
    for rows in lists:
        stored = max((n for n, row in enumerate(rows, 1) if row["id"] in known), default=0)
        missing += rows[stored:]
    return missing


async def read(
    sql: Sql, last: str | None, known: tuple[str | None, list[Any]] | None = None
) -> list[Any]:
    """`known` is the last entry and the values of a list that this one may begin with."""
    stop, beginning = known or (None, [])
    if last == stop:
        return list(beginning)
    rows = await sql.run(
        "WITH RECURSIVE list (parent, body, depth) AS ("
        "SELECT parent, body, 0 FROM async_tools_items WHERE id = :last UNION ALL "
        "SELECT i.parent, i.body, depth + 1 FROM list JOIN async_tools_items AS i "
        "ON i.id = list.parent WHERE list.parent <> :stop) "
        "SELECT body, parent IS NULL FROM list ORDER BY depth DESC",
        {"last": last, "stop": stop or ""},
    )
    is_whole = not rows or rows[0][1]
    return ([] if is_whole else beginning) + [load(body) for body, _ in rows]


async def free(sql: Sql, lasts: set[str]) -> None:
    """Delete these lists, each back to where another goes on or a run still ends."""
    marks, ids = _listed(lasts)
    rows = await sql.run(
        "WITH RECURSIVE up (id, parent) AS ("
        f"SELECT id, parent FROM async_tools_items WHERE id IN ({marks}) UNION "
        "SELECT i.id, i.parent FROM up JOIN async_tools_items AS i ON i.id = up.parent) "
        "SELECT id, parent, (SELECT count(*) FROM ("
        "SELECT 1 FROM async_tools_items AS i WHERE i.parent = up.id LIMIT :enough) AS children), "
        "(SELECT 1 FROM async_tools_progress WHERE last_item = up.id LIMIT 1), "
        "(SELECT 1 FROM async_tools_progress WHERE setup = up.id LIMIT 1) FROM up",
        {**ids, "enough": len(lasts) + 1},
    )
    parents = {id: parent for id, parent, *_ in rows}
    needs = Counter({id: sum(filter(None, counts)) for id, _, *counts in rows})
    unneeded = [id for id in parents if not needs[id]]
    for id in unneeded:  # grows as it goes
        if parent := parents[id]:
            needs[parent] -= 1
            if not needs[parent]:
                unneeded.append(parent)
    for start in range(0, len(unneeded), 500):
        marks, ids = _listed(unneeded[start : start + 500])
        await sql.run(f"DELETE FROM async_tools_items WHERE id IN ({marks})", ids)


def _listed(ids: Iterable[str]) -> tuple[str, Json]:
    values = {f"id{n}": id for n, id in enumerate(ids)}
    return ", ".join(f":{name}" for name in values), values
