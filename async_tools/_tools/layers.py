"""Sees through what wraps a function: decorators, partials, methods and callable objects.

Every parameter that is left open is offered to the model, so this is a matter of safety.
`inspect.signature` shows a partial's keywords as mere defaults, and would let the model override
the `tenant` of `partial(search, tenant="a")`. We therefore walk from the callable that was given
down to the function at its heart, and note what each layer on the way has bound.
"""

import inspect
import sys
from functools import partial
from inspect import Parameter
from types import MethodWrapperType
from typing import Any

from .._types.callbacks import signature_of

_MAX_LAYERS = 100
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Layers:
    """A callable and all that it wraps, from the outside in. `origin` is the innermost."""

    def __init__(self, function: Any) -> None:
        self._layers: list[Any] = []
        while function is not None:
            self._layers.append(function)
            if len(self._layers) > _MAX_LAYERS:
                raise TypeError("the function wraps itself")
            function = _inner(function)
        self.origin = self._layers[-1]

    def fixed(self) -> set[str]:
        """The keywords that the application has set, and that the model therefore must not."""
        partials = (each for each in self._layers if isinstance(each, partial))
        return {name for each in partials for name in each.keywords}

    def parameters(self) -> tuple[list[Parameter], set[str]]:
        """The parameters left once positional arguments are bound, and the names to hide."""
        bound, wrapper_parameters = 0, []
        for layer in self._layers:
            if isinstance(layer, partial):
                bound += len(layer.args)
            elif inspect.ismethod(layer):
                bound += 1
            elif layer is self.origin or getattr(layer, "__signature__", None):
                break
            elif inspect.isfunction(layer):
                own = signature_of(layer, follow_wrapped=False).parameters
                # A decorator with no *args or **kwargs supplies whatever it does not take itself.
                if not any(each.kind in _VARIADIC for each in own.values()):
                    wrapper_parameters.append(own)
        every = list(signature_of(layer).parameters.values())
        taken = [each for each in every if each.kind in _POSITIONAL][:bound]
        hidden = {each.name for each in taken if each.kind != each.POSITIONAL_ONLY}
        for own in wrapper_parameters:
            hidden.update(each.name for each in every if each.name not in own)
        return every[len(taken) :], hidden | self.fixed()

    def return_annotation(self) -> Any:
        return signature_of(self.origin).return_annotation

    def namespaces(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The global and local names that an annotation written as text may use."""
        origin = self.origin
        module = sys.modules.get(getattr(origin, "__module__", ""))
        names = getattr(origin, "__globals__", None) or getattr(module, "__dict__", {})
        owner = origin if inspect.isclass(origin) else None
        if not owner:
            owner = names.get(getattr(origin, "__qualname__", "").partition(".")[0])
        members = vars(owner).items() if inspect.isclass(owner) else ()
        local = {name: each for name, each in members if inspect.isclass(each)}
        local.update((each.__name__, each) for each in getattr(origin, "__type_params__", ()))
        return names, local

    def docstring(self) -> str:
        """The docstring of the outermost layer that has one of its own, and not a copy.

        A callable object has its class's docstring, followed by that of its `__call__`.
        """
        texts = []
        for layer, inner in zip(self._layers, self._layers[1:], strict=False):
            if layer.__doc__ not in (None, inner.__doc__, partial.__doc__):
                texts.append(_written_docstring(layer))
                if hasattr(layer, "__wrapped__") or isinstance(layer, partial):
                    return texts[-1]
        # Only through the bound method can `getdoc` find the docstring of one that it overrides.
        method = self._layers[-2:][0]
        last = inspect.getdoc(method if inspect.ismethod(method) else self.origin)
        if last and last != type.__call__.__doc__:
            texts.append(_written_docstring(self.origin) if inspect.isclass(self.origin) else last)
        return "\n\n".join(filter(None, texts))


def _inner(function: Any) -> Any:
    """The next layer inwards, or None if this is the innermost."""
    if isinstance(function, partial):
        return function.func
    if inspect.ismethod(function):
        return function.__func__
    if inspect.isclass(function):
        return None
    if hasattr(function, "__wrapped__"):
        return function.__wrapped__
    call = function.__call__
    return None if isinstance(call, MethodWrapperType) else call  # A plain function's is built in.


def _written_docstring(owner: Any) -> str:
    """A docstring, unless `dataclass` made it up: that would show the model the defaults."""
    kind = owner if inspect.isclass(owner) else type(owner)
    text = owner.__doc__ or ""
    return "" if text.startswith(f"{kind.__name__}(") else inspect.cleandoc(text)
