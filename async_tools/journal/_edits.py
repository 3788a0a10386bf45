"""What the runner needs to check an edit, before anything is recorded."""

from collections.abc import Collection

from .._engine.lease import Undecided
from .._types.json import Json
from ._leases import read_run
from ._reader import Stored, path_to, places_in
from ._requests import IS_OPEN
from ._store import THIS_RUN, Sql


async def undecided(sql: Sql, names: Json, ids: Collection[str]) -> list[Undecided]:
    known: dict[str, Stored] = {}

    async def stored_at(path: str) -> Stored:
        if path not in known:
            known[path] = await read_run(sql, {**names, "path": path})
        return known[path]

    found = []
    for id, path, round, index in await sql.run(
        f"SELECT id, path, round, place FROM async_tools_requests WHERE {THIS_RUN} AND {IS_OPEN}",
        names,
    ):
        if id in ids:
            agents, above = [], ""
            for place in places_in(path):
                agents.append((await stored_at(above)).call_at(place).name)
                above = path_to(above, place)
            own = await stored_at(path)
            found.append(Undecided(id, agents, own.call_at((round, index)), own.progress.state))
    return found
