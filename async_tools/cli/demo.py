"""`async-tools demo`: the real executor, SDK and database behind a scripted model."""

import argparse
import asyncio
import json
import re
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rich.console import Console

import async_tools as at
from async_tools.testing import ScriptedModel
from async_tools_db import DEFAULT_CUSTOMER

from ..shop.exports import exporting
from ..shop.scenes import SCENES, Scene
from ..shop.scripted import shop_script
from ..shop.scripted_answers import describe
from ..shop.slow_shop import SlowShop
from ..shop.tools import INSTRUCTIONS, MANAGER, TOOLS
from . import interrupts
from .answers import ask_for_answer
from .errors import CommandError
from .journals import open_journal
from .safe_text import approval_question, signature
from .sample_shop import temporary_shop
from .terminal import can_ask, confirm, make_console, say
from .timeline import TOOL, WAITING, Timeline, ms

# Seconds. Real queries take under a millisecond, which no timeline could show.
_FIRST_TOKEN = 0.1
_PER_CALL = 0.03
_PER_READ = 0.15
_PER_EXPORT = 0.8
_PERSON = 0.3
_MAX_WIDTH = 100


def run(args: argparse.Namespace) -> int:
    console = make_console(record=bool(args.svg))
    console.width = min(console.width, _MAX_WIDTH)
    demo = _Demo(console, delayed=not args.no_delay, asks=can_ask(console) and not args.yes)
    demo.introduce()
    interrupts.run(_warm_up())
    for scene in [SCENES[args.scene]] if args.scene else SCENES.values():
        interrupts.run(demo.show(scene))
    if args.svg:
        _save_picture(console, args.svg)
    return 0


async def _warm_up() -> None:
    """The SDK loads much of itself at its first request. Keep that out of the first timeline."""
    async with ScriptedModel(["Hello."]).client() as client:
        await at.Runner(client, at.Executor(TOOLS), model="scripted").run("Hello.")


class _WatchedShop(SlowShop):
    """Can draw each of its queries, since a shared one belongs to no run's timeline."""

    timeline: Timeline | None = None

    async def read(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        if self.timeline is None:
            return await super().read(sql, *parameters)
        number = self.reads + 1
        self.timeline.begin(number, f"query {number}", TOOL)
        rows = await super().read(sql, *parameters)
        self.timeline.end(number)
        return rows


@dataclass
class _Take:
    timeline: Timeline
    result: at.Result[None]
    reads: int


@dataclass
class _Demo:
    console: Console
    delayed: bool
    asks: bool

    def introduce(self) -> None:
        self.console.print(
            "The model is scripted. The SDK, the executor and the SQLite shop are real.",
            style="bold",
        )
        self.console.print(
            f"Added delays: model {ms(_FIRST_TOKEN)} to begin and {ms(_PER_CALL)} a call; "
            f"database {ms(_PER_READ)} a read and {ms(_PER_EXPORT)} an export."
            if self.delayed
            else "No delays are added.",
            style="dim",
        )

    async def show(self, scene: Scene) -> None:
        self.console.print(f"\n{scene.title}", style="bold magenta")
        self.console.print(f"You: {scene.question}")
        if scene.managers_edit:
            await self._show_with_manager(scene, at.Edit(scene.managers_edit))
            return
        if scene.later_question:
            await self._show_with_job(scene, scene.later_question)
            return
        if scene.chats > 1:
            await self._show_crowd(scene)
            return
        if scene.also_in_series:
            takes = {
                "In series, after the whole response: ": await self._play(scene, in_series=True),
                "Concurrent, while the model writes: ": await self._play(scene),
            }
        elif scene.also_prefetched:
            takes = {
                "The model and the tools take turns: ": await self._play(scene),
                "get_order prefetches the quote: ": await self._play(scene, prefetching=True),
            }
        else:
            takes = {"": await self._play(scene)}
        axis = max(take.timeline.seconds for take in takes.values())
        for caption, take in takes.items():
            self._draw(caption, take, axis)
        self._answer(take.result)

    async def _show_crowd(self, scene: Scene) -> None:
        async with self._stage() as (runner, db):
            db.timeline = timeline = Timeline()
            chats = (runner.run(scene.question, deps=db) for _ in range(scene.chats))
            results: list[at.Result[None]] = await asyncio.gather(*chats)
        calls = sum(len(result.calls) for result in results)
        totals = f"{scene.chats} chats at once, {calls} calls, {_reads(db.reads)}"
        self.console.print(f"\n{totals}", style="bold")
        timeline.draw(self.console, timeline.seconds)
        self._answer(results[-1])

    async def _show_with_manager(self, scene: Scene, edit: at.Edit) -> None:
        timeline = Timeline()
        async with self._stage(journalled=True) as (runner, db):
            result: at.Result[None] = await runner.run(
                scene.question, deps=db, user=DEFAULT_CUSTOMER, on_event=timeline.on_event
            )
            self._draw("", _Take(timeline, result, db.reads), timeline.seconds)
            self._answer(result)
            [waiting] = result.pending
            question = f"Later, the manager: {approval_question(waiting.name, waiting.arguments)}"
            decision: bool | at.Edit = edit
            if self.asks:
                decision = bool(await confirm(self.console, question))
            else:
                edited = signature(waiting.name, {**waiting.arguments, **edit.arguments})
                say(self.console, f"{question} The script says yes, as {edited}.", "yellow")
            result = await runner.resume(
                result.run_id, {waiting.id: decision}, deps=db, user=DEFAULT_CUSTOMER, by=MANAGER
            )
        [write] = (call for call in result.calls if call.name == waiting.name)
        outcome = describe(write.name, json.loads(str(write.output)), chinese=False)
        say(self.console, f"With no request to the model: {outcome}")

    async def _show_with_job(self, scene: Scene, later_question: str) -> None:
        timeline = Timeline()
        async with self._stage(journalled=True) as (runner, db):
            ask = partial(runner.run, deps=db, user=DEFAULT_CUSTOMER, chat="demo")

            def on_event(event: at.events.Event) -> None:
                timeline.on_event(event)
                if isinstance(event, at.events.CallStarted):
                    timeline.begin("job", "the job, in the background", TOOL)

            async with exporting(db, runner):
                result: at.Result[None] = await ask(scene.question, on_event=on_event)
            timeline.end("job")
            self._draw("", _Take(timeline, result, db.reads), timeline.seconds)
            self._answer(result)
            self.console.print(f"You, once the job has answered: {later_question}")
            self._answer(await ask(later_question))

    def _answer(self, result: at.Result[None]) -> None:
        say(self.console, "Scripted model: " + result.text.replace("\n", "\n  "))

    def _draw(self, caption: str, take: _Take, axis: float) -> None:
        totals = f"{_count(len(take.result.calls), 'call')}, {_reads(take.reads)}"
        totals += f", {ms(take.timeline.seconds)}"
        self.console.print(f"\n{caption}{totals}", style="bold")
        take.timeline.draw(self.console, axis)

    async def _play(
        self, scene: Scene, *, in_series: bool = False, prefetching: bool = False
    ) -> _Take:
        timeline = Timeline()
        async with self._stage(in_series=in_series, prefetching=prefetching) as (runner, db):
            result: at.Result[None] = await runner.run(
                scene.question,
                deps=db,
                user=DEFAULT_CUSTOMER,
                approve=lambda ctx, call: self._approve(call, timeline),
                answer=lambda ctx, call: self._reply(call, scene, timeline),
                on_event=timeline.on_event,
            )
        return _Take(timeline, result, db.reads)

    @asynccontextmanager
    async def _stage(
        self, *, in_series: bool = False, prefetching: bool = False, journalled: bool = False
    ) -> AsyncIterator[tuple[at.Runner, _WatchedShop]]:
        model = ScriptedModel(
            shop_script, first_token=self._delay(_FIRST_TOKEN), per_call=self._delay(_PER_CALL)
        )
        # Each scene shows one thing, so only the chain prefetches.
        limits = at.Limits() if prefetching else at.Limits(max_prefetches=0)
        limits = replace(limits, max_concurrency=1) if in_series else limits
        executor = at.Executor(TOOLS, limits=limits)
        with temporary_shop() as path:
            async with (
                _WatchedShop(path) as db,
                model.client() as client,
                open_journal(path.with_name("runs.db")) if journalled else nullcontext() as journal,
            ):
                db.delay, db.reads = self._delay(_PER_READ), 0
                db.export_delay = self._delay(_PER_EXPORT)
                runner = at.Runner(
                    client,
                    executor,
                    model="scripted",
                    stream=not in_series,
                    request={"instructions": INSTRUCTIONS},
                    journal=journal,
                )
                yield runner, db

    async def _approve(self, call: at.Call, timeline: Timeline) -> bool:
        question = approval_question(call.name, call.arguments)
        timeline.begin(call.call_id, "waiting for approval", WAITING)
        if self.asks:
            approved = bool(await confirm(self.console, question))
        else:
            wait, approved = self._delay(_PERSON), True
            say(self.console, f"{question} The script says yes, after {ms(wait)}.", "yellow")
            await asyncio.sleep(wait)
        timeline.end(call.call_id)
        return approved

    async def _reply(self, call: at.Call, scene: Scene, timeline: Timeline) -> str:
        question, place = call.arguments["question"], (call.round, call.index)
        timeline.begin(place, f"{call.name}, waiting", WAITING)
        if self.asks:
            executor = at.Executor(TOOLS)
            return str(await ask_for_answer(self.console, executor, call.name, call.arguments))
        wait = self._delay(_PERSON)
        said = f"The script says {scene.customers_reply}, after {ms(wait)}."
        say(self.console, f"{question} {said}", "yellow")
        await asyncio.sleep(wait)
        return scene.customers_reply

    def _delay(self, seconds: float) -> float:
        return seconds if self.delayed else 0


def _reads(count: int) -> str:
    return _count(count, "database read")


def _count(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def _save_picture(console: Console, path: Path) -> None:
    # Without rich's web fonts, the picture loads nothing from elsewhere.
    svg = re.sub(
        r"@font-face \{.*?\}\s*", "", console.export_svg(title="async-tools demo"), flags=re.S
    )
    try:
        path.write_text(svg, "utf-8")
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from error
