"""`output_retries` and `OutputDelta`, on every wire."""

import json

import anyio
import pydantic_core
import pytest
from pydantic import BaseModel, field_validator

import async_tools as at
from async_tools.events import OutputDelta, ResponseEnded, RoundDiscarded
from async_tools.testing import broken, call, commentary, usage
from tests.support import of_kind, scripted_runner, statuses, yes

GOOD, BAD = '{"item": "a blue pen", "price": 120}', '{"item": "a pen", "price": "a lot"}'


class Quote(BaseModel):
    item: str
    price: int


QUOTE = Quote(item="a blue pen", price=120)


@at.read_tool
def look(what: str) -> str:
    return what


@at.read_tool(final=True)
def quote(item: str, price: int) -> Quote:
    return Quote(item=item, price=price)


def notes(result):
    return [item["content"] for item in result.items if item.get("role") == "developer"]


async def previews(runner, **options):
    events = []
    result = await runner.run("?", on_event=events.append, **options)
    return result, [each.value for each in of_kind(events, OutputDelta)], events


# ---- Retries


@pytest.mark.parametrize("tools", [[], [look]], ids=["alone", "with tools"])
async def test_an_answer_that_does_not_fit_is_sent_back_with_the_reason(stage, tools):
    result = await stage.runner(tools, [BAD, GOOD], output_retries=1).run("?", output=Quote)
    assert (result.status, result.output, result.reason) == ("completed", QUOTE, None)
    told = stage.turns[-1].items
    assert [each["role"] for each in told][-3:] == ["user", "assistant", "developer"]
    assert "price: " in told[-1]["content"] and notes(result) == [told[-1]["content"]]


@pytest.mark.parametrize("retries", [0, 1, 3])
async def test_it_is_sent_back_only_so_many_times(stage, retries):
    runner = stage.runner([], lambda turn: BAD, output_retries=retries)
    result = await runner.run("?", output=Quote)
    assert (result.status, result.output, result.text) == ("invalid_output", None, BAD)
    assert (len(stage.turns), len(notes(result))) == (retries + 1, retries)


async def test_a_retry_uses_up_no_round_of_calls(stage):
    script = [BAD, [call("look", what="pen")], BAD, GOOD]
    runner = stage.runner([look], script, output_retries=2, limits=at.Limits(max_rounds=1))
    result = await runner.run("?", output=Quote)
    assert (result.status, result.output, statuses(result)) == ("round_limit", QUOTE, ["ok"])


async def test_a_retry_keeps_to_the_budget():
    script = [[BAD, usage(output_tokens=9)], GOOD]
    runner, model = scripted_runner([], script, output_retries=1, limits=at.Limits(max_tokens=9))
    assert ((await runner.run("?", output=Quote)).status, len(model.requests)) == ("token_limit", 1)


async def test_with_server_state_only_the_note_is_sent():
    runner, model = scripted_runner([], lambda t: GOOD if t.round == 2 else BAD, output_retries=1)
    first = await runner.run("Hello")
    chained = {"previous_response_id": first.response_id}
    assert (await runner.run("?", output=Quote, request=chained)).output == QUOTE
    assert [item["role"] for item in model.requests[-1]["input"]] == ["developer"]


async def test_a_final_tools_value_is_not_sent_back():
    paid = []

    @at.write_tool(final=True)
    def pay() -> str:
        paid.append(1)
        return "paid"

    runner, _ = scripted_runner([pay], lambda turn: [call("pay")], output_retries=2)
    assert ((await runner.run("?", output=Quote, approve=yes)).status, paid) == (
        "invalid_output",
        [1],
    )


@pytest.mark.parametrize(("fault", "requests"), [(ValueError, 2), (ConnectionError, 1)])
async def test_a_validators_refusal_is_sent_back_and_its_crash_is_not(fault, requests):
    class Checked(Quote):
        @field_validator("price")
        @classmethod
        def ask_the_database(cls, price):
            raise fault("no such price in postgresql://shop:hunter2@db/shop")

    runner, model = scripted_runner([], lambda turn: GOOD, output_retries=1)
    result = await runner.run("?", output=Checked)
    assert (result.status, len(model.requests)) == ("invalid_output", requests)
    assert "hunter2" not in json.dumps(model.requests)


@pytest.mark.parametrize("retries", [-1, 1.5, True, None, "2"])
def test_a_bad_count_is_refused(retries):
    with pytest.raises(ValueError, match="output_retries must be a whole number"):
        scripted_runner([], [], output_retries=retries)


# ---- Deltas


@pytest.mark.parametrize("tools", [[], [look]], ids=["alone", "with tools"])
async def test_the_answer_is_shown_as_it_grows(stage, tools):
    _, values, events = await previews(stage.runner(tools, [GOOD]), output=Quote)
    assert values[-1] == QUOTE.model_dump()
    assert {"item": "a blue "} in values if stage.stream else len(values) == 1
    assert [type(each) for each in events[-3:-1]] == [OutputDelta, ResponseEnded]
    assert {each.tool for each in of_kind(events, OutputDelta)} == {None}


async def test_a_final_tools_arguments_are_shown_and_no_other_calls(stage):
    calls = [call("look", what="x" * 40), call("quote", GOOD), call("quote", item="ink", price=1)]
    result, values, events = await previews(stage.runner([look, quote], [calls]))
    assert (result.output, values[-1]) == (QUOTE, QUOTE.model_dump())
    assert values[0] == {"item": "a blue"} if stage.stream else len(values) == 1
    assert all(QUOTE.item.startswith(each["item"]) for each in values)
    assert {each.tool for each in of_kind(events, OutputDelta)} == {"quote"}


async def test_no_value_is_shown_twice_nor_a_number_in_part():
    arguments = '{"item":   "é\\u00e9\\ud83d\\ude00, 12", "price": 120, "n": [-1.5e3, 1e999]}'
    runner, _ = scripted_runner([quote], [[call("quote", arguments)], "."], pace={"delta_size": 1})
    _, values, _ = await previews(runner)
    assert values[-1] == {"item": "éé😀, 12", "price": 120, "n": [-1500, None]}
    assert {each.get("price") for each in values} == {None, 120}
    assert len(values) == len({json.dumps(each) for each in values}) > 5


async def test_a_wrapped_answer_is_unwrapped_and_never_none(stage):
    _, values, _ = await previews(stage.runner([], ['{"value": [1, 2, 3]}']), output=list[int])
    assert values == ([[], [1], [1, 2], [1, 2, 3]][-len(values) :])
    result, values, _ = await previews(stage.runner([], ['{"value": null}']), output=int | None)
    assert (result.status, values) == ("completed", [])


async def test_commentary_is_no_part_of_the_answer():
    runner, _ = scripted_runner([], [[commentary('{"item": "a guess"}'), GOOD]])
    _, values, _ = await previews(runner, output=Quote)
    assert {"item": "a blue "} in values and "guess" not in str(values)


@pytest.mark.parametrize("wire", ["chat"])
async def test_an_answer_that_chat_drops_is_not_shown(stage):
    def script(turn):
        return GOOD if "response_format" in turn.request else "It is {120}"

    _, values, _ = await previews(stage.runner([look], script), output=Quote)
    assert len(stage.turns) == 2 and {"item": "a blue "} in values


async def test_each_attempt_starts_anew(stage):
    def script(turn):
        return BAD if turn.round == 1 else [BAD, broken()] if turn.attempt == 1 else GOOD

    runner = stage.runner([], script, output_retries=1, retries=1)
    result, _, events = await previews(runner, output=Quote)
    since = of_kind(events[events.index(of_kind(events, RoundDiscarded)[0]) :], OutputDelta)
    assert result.output == QUOTE and since[-1] == OutputDelta(2, QUOTE.model_dump())
    assert all(QUOTE.item.startswith(each.value.get("item", "")) for each in since)


async def test_a_delta_arrives_while_the_model_still_writes():
    runner, _ = scripted_runner([], [GOOD], pace={"per_word": 0.05})
    with anyio.fail_after(10):
        async with runner.stream("?", output=Quote) as events:
            async for event in events:
                if isinstance(event, OutputDelta):
                    break
    assert event.value != QUOTE.model_dump()


@pytest.fixture
def parsed(monkeypatch):
    """The length of each text that is parsed for a delta."""
    lengths, from_json = [], pydantic_core.from_json

    def counted(text, **options):
        lengths.append(len(text))
        return from_json(text, **options)

    monkeypatch.setattr("async_tools._engine.previews.from_json", counted)
    return lengths


async def test_ten_times_the_answer_is_at_most_twelve_times_the_work(parsed):
    work = []
    for size in (10_000, 100_000):
        answer = {"item": "x" * size, "price": 1}
        runner, _ = scripted_runner([quote], [[call("quote", **answer)]], pace={"delta_size": 40})
        parsed.clear()
        _, values, _ = await previews(runner)
        assert values[-1] == answer and len(values) > 50
        work.append(sum(parsed))
    assert work[1] <= 12 * work[0]


async def test_nothing_is_parsed_without_a_listener_or_a_typed_answer(parsed):
    runner, _ = scripted_runner([look], [GOOD])
    await runner.run("?", output=Quote)
    assert ((await previews(runner))[1], parsed) == ([], [])
