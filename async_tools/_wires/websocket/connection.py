"""A connection that hands each message to a function: our only use of `websockets`' internals.

The public way to read is `recv`, which queues a message and wakes a task for it. Nearly every
message is one token, and that turn of the event loop costs more than reading the token does.

`websockets` lets a subclass manage the connection, but does not document the method that we
replace. We rely on `process_event` being given each frame in order, once the protocol has checked
it. tests/wires/test_connection.py fails if that changes.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from websockets.asyncio.client import ClientConnection
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Event

_MESSAGES_A_TURN = 4096

OnMessage = Callable[[bytes], None]
"""It is called by the event loop, in no task, and must not raise."""


class Connection(ClientConnection):
    """Its `recv` gives no message, and only raises when the connection has closed."""

    def __init__(self, on_message: OnMessage, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._on_message = on_message
        self._fragments = bytearray()  # The protocol keeps a whole message within `max_size`.
        self._count = 0

    def process_event(self, event: Event) -> None:
        if not (isinstance(event, Frame) and event.opcode in DATA_OPCODES):
            super().process_event(event)
            return
        self._fragments += event.data
        if event.fin:
            message = bytes(self._fragments)
            self._fragments.clear()
            self._on_message(message)
            self._count += 1
            if not self._count % _MESSAGES_A_TURN:
                self._let_others_run()

    def _let_others_run(self) -> None:
        """uvloop would read megabytes of a backlog in one turn, while every other run waited."""

        def resume() -> None:
            if not self.transport.is_closing():
                self.transport.resume_reading()

        if not self.transport.is_closing():
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(resume)
