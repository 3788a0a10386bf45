"""What `ctx.prefetch`, `round.include` and `shared=` gain. The models are scripted.

Each row of the suite gives a small table: for each contender, its figures by name.
"""

from benchmarks.ahead import chats, included, peers
from benchmarks.contenders import CONTENDERS, STANDARD
from benchmarks.script import Json

ROWS = ("chain", "chats", "include", "crowd")


async def measure(row: str, quick: bool) -> Json:
    """It is empty for the chats if `../shared/chats`, which is outside data, is absent."""
    installed = (name for name in STANDARD if not CONTENDERS[name].missing_modules)
    rivals = [name for name in installed if CONTENDERS[name].kind == "peer"]
    scale = 0.1 if quick else 1
    match row:
        case "chain":
            return await peers.chain(rivals, 0.3 * scale, turns=1 if quick else 5)
        case "crowd":
            return await peers.crowd(rivals, round(300 * scale), 0.1 * scale)
        case "include":
            return await included.one_question(0.3 * scale, 0.2 * scale)
    recorded = chats.load()[:: 20 if quick else 1]
    return await chats.replay_all(recorded, 0.3 * scale, 0.2 * scale) if recorded else {}
