"""Running the installed command, in pipes and on a terminal."""

import asyncio
import os
import pty
import sqlite3
from contextlib import asynccontextmanager, closing
from subprocess import DEVNULL, PIPE, CompletedProcess

KEY = "sk-test-0123456789abcdef"


def stock(path, sku):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT quantity FROM stock WHERE sku = ?", [sku]).fetchone()[0]


async def shell(command):
    process = await asyncio.create_subprocess_shell(
        command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    stdout, stderr = await process.communicate()
    return CompletedProcess(command, process.returncode, stdout.decode(), stderr.decode())


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor = process, descriptor
        self._received, self._seen = b"", 0

    @property
    def screen(self):
        return self._received.decode(errors="replace")

    async def expect(self, text):
        while (found := self.screen.find(text, self._seen)) < 0:
            assert await self._read(), f"never showed {text!r}:\n{self.screen}"
        self._seen = found + len(text)

    def type(self, text):
        os.write(self._descriptor, text.encode())

    async def exit_status(self):
        while await self._read():
            pass
        return await self.process.wait()

    async def _read(self):
        try:
            chunk = await asyncio.wait_for(asyncio.to_thread(os.read, self._descriptor, 65536), 30)
        except TimeoutError:
            raise AssertionError(f"stuck at:\n{self.screen}") from None
        except OSError:  # Linux's way to say that the other end has closed
            return False
        self._received += chunk
        return bool(chunk)


@asynccontextmanager
async def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        "async-tools", *map(str, arguments), stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    try:
        yield Terminal(process, ours)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
        os.close(ours)
