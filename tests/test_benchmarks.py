"""A short pass over the benchmarks. It checks answers, never times."""

import asyncio
import json
import re
import shlex
from argparse import Namespace
from contextlib import closing
from dataclasses import replace

import openai
import pytest

from benchmarks.tools import count_characters, double

pytest.importorskip("matplotlib", reason="the benchmarks need the `bench` extra")

from benchmarks import __main__ as command
from benchmarks import against, hotspots, plots, tables
from benchmarks.contenders import CONTENDERS
from benchmarks.growth import MEASURES
from benchmarks.growth.shop import reads_everything
from benchmarks.model import ROOT, connect, scripted_model
from benchmarks.race import WrongAnswer, line_up, run_checked
from benchmarks.script import ANSWER, MODEL, Script, call_id
from benchmarks.suite import ratios, run_suite
from benchmarks.tools import Tools
from benchmarks.workloads import WORKLOADS, doublings, given
from tests.examples import examples

PAGE = command.PAGE.read_text("utf-8")
OPTIONAL_PEERS = [name for name, contender in CONTENDERS.items() if contender.needs]


@pytest.fixture(scope="module")
def model():
    with scripted_model() as started:
        yield started


async def run_once(model, workload):
    """Raises if the server gets a wrong output, or the harness a wrong answer."""
    shortened = replace(workload, conversations=min(workload.conversations, 3))
    async with line_up(model, shortened) as runs:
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


def test_ratios_use_the_fastest_peer_and_carry_their_targets():
    medians = {"ours": 3, "sdk-runner": 8, "langchain": 6, "floor": 2}
    assert ratios(WORKLOADS["calls-8"], medians) == {
        "best peer": {"value": 0.5, "at_most": 0.85},
        "floor": {"value": 1.5, "at_most": 1.1},
    }
    assert "missed" in tables.ratio({"value": 1.5, "at_most": 1.1})


def test_each_wire_has_its_own_floor_and_its_own_rivals():
    medians = {"ours-websocket": 2, "ours-chat": 6, "floor-websocket": 1, "floor-chat": 5}
    medians |= {"sdk-runner": 10, "openai-agents-websocket": 16, "langchain-chat": 20}
    found = {
        name: [each["value"] for each in ratios(WORKLOADS["streamed-8"], medians, name).values()]
        for name in ("ours-websocket", "ours-chat")
    }
    assert found == {"ours-websocket": [0.2, 2], "ours-chat": [0.3, 1.2]}


@pytest.mark.parametrize("name", ["ours-websocket", "floor-websocket", "ours-chat", "floor-chat"])
async def test_a_contender_on_the_wrong_wire_fails_the_run(model, name):
    workload = replace(WORKLOADS["streamed-2"], contenders=(name,))
    with pytest.raises(WrongAnswer, match="another wire: http"):
        async with line_up(model, workload) as runs, connect(runs[name].base_url) as client:
            tools = [{"name": "double"}]
            await (await client.responses.create(input="", tools=tools, stream=True)).close()


@pytest.mark.slow
def test_this_tree_can_be_raced_against_a_revision(capsys):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    against.main(["HEAD", "--workloads", "calls-2", "--contenders", "ours", "--turns", "2"])
    assert re.search(r"calls-2 \| ours \| CPU( \| [\d.]+){3}", capsys.readouterr().out)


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


async def test_the_profile_is_in_percent_of_the_floor(model):
    floor, ours = await hotspots.profile(model, "calls-8", turns=1)
    assert floor.pop("total") == pytest.approx(100) == sum(floor.values())
    assert ours.pop("total") == pytest.approx(sum(ours.values()))
    assert max(floor, key=floor.get) == hotspots.SDK


@pytest.mark.parametrize(
    ("stack", "place"),
    [
        (["/json/encoder.py", "/openai/_client.py", "/async_tools/_model/http.py"], hotspots.SDK),
        (["/anyio/_core/_tasks.py", "/async_tools/_round/invoke.py"], hotspots.TASKS),
        (["/async_tools/_round/check.py", "/asyncio/events.py"], hotspots.DATA),
        (["/contextlib.py", "/async_tools/_run/loop.py", "/asyncio/events.py"], hotspots.REST),
    ],
)
def test_a_sample_falls_under_the_sdk_or_in_its_innermost_known_place(stack, place):
    assert hotspots.place_of(stack) == place


def test_a_table_scan_counts_as_unindexed():
    assert reads_everything("SCAN orders USING COVERING INDEX orders_by_customer")
    assert not reads_everything("SEARCH orders USING INDEX orders_by_status (customer_id=?)")


@pytest.mark.slow
async def test_every_growth_measure_runs_and_the_page_is_filled(tmp_path):
    names = ["calls-8", "streamed-8", "journal-reads", "journal-writes-1", "journal-writes-8"]
    ours = [name for name in CONTENDERS if name not in OPTIONAL_PEERS]
    workloads = [replace(command.narrowed(WORKLOADS[n], ours, True), turns=1) for n in names]
    results = json.loads(json.dumps(await run_suite(workloads, MEASURES, quick=True)))

    checks = {c["what"]: c["value"] for each in results["growth"].values() for c in each["checks"]}
    assert checks["Shop statements that scan or sort a table"] == 0

    sections = tables.sections(results)
    assert set(sections) == set(re.findall(r"<!-- (\w\S*) -->", PAGE))
    filled = tables.fill(PAGE, results)
    assert all(text and text in filled for text in sections.values())
    assert "each further write" in filled
    assert tables.fill(filled, results) == filled

    plots.draw(results, tmp_path)
    shown = set(re.findall(r"\(images/(.+?)\)", PAGE))
    assert shown and shown <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
def test_the_documented_tools_file_is_measured(tmp_path, capsys):
    tools = tmp_path / "my_tools.py"
    tools.write_text(examples("docs/performance.md")[0], "utf-8")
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
    assert re.search(r"## ratios-websocket\n\n.*\n.*\n\| your tools, streamed", printed)
    assert "A quick run" in printed and "±" not in printed


def test_a_contender_that_would_not_run_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit, match="None of these"):
        command.main(
            ["--workloads", "calls-8", "--contenders", "ours-chat", "--out", str(tmp_path)]
        )
    assert "No chosen workload has ours-chat" in capsys.readouterr().err


@pytest.mark.parametrize("line", re.findall(r"^python -m benchmarks (.*)", PAGE, re.MULTILINE))
def test_the_documented_commands_are_accepted(line):
    if "--publish" in line and any(CONTENDERS[peer].missing_modules for peer in OPTIONAL_PEERS):
        pytest.skip("--publish needs the `peers` extra")
    options = command.parse(shlex.split(line))
    assert options.workloads or options.growth or options.tools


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


def test_a_partial_run_cannot_be_published(capsys):
    with pytest.raises(SystemExit):
        command.parse(["--publish", "--quick"])
    assert "runs everything in full" in capsys.readouterr().err
