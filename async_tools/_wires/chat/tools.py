"""Offer tools of every kind as plain functions, which are all that Chat has.

A namespace is flattened, and a custom tool becomes a function of one string. `ChatTools` remembers
what it changed, so that a call can be given back the form that its tool was declared with.
"""

from collections.abc import Iterable

from ..._types.json import Json

# Chat offers every tool at once and has the model call it directly, so these have nothing to do.
_NOT_NEEDED = ("tool_search", "programmatic_tool_calling")


def cannot(what: str, fix: str = "use the Responses API for it") -> ValueError:
    """The error for a part of a request that Chat has no way to express."""
    return ValueError(f"Chat Completions cannot take {what}: {fix}")


class ChatTools:
    """A request's `tools`, translated."""

    def __init__(self, tools: Iterable[Json]) -> None:
        self.functions: dict[str, Json] = {}
        """Each tool in Chat's form, by its name."""
        self.custom: set[str] = set()
        self.call_fields: dict[str, Json] = {}
        """The fields that a call to a tool needs, to be the item that Responses would send."""
        for tool in tools:
            if tool.get("type") == "namespace":
                for member in tool["tools"]:
                    self._add(member)
                    self.call_fields.setdefault(member["name"], {})["namespace"] = tool["name"]
            elif tool.get("type") not in _NOT_NEEDED:
                self._add(tool)

    def has_parameters(self, name: str) -> bool:
        function = self.functions[name]["function"] if name in self.functions else {}
        schema = function.get("parameters") or {}
        return bool(schema.get("properties") or schema.get("additionalProperties", bool(schema)))

    def _add(self, tool: Json) -> None:
        kind = tool.get("type")
        if kind == "function":
            function = tool.get("function") or _function(tool)
        elif kind == "custom":
            function = _function(_with_one_string(tool))
            self.custom.add(tool["name"])
        else:
            raise cannot(f"the hosted tool {kind!r}")
        name = function["name"]
        if name in self.functions:
            raise cannot(f"two tools named {name!r}", "it has no namespaces, so rename one")
        self.functions[name] = {"type": "function", "function": function}
        if "direct" not in (tool.get("allowed_callers") or ("direct",)):
            # Chat has no programs. This mark lets the model call such a tool directly.
            self.call_fields[name] = {"chat": {}}


def _function(tool: Json) -> Json:
    fields = ("name", "description", "parameters", "strict")
    return {field: tool[field] for field in fields if tool.get(field)}


def _with_one_string(tool: Json) -> Json:
    text: Json = {"type": "string"}
    form = tool.get("format") or {}
    if form.get("type") == "grammar":
        text["description"] = f"Must match this {form['syntax']} grammar:\n{form['definition']}"
    closed = {"required": ["input"], "additionalProperties": False}
    parameters = {"type": "object", "properties": {"input": text}, **closed}
    return {**tool, "parameters": parameters, "strict": True}
