"""A scripted model behind a real `AsyncOpenAI`, for tests and demos that need no key.

Only the model is pretended. The SDK, the bytes and, if the model is served, the sockets are real,
so a test takes the same path as production. A request goes this way:

1. It arrives over HTTP (`_http.py`) or a WebSocket (`_socket.py`).
2. `_server.py` refuses it if the real API would (`_rules.py`), and finds the conversation so far.
3. `_script.py` reads from that which round it is, and asks the script for a reply, which is made of
   the steps in `_steps.py`.
4. The reply goes back whole, or as the events of a stream (`_events.py`).

Chat Completions is translated on the way in and out (`_chat_request.py`, `_chat_response.py`), so
one script serves every wire.
"""

from ._model import ScriptedModel
from ._script import Turn
from ._steps import broken, call, commentary, custom_call, error, reasoning, usage

__all__ = [
    "ScriptedModel",
    "Turn",
    "broken",
    "call",
    "commentary",
    "custom_call",
    "error",
    "reasoning",
    "usage",
]
