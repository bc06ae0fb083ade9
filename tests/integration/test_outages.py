"""Connections and the journal, on NATS servers that are killed, paused and wiped."""

import asyncio
import shutil
from signal import SIGKILL, SIGSTOP

import pytest
from nats.errors import ConnectionReconnectingError

from tests.chaos.bus import running_bus
from tests.support.waiting import until
from tonnage.api import subjects
from tonnage.bus.fence import Fenced
from tonnage.bus.journal import Journal


@pytest.fixture
async def one(tmp_path):
    async with running_bus(tmp_path / "bus", 1, accounts=False) as bus:
        yield bus


async def opened(client, copies=1, **options):
    """It asks again while the servers elect their leaders, as the service does."""

    async def attempt():
        journal = Journal(client, **options)
        try:
            await journal.open(copies)
        except Fenced as error:
            raise AssertionError(error) from error
        return journal

    return await until(attempt)


async def restart(bus, client, meanwhile=lambda: None):
    before = client.stats["reconnects"]
    await bus.processes.end(SIGKILL, *bus.names)
    meanwhile()
    await bus.processes.up(*bus.names)
    await until(lambda: client.stats["reconnects"] > before and client.is_connected)


async def test_a_request_fails_as_soon_as_its_connection_does(one, spawn):
    async with one.client("test") as client:
        silent = await client.subscribe("silent")
        request = spawn(client.request("silent", timeout=3600))
        await silent.next_msg(30)

        await one.processes.end(SIGKILL, *one.names)

        with pytest.raises(ConnectionReconnectingError):
            await asyncio.wait_for(request, 20)


async def test_a_silent_server_is_left_without_waiting_for_its_goodbye(tmp_path):
    async with running_bus(tmp_path / "bus", 2, accounts=False) as bus, bus.client("test") as client:
        first = client.connected_url.geturl()
        [name] = [name for name in bus.names if bus.settings("test", [name]).url == first]

        bus.processes.signal(name, SIGSTOP)

        # TLS would wait 30 s.
        await until(lambda: client.is_connected and client.connected_url.geturl() != first, 25)


async def test_a_connection_that_is_given_up_halfway_through_reconnecting_is_closed(one):
    async with one.client("test") as client:
        one.processes.signal("nats-0", SIGSTOP)
        await client.force_reconnect()
        await until(lambda: client.is_connecting)

    assert client.is_closed


async def test_a_term_ends_when_nats_comes_back_having_forgotten_a_later_writer(one, tmp_path, spawn):
    async with one.client("old") as client:
        old = await opened(client)
        await restart(one, client, lambda: shutil.copytree(one.store("nats-0"), tmp_path / "before"))
        async with one.client("new") as other:
            await opened(other)

        def lose_the_tail():
            one.wipe("nats-0")
            shutil.copytree(tmp_path / "before", one.store("nats-0"))

        await restart(one, client, lose_the_tail)
        confirmed = spawn(old.confirm())

        with pytest.raises(Fenced, match="NATS was away"):
            await asyncio.wait_for(old.run(), 20)
        assert not confirmed.done()
        # The stream let that append through, so nothing else would have stopped it.
        assert (await until(one.copies))["nats-0"]["state"]["last_seq"] == 2


async def test_streams_gain_copies_and_keep_their_limits(tmp_path):
    async with running_bus(tmp_path / "bus", 3) as bus, bus.client("accounting") as client:
        streams = client.jetstream()
        await opened(client, copies=1)
        await streams.update_stream((await streams.stream_info(subjects.EVENTS_STREAM)).config, max_msgs=77)

        await opened(client, copies=3)
        await opened(client, copies=1)

        await bus.until_whole()
        events = (await streams.stream_info(subjects.EVENTS_STREAM)).config
        assert (events.num_replicas, events.max_msgs, events.no_ack) == (3, 77, True)


async def test_a_server_that_has_caught_up_stores_what_is_appended_next(tmp_path, spawn):
    """A new copy is filled from a snapshot, as is a server that comes back empty once there is one."""
    async with running_bus(tmp_path / "bus", 3) as bus, bus.client("accounting") as client:
        journal, streams = await opened(client), client.jetstream()
        await streams.update_stream(
            (await streams.stream_info(subjects.JOURNAL_STREAM)).config, num_replicas=3
        )

        async def all_have(sequence):
            reached = [copy["state"]["last_seq"] for copy in (await bus.copies()).values()]
            return len(reached) == 3 and min(reached) >= sequence

        await until(lambda: all_have(1))
        await bus.leader()
        spawn(journal.run())

        await until(lambda: all_have(3))


async def test_looking_for_a_successor_logs_nothing(one, monkeypatch, caplog):
    monkeypatch.setattr("tonnage.bus.connection._SUCCESSOR_CHECK_SECONDS", 0.05)

    async def looked_often():
        return (await one.monitor("nats-0", "varz")).get("total_connections", 0) > 5

    async with one.client("test") as client:
        await until(looked_often)

        assert (client.stats["reconnects"], caplog.messages) == (0, [])
    assert "[ERR]" not in one.processes.stack.log("nats-0").read_text()
