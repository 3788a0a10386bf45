"""Check the application's callbacks when they are given, rather than when they fail."""

import inspect
import sys
from functools import partial
from types import FunctionType
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # By default this would evaluate annotations, and fail at a name that only type checkers see.
    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature_of = inspect.signature


def require_callback(role: str, callback: Any, *parameters: str) -> None:
    """Refuse at once a callback that could only fail later, where failures are just logged."""
    if type(callback) is FunctionType:  # the usual case, without the cost of a signature
        code = callback.__code__
        if code.co_argcount == len(parameters) and not code.co_kwonlyargcount:
            return
    try:
        if callback is not None:
            signature_of(callback, follow_wrapped=False).bind(*parameters)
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
