"""A short pass over the benchmarks. It checks answers, never times."""

import asyncio
import json
import re
import shlex
from argparse import Namespace
from contextlib import closing, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import openai
import pytest

from async_tools.testing import ScriptedModel
from benchmarks import __main__ as command
from benchmarks import against, suite, tables
from benchmarks.contenders import CONTENDERS
from benchmarks.examiner import WrongRequest
from benchmarks.growth import MEASURES
from benchmarks.model import ROOT, connect, scripted_model
from benchmarks.race import WrongAnswer, line_up, run_checked
from benchmarks.script import ANSWER, MODEL, Script, call_id
from benchmarks.served import measure
from benchmarks.served.cases import CASES
from benchmarks.served.model import Examiner
from benchmarks.served.turn import ANY_CHAT, Shape
from benchmarks.tools import Tools, count_characters, double
from benchmarks.workloads import WORKLOADS, doublings, given
from tests.examples import examples, run_examples

PAGE = command.PAGE.read_text("utf-8")
PUBLISHED = command.read_published()
OPTIONAL_PEERS = [name for name, contender in CONTENDERS.items() if contender.needs]


@pytest.fixture(scope="module")
def model():
    with scripted_model() as started:
        yield started


async def run_once(model, workload):
    """Raises if the server gets a wrong output, or the harness a wrong answer."""
    async with line_up(model, workload) as runs:
        await asyncio.gather(*(run() for run in runs.values()))
    return list(runs)


@pytest.mark.slow
@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
async def test_ours_the_sdk_runner_and_the_baselines_answer(model, workload):
    names = tuple(name for name in workload.contenders if name not in OPTIONAL_PEERS)
    assert "ours" in await run_once(model, replace(workload, contenders=names))


@pytest.mark.slow
@pytest.mark.parametrize("peer", OPTIONAL_PEERS)
async def test_a_peer_answers_every_workload(model, peer):
    if missing := CONTENDERS[peer].missing_modules:
        pytest.skip(f"{', '.join(missing)} is absent: install the `peers` extra")
    entered = [each for each in WORKLOADS.values() if peer in each.contenders]
    ran = await asyncio.gather(*(run_once(model, replace(w, contenders=(peer,))) for w in entered))
    assert ran and all(names == [peer] for names in ran)


@pytest.mark.parametrize("name", ["ours", "gather", "floor", "ours-websocket", "ours-chat"])
async def test_a_wrong_tool_result_fails_the_run(model, name):
    async def double(number: int, label: str) -> dict:
        """Wrong for one number."""
        return {"label": label, "doubled": 0 if number == 5 else number * 2}

    whole = WORKLOADS["calls-8" if CONTENDERS[name].wire == "http" else "streamed-8"]
    workload = replace(whole, open_tools=given(Tools([double])), contenders=(name,))
    with pytest.raises(Exception, match=r"expected .*n5"):
        await run_once(model, workload)


async def test_a_wrong_final_answer_fails_the_run():
    async def converse():
        return ANSWER[:-1]

    with pytest.raises(WrongAnswer, match="floor answered"):
        await run_checked("floor", converse, conversations=2)


@pytest.mark.parametrize(
    ("calls", "outputs", "complaint"),
    [
        ([0, 1], [0], "one output"),
        ([0, 1], [1, 0], "one output"),
        ([0, 1], [0, 1, 1], "one output"),
        ([0], [0], "replayed"),
        ([], [0, 1], "one output"),
    ],
)
async def test_the_server_refuses_a_short_cut(model, calls, outputs, complaint):
    script = Script([doublings(2)])
    items = [{"type": "function_call", "call_id": call_id(0, n)} for n in calls]
    for n in outputs:
        output = json.dumps(script.rounds[0][n].expected)
        items.append({"type": "function_call_output", "call_id": call_id(0, n), "output": output})
    async with connect(model.serve(script)) as client:
        with pytest.raises(openai.BadRequestError, match=complaint):
            await client.responses.create(model=MODEL, input=items, tools=[{"name": "double"}])


@pytest.mark.parametrize("done_last", [False, True])
async def test_done_events_come_where_the_script_says(model, done_last):
    script = Script([doublings(2)], stream=True, done_last=done_last)
    async with connect(model.serve(script)) as client:
        stream = await client.responses.create(
            model=MODEL, input="", tools=[{"name": "double"}], stream=True
        )
        steps = [e.type.rpartition(".")[2] async for e in stream if "output_item" in e.type]
    assert steps == (["added", "added", "done", "done"] if done_last else ["added", "done"] * 2)


def test_each_wire_has_its_own_floor_and_its_own_rivals():
    medians = {"ours": 3, "ours-websocket": 2, "ours-chat": 6, "floor-websocket": 1, "floor": 2}
    medians |= {"sdk-runner": 10, "langchain": 9, "openai-agents-websocket": 16}
    medians |= {"langchain-chat": 20}
    assert [
        suite.yardsticks(medians, name) for name in ("ours", "ours-websocket", "ours-chat")
    ] == [
        {"best peer": "langchain", "floor": "floor"},
        {"best peer": "langchain", "floor": "floor-websocket"},
        {"best peer": "langchain-chat"},
    ]


def test_a_served_turn_is_divided_by_the_best_peer_of_the_same_setup():
    medians = {"ours-http": 30, "openai-agents-http": 90, "pydantic-ai-http": 60, "floor-http": 10}
    medians |= {"ours-http-tuned": 10, "openai-agents-http-tuned": 40}
    costs = {name: dict.fromkeys(["median", "q1", "q3"], ms) for name, ms in medians.items()}
    assert tables.served(costs).splitlines()[2:] == [
        "| HTTP | 30 | 90 | 60 | 10 | **0.50** |",
        "| HTTP, tuned | 10 | 40 |  |  | **0.25** |",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("ours-websocket-tuned", "ours-http-tuned", "ai-sdk", "ag-ui", "on-event", "stream"),
        *("openai-agents-websocket", "pydantic-ai-http", "floor-websocket"),
    ],
)
async def test_each_service_and_route_answers(name):
    if missing := CASES[name].missing_modules:
        pytest.skip(f"{', '.join(missing)} is absent: install the `bench` and `peers` extras")
    assert (await suite.served([name], quick=True))[name]["median"] > 0


@pytest.mark.slow
async def test_a_served_answer_that_is_wrong_or_on_another_wire_fails_the_run():
    shape = Shape(earlier_turns=1, tokens=5)
    async with measure.serving("floor-http", shape) as service:
        [chat] = await service.new_chats(1)
        await chat.ask()
        chat._shape = replace(shape, tokens=6)
        with pytest.raises(WrongAnswer, match="wrong answer"):
            service.lateness([chat])
        service.case = CASES["floor-websocket"]
        with pytest.raises(WrongAnswer, match="another wire: http"):
            service.lateness([])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda request: request["input"].pop(1), "not sent whole"),
        (lambda request: request["input"][1].update(content="Less."), "expected"),
        (lambda request: request["tools"].pop(), "20 tools"),
        (lambda request: request.update(previous_response_id="resp_1"), "only a socket"),
    ],
)
async def test_the_served_chats_model_refuses_a_short_cut(change, complaint):
    shape = Shape(earlier_turns=1)
    said = [shape.question(0), *shape.answer(0), shape.question(1)]
    items = [
        {"role": role, "content": text.replace(ANY_CHAT, "chat-000001")}
        for role, text in zip(["user", "assistant", "user"], said, strict=True)
    ]
    request, examiner = {"input": items, "tools": [{}] * 20}, Examiner(shape)
    assert examiner.reply_to("http", request)
    change(request)
    with pytest.raises(WrongRequest, match=complaint):
        examiner.reply_to("http", request)


@pytest.mark.parametrize("most", [0, 1, 20, 48, 70, 500])
async def test_capacity_is_never_overstated(most, monkeypatch):
    async def stream_at_once(service, count):
        return (0.01 if count <= most else 0.1), 0.5

    monkeypatch.setattr(measure, "serving", lambda name, shape: nullcontext())
    monkeypatch.setattr(measure, "_warm_up", lambda service: asyncio.sleep(0))
    monkeypatch.setattr(measure, "_enough_for_a_core", lambda service: asyncio.sleep(0, 48))
    monkeypatch.setattr(measure, "_stream_at_once", stream_at_once)
    found = await measure.capacity("ours-websocket", quick=False)
    assert most / 1.15 <= found["chats"] <= most and not found["is_lower_bound"]


async def test_the_example_of_deploying_for_speed(monkeypatch):
    pytest.importorskip("aiohttp", reason="it needs the `bench` extra")
    app = SimpleNamespace(state=SimpleNamespace())
    lifespan = (await run_examples(examples("docs/performance.md")[0]))["lifespan"]
    async with ScriptedModel(["Hello."]).serve() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        async with lifespan(app):
            assert (await app.state.runner.run("Hi")).text == "Hello."


@pytest.mark.parametrize("name", ["ours-websocket", "floor-websocket", "ours-chat", "floor-chat"])
async def test_a_contender_on_the_wrong_wire_fails_the_run(model, name):
    workload = replace(WORKLOADS["streamed-8"], contenders=(name,))
    with pytest.raises(WrongAnswer, match="another wire: http"):
        async with line_up(model, workload) as runs, connect(runs[name].base_url) as client:
            tools = [{"name": "double"}]
            await (await client.responses.create(input="", tools=tools, stream=True)).close()


@pytest.mark.slow
def test_this_tree_can_be_raced_against_a_revision(capsys):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    against.main(["HEAD", "--workloads", "calls-8", "--contenders", "ours", "--turns", "2"])
    assert re.search(r"calls-8 \| ours \| CPU( \| [\d.]+){3}", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("samples", "seconds", "is_enough"),
    [
        ([1.0] * 2, 9, False),
        ([1.0] * 3, 0.5, False),
        ([1.0] * 3, 1, True),
        ([1.2] * 3, 1, True),
        ([1.0, 1.04, 1.1], 1, False),
        ([1.0, 1.04, 1.1], 5, True),
    ],
)
def test_a_row_that_is_too_close_to_call_is_raced_for_longer(samples, seconds, is_enough):
    assert against.is_enough(samples, seconds, Namespace(turns=None, seconds=1)) == is_enough


@pytest.mark.parametrize(("tool", "arguments"), [(double, [1, "a"]), (count_characters, ["a"])])
def test_even_an_instant_tool_suspends(tool, arguments):
    with closing(tool(*arguments)) as running:
        assert running.send(None) is None  # one that ran to its end would raise StopIteration


def test_the_pages_tables_are_those_of_the_published_results():
    assert set(tables.sections(PUBLISHED)) == set(re.findall(r"<!-- (\w\S*) -->", PAGE))
    assert tables.fill(PAGE, PUBLISHED) == PAGE


@pytest.mark.slow
async def test_growth_and_capacity_are_measured():
    findings = await suite.growth(MEASURES, quick=True)
    assert len(findings) == len(PUBLISHED["growth"])
    assert (await suite.capacity(["ours-websocket"], quick=True))["ours-websocket"][
        "is_lower_bound"
    ]


def test_publishing_one_part_keeps_the_others(tmp_path, monkeypatch, capsys):
    async def growth(rows, quick):
        return {"Anything": 7}

    page, results = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(PAGE, "utf-8")
    results.write_text(json.dumps(PUBLISHED), "utf-8")
    monkeypatch.setattr(command, "PAGE", page)
    monkeypatch.setattr(command, "PUBLISHED_RESULTS", results)
    monkeypatch.setattr(suite, "growth", growth)
    monkeypatch.setattr("benchmarks.environment.describe", lambda: PUBLISHED["environment"])
    command.main(["--publish", "--growth"])
    expected = PUBLISHED | {"growth": {"Anything": 7}}
    assert json.loads(results.read_text("utf-8")) == expected
    assert page.read_text("utf-8") == tables.fill(PAGE, expected) != PAGE

    monkeypatch.setattr("benchmarks.environment.describe", dict)
    with pytest.raises(SystemExit):
        command.main(["--publish", "--growth"])
    assert "another machine" in capsys.readouterr().err


@pytest.mark.slow
def test_the_documented_tools_file_is_measured(tmp_path, capsys):
    tools = tmp_path / "my_tools.py"
    tools.write_text(examples("docs/performance.md")[-1], "utf-8")
    contenders = ["ours", "sdk-runner", "floor"]
    everyone = [*contenders, "ours-websocket", "ours-chat"]
    command.main(
        ["--tools", str(tools), "--quick", "--out", str(tmp_path), "--contenders", *everyone]
    )
    written = (tmp_path / "results.json").read_text("utf-8")
    workloads = json.loads(written)["workloads"]
    assert {name: list(each["milliseconds"]) for name, each in workloads.items()} == {
        "own": contenders,
        "own-streamed": everyone,
    }
    assert str(tmp_path) not in written
    printed = capsys.readouterr().out
    assert "| your tools, streamed | WebSocket | wall |" in printed
    assert "A quick run" in printed and "±" not in printed


def test_a_contender_that_would_not_run_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit, match="None of these"):
        command.main(
            ["--workloads", "calls-8", "--contenders", "ours-chat", "--out", str(tmp_path)]
        )
    assert "No chosen workload has ours-chat" in capsys.readouterr().err


@pytest.mark.parametrize("line", re.findall(r"^python -m benchmarks (.*)", PAGE, re.MULTILINE))
def test_the_documented_commands_are_accepted(line, monkeypatch):
    if any(each.missing_modules for each in (*CONTENDERS.values(), *CASES.values())):
        pytest.skip("some need the `bench` and `peers` extras")
    monkeypatch.setattr("benchmarks.environment.describe", lambda: PUBLISHED["environment"])
    options = command.parse(shlex.split(line))
    assert options.rows


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (None, "is not a file"),
        ("", "must set CALLS"),
        ("CALLS = [(len, {})]", "async function"),
        ("async def f(x): ...\nCALLS = [(f, {'x': 1})]", "'x' needs a type"),
        ("async def f(): ...\nCALLS = [(f, {'x': 1})]", "f cannot take .*'x'"),
        ("from beside_it import count\nCALLS = [(count, {})]", "count must return the same"),
    ],
)
def test_a_bad_tools_file_is_explained(tmp_path, source, complaint):
    (tmp_path / "beside_it.py").write_text("n = iter(range(9))\nasync def count(): return next(n)")
    tools = tmp_path / "my_tools.py"
    if source is not None:
        tools.write_text(source)
    with pytest.raises(SystemExit, match=complaint):
        command.main(["--tools", str(tools), "--out", str(tmp_path)])


@pytest.mark.parametrize("flags", [["--quick"], ["--served", "ours-http"]])
def test_a_partial_run_cannot_be_published(flags, capsys):
    with pytest.raises(SystemExit):
        command.parse(["--publish", *flags])
    assert "whole parts in full" in capsys.readouterr().err
