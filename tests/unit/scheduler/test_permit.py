"""A gang's members wait for each other at bind, and until the seats that they really hold are recorded."""

import asyncio
from math import inf
from types import SimpleNamespace

import pytest

from tests.support.planned_cluster import PlannedCluster
from tests.support.planned_cluster import member as planned_member
from tests.unit.scheduler.parts import entry_of, member
from tonnage.accounts.changes import ClaimChange
from tonnage.api.accounting import Reply
from tonnage.bus.replica import Replica
from tonnage_scheduler.gang.groups import Attempt, PodGroups
from tonnage_scheduler.gang.permit import GangFailed, GangPermit


async def first_bind(version):
    """Bind a gang of one, with the writer at that version and the replica at 0. Returns the patches."""
    cluster, entry, patches = PlannedCluster(), entry_of(member("g", 0, size=1)), []
    cluster.add("a", 1)
    cluster.submit(entry.uid)
    [seat] = cluster.cycle().proposals[0].placements
    replica, groups = Replica(None, cluster.planner.vendors, lambda *_: None), PodGroups()
    replica.accounts.apply(ClaimChange(entry.uid, seat.claim))
    [group] = groups.update({("ml", "g"): [entry]})

    async def hold(*_, **__):
        return Reply(version=version)

    async def patch(path, body, kind):
        patches.append(body)
        return entry.pod

    permit = GangPermit(
        SimpleNamespace(patch=patch),
        replica,
        None,
        SimpleNamespace(locked_before=lambda *_: set()),
        SimpleNamespace(new_attempt=lambda: "one", hold=hold, release_later=lambda request: None),
        SimpleNamespace(waiting={entry.uid: entry}),
        groups,
        lambda: None,
        30,
        120,
    )
    await permit.start_attempt(group, [seat])
    async with permit.wait_on_permit(entry.pod.metadata, entry.demand.gang, "a"):
        return patches


async def test_the_seats_are_recorded_first():
    assert len(await first_bind(0)) == 1


async def test_a_replica_that_is_behind_records_no_seat_and_permits_nothing():
    with pytest.raises(GangFailed, match="behind the ledger"):
        await first_bind(1)


async def test_a_gang_rests_if_one_members_bind_runs_out_of_time_before_another_comes():
    cluster, entries = PlannedCluster(), [entry_of(member("g", number)) for number in range(2)]
    cluster.add("a", 1)
    cluster.add("b", 1)
    cluster.submit_gang("g", [planned_member(entry.uid) for entry in entries])
    first, late = cluster.cycle().proposals[0].placements
    groups = PodGroups()
    [group] = groups.update({("ml", "g"): entries})
    group.attempt = Attempt(
        "one", {each.member.uid: each for each in (first, late)}, inf, frozenset(("g-0", "g-1"))
    )
    ledger_client = SimpleNamespace(release_later=lambda request: None)
    permit = GangPermit(None, None, None, None, ledger_client, None, groups, lambda: None, 30, 0.01)
    entry = next(entry for entry in entries if entry.uid == first.member.uid)

    with pytest.raises(TimeoutError):
        async with (
            asyncio.timeout(0.02),
            permit.wait_on_permit(entry.pod.metadata, entry.demand.gang, first.claim.node),
        ):
            pass

    assert group.backoff.avoided == {late.claim.node}
