"""What a client sees of a typed answer."""

from async_tools.testing import call
from tests.core.test_typed_answers import BAD, GOOD, QUOTE, Quote, quote
from tests.support import scripted_runner

from .support import STREAM, events_of, start


async def test_a_client_gets_the_deltas_and_not_the_reason_for_a_retry(serve):
    runner, _ = scripted_runner([], [BAD, GOOD], output_retries=1)
    http = await serve(runner, options_for=lambda request, user: {"output": Quote})
    response = await start(http, "How much?", STREAM)
    deltas = [data for name, data in events_of(response) if name == "output_delta"]
    assert (deltas[-1]["round"], deltas[-1]["value"]) == (2, QUOTE.model_dump())
    assert events_of(response)[-1][1]["output"] == QUOTE.model_dump()
    assert "does not fit" not in response.text


async def test_a_final_tools_deltas_are_not_passed_on(serve):
    runner, _ = scripted_runner([quote], [[call("quote", GOOD)]])
    names = [name for name, _ in events_of(await start(await serve(runner), "?", STREAM))]
    assert "call_ended" in names and "output_delta" not in names
