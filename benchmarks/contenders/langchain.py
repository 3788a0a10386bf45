"""LangChain's `create_agent`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import call_for_json, declaration
from benchmarks.script import MODEL, QUESTION
from benchmarks.tools import Function


def as_tool(function: Function) -> StructuredTool:
    async def invoke(**arguments: Any) -> str:
        return await call_for_json(function, arguments)

    declared = declaration(function)
    return StructuredTool(
        name=declared["name"],
        description=declared["description"],
        args_schema=declared["parameters"],
        coroutine=invoke,
    )


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
    model = ChatOpenAI(
        model=MODEL,
        api_key=SecretStr(setup.client.api_key),
        base_url=str(setup.client.base_url),
        root_async_client=setup.client,
        async_client=setup.client.chat.completions,
        use_responses_api=setup.wire == "http",
        streaming=setup.script.stream,
        stream_chunk_timeout=None,
    )
    agent = create_agent(model, [as_tool(function) for function in setup.tools.functions])

    async def converse() -> str:
        state = await agent.ainvoke({"messages": [{"role": "user", "content": QUESTION}]})
        return str(state["messages"][-1].text)

    yield converse
