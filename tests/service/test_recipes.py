"""Each recipe of the docs, in a chat under the service, with the recipe's own hooks and tools."""

import json
import re

import pytest

import async_tools as at
from async_tools.testing import ScriptedModel, call, usage

from ..examples import examples, run_examples
from ..support import ROOT
from .support import STREAM, events_of, start

SET_UP, *SOURCES = examples("docs/recipes.md")
HEADINGS = re.findall(r"^## (.*)", (ROOT / "docs" / "recipes.md").read_text("utf-8"), re.MULTILINE)
RECIPES = dict(zip((re.sub(r"\W+", "_", each.lower()) for each in HEADINGS), SOURCES, strict=True))
LOOK_UP, REFUND = call("get_order", order_id="ORD-1002"), call("refund", order_id="ORD-1002")


class Served:
    """The names that a recipe defines, and a chat with a service that is made of them."""

    def __init__(self, names, serve, journal):
        self.names, self._serve, self._journal = names, serve, journal

    async def start(self, script, tools=("get_order", "refund"), around=None, before=None, **app):
        self.model = ScriptedModel(script)
        self.names["lookups"].clear()
        executor = at.Executor(
            [self.names[each] for each in tools], around_call=self.names.get(around)
        )
        options = {
            "model": "gpt-5",
            "journal": self._journal,
            "before_round": self.names.get(before),
        }
        self.http = await self._serve(at.Runner(self.model.client(), executor, **options), **app)

    async def say(self, text, chat_id="c"):
        return (await start(self.http, text, chat_id=chat_id)).raise_for_status().json()


@pytest.fixture
async def recipe(request, serve, journal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = await run_examples(SET_UP, RECIPES[request.function.__name__.removeprefix("test_")])
    names["journal"] = journal
    return Served(names, serve, journal)


def test_no_recipe_is_left_out():
    assert [name for name in RECIPES if f"test_{name}" not in globals()] == []


async def test_cache_a_read(recipe):
    script = [LOOK_UP, LOOK_UP, REFUND, LOOK_UP, "Done."]
    await recipe.start(script, around="cache", deps_for=lambda request, user: {"cache": {}})
    for expected in (2, 4):
        await recipe.say("Refund it")
        assert len(recipe.names["lookups"]) == expected


async def test_redact_an_output(recipe):
    await recipe.start([LOOK_UP, "Shipped."], around="redact")
    streamed = await start(recipe.http, "Where is it?", STREAM, chat_id="c")
    seen = streamed.text + (await recipe.http.get("/chats/c")).text
    assert "[email]" in seen and "ada@" not in seen + json.dumps(recipe.model.requests)


async def test_an_input_guardrail(recipe):
    await recipe.start(["Hello."], before="no_passwords")
    assert (await recipe.say("My password is hunter2"))["reason"] == "Please do not send passwords."
    assert (await recipe.say("ok, sorry"))["text"] == "Hello."
    await recipe.names["journal"].tell("c", "The password is hunter2", user="ada")
    assert (await recipe.say("It is not the last message"))["status"] == "stopped"
    assert (await recipe.say("sorry again"))["text"] == "Hello."
    assert "hunter2" not in json.dumps(recipe.model.requests)


async def test_an_output_guardrail(recipe):
    script = [call("reply", text="I guarantee Monday."), call("reply", text="Soon.")]
    await recipe.start(script, ["reply"], before="must_call")
    assert [(await recipe.say("When?"))["text"] for _ in range(2)] == ["Soon."] * 2


async def test_retry_a_flaky_read(recipe):
    await recipe.start([call("flaky"), "Done."], ["flaky"], around="retry")
    assert (await recipe.say("Go"))["calls"][0]["status"] == "ok"
    assert len(recipe.names["lookups"]) == 2


async def test_a_cheaper_model_after_round_1(recipe):
    await recipe.start([LOOK_UP, "Shipped."], before="economise")
    for _ in range(2):
        await recipe.say("ORD-1002?")
    assert [each["model"] for each in recipe.model.requests] == ["gpt-5", "gpt-5-mini"] * 2


async def test_tools_that_unlock_once_the_user_is_verified(recipe):
    def first(turn):
        return call("verify", code=turn.question) if turn.question.isdigit() else REFUND

    await recipe.start([first, "Done."], ["verify", "refund"], before="unlock")
    turns = [("Refund", "c"), ("4821", "c"), ("Refund", "c"), ("Refund", "other")]
    statuses = [(await recipe.say(*each))["calls"][0]["status"] for each in turns]
    assert statuses == ["unknown_tool", "ok", "ok", "unknown_tool"]


async def test_trim_a_long_history(recipe):
    await recipe.start(["Noted."], before="trim")
    for turn in range(6):
        result = await recipe.say(f"Remark {turn} " + "x" * 500)
    assert len(result["items"]) == 12 and len(recipe.model.requests[-1]["input"]) < 8


async def test_summarise_a_long_history(recipe):
    await recipe.start(["Noted."], before="summarise")
    for turn in range(13):
        result = await recipe.say(f"Remark {turn}")
    sent = recipe.model.requests[-1]["input"]
    assert (sent[0]["content"], len(sent), len(result["items"])) == ("So far: Small talk.", 6, 26)


async def test_a_progress_bar_from_a_tool(recipe):
    await recipe.start([call("export", pages=4), "Done."], ["export"])
    events = events_of(await start(recipe.http, "Export", STREAM, chat_id="c"))
    assert [data["data"] for name, data in events if name == "call_emitted"] == [0.25, 0.5, 0.75, 1]


async def test_a_spending_cap(recipe):
    await recipe.start([["Hello.", usage(input_tokens=200_000, output_tokens=1_000)]], before="cap")
    statuses = [(await recipe.say("Hi", chat_id))["status"] for chat_id in "cccd"]
    assert statuses == ["completed", "completed", "stopped", "completed"]
    assert (await start(recipe.http, "Hi, with no chat_id")).json()["status"] == "completed"


async def test_a_specialist_sub_agent(recipe):
    script = [call("billing", input="Refund ORD-1002"), lambda turn: turn.outputs[0]["data"]]
    await recipe.start(script, ["billing"])
    assert (await recipe.say("I want my money back"))["text"] == "ORD-1002 is refunded."
