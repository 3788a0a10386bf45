"""Runs that mix every kind of call and outcome, and what must hold however they are interrupted."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import anyio

import async_tools as at
from async_tools._types.calls import is_included
from async_tools.testing import broken, call, custom_call, error, reasoning
from tests.journal.talk import records_of_news

WAITING = ("awaiting_approval", "answer_later")


class World:
    """Each write has a name, which says what becomes of it."""

    def __init__(self, stage, journal, limits=None):
        self.stage, self.journal, self.limits = stage, journal, limits
        self.began, self.permitted = Counter(), set()
        self.amounts, self.tickets = {}, {}
        self.is_a_chat = False

        async def read(ctx: at.Context, name: str):
            ctx.emit(name)
            ctx.state[name] = True
            await anyio.sleep(0)
            return 1 / ("crash" not in name)

        async def batch(name: list[str]):
            await anyio.sleep(0)
            return name

        async def scout(ctx: at.Context, name: str):
            for tool in ("batch", "shared", "tally"):
                ctx.prefetch(tool, name=name)
            await anyio.sleep(0)
            return name

        async def tally(name: str):
            """How many writes have begun, which a stale prefetch would get wrong."""
            count = self.began.total()
            await anyio.sleep(0)
            return count

        async def write(name: str, amount: int = 1):
            self.began[name] += 1
            self.amounts[name] = amount
            await anyio.sleep(0)
            if "crash" in name:
                raise ConnectionError
            return at.ToolError("no") if "fail" in name else name

        def sync_write(name: str):
            self.began[name] += 1

        def ask(name: str) -> str: ...

        async def job(ctx: at.Context, name: str, amount: int = 1) -> at.Later[str]:
            if "fail" not in name:
                self.tickets[name] = ctx.ticket
            if "early" in name and "fail" not in name and self.journal:
                await self.driven.answer(ctx.ticket, name)
            said = await write(name, amount)
            return said if "fail" in name else at.Later(pause="aside" not in name)

        self.rules = rules = {
            "authorize": lambda ctx, arguments: "forbid" not in arguments["name"],
            "approval": lambda ctx, arguments: "free" not in arguments["name"],
        }
        self.tools = [
            at.read_tool(read, max_concurrency=2),
            at.batch_tool(batch),
            at.write_tool(write, **rules),
            at.write_tool(sync_write, **rules),
            at.write_tool(sync_write, name="custom", format="text", **rules),
            at.write_tool(write, name="keyed", key="name", **rules),
            at.write_tool(write, name="late", pause=False, **rules),
            at.write_tool(write, name="last", final=True, **rules),
            at.read_tool(scout),
            at.read_tool(tally, shared=True),
            at.batch_tool(batch, name="shared", shared=lambda ctx: ctx.user, max_concurrency=1),
            at.client_tool(ask, authorize=rules["authorize"]),
            at.write_tool(job, **rules),
            at.write_tool(job, name="late_job", pause=False, **rules),
        ]

    def decide(self, request):
        name = request.arguments["name"]
        if request.kind in ("client", "later"):
            return at.Answer(name)
        if "deny" in name:
            return "not today"
        self.permitted.add(name)
        return at.Edit({"amount": 2}) if "edit" in name else True

    def runner(self, script, tools=(), **options):
        options = {"journal": self.journal, "limits": self.limits, **options}
        return self.stage.runner([*self.tools, *tools], script, **options)

    def agent(self, name, script, tools=None):
        inner = self.stage.runner(tools or self.tools, script)
        return inner.as_tool(name=name, description="Helps.")

    async def drive(self, runner, run_id, *, live=False, listen=None):
        """What a client does, and does again after an interruption."""
        options = {"user": "ada", "on_event": listen}
        approve = (lambda ctx, request: self.decide(request)) if live else None
        answer = (lambda ctx, call: call.arguments["name"]) if live else None
        self.driven, chat = runner, run_id if self.is_a_chat and self.journal else None
        result = await runner.run(
            run_id, run_id=run_id, chat=chat, approve=approve, answer=answer, **options
        )
        while result.pending:
            decisions = {each.id: self.decide(each) for each in result.pending}
            result = await runner.resume(run_id, decisions, **options)
        for name, ticket in self.tickets.items() if self.journal else ():
            # Only a job that crashed, or whose run was cancelled, has had no answer by now.
            is_first = await self.journal.pending(ticket)
            result = await runner.answer(ticket, name if is_first else "second", on_event=listen)
        return result

    async def check_next_turn(self, result):
        """The chat goes on from this run, and its model has heard once of each call that waited."""
        if not result.chat:
            return
        runner = self.stage.runner([], ["ok"], journal=self.journal)
        following = await runner.run("next", user="ada", chat=result.chat)
        assert following.items[: len(result.items)] == result.items
        assert following.state == result.state
        heard = [(each["call_id"], each["status"]) for each in records_of_news(following.items)]
        assert len(set(heard)) == len(heard), "the model was told twice"
        for item in result.items:
            if any(f'"{each}"' in str(item.get("output")) for each in WAITING):
                [status] = [c.status for c in result.calls if c.call_id == item["call_id"]]
                assert dict(heard)[item["call_id"]] == status, "the model was not told"

    def check(self, result):
        paired = [item for item in result.items if "call_id" in item]
        calls = [item["call_id"] for item in paired if item["type"].endswith("_call")]
        outputs = [item["call_id"] for item in paired if item["type"].endswith("_output")]
        assert calls == outputs, "one output a call"
        included = [
            (c.round, c.name, c.arguments["name"]) for c in result.calls if is_included(c.call_id)
        ]
        assert len(set(included)) == len(included), "a read was included twice"
        assert len(included) == sum(map(is_included, calls))
        for each in result.calls:
            if each.name == "tally" and each.status == "ok" and "last" in each.arguments["name"]:
                assert json.loads(each.output)["data"] == self.began.total(), "a stale read"
            if each.name in ("ask", "job", "late_job") and each.status == "ok":
                name = each.arguments["name"]
                is_withheld = any(hook in name for hook in ("skip", "raise", "abandon"))
                assert json.loads(each.output)["data"] == (None if is_withheld else name), each
            elif self.journal and each.arguments.get("name") in self.tickets:
                raise AssertionError(f"a job's answer was lost: {each}")
        assert not any(ticket in str(result.items) for ticket in self.tickets.values())
        for name, times in self.began.items():
            assert times == 1, f"{name} ran twice"
            assert name in self.permitted or "free" in name, f"{name} ran without a yes"
            assert "forbid" not in name
            assert self.amounts.get(name, 1) == (2 if "edit" in name else 1)
        for each in result.calls:
            if each.kind == "write" and "name" in each.arguments:
                may_have_run = each.status in ("ok", "tool_error", "outcome_unknown")
                assert may_have_run == bool(self.began[each.arguments["name"]]), each


def calls(text):
    return [call(tool, name=name) for tool, name in (each.split(":") for each in text.split())]


def refusals(world):
    """Nothing but refusals follows each read, so a round can seem finished when it is not."""
    first = [*calls("read:a"), call("write", name="bad", amount="?")]
    return world.runner([first, calls("batch:b write:forbid no.such:tool"), "done"])


def writes(world):
    first = calls("read:crash batch:a batch:b keyed:one keyed:fail write:deny read:c")
    second = [*calls("sync_write:free write:crash"), custom_call("custom", "text")]
    return world.runner([first, second, "done"])


def hooks(world):
    async def before(ctx, round):
        await anyio.sleep(0)
        round.tools.remove("keyed")
        round.trim(max_bytes=99_999)

    async def around(ctx, call, proceed):
        name = call.arguments["name"]
        await anyio.sleep(0)
        if "skip" in name:
            return None
        if "hang" in name:
            with anyio.CancelScope() as scope:
                asyncio.get_running_loop().call_soon(scope.cancel)  # while the write is recorded
                await proceed()
                await anyio.sleep_forever()
            return None
        value = await proceed()
        if "repeat" in name:
            with suppress(RuntimeError):
                value = await proceed()
        return 1 / 0 if "raise" in name else value

    reads = "read:repeat batch:skip batch:raise keyed:unoffered"
    first = calls(f"{reads} write:free-repeat write:free-skip write:raise write:free-hang")
    return world.runner([first, "done"], before_round=before, around_call=around)


def breaks(world):
    def spare(turn):
        return [calls("write:free"), calls("read:b last:end")][turn.round - 1]

    spoiled = [reasoning("hm"), *calls("read:a write:free-spoiled")]
    script = [calls("write:free"), lambda turn: [*spoiled, [error(), broken()][turn.attempt % 2]]]
    return world.runner(script, retries=1, fallback=[world.stage.model(spare)])


def agents(world):
    deepest = world.agent("deepest", [calls("write:deep"), "done"])
    script = [[*calls("write:free"), call("deepest", input="deepest")], "done"]
    helpers = [
        world.agent("reader", [calls("read:a"), "read"], world.tools[:2]),
        world.agent("writer", script, [*world.tools, deepest]),
    ]
    script = [[call("reader", input="read"), call("writer", input="write")], "done"]
    return world.runner(script, helpers)


def decisions(world):
    return world.runner([calls("late:edit-late write:edit"), calls("late:deny late:two"), "done"])


def ahead(world):
    """Reads are included, prefetched and shared, around a pause and a sub-agent's write."""

    async def before(ctx, round):
        ctx.prefetch("shared", name=f"round {round.number}")
        if round.number < 3:
            await round.include(("scout", {"name": "a"}), ("shared", {"name": "b"}))

    inner = [calls("scout:last"), calls("shared:last write:free-inner"), "done"]
    first = calls("batch:a shared:a scout:last write:one")
    second = [*calls("scout:last-too"), call("writer", input="write")]
    script = [first, second, calls("tally:last tally:last-too"), "done"]
    return world.runner(script, [world.agent("writer", inner)], before_round=before)


def answers(world):
    """Questions and jobs, in a chat and its sub-agent."""
    world.is_a_chat = True
    clerk = world.agent("clerk", [calls("job:free-aside-inner ask:inner"), "done"])
    first = calls("ask:a job:edit job:free-early job:free-crash")
    return world.runner([first, [call("clerk", input="ask")], "done"], [clerk])


SCENES = {
    refusals: "",
    writes: "one fail free crash text",
    hooks: "free-repeat raise free-hang",
    breaks: "free end",
    agents: "free deep",
    decisions: "edit-late edit two",
    ahead: "one free-inner",
    answers: "edit free-early free-crash free-aside-inner",
}
"""Each with the writes that begin in it."""
