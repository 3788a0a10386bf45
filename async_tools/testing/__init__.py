"""A scripted model behind a real `AsyncOpenAI`, for tests and demos that need no key."""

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
