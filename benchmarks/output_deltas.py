"""What `OutputDelta` costs as an answer grows: `python -m benchmarks.output_deltas`.

It times the code that makes the events, alone, since reading the stream would hide its growth. The
answer is a list of small objects, in pieces of four characters, which is about a token each.
"""

import json
import time
from types import SimpleNamespace

from async_tools._engine.previews import Previews
from async_tools._types.reply import Reply

SIZES = (10_000, 100_000, 1_000_000)
TURNS = 25


def answer_of(size: int) -> str:
    row = {"sku": "BOOK-001", "note": "in stock, and sent within two days", "price": 12.5}
    return json.dumps({"rows": [row] * (size // (len(json.dumps(row)) + 2))})


def preview(text: str) -> tuple[float, int]:
    """The seconds of CPU that one answer's events take, and their number."""
    rounds = []
    observer = SimpleNamespace(output=lambda round, value, tool: rounds.append(round))
    run = SimpleNamespace(observer=observer, ledger=SimpleNamespace(round=1))
    pieces = [text[at : at + 4] for at in range(0, len(text), 4)]
    reply = Reply([{"type": "function_call", "name": "report", "arguments": text}])
    previews, began = Previews(run, None, ["report"]), time.process_time()
    for piece in pieces:
        previews.add(reply, "report", piece)
    previews.finish(reply)
    return time.process_time() - began, len(rounds)


def main() -> None:
    answers = [answer_of(size) for size in SIZES]
    turns = [[preview(answer) for answer in answers] for _ in range(TURNS)]
    best = [min(timings) for timings in zip(*turns, strict=True)]
    for size, (seconds, events) in zip(SIZES, best, strict=True):
        ratio = seconds / best[0][0]
        print(f"{size // 1000:>5} kB {seconds * 1000:7.1f} ms {events:4} events {ratio:6.1f}x")


if __name__ == "__main__":
    main()
