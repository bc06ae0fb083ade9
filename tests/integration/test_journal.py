"""The fence, and the replica that follows it, on a real NATS server."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.builders import VENDORS
from tests.support.waiting import until
from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import ClaimChange
from tonnage.api import subjects
from tonnage.api.accounting import Commit, Move, Reply
from tonnage.api.feed import Query
from tonnage.bus import rpc
from tonnage.bus.fence import Fenced
from tonnage.bus.journal import Journal
from tonnage.bus.replica import Replica
from tonnage.kube.lease import Lease, LeaseLost
from tonnage.ledger.ledger import Result
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Load
from tonnage.model.errors import Invalid
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors
from tonnage_accounting.snapshots import Snapshots
from tonnage_accounting.writer import Writer as LedgerWriter


def claim(uid, memory=1):
    return Claim(
        uid, "ns", uid.ljust(200, "x"), "n", State.BOUND, (), {"card": Load(1, memory, 0)}, {"mem": memory}
    )


class Writer:
    """A journal and its accounts, without the ledger's rules."""

    def __init__(self, client):
        self.client, self.accounts, self.journal = client, Accounts(), Journal(client)

    def write(self, uid, value):
        self.accounts.apply(change := ClaimChange(uid, value))
        self.journal.add([change], [])

    def reply(self, uid):
        return Reply(
            claim=self.accounts.claims.get(uid), epoch=self.journal.epoch, version=self.journal.version
        )


@pytest.fixture
def new_writer(new_client, spawn):
    async def make(*, serve=False, run=True):
        writer = Writer(await new_client())
        await writer.journal.open(1)
        if run:
            writer.running = spawn(writer.journal.run())
        if serve:
            ledger = SimpleNamespace(accounts=writer.accounts, quotas={}, vendors=VENDORS)
            endpoints = {subjects.QUERY: rpc.Endpoint(Query, Snapshots(ledger, writer.journal).answer)}
            ready = asyncio.Event()
            spawn(rpc.serve(writer.client, "test", endpoints, ready.set))
            await ready.wait()
        return writer

    return make


@pytest.fixture
def new_replica(new_client, spawn):
    async def make():
        replica = Replica(await new_client(), Vendors(DeviceConfig()), lambda *_: None)
        spawn(replica.run())
        await replica.wait_until_synced(30)
        return replica

    return make


async def until_equal(replica, writer):
    await until(lambda: replica.planner.accounts.claims == writer.accounts.claims)
    assert (replica.planner.accounts.loads, replica.planner.accounts.used) == (
        writer.accounts.loads,
        writer.accounts.used,
    )


async def test_a_new_epoch_fences_the_old_writer(new_writer, spawn):
    old = await new_writer(run=False)
    await new_writer()

    confirmed = spawn(old.journal.confirm())

    with pytest.raises(Fenced, match="wrong last"):
        await asyncio.wait_for(old.journal.run(), 20)
    assert not confirmed.done()


async def test_the_fence_holds_when_a_wiped_stream_grows_back_to_the_same_sequence(new_writer):
    old = await new_writer(run=False)
    await old.client.jetstream().delete_stream(subjects.JOURNAL_STREAM)
    await new_writer(run=False)
    assert (await old.client.jetstream().stream_info(subjects.JOURNAL_STREAM)).state.last_seq == 1

    with pytest.raises(Fenced, match="wrong last sequence: 0"):
        await asyncio.wait_for(old.journal.run(), 20)


async def test_a_term_ends_when_its_lease_lapses_though_the_stream_would_let_it_go_on(
    world, new_client, spawn
):
    lease = Lease(world.kube, world.namespace, "l", "a", 4)
    journal = Journal(await new_client(), lambda: lease.unexpired)
    await lease.acquire()
    await journal.open(1)

    await until(lambda: not lease.unexpired)
    confirmed = spawn(journal.confirm())

    with pytest.raises(Fenced, match="the lease has lapsed"):
        await asyncio.wait_for(journal.run(), 20)
    assert not confirmed.done()


async def test_a_lease_that_another_has_had_meanwhile_is_lost(world):
    first, second = (Lease(world.kube, world.namespace, "l", name, 2) for name in "ab")
    await first.acquire()
    await asyncio.wait_for(second.acquire(), 30)
    await second.release()

    with pytest.raises(LeaseLost, match="another replica"):
        await asyncio.wait_for(first.keep(), 20)
    assert not first.unexpired


@pytest.mark.parametrize("command", [Commit("uid", "node", 1), Move("uid", "node", 1, 0, "NVIDIA", ("a",))])
async def test_a_deposed_writer_allows_no_write_even_one_that_it_allowed_before(new_writer, spawn, command):
    class AgreeableLedger:
        repricing, queues = False, None

        def apply(self, command, *context):
            return Result(Reply(), [], [])

    old = await new_writer(run=False)
    await new_writer()

    answer = spawn(LedgerWriter(AgreeableLedger(), old.journal, None).answer(command))

    with pytest.raises(Fenced):
        await old.journal.run()
    assert not answer.done()


async def test_a_burst_larger_than_a_message_reaches_a_replica(new_writer, new_replica):
    writer = await new_writer(serve=True)
    replica = await new_replica()
    loaded = replica.planner

    for n in range(10_000):
        writer.write(f"u{n}", claim(f"u{n}"))
    await writer.journal.confirm()

    await until_equal(replica, writer)
    assert replica.planner is loaded


async def test_a_replica_that_loads_many_pages_during_writes_ends_up_equal(new_writer, new_replica, spawn):
    writer = await new_writer(serve=True)
    for n in range(10_000):
        writer.write(f"u{n}", claim(f"u{n}"))

    async def churn():
        for n in range(10**9):
            writer.write(uid := f"u{n * 37 % 10_000}", None if n % 3 else claim(uid, n + 1))
            await writer.journal.confirm()

    churning = spawn(churn())
    replica = await new_replica()
    churning.cancel()

    await until_equal(replica, writer)


async def test_a_replica_reloads_after_a_gap(new_writer, new_replica):
    writer = await new_writer(serve=True)
    replica = await new_replica()
    receive = replica._backlog.put_nowait
    replica._backlog.put_nowait = lambda data: None if b'"lost"' in data else receive(data)

    writer.write("lost", claim("lost"))
    await writer.journal.confirm()
    writer.write("next", claim("next"))

    await until_equal(replica, writer)


async def test_a_replica_drops_the_old_writers_claims_for_the_new_ones(new_writer, new_replica):
    old = await new_writer(serve=True)
    old.write("old", claim("old"))
    replica = await new_replica()
    await old.client.close()

    new = await new_writer(serve=True)
    new.write("new", claim("new"))

    await until_equal(replica, new)


async def test_a_reply_is_seen_at_once_and_older_changes_do_not_undo_it(new_writer, new_replica, spawn):
    writer = await new_writer(serve=True, run=False)
    replica = await new_replica()
    writer.write("p", claim("p", 1))
    stale = writer.reply("p")
    writer.write("p", claim("p", 2))

    replica.learn("p", writer.reply("p"))
    replica.learn("p", stale)
    replica.learn("q", Reply(claim=claim("q"), epoch=writer.journal.epoch + 1, version=99))

    assert replica.planner.accounts.claims == {"p": claim("p", 2)}
    applied = []
    replica.planner.accounts.apply = applied.append
    spawn(writer.journal.run())
    await replica.catch_up(writer.reply("p"), 30)
    assert applied == []


async def test_an_unknown_cursor_is_an_error(new_writer):
    writer = await new_writer(serve=True)

    with pytest.raises(Invalid, match="cursor"):
        await rpc.call(writer.client, subjects.QUERY, Query(cursor="stale.3"), dict, 5)


async def test_a_request_that_only_fits_without_its_headers_is_not_sent(new_client):
    client = await new_client()

    with pytest.raises(Invalid, match="more than NATS will carry"):
        await rpc.call(client, subjects.QUERY, Query(node="n" * (client.max_payload - 100)), dict, 5)


async def test_changes_linger_for_one_append_until_somebody_waits_for_them(new_writer, monkeypatch):
    monkeypatch.setattr("tonnage.bus.journal._LINGER_SECONDS", 3600)
    writer = await new_writer()
    stream = writer.client.jetstream()

    async def appends():
        return (await stream.stream_info(subjects.JOURNAL_STREAM)).state.last_seq

    await writer.journal.confirm()
    before = await appends()
    for uid in "abc":
        writer.write(uid, claim(uid))
        assert await appends() == before

    await writer.journal.confirm()

    assert await appends() == before + 1
