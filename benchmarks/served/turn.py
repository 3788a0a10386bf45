"""What is said in a chat: some earlier turns, and then the turn that is measured."""

import asyncio
from dataclasses import dataclass
from itertools import cycle, islice

from benchmarks.script import Call, Json
from benchmarks.tools import Function

ANY_CHAT = "chat-######"
"""Stands for a chat's name in what is rendered beforehand. All names are as long as it is."""

_WORDS = "We’ve sent your order from Zürich , and the parcel should reach you by Friday . If it"
_WORDS += " does not , tell us and we will send another or give back the € 40 that you paid ."


@dataclass(frozen=True)
class Shape:
    tools: int = 20
    earlier_turns: int = 20
    history_bytes: int = 40_000
    is_ascii: bool = False
    rounds: int = 2
    tokens: int = 300
    token_seconds: float = 0.01

    def question(self, turn: int) -> str:
        return f"{ANY_CHAT} asks, in turn {turn}: where are my orders, and when will they come?"

    def answer(self, turn: int) -> list[str]:
        """Its tokens. An earlier turn's answer comes in one piece, to save the harness time."""
        spelled = _WORDS.encode("ascii", "replace").decode() if self.is_ascii else _WORDS
        words = [f" {word}" for word in spelled.split()]
        if turn == self.earlier_turns:
            return [ANY_CHAT, *islice(cycle(words), self.tokens - 1)]
        size = self.history_bytes // self.earlier_turns - len(self.question(turn) + ANY_CHAT)
        sentence = "".join(words).encode()
        text = (sentence * (size // len(sentence) + 1))[:size].decode(errors="ignore")
        return [ANY_CHAT + text.rstrip()]

    def calls(self, round_number: int) -> list[Call]:
        numbers = range(3 * round_number, 3 * round_number + 3)
        return [
            Call(f"look_up_{n}", {"order_id": f"ORD-{n}", "lines": n}, _order(f"ORD-{n}", n))
            for n in numbers
        ]

    def functions(self) -> list[Function]:
        return [_look_up(number) for number in range(self.tools)]


def _order(order_id: str, lines: int) -> Json:
    return {"order_id": order_id, "status": "shipped", "city": "Geneva", "lines": lines}


def _look_up(number: int) -> Function:
    async def look_up(order_id: str, lines: int) -> Json:
        """Look up one of the customer's orders by its id, and give its status, the city that it
        is going to, and up to the given number of its lines. Use it before you say when a parcel
        will come."""
        await asyncio.sleep(0.001)
        return _order(order_id, lines)

    look_up.__name__ = look_up.__qualname__ = f"look_up_{number}"
    return look_up
