"""A scripted model behind a real `AsyncOpenAI`, for tests and demos that need no key."""

from ._model import ScriptedModel
from ._script import Turn, call

__all__ = ["ScriptedModel", "Turn", "call"]
