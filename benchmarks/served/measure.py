"""Starts the services, and finds what a turn costs each and how many chats each can stream."""

import asyncio
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from benchmarks.model import ROOT
from benchmarks.race import WrongAnswer, frozen_heap, summary
from benchmarks.served.cases import CASES, Case
from benchmarks.served.client import Chat
from benchmarks.served.model import Examiner
from benchmarks.served.turn import Shape
from benchmarks.server import Connection, Traffic

T = TypeVar("T")

AT_ONCE = 10
SAMPLES = 7
LATE_SECONDS = 0.1
_READY_AT_ONCE = 6
_PRECISION = 1.15
_SETTLING_SECONDS = 0.03
_HARNESS_IS_FULL = 0.9


@dataclass
class Service:
    process: asyncio.subprocess.Process
    port: int
    case: Case
    shape: Shape
    model: Examiner
    traffic: Traffic

    async def cpu_seconds(self) -> float:
        assert self.process.stdin and self.process.stdout
        await asyncio.sleep(_SETTLING_SECONDS)  # A service may go on working after it has answered.
        self.process.stdin.write(b"\n")
        return float(await self.process.stdout.readline())

    async def new_chats(self, count: int) -> list[Chat]:
        """Chats that have had their earlier turns, over the service's own route."""
        chats = [Chat(self.port, self.case.route, self.shape) for _ in range(count)]
        for start in range(0, count, AT_ONCE):
            some = chats[start : start + AT_ONCE]
            await asyncio.gather(*(chat.take_earlier_turns(self.case.history) for chat in some))
        return chats

    async def take_turns(self, chats: list[Chat], seconds_apart: float) -> None:
        async def ask(number: int, chat: Chat) -> None:
            await asyncio.sleep(number * seconds_apart)
            await chat.ask()

        await asyncio.gather(*(ask(*each) for each in enumerate(chats)))

    def lateness(self, chats: list[Chat]) -> float:
        """Checks the answers, and gives the most seconds that any token took from the model."""
        others = self.traffic.wires - {self.case.wire}
        if others:  # several fall back to HTTP without a word
            raise WrongAnswer(f"{self.case.label} went over another wire: {', '.join(others)}")
        return max(
            came - self.model.answer_began[chat.name] - number * self.shape.token_seconds
            for chat in chats
            for number, came in enumerate(chat.check())
        )


@asynccontextmanager
async def serving(name: str, shape: Shape) -> AsyncIterator[Service]:
    case, model = CASES[name], Examiner(shape)
    examiners: list[Any] = [model]
    traffics: dict[str, Traffic] = defaultdict(Traffic)
    async with await asyncio.get_running_loop().create_server(
        lambda: Connection(examiners, traffics), "127.0.0.1", 0, backlog=4096
    ) as server:
        base_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/0/v1"
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.served.service", name, base_url),
            cwd=ROOT,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the harness, which then closes stdin
        )
        assert process.stdin and process.stdout
        try:
            port = await process.stdout.readline()
            if not port:
                raise SystemExit(f"the service {name} did not start")
            yield Service(process, int(port), case, shape, model, traffics["/0/v1"])
        finally:
            process.stdin.close()
            await process.wait()


def _shape_of(name: str, quick: bool) -> Shape:
    shape = CASES[name].shape
    return replace(shape, earlier_turns=min(shape.earlier_turns, 2), tokens=20) if quick else shape


async def turn_costs(
    names: Sequence[str], quick: bool, announce: Callable[[str], None]
) -> dict[str, dict[str, float]]:
    """Each service's CPU milliseconds for a turn. They get ready together, and then take turns."""
    samples: dict[str, list[float]] = {name: [] for name in names}
    order, shuffler = list(names), random.Random(0)
    rounds = 1 if quick else SAMPLES
    async with AsyncExitStack() as stack:
        starting = (stack.enter_async_context(serving(n, _shape_of(n, quick))) for n in names)
        services = dict(zip(names, await _together(starting), strict=True))
        await _together(map(_warm_up, services.values()))
        for number in range(1, rounds + 1):
            announce(f"the served turn, {number} of {rounds}")
            made = await _together(each.new_chats(AT_ONCE) for each in services.values())
            chats = dict(zip(names, made, strict=True))
            with frozen_heap():
                for name in order:
                    samples[name].append(await _turn_cost(services[name], chats[name]))
            shuffler.shuffle(order)
    return {name: summary(each) for name, each in samples.items()}


async def _together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """A few at a time: on a machine with too much to do, connections would time out."""
    places = asyncio.Semaphore(_READY_AT_ONCE)

    async def in_turn(job: Coroutine[Any, Any, T]) -> T:
        async with places:
            return await job

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(in_turn(job)) for job in jobs]
    return [task.result() for task in tasks]


async def _warm_up(service: Service) -> None:
    """Has it load its modules, and open the connections that it will need."""
    count = 1 if service.case.history == "asked" else AT_ONCE  # Earlier turns open them too.
    await _turn_cost(service, await service.new_chats(count))


async def _turn_cost(service: Service, chats: list[Chat]) -> float:
    before = await service.cpu_seconds()
    # Real chats are not in step, so these begin a fraction of a token apart.
    await service.take_turns(chats, service.shape.token_seconds / len(chats))
    used = await service.cpu_seconds() - before
    service.lateness(chats)
    return 1000 * used / len(chats)


async def capacity(name: str, quick: bool) -> dict[str, Any]:
    """The most chats that the service streams at once with no token late, found by bisection."""
    # Hundreds of chats are needed, so each gets the whole of its history in one earlier turn.
    shape = replace(_shape_of(name, quick), earlier_turns=1)
    async with serving(name, shape) as service:
        await _warm_up(service)
        kept_up, fell_behind, harness_load, count = 0, None, 0.0, await _enough_for_a_core(service)
        while count > kept_up and (fell_behind is None or fell_behind > _PRECISION * kept_up):
            late, load = await _stream_at_once(service, AT_ONCE if quick else count)
            if quick:
                return {"chats": AT_ONCE * (late < LATE_SECONDS), "is_lower_bound": True}
            if late < LATE_SECONDS:
                kept_up = count
            else:
                fell_behind, harness_load = count, load
            count = (kept_up + fell_behind) // 2 if fell_behind else count + count // 2 + 1
    return {"chats": kept_up, "is_lower_bound": harness_load > _HARNESS_IS_FULL}


async def _enough_for_a_core(service: Service) -> int:
    """A first guess. A busy service does better, since it takes several tokens at each waking."""
    cost = await _turn_cost(service, await service.new_chats(AT_ONCE))
    return math.ceil(1000 * service.shape.tokens * service.shape.token_seconds / cost)


async def _stream_at_once(service: Service, count: int) -> tuple[float, float]:
    """The worst lateness, and the share of a core that the harness needed at the peak.

    Turns begin at a steady rate for as long as two answers take, so `count` stream at once during
    the second.
    """
    chats = await service.new_chats(2 * count)
    answer_seconds = service.shape.tokens * service.shape.token_seconds

    async def load_at_the_peak() -> float:
        await asyncio.sleep(answer_seconds)
        cpu, wall = time.process_time(), time.perf_counter()
        await asyncio.sleep(answer_seconds)
        return (time.process_time() - cpu) / (time.perf_counter() - wall)

    with frozen_heap():
        turns = service.take_turns(chats, answer_seconds / count)
        _, load = await asyncio.gather(turns, load_at_the_peak())
    return service.lateness(chats), load
