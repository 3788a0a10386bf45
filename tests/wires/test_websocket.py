"""What a run sends on a socket, and when it goes over HTTP."""

import asyncio
import json
import logging
import re
import ssl
import subprocess
import sys
import tomllib
from collections import Counter
from contextvars import ContextVar
from importlib import metadata
from unittest.mock import Mock

import httpx2
import openai
import pytest
import trustme
from openai.providers import bedrock
from pydantic import SecretStr

import async_tools as at
from async_tools import wires
from async_tools._wires.websocket.dial import Handshake
from async_tools._wires.websocket.pool import _max_age
from async_tools.journal import SQLiteJournal
from async_tools.testing import call
from tests.support import ROOT, client_for, message, statuses, yes
from tests.wires.server import Server, Shop, answer_for, connected, key_of, on_turn, outputs_in


def azure_client(plain, **options):
    """An Azure client for the same server as this plain one."""
    endpoint = f"http://127.0.0.1:{httpx2.URL(plain.websocket_base_url).port}"
    return openai.AsyncAzureOpenAI(azure_endpoint=endpoint, api_version="v9", **options)


@pytest.mark.parametrize("request_fields", [{}, {"store": False}])
@pytest.mark.parametrize("lanes", [None, 4])
async def test_a_round_sends_only_its_new_items(lanes, request_fields):
    server, shop = Server(), Shop()
    async with connected(server, lanes=lanes) as wire:
        runner = shop.runner(wire, request={"instructions": "Be brief.", **request_fields})
        results = [await runner.run(who, approve=yes) for who in ("ada", "bob")]
    assert [result.text for result in results] == [answer_for("ada"), answer_for("bob")]
    assert (server.sent, server.over_http, len(server.upgrades)) == ([1] * 6, [], 1)
    assert server.turns[2].history == results[0].items[:-1]
    assert server.upgrades[0].headers["authorization"] == "Bearer test-key-123"
    assert "sec-websocket-extensions" not in server.upgrades[0].headers
    for turn in server.turns:
        assert (turn.request["instructions"], len(turn.request["tools"])) == ("Be brief.", 2)
        assert ("stream_id" in turn.request) == bool(lanes)


async def test_an_amended_reply_is_sent_again_whole():
    def script(history):
        rounds = [call("look", "{broken"), call("look", who="ada"), message("done")]
        return [rounds[len(outputs_in(history))]]

    async with connected(server := Server(script)) as wire:
        result = await Shop().runner(wire).run("hi")
    assert (statuses(result), server.sent) == (["invalid_arguments", "ok"], [1, 3, 1])
    assert server.turns[2].history == result.items[:-1]


@pytest.mark.parametrize(
    ("notes", "sent"),
    [("aaa", [2, 1, 1]), ("abb", [2, 4, 1]), ("abc", [2, 4, 6])],
)
async def test_everything_is_sent_again_when_a_hook_changes_the_past(notes, sent):
    note = {"role": "developer"}

    def steer(ctx, round):
        note["content"] = notes[round.number - 1]  # one object, edited in place
        round.input.insert(1, note)

    async with connected(server := Server()) as wire:
        result = await Shop().runner(wire, before_round=steer).run("ada", approve=yes)
    assert (result.text, server.sent) == (answer_for("ada"), sent)
    assert "".join(turn.history[1]["content"] for turn in server.turns) == notes


async def test_a_run_paused_on_a_socket_frees_its_lane_and_resumes_over_http(tmp_path):
    server, shop = Server(), Shop()
    async with SQLiteJournal(tmp_path / "journal.db") as journal:
        async with connected(server, max_sockets=1) as wire:
            runner = shop.runner(wire, journal=journal)
            paused = [await runner.run(who, user=who) for who in ("ada", "bob")]
            assert server.over_http == []
        runner = shop.runner(client_for(server.answer_http), journal=journal)
        result = await runner.resume(paused[0].run_id, {paused[0].pending[0].id: True}, user="ada")
    assert (result.text, shop.paid) == (answer_for("ada"), ["ada"])


async def test_secure_sockets_check_the_certificate_and_load_the_roots_once(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    async with connected(stranger := Server(), {"ssl": context}) as wire:
        await Shop().runner(wire).run("ada", approve=yes)
    assert (stranger.upgrades, len(stranger.over_http)) == ([], 3)

    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    monkeypatch.setattr(
        ssl, "create_default_context", create := Mock(wraps=ssl.create_default_context)
    )
    async with connected(server := Server(), {"ssl": context}) as wire:
        create.reset_mock()
        await asyncio.gather(*(Shop().runner(wire).run(who, approve=yes) for who in "abc"))
    assert (len(server.upgrades), server.over_http, create.call_count) == (3, [], 1)


@pytest.mark.parametrize("deployment", [None, "my-gpt"])
async def test_an_azure_client_dials_the_v1_api_with_its_own_key(deployment):
    async with (server := Server()).client() as plain:
        azure = azure_client(plain, api_key="azure-key", azure_deployment=deployment)
        async with azure, wires.WebSocket(azure) as wire:
            assert (await Shop().runner(wire).run("ada", approve=yes)).text == answer_for("ada")
    [upgrade] = server.upgrades
    assert (upgrade.path, upgrade.headers["api-key"]) == ("/openai/v1/responses", "azure-key")
    assert "authorization" not in upgrade.headers


async def test_a_new_azure_token_is_used_by_the_next_run():
    async with (server := Server()).client() as plain:
        azure = azure_client(plain, azure_ad_token_provider=lambda: token)
        async with azure, wires.WebSocket(azure) as wire:
            for token in ("old", "new"):
                await Shop().runner(wire).run(token, approve=yes)
    assert [key_of(turn) for turn in server.turns] == ["old"] * 3 + ["new"] * 3
    assert not any("api-key" in upgrade.headers for upgrade in server.upgrades)


@pytest.mark.parametrize("lanes", [1, 16])
async def test_each_tenant_has_its_own_key(lanes):
    tenant, server = ContextVar("tenant"), Server()

    async def key():
        await asyncio.sleep(0)
        return tenant.get()

    async def run(who):
        tenant.set(who[0])
        return (await Shop().runner(wire).run(who, approve=yes)).text

    names = ["a1", "b1", "a2", "c1", "b2"]
    async with connected(server, {"api_key": key}, lanes=lanes) as wire:
        for _ in range(2):
            assert await asyncio.gather(*map(run, names)) == list(map(answer_for, names))
    assert all(key_of(turn) == turn.who[0] for turn in server.turns)
    assert (server.sent, len(server.upgrades)) == ([1] * 30, 5 if lanes == 1 else 3)


@pytest.mark.parametrize(
    ("attribute", "header"),
    [("api_key", "authorization"), ("organization", "openai-organization")],
)
async def test_a_change_to_the_client_is_used_by_the_next_request(attribute, header):
    def change(ctx, call):
        setattr(wire._client, attribute, "changed")
        return True

    async with connected(server := Server(), max_sockets=1) as wire:
        assert (await Shop().runner(wire).run("ada", approve=change)).text == answer_for("ada")
    headers = [turn.connection.request.headers.get(header, "") for turn in server.turns]
    assert ["changed" in value for value in headers] == [False, False, True]
    assert (server.sent, server.most_open) == ([1, 1, 5], 1)


async def test_a_key_that_fails_or_is_refused_costs_no_other_run_its_socket():
    keys = {"ada": "bad-key", "cy": "good-key"}

    async def key():
        return keys[who]

    async with connected(server := Server(), {"api_key": key}) as wire:
        for who, cause in (("ada", "Incorrect API key"), ("bob", "bob")):  # noqa: B007
            with pytest.raises(at.RunError, match=cause):
                await Shop().runner(wire).run("hi")
        who = "cy"
        assert (await Shop().runner(wire).run(who, approve=yes)).text == answer_for(who)
    assert (server.sent, server.http_keys) == ([1, 1, 1], ["Bearer bad-key"])


async def test_a_client_that_cannot_sign_in_to_a_socket_is_told_why(caplog):
    server = Server()
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(server.answer_http))
    provider = bedrock(api_key="k", region="us-east-1", base_url="https://scripted.invalid/v1")
    with caplog.at_level(logging.WARNING, "async_tools"):
        async with wires.WebSocket(openai.AsyncOpenAI(provider=provider, http_client=http)) as wire:
            assert (await Shop().runner(wire).run("ada", approve=yes)).text == answer_for("ada")
    [record] = caplog.records
    assert "no sockets for Bedrock, Vertex or a workload identity" in record.getMessage()


@pytest.mark.parametrize(("host", "closed_at"), [("api.x.ai", 25), ("api.openai.com", 60)])
def test_a_socket_is_retired_ten_minutes_before_its_server_would_close_it(host, closed_at):
    assert _max_age(Handshake(httpx2.URL(f"https://{host}/v1"), ())) == (closed_at - 10) * 60


async def test_no_socket_is_given_more_than_16_responses_at_once():
    async with connected(server := Server(), lanes=32) as wire:
        await asyncio.gather(*(Shop().runner(wire).run(f"u{n}", approve=yes) for n in range(32)))
    lanes = {turn.lane for turn in server.turns}
    assert list(Counter(connection for connection, _ in lanes).values()) == [16, 16]


def test_websockets_is_limited_as_the_sdk_limits_it():
    def limit(requirements):
        [line] = {line.partition(";")[0] for line in requirements if line.startswith("websockets")}
        return re.search(r"<\d+", line)[0]

    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert limit(ours) == limit(metadata.requires("openai"))


@pytest.mark.parametrize("store", [True, False])
async def test_the_callers_own_previous_response_stays_the_root(store):
    server = Server()
    server.stored["resp_mine"] = [{"role": "user", "content": "ada"}]
    async with connected(server) as wire:
        request = {"previous_response_id": "resp_mine", "store": store}
        result = await Shop().runner(wire).run("go on", request=request, approve=yes)
    assert (result.text, server.sent) == (answer_for("ada"), [1, 1, 1])


async def test_the_loss_of_the_callers_own_previous_response_is_an_error():
    async with connected(server := Server()) as wire:
        with pytest.raises(at.RunError) as raised:
            await Shop().runner(wire).run("hi", request={"previous_response_id": "resp_gone"})
    assert (raised.value.__cause__.code, server.sent) == ("previous_response_not_found", [1])


async def test_a_conversation_is_never_chained_nor_sent_twice():
    def script(history):
        return [call("look", who="ada")]

    server = Server(script, on_turn(2, lambda turn: [turn.connection.close]))
    async with connected(server, {"max_retries": 2}) as wire:
        with pytest.raises(at.RunError):
            await Shop().runner(wire).run("hi", request={"conversation": "conv_1"})
    assert (server.sent, server.over_http) == ([1, 1], [])
    assert not any("previous_response_id" in turn.request for turn in server.turns)


async def test_without_streaming_nothing_starts_or_is_told_before_the_end():
    heard = []

    def in_pieces(turn):
        delta = {"type": "response.output_text.delta", "delta": "piece"}
        turn.events[1:1] = [delta, delta]

    async with connected(Server(fault=in_pieces)) as wire:
        await Shop().runner(wire, stream=False).run("ada", approve=yes, on_event=heard.append)
    assert [e.text for e in heard if isinstance(e, at.events.TextDelta)] == [answer_for("ada")]
    kinds = [type(event) for event in heard]
    assert kinds.index(at.events.ResponseEnded) < kinds.index(at.events.CallStarted)


async def test_a_read_starts_before_its_response_ends():
    started = asyncio.Event()

    def listen(event):
        if isinstance(event, at.events.CallEnded):
            started.set()

    fault = on_turn(1, lambda turn: [*turn.events[:3], started.wait, *turn.events[3:]])
    async with connected(Server(fault=fault)) as wire:
        result = await Shop().runner(wire).run("ada", approve=yes, on_event=listen)
    assert result.text == answer_for("ada")


async def test_a_frame_may_be_larger_than_the_librarys_default():
    async with connected(Server(lambda history: [message("x" * (2 << 20))])) as wire:
        assert len((await Shop().runner(wire).run("hi")).text) == 2 << 20


async def test_with_every_socket_full_a_request_goes_over_http():
    server, shop, waiting, go = Server(), Shop(), asyncio.Event(), asyncio.Event()

    async def slow_yes(ctx, call):
        waiting.set()
        return await go.wait()

    async with connected(server, max_sockets=1) as wire:
        first = asyncio.create_task(shop.runner(wire).run("ada", approve=slow_yes))
        await waiting.wait()
        assert (await shop.runner(wire).run("bob", approve=yes)).text == answer_for("bob")
        go.set()
        assert (await first).text == answer_for("ada")
    assert (server.sent, [len(body["input"]) for body in server.over_http]) == ([1] * 3, [1, 3, 5])


@pytest.mark.parametrize("status", [401, 404, 426, 503])
async def test_a_refused_upgrade_gets_http_and_one_log_line(status, caplog):
    server, names = Server(refusal=(status, "no, test-key-123")), [f"u{n}" for n in range(5)]
    with caplog.at_level(logging.WARNING, "async_tools"):
        async with connected(server) as wire:
            runs = (Shop().runner(wire).run(who, approve=yes) for who in names)
            results = await asyncio.gather(*runs)
    assert [result.text for result in results] == list(map(answer_for, names))
    [line] = [record.getMessage() for record in caplog.records if record.name == "async_tools"]
    assert (len(server.upgrades), str(status) in line, "test-key" in line) == (1, True, False)


async def test_sockets_are_tried_again_after_a_refusal(monkeypatch):
    monkeypatch.setattr("async_tools._wires.websocket.pool._PAUSE", 0)
    server = Server(refusal=(503, "restarting"))

    def recover(ctx, call):
        server.refusal = None
        return True

    async with connected(server) as wire:
        assert (await Shop().runner(wire).run("ada", approve=recover)).text == answer_for("ada")
    assert (len(server.over_http), server.sent) == (2, [5])


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_on_trio_every_request_goes_over_http(anyio_backend, caplog):
    server = Server()
    with caplog.at_level(logging.WARNING, "async_tools"):
        async with wires.WebSocket(client_for(server.answer_http)) as wire:
            assert (await Shop().runner(wire).run("ada", approve=yes)).text == answer_for("ada")
    assert ["asyncio" in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(
    ("url", "lanes"),
    [
        ("https://api.openai.com/v1", 16),
        ("https://eu.api.openai.com/v1", 16),
        ("https://api.openai.com.example/v1", 1),
        ("https://x.openai.azure.com/openai/v1", 1),
    ],
)
def test_lanes_are_the_default_only_on_openais_host(url, lanes):
    assert wires.WebSocket(openai.AsyncOpenAI(api_key="k", base_url=url))._lanes == lanes


async def test_misuse_is_named():
    async with Server().client() as client:
        for bad in ({"lanes": 0}, {"lanes": 33}, {"lanes": "4"}, {"max_sockets": 0}):
            with pytest.raises(ValueError, match=next(iter(bad))):
                wires.WebSocket(client, **bad)
        with pytest.raises(TypeError, match="AsyncOpenAI"):
            wires.WebSocket("wss://")
        wire = wires.WebSocket(client)
        with pytest.raises(at.RunError, match="async with"):
            await Shop().runner(wire).run("hi")
        async with wire:
            with pytest.raises(RuntimeError, match="already open"):
                await wire.__aenter__()


@pytest.mark.slow
def test_a_wire_is_loaded_only_when_it_is_used():
    program = (
        "import json, sys; from async_tools import Runner, wires; before = list(sys.modules); "
        "wires.WebSocket; print(json.dumps([before, list(sys.modules)]))"
    )
    before, after = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    lazy = {"websockets", "async_tools._wires.websocket.wire"}
    assert not {*lazy, "async_tools._wires.chat.wire"} & set(before)
    assert lazy <= set(after)


async def test_a_debug_log_has_neither_the_key_nor_a_secret(caplog):
    caplog.set_level(logging.INFO, "websockets.server")  # the test's own
    caplog.set_level(logging.DEBUG)
    async with connected(server := Server()) as wire:
        request = {"a": SecretStr("hush-hush")}
        await Shop().runner(wire).run("ada", approve=yes, request=request)
    assert (server.turns[0].request["a"], bool(caplog.records)) == ("hush-hush", True)
    assert "test-key-123" not in caplog.text and "hush-hush" not in caplog.text
