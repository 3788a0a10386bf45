"""Mistakes in calling the library are named at once, before any request."""

import pytest

import async_tools as at

from ..support import scripted_runner


@at.read_tool
async def ping() -> str:
    return "pong"


@pytest.mark.parametrize("callback", [True, lambda: True], ids=["no function", "too few"])
@pytest.mark.parametrize("role", ["approve", "on_event"])
async def test_a_runs_callback_that_cannot_be_called(role, callback):
    runner, model = scripted_runner([ping], ["hi"])
    with pytest.raises(TypeError, match=f"{role} must be a function of"):
        await runner.run("hi", **{role: callback})
    with pytest.raises(TypeError, match=f"{role} must be a function of"):
        await at.Executor([ping]).execute([], **{role: callback})
    assert not model.requests


@pytest.mark.parametrize("role", ["authorize", "approval"])
def test_a_tools_callback_that_cannot_be_called(role):
    with pytest.raises(TypeError, match=rf"{role} must be a function of \(ctx, arguments\)"):
        at.write_tool(lambda: None, name="pay", **{role: lambda ctx: True})


@pytest.mark.parametrize("strict", [True, False])
def test_a_ctx_with_no_type_is_not_left_to_the_model(strict):
    with pytest.raises(TypeError, match="ctx: Context"):
        at.read_tool(lambda ctx: None, name="who", strict=strict)


async def test_arguments_of_the_wrong_type():
    runner, _ = scripted_runner([ping], ["hi"])
    with pytest.raises(TypeError, match="SQLiteJournal"):
        scripted_runner([ping], ["hi"], journal="runs.db")
    with pytest.raises(TypeError, match="list of names"):
        await runner.run("hi", tools=[ping])
    with pytest.raises(TypeError, match=r"pending\.id: True"):
        await runner.resume("r1", ["an id"], user="ada")
