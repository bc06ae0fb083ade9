"""The searches that a cycle can do without, and that doing without them changes no choice."""

from random import Random

import pytest

from tests.support.queued_cluster import QueuedCluster
from tonnage.scheduling import least_cost, node_victims, victims
from tonnage.scheduling.room_making import RoomMaker


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def test_a_pod_for_one_card_has_a_reservation_only_once_some_room_is_free():
    cluster = QueuedCluster(1)
    cluster.queue("a")
    first, second = cluster.run("a", 2, 0.5)
    [whole] = cluster.submit("a")
    cluster.settle(after=60)
    assert not cluster.memory.reservations
    cluster.submit("a", 1, 0.5)
    cluster.end(first)
    assert cluster.settle() == []
    cluster.end(second)
    assert cluster.settle() == [whole]


def test_the_longer_work_has_waited_the_less_often_its_seats_are_chosen_again(monkeypatch):
    cluster = QueuedCluster(8, 8, lapse_seconds=100_000)
    cluster.queue("a")
    running = cluster.run("a", 16)
    cluster.submit("a", 1, 8)
    cluster.settle(after=4000)
    searches = calls_of(monkeypatch, RoomMaker, "reserve")
    cluster.end(running[0], running[-1])
    cluster.settle(after=900)
    assert not searches
    cluster.settle(after=200)
    assert len(searches) == 1


def crowded(seed):
    """Nodes with pods of many sizes and priorities, and a more urgent pod that wants whole cards."""
    chance, cluster = Random(seed), QueuedCluster(*[4] * 5, reservations=False)
    for _ in range(24):
        cards, pods = chance.choice([0.25, 0.5, 1, 1, 2, 3]), chance.choice([1, 1, 1, 2])
        uids = cluster.submit("a", pods, cards, gang=pods > 1, priority=chance.choice([-5, 0, 0, 3, 20]))
        if any(not each.victims for each in cluster.cycle().proposals):
            cluster.settle()
        else:
            cluster.end(*uids)
    cluster.submit("a", 1, chance.randint(1, 4), priority=10)
    return cluster


@pytest.mark.parametrize("seed", range(30))
def test_no_victims_on_a_node_cost_less_than_its_least_cost(monkeypatch, seed):
    cluster, found, cheapest = crowded(seed), [], node_victims.NodeVictimSearch.cheapest

    def recorded(search, node, on_node, least):
        chosen = yield from cheapest(search, node, on_node, least)
        ask, accounts = search.demand.asks[0], search.what_if.accounts
        bound = least_cost.least_cost(ask, accounts.cards(node), accounts.loads.get(node, {}), on_node)
        found.append((bound, chosen))
        return chosen

    memory, quick = cluster.memory, cluster.cycle().proposals
    monkeypatch.setattr(node_victims, "least_cost", lambda *_: least_cost.UNKNOWN)
    monkeypatch.setattr(node_victims.NodeVictimSearch, "cheapest", recorded)
    cluster.memory = memory
    thorough = cluster.cycle().proposals
    assert [victims.cost(each.victims) for each in quick] == [victims.cost(each.victims) for each in thorough]
    assert all(
        bound is not None and bound.cost <= victims.cost(chosen)
        for bound, chosen in found
        if chosen is not None
    )


def test_of_nodes_that_cost_the_same_only_one_is_searched(monkeypatch):
    cluster = QueuedCluster(*[4] * 6, reservations=False)
    cluster.run("a", 24)
    searches = calls_of(monkeypatch, node_victims.NodeVictimSearch, "cheapest")
    cluster.run("a", 1, 2, priority=1)
    assert (len(cluster.evicted), len(searches)) == (2, 1)
