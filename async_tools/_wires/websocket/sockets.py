"""One WebSocket and its lanes. It never waits for a run, so no run holds up another.

The API has no event that cancels a response. A lane whose response is no longer wanted waits for
it to end, and the socket is closed as soon as that harms nobody. A socket that is retired takes no
more requests, and closes when the responses that runs are waiting for have ended.
"""

import asyncio
from collections.abc import Callable

from openai.resources.responses.responses import AsyncResponsesConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from ..._types.json import Json, loads
from ..failures import TooLarge
from .dial import Handshake
from .lanes import Lane, Unattributed

MAX_LANES = 16
"""The responses that the API runs at once on a connection. It makes any others wait."""
MAX_NAMES = 32
"""The lane names that a connection accepts in its life."""


class LanesIgnored(ConnectionError):
    """The server does not say which lane an event is for."""


class Socket:
    """Runs may take its lanes while it is still opening. The pool sets `task` and `connection`."""

    task: asyncio.Task[None]
    connection: AsyncResponsesConnection

    def __init__(
        self,
        handshake: Handshake,
        lanes: int,
        on_close: Callable[["Socket", Exception | None], None],
    ) -> None:
        self.handshake = handshake
        self.created_at = asyncio.get_running_loop().time()
        self.dialled = asyncio.Event()
        """It has opened, or it never will."""
        self.runs = 0
        """How many runs have taken a lane of it."""
        self.is_reserved = False
        """No other run may join until the present request has been answered."""
        self.has_served = self.is_retired = self.is_closed = False
        self._on_close = on_close
        names: list[str | None] = [str(n) for n in range(MAX_NAMES)] if lanes > 1 else [None]
        self._spare_names = names[lanes:]
        self._free = [Lane(name) for name in names[:lanes]]
        self._lanes = {lane.name: lane for lane in self._free}

    def has_free_lane(self) -> bool:
        return bool(self._free) and not (self.is_retired or self.is_reserved)

    def is_idle(self) -> bool:
        return not any(lane.is_held for lane in self._lanes.values())

    def take(self) -> Lane:
        lane = self._free.pop()
        lane.hold()
        self.runs += 1
        return lane

    def release(self, lane: Lane) -> None:
        lane.release()
        self._review(lane)

    async def send(self, lane: Lane, frame: bytes) -> None:
        """Send a JSON object on a lane. If that fails, the lane hears of it as the others do."""
        text = frame.decode()  # bytes would be sent as a binary frame
        if lane.name is not None:
            text = f'{{"stream_id":"{lane.name}",{text[1:]}'
        try:
            await self.connection.send_raw(text)
        except Exception as error:
            self.close(error)

    def on_message(self, frame: bytes) -> None:
        """Hand a frame to its lane. One that cannot be handled fails the socket."""
        try:
            if not self.is_closed:
                self._route(frame)
        except Exception as error:
            self.close(error)

    def retire(self) -> None:
        self.is_retired = True
        if not any(lane.is_held and lane.is_answering for lane in self._lanes.values()):
            self.close()

    def close(self, cause: Exception | None = None) -> None:
        """Fail the requests that are under way, and have the socket's task close the connection."""
        if self.is_closed:
            return
        self.is_closed = self.is_retired = True
        answering = self._answering()
        if len(answering) == 1 and _was_response_too_big(cause):
            cause = TooLarge(answering[0].max_bytes)
        for lane in answering:
            lane.distrust(cause or ConnectionError("the socket was closed"))
        self.dialled.set()
        self._on_close(self, cause)
        if self.task is not asyncio.current_task():
            self.task.cancel()

    def _route(self, frame: bytes) -> None:
        try:
            event = loads(frame)
        except ValueError:
            if frame.lstrip().startswith(b"{"):
                raise  # a garbled event may have been anyone's
            return  # text such as a proxy's `keep-alive`
        if not isinstance(event, dict):
            return
        is_named = None not in self._lanes
        name = event.get("stream_id") if is_named else None
        lane = self._lanes.get(name)
        if lane and lane.is_answering and lane.is_trusted:
            lane.deliver(event, len(frame))
            if not (lane.is_answering and lane.is_trusted):
                self._review(lane)
        elif is_named and name is None:
            self._take_without_lane(event, len(frame))
        if event.get("type") == "error" and is_about_the_socket(event):
            self.retire()

    def _answering(self) -> list[Lane]:
        return [lane for lane in self._lanes.values() if lane.is_answering]

    def _review(self, lane: Lane) -> None:
        """Decide what becomes of a lane, and of the socket, after its run or its response ended."""
        self.has_served, self.is_reserved = self.has_served or lane.has_begun, False
        if self.is_retired or (lane.is_answering and not lane.is_trusted):
            self.retire()  # that response may never end
        elif not lane.is_held:
            if not lane.is_answering:
                self._free_or_replace(lane)
            if self._answering() and self.is_idle():
                self.close()  # nobody wants what the model is still writing

    def _free_or_replace(self, lane: Lane) -> None:
        if lane.can_be_passed_on():
            self._free.append(lane)
        elif self._spare_names:
            del self._lanes[lane.name]  # what still comes under this name is dropped
            fresh = Lane(self._spare_names.pop())
            self._lanes[fresh.name] = fresh
            self._free.append(fresh)
        else:
            self.retire()

    def _take_without_lane(self, event: Json, size: int) -> None:
        kind = str(event.get("type"))
        if kind.startswith("response."):
            raise LanesIgnored("the server does not say which lane an event is for")
        if kind != "error":
            return
        # The error most likely refuses a request whose response has not begun, if there is one.
        suspects = [lane for lane in self._answering() if not lane.has_begun]
        if not (suspects or is_about_the_socket(event)):
            suspects = self._answering()
        for lane in suspects:
            if self.runs == 1 or is_about_the_socket(event):
                lane.deliver(event, size)
            else:  # it may quote another run's request
                lane.distrust(Unattributed("the server did not say which request an error is for"))
        self.retire()


def error_of(event: Json) -> Json:
    """The fields of an error event, which OpenAI nests and the Codex back end does not."""
    error = event.get("error")
    return error if isinstance(error, dict) else event


def is_about_the_socket(event: Json) -> bool:
    return str(error_of(event).get("code")).startswith("websocket_")


def was_request_too_big(error: Exception) -> bool:
    """Whether the server closed the connection over the size of a frame."""
    if not isinstance(error, ConnectionClosed) or not error.rcvd or error.rcvd_then_sent is False:
        return False
    return error.rcvd.code == CloseCode.MESSAGE_TOO_BIG


def _was_response_too_big(error: Exception | None) -> bool:
    """Whether our end closed the connection over the size of a frame."""
    if not isinstance(error, ConnectionClosed) or not error.sent or error.rcvd_then_sent:
        return False
    return error.sent.code == CloseCode.MESSAGE_TOO_BIG
