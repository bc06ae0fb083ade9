"""Totals are left alone when a claim changes in a way that they do not count. That must miss nothing."""

import pytest
from msgspec.structs import replace

from tests.support.queued_cluster import QueuedCluster
from tonnage.accounts.changes import ClaimChange
from tonnage.model.claims import State
from tonnage.model.devices import Load
from tonnage.model.host import HostResources

CHANGES = {
    "version": 9,
    "node": "n1",
    "namespace": "b",
    "cards": {"n0-0": Load(1, 5, 0)},
    "quota": {"x": 1},
    "host": HostResources(7, 7),
    "victims": ("v",),
    "gang": "g",
    "queue": "b",
    "fractions": {"memory/x": 1},
    "leaving": True,
    "has_evicted": True,
    "preemptible": False,
    "kept": True,
    "withheld": True,
}


@pytest.mark.parametrize("field", CHANGES)
def test_replacing_a_claim_comes_to_the_same_as_ending_it_first(field):
    def totals(*, ends_first):
        cluster = QueuedCluster(1, 1)
        cluster.queue("a")
        cluster.queue("b", namespaces=["a", "b"])
        [uid], accounts = cluster.run("a"), cluster.accounts
        changed = replace(accounts.claims[uid], state=State.BINDING, **{field: CHANGES[field]})
        for claim in [None] * ends_first + [changed]:
            accounts.apply(ClaimChange(uid, claim))
        others = accounts.free_host("n0"), accounts.members("a", "g"), accounts.queues.totals
        return accounts.claims, accounts.loads, accounts.used, accounts.victims, *others

    assert totals(ends_first=False) == totals(ends_first=True)
