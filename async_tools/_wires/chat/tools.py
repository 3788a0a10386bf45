"""Tools of every kind, as the plain functions that Chat has."""

from collections.abc import Iterable

from ..._types.json import Json

# Chat offers every tool at once, and has the model call it directly.
_NOT_NEEDED = ("tool_search", "programmatic_tool_calling")


def cannot(what: str, fix: str = "use the Responses API for it") -> ValueError:
    return ValueError(f"Chat Completions cannot take {what}: {fix}")


class ChatTools:
    """A request's `tools`, and what a call to each must be given to be a Responses item."""

    def __init__(self, tools: Iterable[Json]) -> None:
        self.functions: dict[str, Json] = {}
        self.custom: set[str] = set()
        self.marks: dict[str, Json] = {}
        for tool in tools:
            if tool.get("type") == "namespace":
                for member in tool["tools"]:
                    self._add(member)
                    self.marks.setdefault(member["name"], {})["namespace"] = tool["name"]
            elif tool.get("type") not in _NOT_NEEDED:
                self._add(tool)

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
            self.marks[name] = {"chat": {}}  # says why no program made the call


def _function(tool: Json) -> Json:
    function = {"name": tool["name"]}
    for field in ("description", "parameters", "strict"):
        if value := tool.get(field):
            function[field] = value
    return function


def _with_one_string(tool: Json) -> Json:
    text: Json = {"type": "string"}
    if (form := tool.get("format") or {}).get("type") == "grammar":
        text["description"] = f"Must match this {form['syntax']} grammar:\n{form['definition']}"
    closed = {"required": ["input"], "additionalProperties": False}
    parameters = {"type": "object", "properties": {"input": text}, **closed}
    return {**tool, "parameters": parameters, "strict": True}
