"""A tool's declaration: checked when it is made, and carried by its function."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, Literal

from .._base.callbacks import require_callback
from .._base.context import Context
from .._base.json import Json
from .._base.limits import Limits, require_positive
from .._base.outcomes import Outcome
from .layers import Layers
from .loose import loose_schema
from .schema_validator import SchemaValidator
from .signature import Signature, is_async
from .strict import NotStrict, strict_schema
from .validators import TypeValidator, Validator

Kind = Literal["read", "batch", "write"]
Check = Callable[[Context[Any], Json], object]
Remote = Callable[["Tool", Context[Any], list[Json], Limits], Awaitable[list[Outcome]]]

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ATTRIBUTE = "_async_tool"


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Tool:
    kind: Kind
    name: str
    schema: Json
    validator: Validator
    function: Callable[..., Any]
    is_async: bool
    context_parameter: str | None
    needs_instance: bool
    timeout: float | None = None
    max_concurrency: int | None = None
    authorize: Check | None = None
    final: bool = False
    max_output_bytes: int | None = None
    truncate: bool = False
    max_batch: int | None = None
    approval: bool | Check = True
    key: str | None = None
    idempotent: bool = False
    pause: bool = True
    agent: Any = None
    """A sub-agent's own tools and limits."""
    remote: Remote | None = None
    """Runs the calls elsewhere, in place of `function`. It gets the arguments as they were sent."""


def declare(
    kind: Kind,
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Json | None = None,
    strict: bool = True,
    **options: Any,
) -> Tool:
    if not callable(function):
        raise TypeError(f"a tool is a function, not {function!r}; give options as keywords")
    if name is None:
        named = function.func if isinstance(function, partial) else function
        name = getattr(function, "__name__", getattr(named, "__name__", repr(function)))
    try:
        _check_function(name, function)
        signature = Signature(function)
        validator = _validator(signature, parameters, strict=strict, batch=kind == "batch")
        if kind == "batch" and not validator.names:
            raise TypeError("a batch tool needs a parameter to count its calls by; use read_tool")
        _check_options(options, validator)
        schema = {
            "type": "function",
            "name": name,
            "description": signature.description if description is None else description,
            "parameters": (strict_schema if strict else loose_schema)(validator.schema),
            "strict": bool(strict),  # always: servers turn it on when it is left out
        }
    except NotStrict as error:
        fix = "give it a precise type (a model, a list, a Literal), or pass strict=False"
        raise TypeError(
            f"tool {name!r}: {error}, which strict mode cannot express; {fix}"
        ) from None
    except (TypeError, ValueError) as error:
        kind_of_error = TypeError if isinstance(error, TypeError) else ValueError
        raise kind_of_error(f"tool {name!r}: {error}") from None
    return Tool(
        kind=kind,
        name=name,
        schema=schema,
        validator=validator,
        function=function,
        is_async=is_async(function),
        context_parameter=signature.context,
        needs_instance=signature.needs_instance,
        **options,
    )


def _check_function(name: str, function: Callable[..., Any]) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError("a name has 1 to 64 letters, digits, '_' or '-'; pass name=...")
    ways = (function, type(function).__call__)
    if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in ways):
        raise TypeError("a tool returns its result; collect what it yields into a list")


def _validator(
    signature: Signature, schema: Json | None, *, strict: bool, batch: bool
) -> Validator:
    if schema is None:
        return TypeValidator(signature.fields(batch=batch))
    validator = SchemaValidator(schema, strict=strict, signature=signature)
    signature.check_takes(validator.names)
    validator.always_pass(validator.names if batch else signature.without_default())
    return validator


def _check_options(options: Json, validator: Validator) -> None:
    for option in ("timeout", "max_concurrency", "max_batch", "max_output_bytes"):
        if options.get(option) is not None:
            require_positive(option, options[option], whole=option != "timeout")
    require_callback("authorize", options.get("authorize"), "ctx", "arguments")
    approval = options.get("approval", True)
    if not (isinstance(approval, bool) or callable(approval)):
        raise TypeError("approval must be True, False or a function of (ctx, arguments)")
    if callable(approval):
        require_callback("approval", approval, "ctx", "arguments")
    for option in ("idempotent", "final", "truncate", "pause"):
        if not isinstance(options.get(option, False), bool):
            raise TypeError(f"{option} must be True or False")
    if (key := options.get("key")) is not None and key not in validator.names:
        raise ValueError(f"key {key!r} is not an argument; choose from {list(validator.names)}")


def as_function(tool: Tool) -> Callable[..., Any]:
    """A stand-in that carries the declaration, so that one function can be many tools."""

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await tool.function(*args, **kwargs)

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return tool.function(*args, **kwargs)

    function = wraps(tool.function)(call_async if tool.is_async else call_sync)
    setattr(function, _ATTRIBUTE, tool)
    return function


def tool_of(function: Callable[..., Any]) -> Tool:
    """The declaration, set to call `function` itself: it may be bound, or decorated again."""
    tool = getattr(function, _ATTRIBUTE, None)
    if not isinstance(tool, Tool):
        name = getattr(function, "__name__", function)
        raise TypeError(f"{name!r} is not a tool; use read_tool, batch_tool or write_tool on it")
    if tool.needs_instance and not inspect.ismethod(function):
        raise TypeError(f"tool {tool.name!r} is a method; take it from an instance")
    for fixed in Layers(function).fixed().intersection(tool.validator.names):
        raise TypeError(
            f"tool {tool.name!r} offers {fixed!r}, which is now fixed; declare it again"
        )
    return replace(tool, function=function, is_async=is_async(function), needs_instance=False)
