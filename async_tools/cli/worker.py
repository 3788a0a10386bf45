"""`async-tools worker`: run an application's tools for executors elsewhere."""

import argparse
import asyncio
import logging
import signal
from typing import TYPE_CHECKING

from .._seams import has_hooks, tools_of
from .application import Application
from .choice import choose_application
from .errors import CommandError
from .interrupts import quit_at_once
from .terminal import make_console, say

if TYPE_CHECKING:
    from temporalio.client import Client

_NO_HOOKS = "A worker runs no around_call hooks: give them to the executor that sends it calls."


def run(args: argparse.Namespace) -> int:
    if args.slots < 1:
        raise CommandError("--slots must be at least 1")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_work(args, choose_application(args)))
    return 0


async def _work(args: argparse.Namespace, app: Application) -> None:
    try:
        from async_tools.temporal import worker
    except ImportError as error:  # it names the missing extra
        raise CommandError(str(error)) from error

    console, stop = make_console(stderr=True), asyncio.Event()

    def on_signal(number: int) -> None:
        if stop.is_set() and number == signal.SIGINT:
            quit_at_once()
        stop.set()

    async with app.open(lambda text: say(console, text)):
        if has_hooks(app.executor):  # run here too, they would wrap a remote call twice
            say(console, _NO_HOOKS, "yellow")
        try:
            client = await _connect(args.temporal, args.namespace)
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
            async with worker(
                client,
                [tool.function for tool in tools_of(app.executor).values()],
                task_queue=args.task_queue,
                deps=app.deps,
                max_concurrent_activities=args.slots,
            ):
                say(console, f"Working on task queue {args.task_queue} at {args.temporal}.")
                await stop.wait()
                say(console, "Stopping once the started calls have ended.")
        except (RuntimeError, ValueError) as error:  # the SDK's errors have no class of their own
            raise CommandError(f"cannot work for Temporal at {args.temporal}: {error}") from error


async def _connect(address: str, namespace: str) -> "Client":
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.service import RPCError

    try:
        client = await Client.connect(address, namespace=namespace)
        request = DescribeNamespaceRequest(namespace=namespace)
        await client.workflow_service.describe_namespace(request)
    except RPCError as error:
        raise RuntimeError(error.message) from error
    except RuntimeError as error:  # its text is a dump of the transport's internals
        raise RuntimeError("no answer; check --temporal and that the server is running") from error
    return client
