"""Other ways to reach a model. A wire stands wherever a client does."""

import importlib as _importlib
import typing as _typing

# A wire is loaded when it is first used.
_HOMES = {"Chat": "._wires.chat.wire", "WebSocket": "._wires.websocket.wire"}

if _typing.TYPE_CHECKING:
    from ._wires.chat.wire import Chat
    from ._wires.websocket.wire import WebSocket
else:  # out of a type checker's sight, or it would accept any name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(_HOMES[name], __package__), name)

    def __dir__():
        return sorted({*globals(), *_HOMES})


__all__ = ["Chat", "WebSocket"]
