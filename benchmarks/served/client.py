"""A chat's client. It only notes what comes and when, and reads it once the answer has ended."""

import asyncio
import itertools
import json
from collections.abc import Iterator
from typing import Literal

import h11

from benchmarks.race import WrongAnswer
from benchmarks.script import Json, compact
from benchmarks.served.turn import ANY_CHAT, Shape

History = Literal["asked", "posted", "sent"]
"""How a service comes by a chat's earlier turns: they are asked one by one, or, to save time,
posted to its store in one request, or it has no store and they are sent with each question."""

_TURN_SECONDS = 120
_numbers = itertools.count()


class _Recorder(asyncio.Protocol):
    def __init__(self) -> None:
        self.arrivals: list[tuple[float, bytes]] = []
        self.closed = asyncio.Event()
        self._time = asyncio.get_running_loop().time

    def data_received(self, data: bytes) -> None:
        self.arrivals.append((self._time(), data))

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()


class Chat:
    """Call `ask` and then `check` for each turn. Every request has a connection of its own."""

    def __init__(self, port: int, route: str, shape: Shape) -> None:
        self.name = f"chat-{next(_numbers):06}"
        self._port, self._route, self._shape = port, route, shape
        self._said: list[tuple[str, str]] = []
        self._run_id: str | None = None

    async def take_earlier_turns(self, history: History) -> None:
        for turn in range(self._shape.earlier_turns):
            if history == "asked":
                await self.ask()
                self.check()
            else:
                said = self._shape.question(turn), "".join(self._shape.answer(turn))
                question, answer = (text.replace(ANY_CHAT, self.name) for text in said)
                self._said += [("user", question), ("assistant", answer)]
        if history == "posted":
            await self._post({"chat": self.name, "earlier": self._said})

    async def ask(self) -> None:
        question = self._shape.question(len(self._said) // 2).replace(ANY_CHAT, self.name)
        self._said.append(("user", question))
        await self._post(self._body(question))

    async def _post(self, document: Json) -> None:
        body = compact(document).encode()
        headers = {
            "Host": "localhost",
            "Accept": "text/event-stream",
            "Connection": "close",
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
        }
        self._http = h11.Connection(h11.CLIENT)
        head = h11.Request(method="POST", target=self._route, headers=list(headers.items()))
        parts = [self._http.send(each) for each in (head, h11.Data(body), h11.EndOfMessage())]
        connect = asyncio.get_running_loop().create_connection
        transport, self._recorder = await connect(_Recorder, "127.0.0.1", self._port)
        try:
            transport.write(b"".join(parts))
            await asyncio.wait_for(self._recorder.closed.wait(), _TURN_SECONDS)
        finally:
            transport.close()

    def check(self) -> list[float]:
        """When each token of the answer came. Raises unless each is right, in its own event."""
        expected = self._shape.answer(len(self._said) // 2)
        expected = [token.replace(ANY_CHAT, self.name) for token in expected]
        events = list(self._events())
        tokens = [(at, token) for at, event in events if (token := _token_in(event))]
        has_failed = any(
            "error" in each or "errorText" in each or "code" in each for _, each in events
        )
        if has_failed or [token for _, token in tokens] != expected:
            ending = b"".join(data for _, data in self._recorder.arrivals)[-600:]
            raise WrongAnswer(f"{self._route} gave a wrong answer, which ends {ending!r}")
        self._said.append(("assistant", "".join(expected)))
        return [at for at, _ in tokens]

    def _body(self, question: str) -> Json:
        if self._route == "/runs":
            return {"input": question} | ({"previous_run_id": self._run_id} if self._run_id else {})
        if self._route == "/chat":
            return {"chat": self.name, "input": question}
        # As their real clients do, these send the whole chat each time.
        messages = [
            ({"id": f"m{n}", "role": role}, text) for n, (role, text) in enumerate(self._said)
        ]
        if self._route == "/ai-sdk":
            parts = [each | {"parts": [{"type": "text", "text": text}]} for each, text in messages]
            return {"id": self.name, "trigger": "submit-message", "messages": parts}
        contents = [each | {"content": text} for each, text in messages]
        return {"threadId": self.name, "runId": f"r{len(messages)}", "messages": contents}

    def _events(self) -> Iterator[tuple[float, Json]]:
        unfinished = b""
        for at, data in [*self._recorder.arrivals, (0, b"")]:  # h11 raises if it is cut short
            self._http.receive_data(data)
            for part in iter(self._http.next_event, h11.NEED_DATA):
                if isinstance(part, h11.Response):
                    self._run_id = dict(part.headers).get(b"run-id", b"").decode()
                elif isinstance(part, h11.Data):
                    *lines, unfinished = (unfinished + part.data).split(b"\n")
                    found = [line[6:] for line in lines if line.startswith(b"data: {")]
                    yield from ((at, json.loads(each)) for each in found)
                else:
                    return


def _token_in(event: Json) -> str | None:
    if event.get("type") in ("text-delta", "TEXT_MESSAGE_CONTENT"):
        return str(event["delta"])
    return None if "status" in event else event.get("text")  # A result has the whole text.
