from tests.examples import examples, run_examples


async def test_the_examples_check_themselves():
    await run_examples(*examples("docs/wires.md"))
