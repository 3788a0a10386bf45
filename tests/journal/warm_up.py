"""The fork server imports this: one run there loads all that its children would each load."""

import gc
import os
import tempfile

import anyio

from tests.journal.world import Ledger, approve_all, open_journal, payment_runner


async def rehearse():
    with tempfile.TemporaryDirectory() as folder:
        async with open_journal(f"{folder}/journal.db") as journal:
            runner = payment_runner(journal, Ledger(os.devnull))
            paused = await runner.run("hi", user="ada")
            await runner.resume(paused.run_id, approve_all(paused), user="ada")


anyio.run(rehearse)
gc.freeze()  # or a child's first collection would copy every page
