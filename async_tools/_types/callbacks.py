"""Check the application's callbacks when they are given, rather than when they fail."""

import inspect
from types import FunctionType
from typing import Any


def require_callback(role: str, callback: Any, *parameters: str) -> None:
    """Refuse at once a callback that could only fail later, where failures are just logged."""
    if type(callback) is FunctionType:  # the usual case, without the cost of a signature
        code = callback.__code__
        if code.co_argcount == len(parameters) and not code.co_kwonlyargcount:
            return
    try:
        if callback is not None:
            inspect.signature(callback, follow_wrapped=False).bind(*parameters)
    except ValueError:
        pass  # some built-in functions have no signature
    except TypeError:
        raise TypeError(f"{role} must be a function of ({', '.join(parameters)})") from None


def hook_list(role: str, given: Any, *parameters: str) -> list[Any]:
    """One function, a list of them, or None."""
    hooks = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for hook in hooks:
        require_callback(role, False if hook is None else hook, *parameters)
    return hooks
