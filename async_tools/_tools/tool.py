"""A tool's declaration: checked when it is made, and carried by its function."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, Literal

from .._types.callbacks import require_callback
from .._types.context import Context
from .._types.json import Json
from .._types.limits import Limits, require_positive
from .._types.outcomes import Outcome
from .kinds import custom_format, marks, require_name, text_validator
from .layers import Layers
from .loose import loose_schema
from .schema_validator import SchemaValidator
from .signature import Signature, is_async
from .strict import NotStrict, strict_schema
from .validators import TypeValidator, Validator

Kind = Literal["read", "batch", "write", "client"]
Check = Callable[[Context[Any], Json], object]
Scope = Callable[[Context[Any]], object]
Remote = Callable[["Tool", Context[Any], list[Json], Limits], Awaitable[list[Outcome]]]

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
    text_argument: str | None
    """Of a custom tool: the argument that a call's input becomes."""
    timeout: float | None = None
    max_concurrency: int | None = None
    authorize: Check | None = None
    final: bool = False
    max_output_bytes: int | None = None
    truncate: bool = False
    max_batch: int | None = None
    shared: bool | Scope = False
    approval: bool | Check = True
    key: str | None = None
    idempotent: bool = False
    pause: bool = True
    is_agent: bool = False
    answer_validator: Validator | None = None
    """Of a client tool, or a write that is annotated with `Later`. It takes `{"answer": value}`."""
    remote: Remote | None = None
    """Runs the calls elsewhere, in place of `function`. It gets the arguments as they were sent."""

    @property
    def changes_things(self) -> bool:
        """A sub-agent is ordered as a write, but it is its own writes that change things."""
        return self.kind == "write" and not self.is_agent


def declare(
    kind: Kind,
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Json | None = None,
    strict: bool = True,
    format: object = None,
    deferred: object = False,
    namespace: object = None,
    callers: object = None,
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
        describe = _function if format is None else partial(_custom, custom_format(format))
        validator, fields = describe(signature, parameters, strict, batch=kind == "batch")
        if kind == "batch" and not validator.names:
            raise TypeError("a batch tool needs a parameter to count its calls by; use read_tool")
        _check_options(options, validator)
        answer_validator = _answer_validator(kind, signature)
        schema = {
            "type": "function" if format is None else "custom",
            "name": name,
            "description": signature.description if description is None else description,
            **fields,
            **marks(deferred, namespace, callers),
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
        text_argument=None if format is None else next(iter(validator.schema["properties"])),
        answer_validator=answer_validator,
        **options,
    )


def _check_function(name: str, function: Callable[..., Any]) -> None:
    require_name(name, "pass name=...")
    if getattr(getattr(function, _ATTRIBUTE, None), "is_agent", False):
        raise TypeError("a sub-agent is a tool already; steer it with around_call or before_round")
    ways = (function, type(function).__call__)
    if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in ways):
        raise TypeError("a tool returns its result; collect what it yields into a list")


def _function(
    signature: Signature, schema: Json | None, strict: bool, *, batch: bool
) -> tuple[Validator, Json]:
    """The validator of a tool's arguments, and the fields that tell the model of them."""
    validator: Validator
    if schema is None:
        validator = TypeValidator(signature.fields(batch=batch))
    else:
        validator = SchemaValidator(schema, strict=strict, signature=signature)
        signature.check_takes(validator.names)
        validator.always_pass(validator.names if batch else signature.without_default())
    shown = (strict_schema if strict else loose_schema)(validator.schema)
    # Always `strict`: servers turn it on when it is left out.
    return validator, {"parameters": shown, "strict": bool(strict)}


def _custom(
    format: Json, signature: Signature, schema: Json | None, strict: bool, *, batch: bool
) -> tuple[Validator, Json]:
    if schema is not None:
        raise TypeError("a tool with a format takes text, so it has no `parameters`")
    return text_validator(signature.fields(batch=batch), format), {"format": format}


def _answer_validator(kind: Kind, signature: Signature) -> Validator | None:
    if kind == "client":
        return TypeValidator({"answer": signature.returns()})
    later = signature.returns_later()
    if later is not None and kind != "write":
        raise TypeError("only a write can return Later; use write_tool(approval=False)")
    return None if later is None else TypeValidator({"answer": later})


def _check_options(options: Json, validator: Validator) -> None:
    for option in ("timeout", "max_concurrency", "max_batch", "max_output_bytes"):
        if options.get(option) is not None:
            require_positive(option, options[option], whole=option != "timeout")
    require_callback("authorize", options.get("authorize"), "ctx", "arguments")
    shared = options.get("shared", False)
    if not isinstance(shared, bool):
        if not callable(shared) or is_async(shared):
            raise TypeError("shared must be True, False or a plain function of (ctx)")
        require_callback("shared", shared, "ctx")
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
        fix = (
            "its as_tool()"
            if hasattr(function, "as_tool")
            else "read_tool, batch_tool or write_tool on it"
        )
        raise TypeError(f"{name!r} is not a tool; use {fix}")
    if tool.needs_instance and not inspect.ismethod(function):
        raise TypeError(f"tool {tool.name!r} is a method; take it from an instance")
    for fixed in Layers(function).fixed().intersection(tool.validator.names):
        raise TypeError(
            f"tool {tool.name!r} offers {fixed!r}, which is now fixed; declare it again"
        )
    return replace(tool, function=function, is_async=is_async(function), needs_instance=False)
