"""Nodes and quotas as they come, change and go."""

from itertools import permutations

import pytest

from tests.builders import CORES, MEMORY, REGISTER, card, node, quota
from tests.support.ledger_driver import running
from tonnage.api.accounting import Refused
from tonnage.ledger.observations import Gone, Relisted
from tonnage.model.objects import Node, ResourceQuota
from tonnage.model.quota import Limit

ON_A = "GPU-a,NVIDIA,4000,0:;"
TIGHT, LOOSE = quota("tight", gpumem=1000), quota("loose", gpumem=5000, gpucores=50)


@pytest.mark.parametrize("quotas", list(permutations([TIGHT, LOOSE])))
def test_several_quotas_give_the_minimum_of_each_resource(ledger, quotas):
    ledger.see(*quotas)
    assert ledger.accounts.limits == {"ml": {MEMORY: Limit(1000, "tight"), CORES: Limit(50, "loose")}}


@pytest.mark.parametrize(
    ("deleted", "left"),
    [
        (LOOSE, {MEMORY: Limit(1000, "tight")}),
        (TIGHT, {MEMORY: Limit(5000, "loose"), CORES: Limit(50, "loose")}),
    ],
)
def test_deleting_one_quota_leaves_the_other(ledger, deleted, left):
    ledger.see(TIGHT, LOOSE)
    ledger.apply(Gone(deleted))
    assert ledger.accounts.limits == {"ml": left}


@pytest.mark.parametrize("zero", [quota(gpumem=0), quota(gpucores=0)])
def test_a_quota_of_zero_blocks(ledger, zero):
    ledger.see(zero)
    assert ledger.reserve(memory=1).refused is Refused.NO_FIT


def test_a_relist_that_swaps_quotas_never_leaves_the_namespace_without_one(ledger):
    ledger.see(TIGHT, quota(namespace="web", gpumem=1))
    ledger.apply(Relisted(ResourceQuota, [LOOSE], 9))
    assert all(change.limits for change in ledger.last.changes if change.namespace == "ml")
    assert ledger.accounts.limits == {"ml": {MEMORY: Limit(5000, "loose"), CORES: Limit(50, "loose")}}


def test_a_lowered_quota_is_reported_once_grants_nothing_and_evicts_nothing(ledger):
    ledger.see(running(ON_A))
    told = []
    for limit in (4000, 3000, 2000, 9000, 3000):
        ledger.see(quota(gpumem=limit))
        told.append(ledger.events)
    assert told == [[], ["quota.exceeded"], [], [], ["quota.exceeded"]]
    assert ledger.last.events[0].message == "pods hold 4000 of nvidia.com/gpumem, and quota q allows 3000"
    assert (ledger.reserve("next", 1).refused, ledger.memory) == (Refused.NO_FIT, {"GPU-a": 4000})


def test_a_card_that_shrinks_or_vanishes_is_reported_once_and_stays_charged(ledger):
    ledger.see(running(ON_A))
    told = []
    for cards in ([card("GPU-a", 4000)], [card("GPU-a", 3999)], [], [card("GPU-a")], [card("GPU-b")]):
        ledger.see(node(*cards))
        told.append([event for event in ledger.events if event.startswith("card.")])
    assert told == [[], ["card.exceeded"], [], [], ["card.exceeded"]]
    assert ledger.memory == {"GPU-a": 4000}


def test_a_node_that_returns_finds_its_pods_still_charged(ledger):
    ledger.see(running(ON_A))
    ledger.apply(Gone(node()))
    assert ledger.reserve("next").message == "node unregistered"
    ledger.see(node(card("GPU-a"), annotations={"hami.io/node-handshake": "Deleted_2026-03-01 09:30:00"}))
    assert [ledger.reserve("next", memory).refused for memory in (12_001, 12_000)] == [Refused.NO_FIT, None]


def test_a_malformed_node_affects_only_itself_and_is_reported_once(ledger):
    broken, told = node(annotations={REGISTER: "[{"}), []
    for view in (broken, broken, node(card("GPU-a")), broken):
        ledger.see(view)
        told.append([(event.event, event.node) for event in ledger.last.events])
    assert told == [[("node.invalid", "n1")], [], [], [("node.invalid", "n1")]]
    assert list(ledger.accounts.nodes) == ["n2"]


def test_a_registration_in_another_order_changes_nothing(ledger):
    ledger.see(node(card("GPU-b", index=1), card("GPU-a", index=0)))
    assert ledger.last.changes == []


def test_a_relist_finds_deleted_and_added_nodes(ledger):
    ledger.apply(Relisted(Node, [node(card("GPU-c"), name="n2"), node(card("GPU-d"), name="n3")], 9))
    assert [change.name for change in ledger.last.changes] == ["n3", "n1"]
    assert sorted(ledger.accounts.nodes) == ["n2", "n3"]
