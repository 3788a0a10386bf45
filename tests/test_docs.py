"""Run the Python examples of the README and the library's pages, and follow all the links."""

import re
import sys

import anyio
import pytest

from async_tools.testing import ScriptedModel, call
from tests.examples import examples, run_examples
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def stock_model():
    return ScriptedModel([[call("get_stock", sku="BOOK-001")], lambda turn: str(turn.outputs)])


@pytest.mark.parametrize(
    "page", ["running", "steering", "testing", "approvals", "chats", "reads-ahead"]
)
async def test_examples_that_check_themselves(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await run_examples(*examples(f"docs/{page}.md"))


@pytest.mark.parametrize("number", range(1, len(examples("docs/recipes.md"))))
async def test_a_recipe_is_short_and_works_alone(number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipes = examples("docs/recipes.md")
    assert len(recipes[number].splitlines()) < 25 and "assert" in recipes[number]
    await run_examples(recipes[0], recipes[number])


async def test_the_tools_page():
    executor = (await run_examples(*examples("docs/tools.md")))["executor"]
    calls = [call("list_skus"), call("take", sku=" pen"), call("get_stock", sku="Pen")]
    answered = await executor.execute(calls, deps={"PEN": 2}, user="ada", approve=lambda *_: True)
    assert [each.output for each in answered.calls] == [
        f'{{"ok":true,"data":{value}}}' for value in ('["PEN"]', 1, 1)
    ]


async def test_each_step_of_the_port_gives_the_answer(capsys):
    await run_examples(*examples("docs/porting.md"), client=stock_model().client())
    assert ["12" in line for line in capsys.readouterr().out.splitlines()] == [True] * 3


@pytest.mark.slow
async def test_the_readme(monkeypatch):
    async with stock_model().serve() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        [example] = examples("README.md")
        ran = await anyio.run_process([sys.executable, "-c", example])
    assert len(example.splitlines()) < 15
    assert b"'data': 12" in ran.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
