"""What every service's connection does with its settings, its permissions and what it is sent."""

import asyncio
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError

from tests.support.waiting import until
from tonnage.api import subjects
from tonnage.bus import connection, rpc
from tonnage.bus.connection import connect, credentials
from tonnage.model.message import Message
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import NatsSettings
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import find


@pytest.mark.parametrize("subject", [subjects.QUERY, "$SRV.PING"])
async def test_a_reply_cannot_be_aimed_at_the_journal(new_client, spawn, subject):
    service, caller, ready, heard = await new_client(), await new_client(), [], []

    async def echo(request):
        return request

    async def hear(message):
        heard.append(message.subject)

    spawn(
        rpc.serve(
            service,
            "test",
            {subjects.QUERY: rpc.Endpoint(Message, echo)},
            lambda: ready.append(1),
            alone=True,
        )
    )
    await until(lambda: ready)
    for reply in (subjects.JOURNAL_APPEND.replace("*", "term"), "_INBOX.mine"):
        await caller.subscribe(reply, cb=hear)
        await caller.publish(subject, b"{}", reply=reply)

    await until(lambda: heard)
    assert heard == ["_INBOX.mine"]


async def test_a_writer_that_has_gone_silent_keeps_no_request_from_the_next(new_client, spawn):
    ready = []

    async def silence(request):
        await asyncio.Future()

    async def echo(request):
        return request

    for handler in (silence, echo):
        endpoints = {subjects.RESERVE: rpc.Endpoint(Message, handler)}
        spawn(rpc.serve(await new_client(), "test", endpoints, lambda: ready.append(1), alone=True))
    caller = await new_client()
    await until(lambda: len(ready) == 2)

    answers = [await rpc.call(caller, subjects.RESERVE, Message(), Message, 10) for _ in range(30)]

    assert answers == [Message()] * 30


@pytest.mark.parametrize("kind", [rpc.WrongReplica, rpc.Unavailable])
async def test_a_caller_can_tell_the_wrong_replica_from_an_unavailable_service(new_client, spawn, kind):
    ready = []

    async def refuse(request):
        raise kind("the same text")

    endpoints = {subjects.EXPLAIN: rpc.Endpoint(Message, refuse)}
    spawn(rpc.serve(await new_client(), "test", endpoints, lambda: ready.append(1)))
    await until(lambda: ready)

    with pytest.raises(rpc.Unavailable, match="the same text") as raised:
        await rpc.call(await new_client(), subjects.EXPLAIN, Message(), Message, 10)

    assert raised.type is kind


def test_a_missing_ca_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"nats\.caFile .*No such file"):
        credentials(NatsSettings(ca_file=str(tmp_path / "absent")))


@pytest.mark.parametrize("url", ["nats://127.0.0.1:99999", "nats://127.0.0.1:1,"])
async def test_a_bad_url_is_named(url):
    with pytest.raises(SettingsError, match=r"nats\.url: invalid"):
        async with connect(NatsSettings(url), "test"):
            pass


@pytest.mark.parametrize(
    "frame",
    [
        b"PUB here \xff 0\r\n\r\n",
        b"HPUB here 2 2\r\nab\r\n",
        b"HPUB here 16 16\r\nNATS/1.0 \xff\xff\xff\r\n\r\n\r\n",
    ],
    ids=["reply subject", "short header", "status"],
)
async def test_a_malformed_message_does_not_stop_the_next(new_client, nats_url, frame):
    client, heard = await new_client(), []

    async def hear(message):
        heard.append(message.data)

    await client.subscribe("here", cb=hear)
    await client.flush()
    _, raw = await asyncio.open_connection("127.0.0.1", urlsplit(nats_url).port)
    raw.write(b'CONNECT {"headers": true}\r\n' + frame + b"PUB here 4\r\nnext\r\n")

    await until(lambda: heard, 10)
    raw.close()
    assert heard == [b"next"]


async def test_a_flush_waits_for_what_was_sent_before_it(new_client):
    client, wire = await new_client(), []
    write = client._transport.write
    client._transport.write = lambda data: (wire.append(data), write(data))
    client._transport.writelines = lambda lines: client._transport.write(b"".join(lines))

    await client.subscribe("here")
    await client.flush()

    assert b"PING" in b"".join(wire).partition(b"SUB here")[2]


async def test_a_turns_first_message_is_written_at_once_and_its_others_together(new_client):
    client, wire = await new_client(), []
    subscription = await client.subscribe("here")
    await client.flush()
    write = client._transport.write
    client._transport.write = lambda data: (wire.append(data.count(b"PUB")), write(data))

    for number in range(5):
        await client.publish("here", b"%d" % number)
    assert wire == [1]

    assert [int((await subscription.next_msg(10)).data) for _ in range(5)] == [0, 1, 2, 3, 4]
    assert wire[:2] == [1, 4]


async def test_requests_get_their_own_replies_and_leave_nothing_however_they_end(new_client, spawn):
    client = await new_client()
    asked = await client.subscribe("here")
    with pytest.raises(NoRespondersError):
        await client.request("nowhere", timeout=10)
    with pytest.raises(TimeoutError):
        await client.request("here", b"late", timeout=0.01)
    cancelled, *answered = (spawn(client.request("here", body, timeout=30)) for body in (b"-", b"a", b"b"))
    messages = [await asked.next_msg(10) for _ in range(4)]

    cancelled.cancel()
    for message in reversed(messages):
        await message.respond(message.data)

    assert [(await request).data for request in answered] == [b"a", b"b"]
    assert not client._resp_map


@pytest.mark.parametrize(
    "reply", [b'{"a":%s}' % (b"[" * 5000), b'{"error":"\xff"}'], ids=["deep", "not UTF-8"]
)
async def test_a_reply_that_cannot_be_read_fails_only_its_call(new_client, reply):
    client = await new_client()

    async def answer(message):
        await message.respond(reply)

    await client.subscribe(subjects.QUERY, cb=answer)
    with pytest.raises(rpc.Unavailable, match="failed"):
        await rpc.call(client, subjects.QUERY, Message(), rpc.Failure, 5)


async def test_a_publish_without_a_connection_says_so_in_plain_words(new_client):
    client = await new_client()
    await client.force_reconnect()

    with pytest.raises(NatsError, match=r"^the connection to NATS is lost$"):
        await client.publish("here")


@contextmanager
def named_server(port, name):
    command = [find("nats-server"), "-a", "127.0.0.1", "-p", str(port), "-n", name]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            assert any(b"Server is ready" in line for line in server.stderr)
            yield
        finally:
            server.kill()


@pytest.mark.parametrize(("name", "moves"), [("nats-0", True), ("another", False)])
async def test_a_client_leaves_a_server_that_has_been_replaced(monkeypatch, name, moves):
    """The relay is the Service: it keeps the connections that it has, and sends new ones to the new pod."""
    monkeypatch.setattr(connection, "_SUCCESSOR_CHECK_SECONDS", 0.05)
    dialled = []

    async def pump(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        dialled.append(target)
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", ports[target])
        await asyncio.gather(pump(reader, their_writer), pump(their_reader, writer))

    with closing(Ports()) as ports, named_server(ports["old"], "nats-0"), named_server(ports["new"], name):
        target = "old"
        with closing(await asyncio.start_server(relay, "127.0.0.1", ports["service"])):
            async with connect(NatsSettings(ports.url("service", "nats")), "test") as client:
                await until(lambda: len(dialled) >= 3)
                assert client.stats["reconnects"] == 0

                target = "new"
                await until(lambda: dialled.count("new") >= 4 and client.is_connected)

                assert client._server_info["port"] == ports["new" if moves else "old"]


@pytest.mark.parametrize("hangs", [True, False], ids=["hangs", "fails for now"])
async def test_a_server_is_found_again_while_dns_is_away(nats_url, monkeypatch, hangs):
    real, away, over = socket.getaddrinfo, threading.Event(), threading.Event()

    def look_up(host, *arguments, **options):
        if away.is_set():
            over.wait(60 if hangs else 0)
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    settings = NatsSettings(nats_url.replace("127.0.0.1", "nats.invalid"))
    try:
        for _ in range(2):
            async with connect(settings, "test") as client:
                await until(lambda client=client: client.is_connected, 20)
            away.set()
    finally:
        over.set()
