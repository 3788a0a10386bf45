"""A real MCP server over stdio. It lists its tools three to a page."""

import os
import signal
import sys

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

LONG = "very_" * 20
READ_ONLY = types.ToolAnnotations(read_only_hint=True)
NUMBER = {"type": "integer"}


def tool(name, schema=None, **fields):
    return types.Tool(name=name, input_schema={"type": "object", **(schema or {})}, **fields)


TOOLS = [
    tool(
        "add",
        {"properties": {"a": NUMBER, "b": NUMBER}, "required": ["a"]},
        description="Add two numbers.",
        annotations=READ_ONLY,
    ),
    tool("files.echo", {"properties": {"from": {}, "user-id": {}, "self": {}, "名": {}}}),
    tool("open", {"additionalProperties": NUMBER}),
    tool("reply", {"additionalProperties": True}),
    tool(LONG + "a"),
    tool(LONG + "b"),
    tool("meet"),
    tool("hang"),
    tool("await_cancellation"),
    tool("die"),
]
ODD_TOOLS = [tool("a.b"), tool("a_b"), tool("broken", {"properties": {"n": {"type": "whole"}}})]
LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}
LOST = {
    "properties": {"gone": {"$ref": "#/$defs/Gone"}, "n": {"$ref": "#/$defs/N"}},
    "$defs": {"N": NUMBER},
}
AWKWARD_TOOLS = [
    tool("plain"),
    tool(
        "letters",
        {"properties": {"name": LETTERS, "file": {"pattern": r"^(?!__)\p{L}+$"}}},
        output_schema={"type": "object", "properties": {"name": LETTERS}},
    ),
    tool("either", {"anyOf": [{"properties": {n: NUMBER}, "required": [n]} for n in "ab"]}),
    tool("keyed", {"patternProperties": {r"^\p{L}$": NUMBER}, "additionalProperties": False}),
    tool("lost", LOST, output_schema={"type": "object", "properties": {"name": {"$ref": "#/x"}}}),
]


async def main(mode):
    listed = {"odd": ODD_TOOLS, "awkward": AWKWARD_TOOLS}.get(mode, TOOLS)
    waiting, met, cancelled = [], anyio.Event(), anyio.Event()

    async def list_tools(ctx, params):
        start = int(params.cursor) if params and params.cursor else 0
        has_more = mode == "endless" or start + 3 < len(listed)
        cursor = str(start + 3) if has_more else "" if mode == "awkward" else None
        return types.ListToolsResult(tools=listed[start : start + 3], next_cursor=cursor)

    async def call_tool(ctx, params):
        value = {"name": params.name, "arguments": params.arguments}
        match params.name:
            case "reply":
                return types.CallToolResult.model_validate(params.arguments)
            case "add":
                value = {"sum": sum(params.arguments.values())}
            case "meet":
                waiting.append(params)
                if len(waiting) == 3:
                    met.set()
                await met.wait()
            case "hang":
                try:
                    await ctx.session.report_progress(0)  # to say that it has begun
                    await anyio.sleep_forever()
                finally:
                    cancelled.set()
            case "await_cancellation":
                await cancelled.wait()
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
        return types.CallToolResult(content=[], structured_content=value)

    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
