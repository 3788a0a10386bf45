"""Sockets that close, age, forget and babble, and runs that are cancelled or stuck."""

import asyncio
import logging
import math
import random
from collections import Counter
from contextlib import suppress

import openai
import pytest

import async_tools as at
from async_tools.testing import call
from tests.clock import pass_time
from tests.support import message, yes
from tests.wires.server import (
    Hold,
    Server,
    Shop,
    answer_for,
    connected,
    error_frame,
    events_of,
    on_turn,
    stopped_clock,
)

either_kind_of_lane = pytest.mark.parametrize("lanes", [1, 4])
NO_DEADLINE = at.Limits(run_timeout=math.inf)
RETRYING = {"max_retries": 2}
FRAMES = [(turn, frame) for turn, count in ((1, 5), (2, 5), (3, 5)) for frame in range(count + 1)]


async def completes(server, client=None, runner=None, **options):
    shop = Shop()
    async with connected(server, client, **options) as wire:
        result = await shop.runner(wire, **runner or {}).run("ada", approve=yes)
    assert (result.text, shop.paid) == (answer_for("ada"), ["ada"])
    assert server.over_http or server.turns[-1].history == result.items[:-1]


async def fails(server, client=None, limits=None, **options):
    shop = Shop()
    async with connected(server, client, **options) as wire:
        with pytest.raises(at.RunError) as raised:
            await shop.runner(wire, limits).run("ada", approve=yes)
        assert shop.paid == []
        assert (await shop.runner(wire).run("bob", approve=yes)).text == answer_for("bob")
    return raised.value


def sockets_after_an_error(lanes):
    """The lane is not used again, and with one lane that means its socket."""
    return 2 if lanes == 1 else 1


def cut(frame, abruptly):
    def change(turn):
        async def drop():
            turn.connection.transport.close()

        return [*turn.events[:frame], drop if abruptly else turn.connection.close]

    return change


@pytest.mark.slow
@either_kind_of_lane
@pytest.mark.parametrize("abruptly", [False, True])
async def test_a_socket_closed_at_every_frame_of_a_run(lanes, abruptly):
    async def case(turn, frame):
        server, shop = Server(fault=on_turn(turn, cut(frame, abruptly))), Shop()
        async with server.client() as client, at.wires.WebSocket(client, lanes=lanes) as wire:
            result = await shop.runner(wire, retries=1).run("ada", approve=yes)
        assert (result.text, shop.paid, server.over_http) == (answer_for("ada"), ["ada"], [])
        assert server.turns[-1].history == result.items[:-1]

    before = asyncio.all_tasks()
    await asyncio.gather(*(case(turn, frame) for turn, frame in FRAMES))
    assert asyncio.all_tasks() <= before


@either_kind_of_lane
async def test_a_socket_closed_before_the_response_began_needs_no_retry(lanes):
    await completes(server := Server(fault=on_turn(2, cut(0, True))), lanes=lanes)
    assert (server.sent, len(server.upgrades)) == ([1, 1, 3, 1], 2)


@either_kind_of_lane
async def test_a_socket_closed_in_a_response_runs_none_of_its_writes(lanes):
    await fails(Server(fault=on_turn(2, cut(4, False))), lanes=lanes)


@either_kind_of_lane
@pytest.mark.parametrize(
    "frame",
    [
        error_frame("previous_response_not_found"),
        error_frame(None, message="Invalid `previous_response_id`."),
        {"type": "error", "code": "previous_response_not_found", "message": "Not found."},
    ],
    ids=["OpenAI", "no code", "not nested"],
)
async def test_a_lost_previous_response_has_everything_sent_again(frame, lanes):
    await completes(server := Server(fault=on_turn(2, lambda turn: [frame])), lanes=lanes)
    assert (server.sent, len(server.upgrades)) == ([1, 1, 3, 1], sockets_after_an_error(lanes))


@either_kind_of_lane
async def test_after_a_429_frame_everything_is_sent_again(lanes):
    frame = error_frame("slow_down", 429, headers={"Retry-After-Ms": "1"})
    server = Server(fault=on_turn(3, lambda turn: [frame]))
    await completes(server, RETRYING, lanes=lanes)
    assert (server.sent, len(server.upgrades)) == ([1, 1, 1, 5], sockets_after_an_error(lanes))


@either_kind_of_lane
async def test_a_frame_that_blames_the_request_is_not_retried(lanes):
    server = Server(fault=on_turn(2, lambda turn: [error_frame("context_length_exceeded")]))
    cause = (await fails(server, RETRYING, lanes=lanes)).__cause__
    assert (type(cause), cause.code) == (openai.APIError, "context_length_exceeded")
    assert (len(server.turns), len(server.upgrades)) == (5, sockets_after_an_error(lanes))


@either_kind_of_lane
async def test_a_socket_that_the_server_calls_too_old_is_replaced(lanes):
    frame = {**error_frame("websocket_connection_limit_reached"), "stream_id": None}
    await completes(server := Server(fault=on_turn(2, lambda turn: [frame])), lanes=lanes)
    assert (server.sent, len(server.upgrades)) == ([1, 1, 3, 1], 2)


@either_kind_of_lane
async def test_an_aged_socket_finishes_its_response_and_takes_no_more(lanes):
    def age(turn):
        return [turn.events[0], lambda: clock.skip(51 * 60), *turn.events[1:]]

    server, runner = Server(fault=on_turn(2, age)), {"limits": NO_DEADLINE}
    with stopped_clock() as clock:
        await completes(server, {"timeout": None}, runner, lanes=lanes, max_sockets=1)
    assert (server.sent, len(server.upgrades), server.over_http) == ([1, 1, 5], 2, [])


async def test_a_response_arrives_though_no_ping_is_answered():
    def change(turn):
        async def ignore_pings():
            turn.connection.transport.pause_reading()
            await clock.skip(120)
            turn.connection.transport.resume_reading()

        return [turn.events[0], ignore_pings, *turn.events[1:]]

    with stopped_clock() as clock:
        await completes(server := Server(fault=on_turn(1, change)), runner={"limits": NO_DEADLINE})
    assert (server.sent, len(server.upgrades)) == ([1, 1, 1], 1)


async def test_a_server_that_closes_every_socket_at_once_gets_http(caplog):
    def policy(turn):
        turn.events = [lambda: turn.connection.close(1008)]

    with caplog.at_level(logging.WARNING, "async_tools"):
        await completes(server := Server(fault=policy))
    assert (len(server.upgrades), len(server.over_http), len(caplog.records)) == (3, 3, 1)


async def test_a_server_that_ignores_lanes_gets_one_to_a_socket():
    server, shop, names = Server(echo=False), Shop(), ["ada", "bob", "cy"]
    async with connected(server, lanes=4) as wire:
        results = await asyncio.gather(*(shop.runner(wire).run(n, approve=yes) for n in names))
    assert [result.text for result in results] == list(map(answer_for, names))
    assert (sorted(shop.paid), server.over_http) == (names, [])


@either_kind_of_lane
async def test_silence_past_the_clients_read_timeout_is_a_broken_stream(lanes):
    hold, shop = Hold(), Shop()
    server = Server(fault=on_turn(2, lambda turn: [*turn.events[:4], hold]))
    with stopped_clock() as clock:
        async with connected(server, {"timeout": 30}, lanes=lanes) as wire:
            run = asyncio.create_task(shop.runner(wire, NO_DEADLINE).run("ada", approve=yes))
            await hold.reached.wait()
            with pytest.raises(at.RunError, match="read timeout"):
                await clock.run(run, step=1)
    assert shop.paid == []


@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})], ids=["uvloop"])
async def test_a_socket_opens_on_uvloop(anyio_backend):
    await completes(server := Server())
    assert len(server.upgrades) == 1 and not server.over_http


@pytest.mark.parametrize("last_silence", [20, 31])
async def test_each_token_puts_off_the_read_timeout(last_silence):
    heard = asyncio.Queue()
    delta = {"type": "response.output_text.delta", "delta": "."}

    def listen(event):
        if isinstance(event, at.events.TextDelta):
            heard.put_nowait(event)

    def token_and_silence(seconds):
        return [delta, heard.get, lambda: pass_time(seconds)]

    def change(turn):
        ending = events_of("resp_1", [message("....")])[-2:]
        tokens = [*token_and_silence(20) * 3, *token_and_silence(last_silence)]
        return [turn.events[0], *tokens, *ending]

    async with connected(Server(fault=on_turn(1, change)), {"timeout": 30}) as wire:
        run = Shop().runner(wire, NO_DEADLINE).run("ada", on_event=listen)
        if last_silence < 30:
            assert (await run).text == "...."
        else:
            with pytest.raises(at.RunError, match="read timeout"):
                await run


@either_kind_of_lane
async def test_a_garbled_event_breaks_the_response(lanes):
    await fails(Server(fault=on_turn(2, lambda t: [*t.events[:4], "{", t.events[4]])), lanes=lanes)


@either_kind_of_lane
async def test_frames_that_say_nothing_are_skipped(lanes):
    def babble(turn):
        turn.events[:0] = [
            "keep-alive",
            "",
            "null",
            {"type": "codex.rate_limits"},
            '{"type": "keepalive"}',
            "{}",
        ]

    await completes(Server(fault=babble), lanes=lanes)


@either_kind_of_lane
async def test_what_a_response_sends_late_never_reaches_the_next(lanes):
    def repeat_the_last(turn):
        if turn.number > 1:
            turn.events[:0] = server.turns[-2].events[-2:]

    await completes(server := Server(fault=repeat_the_last), lanes=lanes)
    assert server.sent == [1, 1, 1]


@either_kind_of_lane
@pytest.mark.parametrize("shape", ["many frames", "one frame", "endless frame"])
async def test_a_response_past_the_limit_is_dropped_and_not_retried(shape, lanes):
    delta = {"type": "response.output_text.delta", "delta": "x" * 1000}

    def change(turn):
        async def endless():
            turn.connection.transport.write(b"\x81\x7f" + (1 << 40).to_bytes(8))

        flood = {"many frames": [delta] * 20, "one frame": [{**delta, "delta": "x" * 20_000}]}
        return [turn.events[0], *flood.get(shape, [endless]), asyncio.Event().wait]

    server, limits = Server(fault=on_turn(1, change)), at.Limits(max_response_bytes=10_000)
    error = await fails(server, RETRYING, limits, lanes=lanes)
    assert ("max_response_bytes, which is 10,000" in str(error), len(server.turns)) == (True, 4)


@pytest.mark.parametrize("lanes", [1, 16])
async def test_a_socket_is_closed_when_its_only_run_is_cancelled(lanes):
    hold = Hold()
    server = Server(fault=on_turn(1, lambda turn: [turn.events[0], hold]))
    async with connected(server, lanes=lanes, max_sockets=1) as wire:
        run = asyncio.create_task(Shop().runner(wire).run("ada"))
        await hold.reached.wait()
        run.cancel()
        await server.connections[0].wait_closed()
        assert (await Shop().runner(wire).run("bob", approve=yes)).text == answer_for("bob")
    assert (run.cancelled(), len(server.upgrades), server.over_http) == (True, 2, [])


@pytest.mark.parametrize("drains", [False, True])
async def test_a_cancelled_runs_lane_drains_while_another_run_needs_the_socket(drains):
    keeper, writing, drained, shop = Hold(), Hold(), Hold(), Shop()

    def fault(turn):
        async def until_received():
            await (await turn.connection.ping())

        if turn.number == 1:
            turn.events.insert(1, keeper)
        elif turn.number == 2:
            created, *rest = events_of("resp_x", [call("pay", who="the cancelled run")])
            turn.events = [created, writing, *rest, until_received, drained]

    async def start(who, hold):
        run = asyncio.create_task(shop.runner(wire).run(who, approve=yes))
        await hold.reached.wait()
        return run

    async with connected(server := Server(fault=fault), lanes=3) as wire:
        kept, cancelled = await start("kay", keeper), await start("ada", writing)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        if drains:
            writing.go.set()
            drained.go.set()
            await drained.reached.wait()
        assert (await shop.runner(wire).run("bob", approve=yes)).text == answer_for("bob")
        keeper.go.set()
        assert (await kept).text == answer_for("kay")
        if not drains:
            await server.connections[0].wait_closed()
    assert (shop.paid, len(server.upgrades), server.over_http) == (["bob", "kay"], 1, [])
    assert (server.turns[1].lane == server.turns[2].lane) == drains


@pytest.mark.parametrize("overflows", [False, True])
async def test_a_stuck_listener_holds_up_no_other_run(overflows, monkeypatch):
    monkeypatch.setattr("async_tools._wires.websocket.lanes._MAX_UNREAD", 50 if overflows else 500)
    stuck, sent, go, shop = asyncio.Event(), asyncio.Event(), asyncio.Event(), Shop()
    delta = {"type": "response.output_text.delta", "delta": "."}

    async def listen(event):
        if isinstance(event, at.events.TextDelta):
            stuck.set()
            await go.wait()

    async def let_the_run_stop():
        for _ in range(50):
            await asyncio.sleep(0)

    def change(turn):
        async def confirm():
            sent.set()

        ending = events_of("resp_1", [message("at last")])[-2:]
        # The run stops reading only when a second token finds the listener still at the first.
        opening = [turn.events[0], delta, stuck.wait, delta, let_the_run_stop]
        return [*opening, *[delta] * 200, *ending, confirm]

    async with connected(server := Server(fault=on_turn(1, change)), lanes=2) as wire:
        slow = asyncio.create_task(shop.runner(wire).run("ada", on_event=listen))
        await sent.wait()
        assert (await shop.runner(wire).run("bob", approve=yes)).text == answer_for("bob")
        go.set()
        if overflows:
            with pytest.raises(at.RunError, match="listener fell 50 events behind"):
                await slow
        else:
            assert (await slow).text == "at last"
    assert len(server.upgrades) == 1


async def test_a_server_that_stops_reading_holds_up_neither_the_run_nor_the_close():
    swollen = asyncio.Event()

    def change(turn):
        turn.connection.transport.pause_reading()
        return turn.events

    def swell(ctx, round):
        if round.number == 2:
            round.request["instructions"] = "x" * (12 << 20)
            swollen.set()

    async def run_and_close():
        async with at.wires.WebSocket(client) as wire:
            await Shop().runner(wire, NO_DEADLINE, before_round=swell).run("ada")

    server = Server(fault=on_turn(1, change))
    async with server.client(timeout=30) as client:
        with stopped_clock() as clock:
            run = asyncio.create_task(run_and_close())
            await swollen.wait()
            with pytest.raises(at.RunError, match="read timeout"):
                await clock.run(run, step=1)
        server.connections[0].transport.abort()


@pytest.mark.parametrize(
    ("megabytes", "cap"), [pytest.param(17, 16, marks=pytest.mark.slow), (3, 2), (2, 16)]
)
@pytest.mark.parametrize("round_number", [1, 2])
async def test_a_large_request_harms_none_of_the_runs_around_it(megabytes, cap, round_number):
    holds, shop = {f"u{number}": Hold() for number in range(15)}, Shop()

    def hold_the_others(turn):
        if turn.who in holds:
            turn.events.insert(1, holds[turn.who])

    def swell(ctx, round):
        if round.number >= round_number:
            round.request["instructions"] = "x" * (megabytes << 20)

    server = Server(fault=hold_the_others, max_size=cap << 20)
    async with connected(server, lanes=16) as wire:
        others = asyncio.gather(*(shop.runner(wire).run(who, approve=yes) for who in holds))
        for hold in holds.values():
            await hold.reached.wait()
        large = await shop.runner(wire, before_round=swell).run("ada", approve=yes)
        for hold in holds.values():
            hold.go.set()
        assert [result.text for result in await others] == list(map(answer_for, holds))
    assert large.text == answer_for("ada")
    assert {turn.connection for turn in server.turns if turn.who in holds} == {
        server.connections[0]
    }
    assert len(server.over_http) == (4 - round_number if megabytes > cap else 0)
    assert (len(server.upgrades) == 1) == (megabytes == 17)


async def test_a_cap_on_sockets_is_logged_once_while_the_open_one_serves(caplog):
    server, shop = Server(), Shop()
    with caplog.at_level(logging.WARNING, "async_tools"):
        async with connected(server) as wire:
            await shop.runner(wire).run("ada", approve=yes)
            server.refusal = (429, "too many connections")
            for _ in range(2):
                await asyncio.gather(*(shop.runner(wire).run(who, approve=yes) for who in "ab"))
    assert (len(shop.paid), len(server.upgrades), len(caplog.records)) == (5, 2, 1)


async def test_an_error_that_names_no_lane_ends_only_the_request_that_has_not_begun():
    begun, refused = asyncio.Event(), asyncio.Event()

    async def pause():
        begun.set()
        await refused.wait()

    def fault(turn):
        if turn.number == 1:
            turn.events.insert(1, pause)
        elif turn.who == "bob":
            turn.events = [{**error_frame("invalid_stream_id"), "stream_id": None}]

    async with connected(Server(fault=fault), lanes=2) as wire:
        first = asyncio.create_task(Shop().runner(wire).run("ada", approve=yes))
        await begun.wait()
        with pytest.raises(at.RunError, match="invalid_stream_id"):
            await Shop().runner(wire).run("bob")
        refused.set()
        assert (await first).text == answer_for("ada")


@pytest.mark.parametrize("begun", [False, True])
async def test_an_error_that_names_no_lane_is_never_told_to_the_wrong_run(begun):
    both_asked, never = asyncio.Event(), asyncio.Event()
    blame = error_frame("invalid_prompt", message="bob's private words")

    async def note():
        both_asked.set()

    def fault(turn):
        opening = turn.events[: int(begun)]
        if turn.who == "ada":
            if turn.number <= 2:
                turn.events = [*opening, note, never.wait]
        elif turn.number <= 2:
            turn.events = [*opening, both_asked.wait, {**blame, "stream_id": None}]
        else:
            turn.events = [blame]

    shop = Shop()
    async with connected(Server(fault=fault), {"max_retries": int(begun)}, lanes=2) as wire:
        runs = (shop.runner(wire).run(who, approve=yes) for who in ("ada", "bob"))
        ada, bob = await asyncio.gather(*runs, return_exceptions=True)
    assert (ada.text, shop.paid) == (answer_for("ada"), ["ada"])
    assert "bob's private words" in str(bob)


async def test_errors_never_take_a_socket_past_its_32_names():
    def fault(turn):
        turn.events = [turn.events[0], error_frame("invalid_prompt")]

    async with connected(server := Server(fault=fault), lanes=16) as wire:
        for _ in range(40):
            with pytest.raises(at.RunError, match="invalid_prompt"):
                await Shop().runner(wire).run("ada")
    names = Counter(connection for connection, _ in {turn.lane for turn in server.turns})
    assert sorted(names.values()) == [6, 17, 17]


async def test_closing_the_wire_ends_the_runs_on_it():
    begun = asyncio.Event()

    async def pause():
        begun.set()
        await asyncio.Event().wait()

    async with connected(Server(fault=on_turn(1, lambda t: [t.events[0], pause]))) as wire:
        run = asyncio.create_task(Shop().runner(wire).run("ada"))
        await begun.wait()
        await wire.__aexit__()
        with pytest.raises(at.RunError):
            await run


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "max_sockets"), [(16, 24), (1, 64)])
async def test_500_runs_share_the_pool_with_a_third_cancelled(lanes, max_sockets):
    chance, shop, tasks = random.Random(1), Shop(), {}
    heard = {f"u{number}": [] for number in range(500)}
    doomed = {who: chance.choice(FRAMES) for who in list(heard)[::3]}
    entry = asyncio.Semaphore(lanes * max_sockets - 30)  # later runs take over earlier lanes

    def cancel_at_a_frame(turn):
        who = turn.who

        async def cancel():
            tasks[who].cancel()
            await asyncio.wait([tasks[who]])

        turn.events = [step for event in turn.events for step in (event, lambda: asyncio.sleep(0))]
        if who in doomed and doomed[who][0] == (len(turn.history) + 1) // 2:
            turn.events.insert(min(2 * doomed[who][1], len(turn.events) - 2), cancel)

    async def run(who):
        async with entry:
            return await runner.run(who, approve=yes, on_event=heard[who].append)

    server = Server(fault=cancel_at_a_frame)
    async with connected(server, lanes=lanes, max_sockets=max_sockets) as wire:
        runner = shop.runner(wire)
        tasks.update({who: asyncio.create_task(run(who)) for who in heard})
        for who, task in tasks.items():
            with suppress(asyncio.CancelledError):
                assert (await task).text == answer_for(who)
    assert {who for who, task in tasks.items() if task.cancelled()} == set(doomed)
    assert len(shop.paid) == len(set(shop.paid)) and set(heard) - set(doomed) <= set(shop.paid)
    for who, events in heard.items():
        assert all(e.text == answer_for(who) for e in events if isinstance(e, at.events.TextDelta))
        calls = events[-1].result.calls
        assert all(each.arguments == {"who": who} for each in calls)
    assert (server.most_open <= max_sockets, server.over_http) == (True, [])
