"""One WebSocket and its lanes. Its task never waits for a run, so no run holds up another.

The SDK's sockets are asyncio's, so this is written for asyncio, without anyio's overhead.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from ..._types.json import Json, loads
from ..failures import TooLarge
from .lanes import Lane

if TYPE_CHECKING:
    from openai.resources.responses.responses import AsyncResponsesConnection

MAX_NAMES = 32
"""The lane names that a connection accepts in its life."""


class LanesIgnored(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the server does not say which lane an event is for")


class Unaddressed(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the server sent an error, and did not say which request it is for")


class Socket:
    connection: "AsyncResponsesConnection"
    task: "asyncio.Task[None]"

    def __init__(
        self, lanes: int, free: dict[Lane, None], on_close: Callable[["Socket"], None]
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.settled = asyncio.Event()
        """It has opened, or never will."""
        self.has_served = self.is_retired = self.is_closed = False
        self._free = free
        self._on_close = on_close
        self._spare_names = [str(n) for n in range(MAX_NAMES)] if lanes > 1 else []
        names = [self._spare_names.pop() for _ in range(lanes)] if lanes > 1 else [None]
        self._lanes: dict[object, Lane] = {name: Lane(self, name) for name in names}
        self._is_named = lanes > 1
        free.update(dict.fromkeys(self._lanes.values()))

    async def read(self) -> None:
        """Hand each frame to its lane, until the connection fails."""
        receive, lanes, is_named = self.connection.recv_bytes, self._lanes, self._is_named
        while not self.is_closed:
            frame = await receive()
            if not isinstance(event := loads(frame), dict):
                continue
            name = event.get("stream_id") if is_named else None
            if lane := lanes.get(name):
                lane.deliver(event, len(frame))
            elif name is None:
                self._deliver_unaddressed(event, len(frame))
            if event.get("type") == "error" and is_about_the_socket(event):
                self.retire()

    def review(self, lane: Lane) -> None:
        """A lane's run, or its response, has ended."""
        if not (self.is_retired or lane.is_held or lane.is_answering):
            self._free[lane] = None
        elif self.is_retired:
            self.retire()
        elif not lane.is_held and all(
            each.is_answering and not each.is_held for each in self._lanes.values()
        ):
            self.close()  # nobody wants what it carries

    def rename(self, lane: Lane) -> None:
        """What still comes under the old name is dropped."""
        if self._spare_names:
            del self._lanes[lane.name]
            lane.name = self._spare_names.pop()
            self._lanes[lane.name] = lane
        else:
            self.retire()

    def retire(self) -> None:
        """Take no more requests, and close when no run waits for a response."""
        self._withdraw()
        if not any(lane.is_held and lane.is_answering for lane in self._lanes.values()):
            self.close()

    def close(self, cause: Exception | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._withdraw()
        answering = [lane for lane in self._lanes.values() if lane.is_answering]
        if _is_too_big(cause) and len(answering) == 1:
            cause = TooLarge(answering[0].limit)
        for lane in answering:
            lane.fail(cause or ConnectionError("the socket was closed"))
        self.settled.set()
        self._on_close(self)
        if self.task is not asyncio.current_task():
            self.task.cancel()

    def _withdraw(self) -> None:
        if not self.is_retired:
            self.is_retired = True
            for lane in self._lanes.values():
                self._free.pop(lane, None)

    def _deliver_unaddressed(self, event: Json, size: int) -> None:
        if str(event.get("type")).startswith("response."):
            raise LanesIgnored
        if event.get("type") == "error":
            # Nothing says which request it ends: one that has not begun, if there is one.
            self._withdraw()
            answering = [lane for lane in self._lanes.values() if lane.is_answering]
            waiting = [lane for lane in answering if not lane.begun]
            is_for_all = is_about_the_socket(event)
            suspects = waiting if waiting or is_for_all else answering
            for lane in suspects:
                if is_for_all or len(suspects) == 1:
                    lane.deliver(event, size)
                else:  # it may quote another run's request
                    lane.fail(Unaddressed())
                    lane.is_answering = False
            self.retire()


def error_of(event: Json) -> Json:
    """The Codex backend does not nest an error's fields."""
    error = event.get("error")
    return error if isinstance(error, dict) else event


def is_about_the_socket(event: Json) -> bool:
    return str(error_of(event).get("code")).startswith("websocket_")


def _is_too_big(error: Exception | None) -> bool:
    if not isinstance(error, ConnectionClosed) or error.rcvd_then_sent or not error.sent:
        return False
    return error.sent.code == CloseCode.MESSAGE_TOO_BIG
