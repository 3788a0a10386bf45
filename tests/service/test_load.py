import pytest

from benchmarks.service_load import measure


@pytest.mark.slow
async def test_a_small_load_is_answered_and_leaves_nothing_behind():
    rest, waves = await measure(streams=30, waves=2)
    for wave in waves:
        assert (wave["right"], wave["dropped"], wave["failed"]) == (20, 10, {})
        assert wave["peak"]["sockets"] >= rest["sockets"] + 30
        assert (wave["peak"]["deps"], wave["after"]["deps"]) == (30, 0)
        assert wave["after"]["tasks"] == rest["tasks"]
        assert wave["after"]["sockets"] == rest["sockets"]
        assert wave["after"]["heap_blocks"] < rest["heap_blocks"] * 1.02


@pytest.mark.slow
async def test_500_runs_that_outlive_their_clients_leave_nothing_behind():
    rest, [wave] = await measure(streams=500, waves=1, detached=True)
    assert (wave["completed"], wave["peak"]["deps"], wave["after"]["deps"]) == (500, 500, 0)
    assert (wave["after"]["tasks"], wave["after"]["sockets"]) == (rest["tasks"], rest["sockets"])
