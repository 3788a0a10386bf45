"""A process that does what it is told to a shared journal, and can be told when to die.

The scripted model does what its question says. "credit A r7" is a call of `credit` for the order A,
tagged with its run's id. It refuses a history that has "bad", and a hook stops one with "secret".
"""

import json
import random
from functools import partial

import anyio

import async_tools as at
from async_tools.journal import _journal
from async_tools.testing import call, error
from tests.journal.talk import said
from tests.journal.world import die, exit_code, open_journal, processes, spawn, step_at_each_commit
from tests.support import scripted_runner

WRITES = ("refund", "credit", "gift")
"""One pauses for a yes, one waits for it without pausing, and one needs none."""


class Diary:
    """What has happened outside the journal, in order, in a file that the processes append to."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self, *entry):
        with open(self.path, "a") as file:
            file.write(json.dumps(entry) + "\n")

    def read(self):
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]


def script(turn):
    if any(text.startswith("bad") for text in said(turn.items)):
        return error("invalid_image", status=400)
    tools, order, tag = turn.question.split()
    calls = [call(tool, order=order, tag=tag) for tool in tools.split("+") if tool in WRITES]
    return [call("look"), *calls[turn.round - 1 :][:1]] if turn.round <= len(calls) else "ok"


def guard(ctx, round):
    if any(text.startswith("secret") for text in said(round.input)):
        round.stop("it holds a secret")


class Application:
    def __init__(self, address, diary):
        self.diary, self.steps_left = diary, -1
        self.journal = open_journal(address, notify=self.notify, timeout=60)
        step_at_each_commit(self.journal, self.step)
        write_tool = partial(at.write_tool, self.write, authorize=self.authorize)
        tools = [
            at.read_tool(self.look),
            write_tool(name="refund", key="order"),
            write_tool(name="credit", key="order", pause=False),
            write_tool(name="gift", approval=False),
        ]
        options = {"journal": self.journal, "before_round": guard, "retries": 0}
        self.runner, _ = scripted_runner(tools, script, **options)

    def step(self):
        self.steps_left -= 1
        if self.steps_left == 0:
            die()

    async def look(self):
        await anyio.sleep(0.01)  # This gives the other process a chance to get in between.

    async def authorize(self, ctx, arguments):
        """This is the last that a write does before it commits its intent."""
        await self.look()
        self.diary.add("about to begin", ctx.run_id, ctx.call.call_id)
        return True

    async def write(self, ctx: at.Context, order: str, tag: str):
        self.diary.add("began", ctx.run_id, ctx.call.call_id, ctx.call.name, tag)
        ctx.state[ctx.call.call_id] = True
        self.step()

    async def notify(self, notice):
        about = notice.pending.id if notice.pending else notice.run_id
        self.diary.add("notice", notice.kind, about, notice.id)
        self.step()
        if random.random() < 0.1:
            raise ConnectionError

    async def say(self, chat, text, run_id):
        return (await self.runner.run(text, user="ada", chat=chat, run_id=run_id)).status

    async def tell(self, chat, text):
        await self.journal.tell(chat, text, user="ada", key=text)

    async def decide(self, chat, run_id, decisions):
        await self.runner.resume(run_id, decisions, user="ada")

    async def stop(self, chat, run_id):
        await anyio.sleep(random.random() / 30)
        await self.journal.stop(run_id, user="ada")
        self.diary.add("stopped", run_id)

    async def forget(self, chat, unresolved):
        await self.journal.forget(user="ada", chat=chat, unresolved=unresolved)

    async def prune(self, chat):
        await self.journal.prune(0)


async def serve(pipe, address, diary):
    _journal._STOPPING_SECONDS = 0  # Waiting for the run to end would hide a write that began.
    application = Application(address, diary)
    async with application.journal:
        while True:
            name, arguments, application.steps_left = await anyio.to_thread.run_sync(pipe.recv)
            try:
                outcome = await getattr(application, name)(*arguments)
            except at.RunError as failure:
                outcome = failure.code
            application.steps_left = -1
            pipe.send(outcome)


class Replica:
    def __init__(self, address, diary):
        self._arguments = address, diary
        self._start()

    def _start(self):
        self._pipe, theirs = processes.Pipe()
        self._process = spawn(serve, theirs, *self._arguments)
        theirs.close()

    async def do(self, name, *arguments, dies_at=-1):
        """Returns a run's status, an error's code, "died" or None. One that dies is replaced."""
        self._pipe.send((name, arguments, dies_at))
        try:
            return await anyio.to_thread.run_sync(self._pipe.recv, abandon_on_cancel=True)
        except EOFError:
            assert await exit_code(self._process) == -9
            self._pipe.close()
            self._start()
            return "died"

    async def kill(self):
        self._process.kill()
        await exit_code(self._process)
        self._pipe.close()
