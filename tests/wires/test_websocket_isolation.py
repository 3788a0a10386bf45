"""No frame, request or key gives a run what is another's, or takes its answer away."""

import asyncio
import json
import math
import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from contextvars import ContextVar

import pytest
from websockets.exceptions import ConnectionClosed

import async_tools as at
from async_tools.testing import call
from tests.support import done, of_kind, yes
from tests.wires.server import (
    Server,
    Shop,
    answer_for,
    connected,
    error_frame,
    key_of,
    stopped_clock,
)

on_1_and_16_lanes = pytest.mark.parametrize("lanes", [1, 16])
LATER_USERS = ["bob", "cy", "di", "ed"]


def failed(turn):
    error = {"code": "invalid_prompt", "message": f"about {turn.who}"}
    return {"type": "response.failed", "response": {"id": f"resp_{turn.number}", "error": error}}


def refused(turn):
    return error_frame("invalid_prompt", message=f"about {turn.who}")


async def each_gets_their_own(wire, shop):
    for who in LATER_USERS:
        heard = []
        result = await shop.runner(wire).run(who, approve=yes, on_event=heard.append)
        assert (result.text, re.findall(r"\bada\b", repr(heard))) == (answer_for(who), [])


@on_1_and_16_lanes
@pytest.mark.parametrize(
    "frames", ["created failed error", "created error failed", "error error", "error failed"]
)
async def test_a_failure_that_ends_in_two_frames_reaches_no_later_run(frames, lanes):
    held_back, shop = [], Shop()

    async def send_the_last():
        connection, name = server.turns[0].lane
        with suppress(ConnectionClosed):
            await connection.send(json.dumps({**held_back.pop(), "stream_id": name}))

    def fault(turn):
        if turn.number == 1:
            by_name = {"created": turn.events[0], "error": refused(turn), "failed": failed(turn)}
            turn.events = [by_name[name] for name in frames.split()]
            held_back.append(turn.events.pop())
        elif turn.number == 2:
            turn.events.insert(0, send_the_last)

    async with connected(server := Server(fault=fault), lanes=lanes) as wire:
        with pytest.raises(at.RunError, match="about ada"):
            await shop.runner(wire).run("ada", approve=yes)
        await each_gets_their_own(wire, shop)
    assert shop.paid == LATER_USERS


def without_id(event):
    return {**event, "response": {**event["response"], "id": None}}


def second_answer(turn):
    """The same request answered again, under a new id."""
    again = {"id": "resp_again", "previous_response_id": turn.request["previous_response_id"]}
    return [{**e, "response": e["response"] | again} if "response" in e else e for e in turn.events]


STRAYS = {
    "an error": lambda turn: [refused(turn)],
    "an error with no lane": lambda turn: [{**refused(turn), "stream_id": None}],
    "an error of another type": lambda turn: [{**refused(turn), "type": "gateway.failure"}],
    "a failure": lambda turn: [failed(turn)],
    "a failure with no id": lambda turn: [without_id(failed(turn))],
    "the end": lambda turn: turn.events[-1:],
    "the end with no id": lambda turn: [without_id(turn.events[-1])],
    "the items": lambda turn: turn.events[1:-1],
    "the whole response": lambda turn: turn.events,
    "a second answer": second_answer,
}


@on_1_and_16_lanes
@pytest.mark.parametrize("stray", STRAYS)
async def test_what_follows_a_clean_response_costs_the_next_run_nothing(stray, lanes):
    def fault(turn):
        if turn.number == 4:
            assert turn.lane == server.turns[1].lane
            turn.events[:0] = STRAYS[stray](server.turns[1])  # in which the model pays ada

    server, shop = Server(fault=fault), Shop()
    async with connected(server, lanes=lanes) as wire:
        await shop.runner(wire).run("ada", approve=yes)
        await each_gets_their_own(wire, shop)
    assert (shop.paid, server.over_http) == (["ada", *LATER_USERS], [])


@on_1_and_16_lanes
@pytest.mark.parametrize("lists_items", [True, False])
@pytest.mark.parametrize("frames", [slice(1, 4), slice(3, 4), slice(0, 5), slice(4, 5)])
async def test_an_old_write_inside_a_later_response_never_runs(frames, lists_items, lanes):
    def fault(turn):
        if turn.number == 5:
            turn.events[1:1] = server.turns[1].events[frames]
            if not lists_items:
                turn.events[-1]["response"]["output"] = []

    server, shop = Server(fault=fault), Shop()
    async with connected(server, lanes=lanes) as wire:
        await shop.runner(wire).run("ada", approve=yes)
        with pytest.raises(at.RunError, match=r"disagrees|mixed up"):
            await shop.runner(wire).run("al", approve=yes)
        await each_gets_their_own(wire, shop)
    assert shop.paid == ["ada", *LATER_USERS]


@on_1_and_16_lanes
async def test_an_old_delta_inside_a_later_response_is_not_shown(lanes):
    def fault(turn):
        if turn.number > 3:
            turn.events.insert(2, server.turns[2].events[2])

    async with connected(server := Server(fault=fault), lanes=lanes) as wire:
        await Shop().runner(wire).run("ada", approve=yes)
        await each_gets_their_own(wire, Shop())
    assert (server.sent, len({turn.lane for turn in server.turns})) == ([1] * 15, 1)


@on_1_and_16_lanes
async def test_a_server_that_lists_no_items_at_the_end_gives_each_run_its_own_lane(lanes):
    def fault(turn):
        turn.events[-1]["response"]["output"] = []

    async with connected(server := Server(fault=fault), lanes=lanes) as wire:
        await each_gets_their_own(wire, Shop())
    assert (server.sent, len({turn.lane for turn in server.turns})) == ([1] * 12, 4)


@on_1_and_16_lanes
async def test_with_no_items_listed_a_runs_own_old_write_does_not_run_again(lanes):
    def fault(turn):
        turn.events[-1]["response"]["output"] = []
        if turn.number == 3:
            turn.events[-1:-1] = [{**server.turns[1].events[3], "output_index": 1}]

    server, shop = Server(fault=fault), Shop()
    async with connected(server, lanes=lanes) as wire:
        result = await shop.runner(wire, retries=1).run("ada", approve=yes)
    assert (result.text, shop.paid) == (answer_for("ada"), ["ada"])


@pytest.mark.parametrize(
    ("status", "fields", "tries"), [(400, {}, 2), (429, {}, 1), (400, {"conversation": "c"}, 1)]
)
async def test_a_refusal_on_a_shared_lane_still_reaches_its_own_run(status, fields, tries):
    def fault(turn):
        if turn.who == "bob":
            turn.events = [{**refused(turn), "status": status}]

    async with connected(server := Server(fault=fault), lanes=16) as wire:
        await Shop().runner(wire).run("ada", approve=yes)
        with pytest.raises(at.RunError, match="about bob"):
            await Shop().runner(wire).run("bob", request=fields)
    assert (len(server.turns), server.over_http) == (3 + tries, [])


async def test_a_lane_is_replaced_before_it_remembers_too_many_ids(monkeypatch):
    monkeypatch.setattr("async_tools._wires.websocket.lanes._MAX_RESPONSES", 5)
    async with connected(server := Server(), lanes=16) as wire:
        await each_gets_their_own(wire, Shop())
    assert list(Counter(turn.lane for turn in server.turns).values()) == [6, 6]


class Crowd:
    """Users named `user0x`, `user1x` and so on, each with the key of one of two tenants."""

    def __init__(self, chance, size):
        self.chance, self.shop, self.tasks = chance, Shop(), {}
        self.keys = {f"user{number}x": chance.choice(["north", "south"]) for number in range(size)}
        self.heard, self.cancelled = defaultdict(list), set()
        self._user = ContextVar("user")

    async def key(self):
        return self.keys[self._user.get()]

    async def pause(self):
        for _ in range(self.chance.randrange(12)):
            await asyncio.sleep(0)

    def cancel_in(self, turn):
        async def cancel():
            if self.tasks[turn.who].cancel():
                self.cancelled.add(turn.who)

        turn.events.insert(self.chance.randint(0, len(turn.events)), cancel)

    async def run(self, wire, at_once, requests=None):
        """Each user's result or error. Later users take over the lanes of earlier ones."""
        runner = self.shop.runner(wire, at.Limits(run_timeout=math.inf))
        entry = asyncio.Semaphore(at_once)

        async def one(who):
            self._user.set(who)
            options = {"on_event": self.heard[who].append, "request": (requests or {}).get(who)}
            async with entry:
                return await runner.run(who, approve=yes, **options)

        self.tasks = {who: asyncio.create_task(one(who)) for who in self.keys}
        endings = await asyncio.gather(*self.tasks.values(), return_exceptions=True)
        return dict(zip(self.keys, endings, strict=True))

    def check(self, server, endings):
        """Returns the users who got their answer."""
        answered = set()
        for who, ending in endings.items():
            if isinstance(ending, at.Result):
                assert ending.text == answer_for(who)
                assert users_in(ending.items) == {who}
                answered.add(who)
            elif who not in self.cancelled:
                assert isinstance(ending, at.RunError) and ending.code == "api", repr(ending)
                assert users_in(str(ending)) <= {who}
        assert len(self.shop.paid) == len(set(self.shop.paid)) and answered <= set(self.shop.paid)
        for turn in filter(lambda turn: turn.who, server.turns):
            assert (key_of(turn), users_in(turn.history)) == (self.keys[turn.who], {turn.who})
        for body, key in zip(server.over_http, server.http_keys, strict=True):
            assert key == f"Bearer {self.keys[body['input'][0]['content']]}"
        return answered


def users_in(value):
    return set(re.findall(r"user\d+x", repr(value)))


class Chaos:
    """A fault that repeats, delays, drops and appends frames, and cancels runs.

    It sends a lane's old frames again before a later response, or with `mixes` also inside one.
    """

    def __init__(self, crowd, mixes):
        self.crowd, self.chance, self.mixes = crowd, crowd.chance, mixes
        self.past = defaultdict(list)

    def __call__(self, turn):
        own = list(turn.events)
        faults = [self.repeat, self.drop, self.delay, self.fail, self.babble, self.crowd.cancel_in]
        for fault in [*faults, self.append, self.append, self.replay, self.replay, self.replay]:
            if turn.who and self.chance.random() < 0.04:
                fault(turn)
        self.past[turn.lane] += own
        turn.events.insert(self.anywhere(turn), self.crowd.pause)

    def anywhere(self, turn):
        return self.chance.randint(0, len(turn.events))

    def any_frame(self, turn):
        return self.chance.randrange(len(turn.events))

    def repeat(self, turn):
        place = self.any_frame(turn)
        turn.events.insert(self.chance.randint(place, len(turn.events)), turn.events[place])

    def drop(self, turn):
        del turn.events[self.any_frame(turn)]

    def delay(self, turn):
        turn.events += [self.crowd.pause, turn.events.pop(self.any_frame(turn))]

    def append(self, turn):
        error, write = refused(turn), done(1, call("pay", who=turn.who))
        frames = [error, {**error, "stream_id": None}, failed(turn), without_id(failed(turn))]
        frames += [write, without_id({"type": "response.completed", "response": {}})]
        if "response.completed" in repr(turn.events):  # or else the write would be part of it
            turn.events += [self.crowd.pause, *self.chance.sample(frames, 2)]

    def replay(self, turn):
        past = self.past[turn.lane]
        start = self.chance.randint(0, len(past))
        place = self.anywhere(turn) if self.mixes else 0
        turn.events[place:place] = past[start : start + self.chance.randint(1, 6)]

    def fail(self, turn):
        ending = self.chance.choices([refused(turn), failed(turn)], k=2)
        turn.events[self.any_frame(turn) :] = [ending[0], self.crowd.pause, ending[1]]

    def babble(self, turn):
        frames = ["keep-alive", "[]", "{", {"type": "unheard.of"}, turn.connection.close]
        turn.events.insert(self.anywhere(turn), self.chance.choices(frames, [4, 4, 1, 4, 1])[0])


SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]


@pytest.mark.slow
@on_1_and_16_lanes
@pytest.mark.parametrize("seed", SEEDS)
async def test_whatever_the_server_sends_a_run_gets_its_own_answer_or_an_error(seed, lanes):
    crowd = Crowd(random.Random(seed), size=60)
    server = Server(fault=Chaos(crowd, mixes=seed % 2))
    async with connected(server, {"api_key": crowd.key, "timeout": 2}, lanes=lanes) as wire:
        with stopped_clock() as clock:
            endings = await clock.run(crowd.run(wire, at_once=10), step=0.005)
    answered = crowd.check(server, endings)
    for who, events in crowd.heard.items():
        # Text and reads are live, so only the end of a response can show that others were mixed in.
        told = of_kind(events, at.events.ResponseEnded) if seed % 2 else events
        assert users_in(told) <= {who}
    assert 10 < len(answered) < len(endings)
    assert any(len({t.who for t in server.turns if t.lane == u.lane}) > 1 for u in server.turns)


@pytest.mark.slow
@on_1_and_16_lanes
@pytest.mark.parametrize("seed", SEEDS[:6])
async def test_no_runs_request_key_or_cancellation_harms_another(seed, lanes):
    crowd = Crowd(random.Random(seed), size=40)
    large, bad_key, no_key, *others = guilty = crowd.chance.sample(sorted(crowd.keys), 15)
    invalid, cancelled = others[:6], others[6:]
    crowd.keys.update({bad_key: "bad", no_key: "a\nb"})

    def fault(turn):
        turn.events.insert(crowd.chance.randrange(5), crowd.pause)
        if turn.who in invalid and crowd.chance.random() < 0.6:
            turn.events[crowd.chance.randrange(2) :] = [refused(turn), crowd.pause, failed(turn)]
        elif turn.who in cancelled and crowd.chance.random() < 0.6:
            crowd.cancel_in(turn)

    server = Server(fault=fault, max_size=1 << 20)
    async with connected(server, {"api_key": crowd.key}, lanes=lanes) as wire:
        endings = await crowd.run(wire, 10, {large: {"instructions": "x" * (1 << 20)}})
    assert crowd.check(server, endings) >= {large, *endings.keys() - guilty}
    assert users_in([body["input"] for body in server.over_http]) <= {large, bad_key, no_key}
