"""Replay real chats, with the rules in `rules.py` and without, and measure the wait for reads.

The scripted model makes each recorded call, and checks that it gets the recorded output. A turn is
a run. Writes take no time. The wait of a round is from the end of its response to the end of its
last read.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import anyio

import async_tools as at
from async_tools.testing import ScriptedModel, Turn, call
from benchmarks.ahead.rules import guess
from benchmarks.model import ROOT
from benchmarks.race import frozen_heap
from benchmarks.script import Json

FOLDER = ROOT.parent / "shared" / "chats"
READS = ("get_", "find_", "search_", "list_", "calculate")


def load() -> list[Json]:
    lines = (path.read_text("utf-8").splitlines() for path in sorted(FOLDER.glob("*.jsonl")))
    return [json.loads(line) for each in lines for line in each]


def calls_of(chat: Json) -> list[Json]:
    return [each for turn in chat["turns"] for calls in turn["rounds"] for each in calls]


def key_of(name: str, arguments: Json) -> str:
    return json.dumps([name, arguments], sort_keys=True)


@dataclass
class Totals:
    reads: int = 0
    waited: float = 0
    started: int = 0
    used: int = 0


@dataclass
class Replay:
    """One chat's back end and model."""

    chat: Json
    anywhere: dict[str, str]
    """What any chat got for a call. It answers a guess at a call that this one never made."""
    totals: Totals
    read_seconds: float
    writes: int = 0
    turn: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._outputs: dict[tuple[int, str], str] = {}
        self._response_ended, self._waits = 0.0, dict[int, float]()
        writes = 0
        for each in calls_of(self.chat):
            self._outputs[writes, key_of(each["name"], each["arguments"])] = each["output"]
            writes += not each["name"].startswith(READS)

    async def answer(self, name: str, arguments: Json) -> str:
        key = key_of(name, arguments)
        output = self._outputs.get((self.writes, key), self.anywhere.get(key, "Not recorded."))
        if name.startswith(READS):
            self.totals.reads += 1
            await anyio.sleep(self.read_seconds)
        else:
            self.writes += 1
        return output

    def script(self, turn: Turn) -> Any:
        rounds = self.turn["rounds"]
        expected = [each["output"] for each in rounds[turn.round - 2]] if turn.round > 1 else []
        if [each.get("data") for each in turn.outputs] != expected:
            raise RuntimeError(f"task {self.chat['task']} did not get its recorded outputs")
        if turn.round > len(rounds):
            return self.turn["answer"] or "Goodbye."
        return [call(each["name"], **each["arguments"]) for each in rounds[turn.round - 1]]

    def listen(self, event: object) -> None:
        if isinstance(event, at.events.ResponseEnded):
            self._response_ended = anyio.current_time()
        elif isinstance(event, at.events.CallEnded) and event.name.startswith(READS):
            self._waits[event.round] = anyio.current_time() - self._response_ended

    async def play(self, executor: at.Executor, hook: Any, response_seconds: float) -> None:
        items: list[Json] = []
        model = ScriptedModel(self.script, first_token=response_seconds, delta_size=1000)
        async with model.client() as client:
            runner = at.Runner(client, executor, model="scripted", before_round=hook, stream=False)
            for turn in self.chat["turns"]:
                items.append({"role": "user", "content": turn["user"]})
                self.turn, self._waits = turn, {}
                result: at.Result[Any] = await runner.run(items, deps=self, on_event=self.listen)
                if result.status != "completed":
                    raise RuntimeError(f"task {self.chat['task']} ended as {result.status}")
                items = result.items
                self.totals.waited += sum(self._waits.values())
                self.totals.started += result.prefetches["started"]
                self.totals.used += result.prefetches["used"]


def tool_for(name: str, parameters: set[str]) -> Any:
    async def answer(ctx: at.Context[Replay], **arguments: Any) -> str:
        return await ctx.deps.answer(name, arguments)

    schema = {"type": "object", "properties": {each: {} for each in sorted(parameters)}}
    options: Json = {"name": name, "description": name, "parameters": schema, "strict": False}
    if name.startswith(READS):
        return at.read_tool(answer, **options)
    return at.write_tool(answer, approval=False, **options)


async def replay_all(chats: list[Json], response_seconds: float, read_seconds: float) -> Json:
    recorded = [each for chat in chats for each in calls_of(chat)]
    anywhere = {key_of(each["name"], each["arguments"]): each["output"] for each in recorded}
    parameters: dict[str, set[str]] = {}
    for each in recorded:
        parameters.setdefault(each["name"], set()).update(each["arguments"])
    tools = [tool_for(*each) for each in parameters.items()]
    executor = at.Executor(tools, limits=at.Limits(max_rounds=100))

    found = {"with the rules": Totals(), "without": Totals()}
    # The two replays of a chat run side by side, so that a busy moment delays both alike.
    with frozen_heap():
        async with anyio.create_task_group() as group:
            for chat in chats:
                for totals, hook in zip(found.values(), [guess, None], strict=True):
                    replay = Replay(chat, anywhere, totals, read_seconds)
                    group.start_soon(replay.play, executor, hook, response_seconds)
                    await anyio.sleep(response_seconds * 1.1)  # Few at once, and out of step.
    plain = found["without"]
    return {
        name: {
            "wait for reads, s": each.waited,
            "wait ÷ without": each.waited / plain.waited,
            "reads": each.reads,
            "reads ÷ without": each.reads / plain.reads,
            "prefetches": each.started,
            "used": each.used,
        }
        for name, each in found.items()
    }
