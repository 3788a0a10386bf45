"""A server that says no. Answers that a development server cannot give are scripted."""

import anyio
import pytest
from temporalio.client import Client, Interceptor, OutboundInterceptor
from temporalio.service import RPCError, RPCStatusCode

import async_tools as at
from async_tools.journal import JournalError, SQLiteJournal
from async_tools.temporal import remote, worker
from async_tools.testing import call

from ..journal.world import database
from ..support import bodies, execute, scripted_runner, statuses

SERVERS_WORDS = "says frontend.internal:7233"


async def work(padding: str = "") -> None:
    pass


READ = at.read_tool(work, name="read")
WRITE = at.write_tool(work, name="write", approval=False)
IDEMPOTENT = at.write_tool(work, name="idempotent", approval=False, idempotent=True)


async def each_kind(client, queue):
    tools = [remote(tool, client, task_queue=queue) for tool in (READ, WRITE, IDEMPOTENT)]
    return await execute(tools, [call("read"), call("write"), call("idempotent")])


def assert_refused(answered, words):
    assert statuses(answered) == ["unavailable"] * 3
    assert all(words in body["error"] for body in bodies(answered))
    assert all("Nothing changed" in body["error"] for body in bodies(answered))


def script(client, monkeypatch, *answers, rpc="start_activity_execution"):
    """Each answer is a status, `None` for the real server's, or `(None, status)` to lose that."""
    real, remaining = getattr(client.workflow_service, rpc), list(answers)

    async def scripted(request, *, retry, **options):
        while True:
            answer = remaining.pop(0) if len(remaining) > 1 else remaining[0]
            if answer is None:
                return await real(request, **options)
            if isinstance(answer, tuple):
                await real(request, **options)
                answer = answer[1]
            if not (retry and answer == RPCStatusCode.UNAVAILABLE):  # as the SDK retries
                raise RPCError(SERVERS_WORDS, answer, b"")

    monkeypatch.setattr(client.workflow_service, rpc, scripted)


async def test_a_wrong_namespace(address, queue, caplog):
    client = await Client.connect(address, namespace="nope")
    assert_refused(await each_kind(client, queue), "does not know this application's namespace")
    assert "Namespace nope is not found" in caplog.text


@pytest.mark.parametrize("name", ["/_sys/reserved", "q" * 2000], ids=["reserved", "long"])
async def test_a_bad_queue_name(client, name):
    assert_refused(await each_kind(client, name), "name of the task queue")


async def test_a_call_past_the_servers_own_limit(client, queue):
    tool = remote(WRITE, client, task_queue=queue, max_payload_bytes=4_000_000)
    calls = [call("write", padding="x" * 2_200_000)]
    [body] = bodies(await execute([tool], calls, at.Limits(max_argument_bytes=4 << 20)))
    assert body["code"] == "unavailable" and "size of the call" in body["error"]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (RPCStatusCode.PERMISSION_DENIED, "permission"),
        (RPCStatusCode.UNAUTHENTICATED, "credentials"),
        (RPCStatusCode.UNIMPLEMENTED, "standalone activities switched off"),
        (RPCStatusCode.FAILED_PRECONDITION, "not taking calls"),
    ],
)
async def test_a_refusal_gives_its_reason(client, queue, monkeypatch, caplog, status, words):
    script(client, monkeypatch, status)
    answered = await each_kind(client, queue)
    assert_refused(answered, words)
    assert SERVERS_WORDS in caplog.text and SERVERS_WORDS not in str(answered.outputs)


async def test_a_refusal_says_nothing_of_an_attempt_before_a_resume(
    client, queue, monkeypatch, tmp_path
):
    path = str(tmp_path / "runs.db")
    tools, replies = [remote(IDEMPOTENT, client, task_queue=queue)], [[call("idempotent")], "done"]
    async with SQLiteJournal(path) as journal, worker(client, [IDEMPOTENT], task_queue=queue):
        runner, _ = scripted_runner(tools, replies, journal=journal)
        with database(path) as connection:
            connection.execute(
                "CREATE TRIGGER no_outcome BEFORE UPDATE ON async_tools_outcomes "
                "BEGIN SELECT RAISE(ABORT, 'disk full'); END"
            )
            with pytest.raises(JournalError):
                await runner.run("hi", user="ada", run_id="r")
            connection.execute("DROP TRIGGER no_outcome")
            connection.execute("UPDATE async_tools_runs SET held_until = 0")
        script(client, monkeypatch, RPCStatusCode.PERMISSION_DENIED)
        assert statuses(await runner.resume("r", user="ada")) == ["outcome_unknown"]


async def test_a_rate_limit_proves_nothing(client, queue, monkeypatch):
    script(client, monkeypatch, RPCStatusCode.RESOURCE_EXHAUSTED)
    answered = await each_kind(client, queue)
    assert statuses(answered) == ["unavailable", "outcome_unknown", "outcome_unknown"]
    assert all("limit of rate" in body["error"] for body in bodies(answered))


@pytest.mark.parametrize(
    ("rpc", "answers", "status"),
    [
        ("start", [(None, RPCStatusCode.UNAVAILABLE), None], "ok"),
        ("start", [RPCStatusCode.RESOURCE_EXHAUSTED, None], "ok"),
        (
            "start",
            [(None, RPCStatusCode.UNAVAILABLE), RPCStatusCode.PERMISSION_DENIED],
            "outcome_unknown",
        ),
        ("poll", [RPCStatusCode.PERMISSION_DENIED], "outcome_unknown"),
    ],
)
async def test_a_write_that_was_accepted_runs_once_and_is_never_unavailable(
    client, queue, monkeypatch, rpc, answers, status
):
    runs, ran = [], anyio.Event()

    @at.write_tool(approval=False)
    async def pay() -> None:
        runs.append(1)
        ran.set()

    script(client, monkeypatch, *answers, rpc=f"{rpc}_activity_execution")
    async with worker(client, [pay], task_queue=queue):
        answered = await execute([remote(pay, client, task_queue=queue)], [call("pay")])
        with anyio.fail_after(20):
            await ran.wait()
    assert (statuses(answered), runs) == ([status], [1])


async def test_the_clients_interceptors_see_each_start_once(address):
    seen = []

    class Watcher(OutboundInterceptor):
        async def start_activity(self, input):
            seen.append(input.task_queue)
            return await super().start_activity(input)

    class Watching(Interceptor):
        def intercept_client(self, next):
            return Watcher(next)

    await each_kind(await Client.connect(address, interceptors=[Watching()]), "/_sys/q")
    assert seen == ["/_sys/q"] * 3
