"""The API's kinds of tool beyond a plain function.

- A deferred tool is hidden from the model until a tool search finds it.
- A tool in a namespace is sent inside a group, and its calls name that group.
- A custom tool takes free text, perhaps held to a grammar, in place of JSON arguments.
- A tool with `callers` may be called by a program that the model wrote, or only by one.

We keep each tool's schema as one flat dict, whatever its kind, so the rest of the library treats
them all alike. `request_tools` builds the nested form that the API takes.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from .._types.json import Json
from .patterns import matcher
from .schemas import resolve
from .validators import TypeValidator

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_CALLERS = ("direct", "programmatic")


def require_name(name: object, fix: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"a name has 1 to 64 letters, digits, '_' or '-'; {fix}")


def marks(deferred: object, namespace: Any, callers: Any) -> Json:
    """The fields that these options add to a tool's schema."""
    if not isinstance(deferred, bool):
        raise TypeError("deferred must be True or False")
    fields: Json = {"defer_loading": True} if deferred else {}
    if namespace is not None:
        match (namespace, "") if isinstance(namespace, str) else namespace:
            case (name, str(description)):
                require_name(name, f"namespace {name!r} does not")
                fields["namespace"] = {"name": name, "description": description}
            case _:
                raise TypeError("namespace is a name, or a pair of a name and a description")
    if callers is not None:
        is_list = isinstance(callers, list | tuple | set | frozenset)
        if not (is_list and callers and all(each in _CALLERS for each in callers)):
            raise ValueError(f"callers is a list of 'direct', 'programmatic' or both: {callers!r}")
        fields["allowed_callers"] = [each for each in _CALLERS if each in callers]
    return fields


def custom_format(format: object) -> Json:
    """A custom tool's `format` option, checked and spelt as the API takes it."""
    match dict(format) if isinstance(format, Mapping) else format:
        case "text" | {"type": "text"}:
            return {"type": "text"}
        case {"syntax": "lark" | "regex" as syntax, "definition": str(definition), **rest} if (
            definition.strip() and rest in ({}, {"type": "grammar"})
        ):
            if syntax == "regex" and not (matcher(definition) and matcher(_anchored(definition))):
                raise ValueError(f"format has the regex {definition!r}, which cannot be compiled")
            return {"type": "grammar", "syntax": syntax, "definition": definition}
    raise ValueError(
        'format is "text", or {"type": "grammar", "syntax": "lark" or "regex", "definition": ...}'
    )


def text_validator(fields: dict[str, Any], format: Json) -> TypeValidator:
    """The validator of a custom tool, whose input becomes its one argument."""
    matches = matcher(_anchored(format["definition"])) if format.get("syntax") == "regex" else None

    # Not every server holds the model to the grammar, so a regex is checked here too.
    def check(text: object) -> object:
        if matches and isinstance(text, str) and not matches(text):
            raise ValueError(f"the text must match {format['definition']}")
        return text

    validator = TypeValidator({n: Annotated[t, BeforeValidator(check)] for n, t in fields.items()})
    shown = validator.schema["properties"].values()
    targets = [resolve(validator.schema, one["$ref"]) if "$ref" in one else one for one in shown]
    if [each.get("type") for each in targets] != ["string"]:
        raise TypeError("a tool with a format takes exactly one parameter, a str")
    return validator


def _anchored(pattern: str) -> str:
    return f"^(?:{pattern})$"


def is_addressed(schema: Json, call: Json) -> bool:
    """Whether the call's namespace, if it names one, is this tool's."""
    given = call.get("namespace")
    if not given:
        return True
    # A deferred tool with no namespace arrives in one of its own name.
    return bool(given == (schema["namespace"]["name"] if "namespace" in schema else schema["name"]))


def may_call(schema: Json, call: Json) -> bool:
    """Whether the tool allows this call's caller: the model itself, or a program of the model's."""
    allowed = schema.get("allowed_callers")
    if allowed is None or "chat" in call:  # Chat has no programs, so every call there is allowed.
        return True
    caller = call.get("caller") or {"type": "direct"}
    is_direct = isinstance(caller, dict) and caller.get("type") == "direct"
    return ("direct" if is_direct else "programmatic") in allowed


def request_tools(schemas: Iterable[Json], hosted: Iterable[Json] = ()) -> list[Json]:
    """A request's `tools`: ours grouped by namespace, `hosted`, and any hosted tool ours need."""
    tools: list[Json] = []
    groups: dict[str, Json] = {}
    needed: dict[str, None] = {}  # A set that keeps its order.
    for schema in schemas:
        if "defer_loading" in schema:
            needed["tool_search"] = None
        if "programmatic" in schema.get("allowed_callers", ()):
            needed["programmatic_tool_calling"] = None
        namespace = schema.get("namespace")
        if namespace is None:
            tools.append(schema)
            continue
        group = groups.get(namespace["name"])
        if group is None:
            group = groups[namespace["name"]] = {"type": "namespace", **namespace, "tools": []}
            tools.append(group)
        group["description"] = group["description"] or namespace["description"]
        group["tools"].append({key: each for key, each in schema.items() if key != "namespace"})
    for name, group in groups.items():
        group["description"] = group["description"] or name  # The API requires one.
    for tool in hosted:
        tools.append(tool)
        needed.pop(tool.get("type", ""), None)
    return tools + [{"type": kind} for kind in needed]
