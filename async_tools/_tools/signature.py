"""Reads a tool's parameters and descriptions from its function.

Each parameter is the context, hidden because the application has fixed it, or an argument for the
model to fill in. Annotations are evaluated one at a time, and only when they are needed. So the
return type, the context and the type of its `deps` may all be imported under `TYPE_CHECKING`; only
the type of an argument has to exist at run time.
"""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin, get_type_hints

from pydantic import Field
from pydantic.fields import FieldInfo

from .._types.context import Context
from .._types.waiting import Later
from .layers import Layers

_EMPTY = inspect.Parameter.empty
_ARGUMENTS_SECTION = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):\n(?:\n*[ \t]+.*\n?)+"  # Google
    r"|^Parameters\n-+\n(?:.+\n?|\n(?=[ \t]))+"  # NumPy
    r"|^:(?:param|type) .*\n?(?:[ \t]+.*\n?)*",  # Sphinx
    re.MULTILINE,
)
# The start of an annotation such as `Optional[at.Context[Db]]`. The group is `at.Context`.
_CONTEXT_AS_TEXT = re.compile(
    r"(?:['\"]|None *\| *|(?:\w+\.)*(?:Optional|Union|Annotated)\[)*((?:\w+\.)*Context)(?![\w.])"
)


class Signature:
    """What a function says of itself as a tool.

    Attributes:
        description: Its docstring, without the section on arguments.
        context: The name of the parameter that takes the `Context`, if there is one.
        hidden: The names that the model may never set: the context's, and those that are fixed.
        named: The names of the other parameters.
        takes_any: Whether it also takes `**kwargs`.
        needs_instance: Whether it is a method that was declared in its class, and is not yet bound.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        layers = Layers(function)
        self._namespaces = layers.namespaces()
        self._returns = layers.return_annotation()
        self.description, self._descriptions = _read_docstring(layers.docstring())
        unbound, self.hidden = layers.parameters()
        owner = getattr(layers.origin, "__qualname__", "").rpartition(".")[0]
        is_in_class = bool(owner) and not owner.endswith(">")  # In a function it is "<locals>".
        self.needs_instance = is_in_class and bool(unbound) and unbound[0].name in ("self", "cls")
        unbound = unbound[1:] if self.needs_instance else unbound
        parameters = [each for each in unbound if each.name not in self.hidden]
        contexts = [one.name for one in parameters if self._is_context(one.name, one.annotation)]
        if len(contexts) > 1:
            raise TypeError(f"parameter {contexts[1]!r} is a second Context; keep one")
        self.context = contexts[0] if contexts else None
        self.hidden.update(contexts)
        for each in parameters:
            if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
                fix = "let it take a keyword, or if this is a decorator's, use functools.wraps"
                raise TypeError(f"parameter {each.name!r} is positional; {fix}")
        self._parameters = [each for each in parameters if each.name != self.context]
        self.named = {each.name for each in self._parameters if each.kind != each.VAR_KEYWORD}
        self.takes_any = len(self.named) < len(self._parameters)

    def fields(self, *, batch: bool) -> dict[str, Any]:
        """The type of each argument of one call, annotated with its default and description."""
        return {each.name: self._field(each, batch) for each in self._parameters}

    def without_default(self) -> list[str]:
        named = (each for each in self._parameters if each.name in self.named)
        return [each.name for each in named if each.default is _EMPTY]

    def check_takes(self, names: Collection[str]) -> None:
        """Raise unless the function can be called with the properties of a given schema."""
        for name in self.without_default():
            if name not in names:
                raise TypeError(f"parameter {name!r} is not in `parameters`; add it there")
        for name in names:
            if name not in self.named and not self.takes_any:
                raise TypeError(f"the function has no parameter {name!r}; add it, or **kwargs")

    def returns(self) -> Any:
        """The type of the function's value."""
        try:
            return Any if self._returns is _EMPTY else self._evaluate(self._returns)
        except (NameError, AttributeError) as error:
            fix = "define or import it at the top of the module, and not under TYPE_CHECKING"
            raise TypeError(f"the return type is unknown ({error}); {fix}") from None

    def returns_later(self) -> Any:
        """The `T` of a function that may return `Later[T]`, and otherwise None."""
        try:
            hint = _without_alias(self.returns())
        except Exception:
            if re.search(r"\bLater\b", str(self._returns)):
                raise
            return None  # Any other return type need not exist at run time.
        for each in get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,):
            if (get_origin(each) or each) is Later:
                return get_args(each)[0] if get_args(each) else Any
        return None

    def _field(self, parameter: inspect.Parameter, batch: bool) -> Any:
        name, default = parameter.name, parameter.default
        if parameter.kind == parameter.VAR_KEYWORD:
            raise TypeError(f"parameter **{name} has no schema; name each, or pass `parameters`")
        if name == "ctx" and parameter.annotation is _EMPTY:
            raise TypeError("parameter 'ctx' has no type; for the context, write ctx: Context")
        hint = self._type_of(parameter)
        if batch:
            hint = _element(name, hint, default)
        elif default is not _EMPTY:
            hint = Annotated[hint, default if isinstance(default, FieldInfo) else Field(default)]
        if name in self._descriptions and not FieldInfo.from_annotation(hint).description:
            hint = Annotated[hint, Field(description=self._descriptions[name])]
        return hint

    def _is_context(self, name: str, hint: Any) -> bool:
        """Whether an annotation means the context, though it may name what does not exist."""
        text = hint.__forward_arg__ if isinstance(hint, ForwardRef) else hint
        match = _CONTEXT_AS_TEXT.match(text) if isinstance(text, str) else None
        try:
            if isinstance(text, str):
                hint = self._evaluate(match[1] if match else text)  # The type of `deps` is cut off.
            hint = _without_alias(hint)
        except NameError:
            # The model could never supply a type that does not exist, so nothing is lost by going
            # by the spelling. The parameter's name covers an alias, such as `ctx: ShopContext`.
            return bool(match) or name == "ctx"
        except (AttributeError, TypeError):
            return False  # This is reported later, if the type is needed.
        if get_origin(hint) in (Union, UnionType):
            return any(self._is_context(name, each) for each in get_args(hint))
        if get_origin(hint) is Annotated:
            return self._is_context(name, get_args(hint)[0])
        return (get_origin(hint) or hint) is Context

    def _type_of(self, parameter: inspect.Parameter) -> Any:
        try:
            return Any if parameter.annotation is _EMPTY else self._evaluate(parameter.annotation)
        except (NameError, AttributeError) as error:
            raise TypeError(
                f"parameter {parameter.name!r} has an unknown type ({error}); define or import it "
                "at the top of the module, and not under TYPE_CHECKING"
            ) from None

    def _evaluate(self, annotation: Any) -> Any:
        """Evaluate one annotation alone, so that the others need not be valid at run time."""
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, *self._namespaces, include_extras=True)["value"]


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _without_alias(hint: Any) -> Any:
    """See through `type Name = ...`."""
    while hasattr(hint, "__value__"):
        hint = hint.__value__[get_args(hint)] if get_args(hint) else hint.__value__
    return hint


def _element(name: str, hint: Any, default: Any) -> Any:
    """The type of one call's value, from a batch tool's `list[...]`."""
    hint = _without_alias(hint)
    hint, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    hint = _without_alias(hint)
    if get_origin(hint) not in (list, Sequence) or not get_args(hint):
        raise TypeError(f"parameter {name!r} of a batch tool must be a list[...], one item a call")
    if default is not _EMPTY or any(getattr(note, "metadata", True) for note in notes):
        raise TypeError(
            f"parameter {name!r} has a default or a constraint on the whole batch; put it on "
            "the element, as in list[Annotated[int, Field(default=1, gt=0)]]"
        )
    return Annotated[get_args(hint)[0], *notes] if notes else get_args(hint)[0]


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The tool's description and its arguments', from Google, NumPy or Sphinx style."""
    section = "".join(_ARGUMENTS_SECTION.findall(text))
    if not section:
        return text, {}
    import docstring_parser  # Imported only when needed, to keep start-up quick.

    described = docstring_parser.parse(f"Summary.\n\n{section}").params
    arguments = {each.arg_name: each.description for each in described if each.description}
    rest = re.sub(r"\n{3,}", "\n\n", _ARGUMENTS_SECTION.sub("", text)).strip()
    return rest if arguments else text, arguments
