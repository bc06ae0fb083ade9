"""Gangs that no one message could carry, from the scheduler's client through a real NATS to its replica."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.builders import VENDORS, card, node
from tests.support.gang_pods import member, request_for, start, succeeded
from tests.support.ledger_driver import Driver
from tests.support.waiting import until
from tonnage.accounts.charging import Seat, build_hold
from tonnage.api import subjects
from tonnage.api.accounting import Reserve, ReserveGang
from tonnage.api.feed import Query
from tonnage.api.gang_parts import in_messages
from tonnage.bus import rpc
from tonnage.bus.accounting import SUBJECTS, ask
from tonnage.bus.journal import Journal
from tonnage.bus.replica import Replica
from tonnage.ledger.observations import Seen
from tonnage.model.gang import MAX_GANG, read_gang
from tonnage_accounting.snapshots import Snapshots
from tonnage_accounting.writer import Writer
from tonnage_scheduler.ledger_client import LedgerClient


@pytest.fixture
def serve(new_client, spawn):
    async def make(driver):
        client, ready = await new_client(), asyncio.Event()
        await (journal := Journal(client)).open(1)
        spawn(journal.run())
        (writer := Writer(driver.ledger, journal, None)).open()
        endpoints = {subject: rpc.Endpoint(kind, writer.answer) for kind, subject in SUBJECTS.items()}
        endpoints[subjects.QUERY] = rpc.Endpoint(Query, Snapshots(driver.ledger, journal).answer)
        spawn(rpc.serve(client, "test", endpoints, ready.set))
        await ready.wait()
        client = await new_client()
        spawn((replica := Replica(client, VENDORS, lambda *_: None)).run())
        await replica.synced.wait()
        return SimpleNamespace(
            writer=writer, nats=client, replica=replica, client=LedgerClient(client, replica)
        )

    return make


def card_id(number):
    return f"GPU-{number:036}"


def cluster_and_seats(size, named):
    """Each member gets one whole card, and names `named` cards from that one on."""
    driver, seats = Driver(), []
    for first in range(0, size, 8):
        driver.see(node(*(card(card_id(first + n)) for n in range(8)), name=f"node-{first // 8}"))
    for n in range(size):
        notes = {"nvidia.com/use-gpuuuid": ",".join(card_id(n + more) for more in range(named))}
        request = request_for(member(f"worker-{n:029}", "job", size, 16_000, notes=notes), f"node-{n // 8}")
        grants = (request.demand.asks[0].grant(card_id(n), 16_000, 0),)
        seats.append(
            Seat(build_hold(driver.accounts, VENDORS.quota_charges, request, grants), request.demand)
        )
    return driver, seats


@pytest.mark.parametrize(("size", "named"), [(MAX_GANG, 0), (128, 256)])
async def test_it_is_held_whole_on_its_proposed_cards(serve, size, named):
    driver, seats = cluster_and_seats(size, named)
    served = await serve(driver)

    reply = await served.client.hold(seats, 30, "one", whole_gang=True)

    assert reply.refused is None
    assert served.replica.accounts.claims == {seat.claim.uid: seat.claim for seat in seats}


async def test_nothing_is_held_if_a_member_does_not_fit_or_a_part_is_lost(serve):
    driver, seats = cluster_and_seats(128, 256)
    driver.reserve("rival", on="node-15")
    served = await serve(driver)

    assert (await served.client.hold(seats, 30, "one", whole_gang=True)).refused == "no-fit"
    requests = (
        Reserve(seat.claim.uid, "ml", seat.claim.name, seat.claim.node, seat.demand) for seat in seats
    )
    with pytest.raises(rpc.Unavailable, match="an earlier part"):
        await ask(served.nats, in_messages(ReserveGang(tuple(requests)), "two")[-1], 5)
    assert list(driver.claims) == ["rival"]


async def test_a_replica_learns_who_has_succeeded_from_the_snapshot_and_the_journal(serve):
    driver = Driver()
    first, second = start(driver, member("a", "job"), member("b", "job"))
    driver.see(succeeded(first))
    served = await serve(driver)

    served.writer.learn(Seen(succeeded(second)))

    await until(lambda: not served.replica.accounts.claims)
    assert sorted(served.replica.accounts.succeeded) == ["a", "b"]
    assert served.replica.accounts.joins("ml", read_gang(first.metadata))
