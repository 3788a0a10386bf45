"""An answer that is sent back, across a resume and in a chat."""

import pytest

import async_tools as at
from async_tools.testing import call, error
from tests.core.test_typed_answers import BAD, GOOD, QUOTE, Quote, notes
from tests.support import scripted_runner


@at.write_tool
def pay() -> str:
    return "paid"


async def test_the_count_survives_a_pause(journal):
    script = [BAD, [call("pay")], BAD, BAD, GOOD]
    runner, _ = scripted_runner([pay], script, journal=journal, output_retries=2)
    paused = await runner.run("?", output=Quote, user="ada")
    result = await runner.resume(
        paused.run_id, {paused.pending[0].id: True}, output=Quote, user="ada"
    )
    assert (result.status, len(notes(result))) == ("invalid_output", 2)
    again = await runner.resume(paused.run_id, output=Quote, user="ada")
    assert (again.status, again.items) == ("invalid_output", result.items)


async def test_the_note_is_stored_before_the_model_is_asked_again(journal):
    stored = []

    async def look(ctx, round):
        stored.append(len(notes(await journal.result("run", user="ada"))))

    script = [BAD, lambda turn: error(status=400) if turn.attempt == 1 else BAD, GOOD]
    runner, _ = scripted_runner([], script, journal=journal, output_retries=1, before_round=look)
    with pytest.raises(at.RunError):
        await runner.run("?", output=Quote, user="ada", run_id="run")
    assert (await runner.resume("run", output=Quote, user="ada")).status == "invalid_output"
    assert stored == [0, 1, 1]


async def test_each_turn_of_a_chat_has_its_own_retries(journal, stage):
    runner = stage.runner([], [BAD, GOOD], journal=journal, output_retries=1)
    for turn in (1, 2):
        result = await runner.run("?", output=Quote, user="ada", chat="c")
        assert (result.output, len(notes(result))) == (QUOTE, turn)
