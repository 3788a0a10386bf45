"""Client tools and jobs without a journal: the `answer` callback gives their values."""

import json
import math
from datetime import date
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator, BaseModel, Field

import async_tools as at
from async_tools.events import CallEnded
from async_tools.testing import call
from tests.journal.bank import delegate, refund
from tests.journal.office import Office, Report, ask, export
from tests.support import bodies, data, execute, of_kind, scripted_runner, statuses, yes

TOOLS = Office(None).tools()


def knowing(ctx, call):
    return "4242" if call.name == "ask" else Report(rows=3)


def returning(hint, **options):
    def tool(): ...

    tool.__annotations__["return"] = hint
    return at.client_tool(tool, **options)


async def test_the_callback_answers_each_call_in_the_models_order(stage):
    office, asked, events = Office(stage), [], []

    async def answer(ctx, call):
        asked.append((call.name, call.kind, ctx.ticket, list(office.paid)))
        return knowing(ctx, call)

    runner = office.runner([refund(), ask(), call("look"), export(pause=False)], "done")
    result = await runner.run("hi", approve=yes, answer=answer, on_event=events.append)
    assert data(result) == [50, "4242", [["A", 50]], {"rows": 3}]
    assert asked == [
        ("ask", "client", None, [("A", 50)]),
        ("export", "write", *office.tickets, [("A", 50)]),
    ]
    assert [each.status for each in of_kind(events, CallEnded)] == ["ok"] * 4
    assert stage.turns[-1].outputs == bodies(result) and not result.pending


async def test_a_sub_agent_has_its_callers_callback(stage):
    office = Office(stage)
    clerk = office.agent([ask(), export()], lambda turn: json.dumps(turn.outputs))
    result = await office.runner([delegate()], "done", tools=[clerk]).run("hi", answer=knowing)
    assert [each["data"] for each in json.loads(data(result)[0])] == ["4242", {"rows": 3}]


@pytest.mark.parametrize("pause", [True, False])
async def test_with_nobody_to_answer(stage, pause):
    office, job = Office(stage), export(pause=pause)
    result = await office.runner([ask(), job], [export(pause=pause)], "done").run("hi")
    assert statuses(result) == ["unavailable", "outcome_unknown", "skipped"]
    assert (result.text, result.pending, len(office.tickets)) == ("done", [], 1)


async def test_execute_takes_the_callback_too():
    assert data(await execute(TOOLS, [ask(), export()], answer=knowing)) == ["4242", {"rows": 3}]
    assert statuses(await execute(TOOLS, [ask(), export()])) == ["unavailable", "outcome_unknown"]


async def test_nobody_is_asked_what_is_invalid_or_forbidden():
    asked = []
    calls = [call("ask"), ask("Your PIN?")]
    answered = await execute(TOOLS, calls, answer=lambda ctx, call: asked.append(call))
    assert (statuses(answered), asked) == (["invalid_arguments", "forbidden"], [])


def refusing(ctx, call):
    raise at.ToolError("closed")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (refusing, ["tool_error"] * 2),
        (lambda ctx, call: at.ToolError("closed"), ["tool_error"] * 2),
        (lambda ctx, call: 1 / 0, ["internal_error", "outcome_unknown"]),
        (lambda ctx, call: [], ["internal_error", "outcome_unknown"]),
        (lambda ctx, call: at.Content([]), ["internal_error", "outcome_unknown"]),
        (lambda ctx, call: object(), ["internal_error", "outcome_unknown"]),
    ],
)
async def test_a_callback_that_fails(answer, expected):
    assert statuses(await execute(TOOLS, [ask(), export()], answer=answer)) == expected


def test_a_callback_has_the_calls_time_and_not_the_runs(on_virtual_clock):
    async def slowly(ctx, call):
        await anyio.sleep(100)
        return knowing(ctx, call)

    async def work():
        script = [[ask(), call("tool"), export(timeout=5), export("June")], "done"]
        limits = at.Limits(timeout=1, run_timeout=10)
        runner, _ = scripted_runner([*TOOLS, returning(str, timeout=5)], script, limits=limits)
        assert statuses(await runner.run("hi", answer=slowly)) == [
            *("ok", "timeout", "outcome_unknown", "ok")
        ]

    on_virtual_clock(work)


class Slot(BaseModel):
    day: date = Field(alias="Day")


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (int, " 3 ", 3),
        (None, None, None),
        (str | None, None, None),
        (bool, False, False),
        (Annotated[str, AfterValidator(lambda text: text + "!")], "once", "once!"),
        (Slot, Slot(Day=date(2030, 1, 2)), {"Day": "2030-01-02"}),
        (Slot, {"Day": "2030-01-02"}, {"Day": "2030-01-02"}),
        (dict, {"any": [1]}, {"any": [1]}),
    ],
)
async def test_the_model_gets_the_validated_answer(hint, value, expected):
    answered = await execute([returning(hint)], [call("tool")], answer=lambda *_: value)
    assert bodies(answered) == [{"ok": True, "data": expected}]


Export = at.Later[Report] | Report


async def test_later_validates_under_any_name():
    async def job() -> "Export":
        return at.Later()

    tool = at.write_tool(job, approval=False)
    assert data(await execute([tool], [call("job")], answer=lambda *_: {"rows": "3"})) == [
        {"rows": 3}
    ]


async def test_a_fault_in_a_validator_fails_only_its_call():
    tool = returning(Annotated[str, AfterValidator(lambda text: {}[text])])
    answered = await execute([tool], [call("tool")], answer=lambda *_: "x")
    assert statuses(answered) == ["internal_error"]


async def test_an_answer_is_held_to_the_limit_on_outputs():
    async def job() -> at.Later[str]:
        return at.Later()

    tools = [returning(str), returning(str, name="cut", truncate=True)]
    tools.append(at.write_tool(job, approval=False))
    calls, limits = [call("tool"), call("cut"), call("job")], at.Limits(max_output_bytes=200)
    answered = await execute(tools, calls, limits, answer=lambda *_: "x" * 999)
    assert statuses(answered) == ["output_too_large", "ok", "ok"]
    assert all(len(each.output) <= 200 for each in answered.calls)


async def test_an_answer_passes_the_hooks_which_cannot_undo_a_job():
    seen = []

    async def hook(ctx, call, proceed):
        seen.append(await proceed())
        if call.arguments.get("month") == "June":
            raise at.ToolError("blocked")
        return "redacted"

    executor = at.Executor(TOOLS, around_call=hook)
    answered = await executor.execute([ask(), export(), export("June")], answer=knowing)
    assert statuses(answered) == ["ok"] * 3
    assert data(answered) == ["redacted", "redacted", None]
    assert [each for each in seen if not isinstance(each, at.Later)] == ["4242", *[{"rows": 3}] * 2]


async def test_a_final_client_tool_ends_the_run():
    runner, model = scripted_runner([returning(int, final=True)], [[call("tool")]])
    result = await runner.run("hi", answer=lambda *_: 7)
    assert (result.status, result.output, len(model.requests)) == ("completed", 7, 1)


async def test_only_a_write_can_return_later():
    async def annotated() -> at.Later[int]: ...

    async def bare():
        return at.Later()

    with pytest.raises(TypeError, match="only a write"):
        at.read_tool(annotated)
    assert statuses(await execute([at.read_tool(bare)], [call("bare")])) == ["internal_error"]
    for options in ({"timeout": 0}, {"timeout": math.nan}, {"pause": "no"}):
        with pytest.raises((TypeError, ValueError)):
            at.Later(**options)


# ---- A hook that calls `proceed` again


async def attempts(fates, **options):
    """The status of a write whose hook tries it once for each fate, and the keys that it got."""
    keys = []

    async def pay(ctx: at.Context):
        keys.append(ctx.idempotency_key)
        fate = fates[len(keys) - 1]
        if isinstance(fate, Exception):
            raise fate
        return fate

    async def insist(ctx, call, proceed):
        for _ in fates:
            try:
                value = await proceed()
            except Exception as error:
                value = error
        return value

    tool = at.write_tool(pay, approval=False, **options)
    answered = await at.Executor([tool], around_call=insist).execute([call("pay")])
    assert len(set(keys)) == 1
    return statuses(answered)[0], len(keys)


@pytest.mark.parametrize(
    ("fates", "expected"),
    [
        ([ConnectionError(), "paid"], ("ok", 2)),
        ([ConnectionError(), ConnectionError()], ("outcome_unknown", 2)),
        ([ConnectionError(), at.ToolError("no")], ("outcome_unknown", 2)),
        ([ConnectionError(), at.ToolError("no"), at.ToolError("no")], ("outcome_unknown", 3)),
        ([at.ToolError("busy"), at.ToolError("no")], ("tool_error", 2)),
        ([at.ToolError("busy"), "paid"], ("ok", 2)),
        (["paid", "paid"], ("ok", 1)),
        ([at.Later(), "paid"], ("outcome_unknown", 1)),
    ],
)
async def test_a_hook_may_repeat_an_idempotent_write_that_raised(fates, expected):
    assert await attempts(fates, idempotent=True) == expected


async def test_a_hook_cannot_repeat_any_other_write():
    assert await attempts([ConnectionError(), "paid"]) == ("outcome_unknown", 1)
