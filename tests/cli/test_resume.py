"""`ask --journal` and `resume`."""

import json
import re
import shlex

import pytest

import async_tools as at
from async_tools.cli import options
from async_tools.cli.edits import edited_value
from async_tools.journal import SQLiteJournal
from async_tools.shop.scripted import shop_script
from async_tools.testing import ScriptedModel, call
from async_tools_db import seed
from tests.ports import unused_port

from .commands import on_terminal, stock

JOURNAL = ("--journal", "runs.db")
SHOP = "runs.db.shop"


@pytest.fixture
async def paused(cli, model):
    done = await cli("ask", "Reserve 2 BOOK-001 and 1 TEA-002", *JOURNAL, "--json")
    assert done.returncode == 3
    assert left() == [12, 3]
    return json.loads(done.stdout)


def left():
    return [stock(SHOP, "BOOK-001"), stock(SHOP, "TEA-002")]


async def test_the_printed_command_resumes_the_run_once(cli, model, tmp_path):
    shop = tmp_path / "my shop.db"
    seed(shop)
    asked = await cli("ask", "Reserve 2 BOOK-001", *JOURNAL, "--db", shop, "--user", "SAMPLE-B")
    _, *command = shlex.split(asked.stderr.splitlines()[-1])
    assert (await cli(*command)).returncode == 3
    for _ in range(2):
        done = await cli(*command, "--yes")
        assert (done.returncode, done.stdout) == (0, "Reserved 2 of BOOK-001, which leaves 10.\n")
    assert stock(shop, "BOOK-001") == 10


async def test_paused_runs_are_listed(cli, paused):
    listed = (await cli("resume", *JOURNAL)).stdout
    assert f"{paused['run_id']}  user sample-a" in listed
    assert f'{paused["pending"][1]["id"]}  reserve_stock(sku="TEA-002", quantity=1)' in listed
    [run] = json.loads((await cli("resume", *JOURNAL, "--json")).stdout)
    assert run["pending"] == paused["pending"]
    assert (await cli("resume", *JOURNAL, "--user", "sample-b")).stdout == "No paused runs.\n"


async def test_writes_are_decided_one_by_one(cli, paused):
    resume = ("resume", f" {paused['run_id'].upper()} ", *JOURNAL)
    book, tea = (pending["id"] for pending in paused["pending"])
    assert (await cli(*resume, "--approve", book, "--deny", book)).returncode == 1
    assert (await cli(*resume, "--approve", "no-such-id")).returncode == 1
    assert (await cli(*resume, "--approve", tea.upper())).returncode == 3
    assert left() == [12, 3]
    assert (await cli(*resume, "--deny", book, "--yes")).returncode == 0
    assert left() == [12, 2]


@pytest.mark.slow
async def test_a_terminal_is_asked(paused):
    async with on_terminal("resume", paused["run_id"], *JOURNAL) as terminal:
        for sku, answer in [("BOOK-001", "y\n"), ("TEA-002", "n\n")]:
            await terminal.expect(f'Run reserve_stock(sku="{sku}"')
            terminal.type(answer)
        assert await terminal.exit_status() == 0
    assert left() == [10, 3]


async def test_a_run_resumes_only_in_its_own_shop_and_for_its_own_user(cli, paused, shop_path):
    resume = ("resume", paused["run_id"], *JOURNAL, "--yes")
    elsewhere = await cli(*resume, "--db", shop_path)
    assert elsewhere.returncode == 1
    assert "did not begin in the shop" in elsewhere.stderr
    assert (await cli(*resume, "--user", "sample-b")).returncode == 1
    assert (left(), stock(shop_path, "BOOK-001")) == ([12, 3], 12)


@pytest.mark.slow
async def test_the_end_of_input_decides_nothing(cli, paused):
    async with on_terminal("resume", paused["run_id"], *JOURNAL) as terminal:
        await terminal.expect("Run reserve_stock")
        terminal.type("\x04")
        assert await terminal.exit_status() == 3
    assert (await cli("resume", paused["run_id"], *JOURNAL, "--yes")).returncode == 0
    assert left() == [10, 2]


async def test_a_decision_that_comes_too_late_is_pointed_out(cli, paused):
    resume, book = ("resume", paused["run_id"], *JOURNAL), paused["pending"][0]["id"]
    assert "already" not in (await cli(*resume, "--approve", book, "--yes")).stderr
    assert f"{book} was already approved" in (await cli(*resume, "--deny", book)).stderr


async def test_a_forgotten_flag_is_named(cli, model, shop_path):
    flags = (*JOURNAL, "--db", shop_path, "--user", "sample-b", "--json")
    run_id = json.loads((await cli("ask", "Reserve 2 BOOK-001", *flags)).stdout)["run_id"]
    assert "--user" in (await cli("resume", run_id, *JOURNAL, "--db", shop_path)).stderr
    assert "--db" in (await cli("resume", run_id, *JOURNAL, "--user", "sample-b")).stderr


async def test_a_run_keeps_its_model(cli, model):
    asked = await cli("ask", "Cancel A100", *JOURNAL, "--model", "first", "--json")
    await cli("resume", json.loads(asked.stdout)["run_id"], *JOURNAL, "--yes")
    assert [request["model"] for request in model.requests] == ["first", "first"]


async def test_a_missing_journal_is_not_made(cli, tmp_path):
    done = await cli("resume", *JOURNAL)
    assert (done.returncode, done.stderr) == (
        1,
        "async-tools: the journal runs.db does not exist\n",
    )
    assert list(tmp_path.iterdir()) == []


async def test_a_shop_is_not_a_journal(cli, model, shop_path):
    before = shop_path.read_bytes()
    done = await cli("ask", "hi", "--journal", shop_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert shop_path.read_bytes() == before


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://app:hunter2@db/runs", "postgresql://app@db/runs"),
        ("POSTGRES://app:hun@t/er2@db:5/runs", "postgresql://app@db:5/runs"),
        ("postgresql://db:5/runs?password=hun@ter2&user=app", "postgresql://db:5/runs?user=app"),
        ("postgresql://app@db:5/runs?password=hunter2", "postgresql://app@db:5/runs"),
    ],
)
def test_the_resume_hint_has_no_password(url, shown):
    assert options.without_password(options.journal(url)) == shown


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz"])
@pytest.mark.parametrize("command", ["resume", "demo"])
async def test_errors_have_no_password(cli, command, password):
    url = f"postgresql://app:{password}@127.0.0.1:{unused_port()}/runs"
    done = await cli(command, "--journal", url)
    assert done.returncode in (1, 2)
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("journal", ["host=db password=hunter2", "mysql://app:hunter2@db/runs"])
async def test_other_connection_strings_are_refused(cli, tmp_path, journal):
    done = await cli("ask", "hi", "--journal", journal)
    assert done.returncode == 2
    assert "a file or a postgresql:// URL" in done.stderr
    assert "hunter2" not in done.stderr
    assert list(tmp_path.iterdir()) == []


async def test_a_run_that_lost_its_endpoint_resumes_without_a_second_write(cli, model):
    model.reply = lambda turn: shop_script(turn) if turn.round == 1 else 1 / 0
    failed = await cli("ask", "Reserve 2 BOOK-001", *JOURNAL, "--yes")
    assert (failed.returncode, left()) == (1, [10, 3])
    run_id = re.search(r"^Run (\S+)", failed.stderr, re.M)[1]
    assert f"async-tools resume {run_id} --journal runs.db" in failed.stderr
    reason = json.loads((await cli("resume", *JOURNAL, "--json")).stdout)[0]["reason"]
    assert "400" in reason
    assert (await cli("resume", *JOURNAL)).stdout.splitlines() == [
        f"{run_id}  user sample-a  interrupted",
        f"  {reason}",
    ]
    model.reply = shop_script
    done = await cli("resume", run_id, *JOURNAL)
    assert (done.stdout, left()) == ("Reserved 2 of BOOK-001, which leaves 10.\n", [10, 3])


async def test_a_write_is_edited(cli, paused):
    resume = ("resume", paused["run_id"], *JOURNAL)
    book, tea = (pending["id"] for pending in paused["pending"])
    for change, message in [
        ("quantity", "NAME=VALUE"),
        ("quantity=0", "quantity"),
        ("sku=PEN-001", "sku"),
        ("colour=red", "colour"),
    ]:
        refused = await cli(*resume, "--edit", book, change, "--yes")
        assert (refused.returncode, left()) == (1, [12, 3])
        assert message in refused.stderr.splitlines()[-1]
    assert (await cli(*resume, "--edit", book, "quantity=1", "--deny", book)).returncode == 1
    done = await cli(*resume, "--edit", book.upper(), "quantity ＝ ５", "--deny", tea)
    assert (done.returncode, left()) == (0, [7, 3])
    assert "already" not in done.stderr
    assert "already approved" in (await cli(*resume, "--edit", book, "quantity=1")).stderr
    assert left() == [7, 3]


@pytest.mark.parametrize(
    ("text", "before", "value"),
    [
        ("10115", "10999", "10115"),
        ("Ａ b", "a", "Ａ b"),
        ('"null"', "a", "null"),
        ("null", "a", None),
        ("", "a", ""),
        ("１.５", 2, 1.5),
        ("True", False, True),
        ('["Ａ"]', [], ["Ａ"]),
        ("Text", None, "Text"),
    ],
)
def test_an_edited_value_keeps_its_type(text, before, value):
    assert repr(edited_value(text, before)) == repr(value)


async def test_a_run_is_cancelled_without_a_key(cli, paused, monkeypatch):
    resume = ("resume", paused["run_id"], *JOURNAL)
    assert (await cli(*resume, "--cancel", "--yes")).returncode == 1
    assert (await cli(*resume, "--cancel", "--user", "sample-b")).returncode == 1
    assert (await cli("resume", *JOURNAL, "--cancel")).returncode == 1
    with monkeypatch.context() as without:
        without.delenv("OPENAI_API_KEY")
        assert "Cancelled run" in (await cli(*resume, "--cancel")).stderr
        assert "had already ended" in (await cli(*resume, "--cancel")).stderr
    assert (await cli("resume", *JOURNAL)).stdout == "No paused runs.\n"
    assert ((await cli(*resume, "--yes")).returncode, left()) == (1, [12, 3])


async def test_a_refund_waits_while_the_run_ends(cli, model):
    asked = await cli("ask", "Refund ORD-1000", *JOURNAL)
    assert (asked.returncode, stock(SHOP, "TEA-001")) == (0, 15)
    assert "waits for a manager" in asked.stdout
    assert "✗" not in asked.stderr
    assert 'refund_order(order_id="ORD-1000", amount=196.0)  waits for approval' in asked.stderr
    _, *command = shlex.split(asked.stderr.splitlines()[-1])
    done = await cli(*command, "--yes")
    assert (done.returncode, stock(SHOP, "TEA-001"), len(model.requests)) == (0, 17, 3)
    assert "waits for a manager" not in done.stdout
    assert 'refund_order(order_id="ORD-1000"' in done.stdout
    assert ((await cli(*command, "--yes")).stdout, stock(SHOP, "TEA-001")) == (done.stdout, 17)


async def test_cancelling_an_interrupted_run_names_the_writes_that_it_made(cli, model):
    model.reply = lambda turn: shop_script(turn) if turn.round == 1 else 1 / 0
    failed = await cli("ask", "Check A100 and reserve 2 BOOK-001", *JOURNAL, "--yes", "--json")
    done = await cli("resume", json.loads(failed.stdout)["run_id"], *JOURNAL, "--cancel")
    assert done.stderr.splitlines()[1:] == [
        '  reserve_stock(sku="BOOK-001", quantity=2) had already run'
    ]


WITH_A_CLERK = """
import async_tools as at
from async_tools.testing import ScriptedModel, call
from tools import note

model = ScriptedModel([[call("note", text="a", times=9)], "Noted."])
runner = at.Runner(model.client(), at.Executor([note]), model="scripted")
listed = [runner.as_tool(name="clerk", description="Keeps notes.")]
"""


async def test_a_sub_agents_write_is_decided_like_any_other(cli, model, app_files, tmp_path):
    (tmp_path / "office.py").write_text(WITH_A_CLERK)
    model.reply = lambda turn: "Done." if model.requests[1:] else [call("clerk", input="Note it.")]
    app = (*JOURNAL, "--app", "office.py:listed")
    paused = json.loads((await cli("ask", "Note it.", *app, "--json")).stdout)
    resume = ("resume", paused["run_id"], "--edit", paused["pending"][0]["id"], "times=2")
    for other in ("forms.py:listed", "tools.py"):  # the second has `note`, but not the clerk
        elsewhere = await cli(*resume, *JOURNAL, "--app", other)
        assert "waits for clerk, which is not one of these tools" in elsewhere.stderr
    done = await cli(*resume, *app)
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    assert (tmp_path / "notes.txt").read_text() == "aa"


async def test_an_operator_finds_the_owner_and_is_recorded(cli, model, app_files):
    @at.write_tool
    def note(text: str, times: int = 1):
        pytest.fail("it runs in the command")

    client = ScriptedModel([call("note", text="a")]).client()
    async with SQLiteJournal("runs.db") as journal:
        runner = at.Runner(client, at.Executor([note]), model="scripted", journal=journal)
        for user, run_id in [("ada", "shared"), ("bob", "shared"), ("ada", "hers")]:
            paused = await runner.run("Note it.", user=user, run_id=run_id)
        model.reply = lambda turn: "Done."
        flags = (*JOURNAL, "--app", "tools.py", "--by", "grace")
        assert "ada, bob each have" in (await cli("resume", "shared", *flags, "--yes")).stderr
        for _ in range(2):
            assert (await cli("resume", "hers", *flags, "--cancel")).returncode == 0
        late = await cli("resume", "hers", *flags, "--approve", paused.pending[0].id)
        assert "was withdrawn" in late.stderr
        assert (await cli("resume", "shared", *flags, "--user", "bob", "--yes")).returncode == 0
        assert [each.by for each in await journal.approvals()] == [None, "grace", "grace"]
