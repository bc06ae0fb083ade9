"""Defragmentation, by the real cycle and the real writer."""

from random import Random

import pytest
from msgspec import convert
from msgspec.structs import replace

from tests.builders import quota_json
from tests.support.moving_cluster import MovingCluster
from tests.support.rules import HOST, apart
from tonnage.api.accounting import Earmark, Refused, ReserveGang
from tonnage.api.gang_parts import in_messages, joined
from tonnage.ledger.observations import Seen
from tonnage.model import keys
from tonnage.model.full_objects import FullNode
from tonnage.model.objects import ResourceQuota
from tonnage.scheduling.moves.book import REST_SECONDS
from tonnage.scheduling.moves.places import EVICT_SECONDS
from tonnage.workloads.objects import Job
from tonnage_scheduler.moves.records import read_places, record_key, write_place

PINNED = {"kind": ""}


def scattered(*nodes, movable=None, **rules):
    """Return a cluster with half a card free on each of two cards, and the one pod that could be moved."""
    cluster = MovingCluster(*nodes or (2,), **rules)
    cluster.put("a", 0.5, "n0-0", **PINNED)
    return cluster, cluster.put("a", 0.5, "n1-0" if len(nodes) > 1 else "n0-1", **movable or {})


def moving(*nodes, **more):
    """Return such a cluster once that pod has been evicted for a whole card."""
    cluster, half = scattered(*nodes, **more)
    cluster.submit("b")
    cluster.settle()
    assert cluster.moved == [half]
    return cluster, half


def label_nodes(cluster, cpu="64"):
    for name, node in cluster.nodes.items():
        node["metadata"]["labels"] = cluster.labels[name] = {HOST: name}
        node["status"]["allocatable"]["cpu"] = cpu if name == "n0" else "64"
        cluster.kubernetes.put_node(convert(node, FullNode))


@pytest.mark.parametrize("nodes", [(2,), (1, 1)])
@pytest.mark.parametrize("queues", ["", "ab"])
def test_two_halves_end_on_one_card_and_a_whole_card_starts(nodes, queues):
    cluster = MovingCluster(*nodes)
    for name in queues:
        cluster.queue(name, guarantee=1)
    cards = "n0-0", "n0-1" if len(nodes) == 1 else "n1-0"
    halves = [cluster.put("a", 0.5, card) for card in cards]
    [whole] = cluster.submit("b")

    cluster.settle()

    [(moved, new_cards)] = cluster.finish_moves().items()
    [stayed] = set(halves) - {moved}
    assert new_cards == cluster.cards_of(stayed)
    assert {*new_cards, *cluster.cards_of(whole)} == set(cards)
    assert (cluster.evicted, cluster.book.places) == ([], {})


def test_a_gang_has_pods_moved_from_several_nodes():
    cluster = MovingCluster(2, 2, 2)
    small = [cluster.put("a", 0.25, card) for card in ("n0-0", "n1-1")]
    cluster.put("a", 0.5, "n2-0", **PINNED)
    cluster.put("a", 1, "n2-1", **PINNED)
    gang = cluster.submit("b", 2, 2, gang=True)

    cluster.settle()

    assert cluster.finish_moves() == {uid: ["n2-0"] for uid in small}
    assert all(map(cluster.cards_of, gang))


def test_the_fewest_cards_are_moved():
    cluster = MovingCluster(3)
    cluster.put("a", 0.25, "n0-0", **PINNED)
    cluster.put("a", 0.5, "n0-1")
    least = cluster.put("a", 0.375, "n0-2")
    cluster.submit("b")

    cluster.settle()

    assert cluster.finish_moves() == {least: ["n0-1"]}


def test_a_dearer_pod_is_moved_if_the_cheapest_has_no_place():
    cluster = MovingCluster(1, 1)
    label_nodes(cluster)
    cluster.put("a", 0.25, "n0-0", spec={"nodeSelector": {HOST: "n0"}})
    dearer = cluster.put("a", 0.5, "n1-0")
    cluster.submit("b")

    cluster.settle()

    assert cluster.finish_moves() == {dearer: ["n0-0"]}


@pytest.mark.parametrize(
    "movable",
    [
        {"kind": ""},
        {"kind": "DaemonSet"},
        {"priority": 1},
        {"annotations": {keys.PREEMPTIBLE: "false"}},
        {"owner": "claimant"},
        {"spec": {"terminationGracePeriodSeconds": 3600}},
    ],
    ids=str,
)
def test_some_pods_are_never_moved(movable):
    cluster, _ = scattered(movable=movable)
    cluster.submit("b", owner="claimant")
    assert cluster.settle() == []


def test_a_gangs_member_is_never_moved():
    cluster = MovingCluster(1, 1)
    cluster.run("a", 1, 0.5, gang=True)
    cluster.put("a", 0.5, "n0-0" if "n1" in cluster.accounts.loads else "n1-0", **PINNED)
    cluster.submit("b")
    assert cluster.settle() == []


@pytest.mark.parametrize("rule", ["selector", "anti-affinity", "cpu", "model", "none"])
def test_a_pod_is_moved_only_where_its_own_rules_allow(rule):
    cluster = MovingCluster(["A100"], ["H100"])
    label_nodes(cluster, cpu="1" if rule == "cpu" else "64")
    cluster.put("a", 0.5, "n0-0", labels={"app": "web"}, **PINNED)
    rules = {
        "selector": {"spec": {"nodeSelector": {HOST: "n1"}}},
        "anti-affinity": {"spec": apart({"app": "web"})},
        "model": {"model": "H100"},
    }
    half = cluster.put("a", 0.5, "n1-0", **rules.get(rule, {}))
    cluster.submit("b")

    cluster.settle()

    assert cluster.moved == ([half] if rule == "none" else [])


@pytest.mark.parametrize(("limit", "moves"), [(1, 1), (0.75, 0)])
@pytest.mark.parametrize("by", ["queue", "quota"])
def test_a_pod_is_moved_only_if_its_limits_would_let_it_start_again(by, limit, moves):
    cluster, _ = scattered()
    if by == "queue":
        cluster.queue("a", guarantee=limit, limit=limit)
        cluster.queue("b", weight=0)
    else:
        cluster.apply(Seen(convert(quota_json(namespace="a", gpumem=int(16000 * limit)), ResourceQuota)))
    cluster.submit("b")

    cluster.settle()

    assert list(cluster.finish_moves().values()) == [["n0-0"]] * moves


def test_a_pod_is_moved_once_its_minimum_runtime_is_over():
    cluster, half = scattered(min_runtime_seconds=100, reservations=False)
    cluster.submit("b")
    assert cluster.cycle().again_at == cluster.now + 100

    assert cluster.settle(after=99) == []
    cluster.settle(after=1)
    assert cluster.moved == [half]


@pytest.mark.parametrize(("allowance", "moves"), [(0, 0), (1, 0), (2, 2)])
def test_no_more_of_a_controllers_pods_go_than_its_job_or_budget_allows(allowance, moves):
    cluster = MovingCluster(2)
    cluster.put("a", 0.5, "n0-0", **PINNED)
    for _ in range(2):
        cluster.put("a", 0.25, "n0-1", owner="one")
    cluster.allowance = allowance
    cluster.submit("b")

    cluster.settle()

    assert list(cluster.finish_moves().values()) == [["n0-0"]] * moves


def test_another_queues_pod_is_moved_whatever_its_priority_and_share():
    cluster, half = scattered(movable={"priority": 1000})
    cluster.queue("a", guarantee=2)
    [whole] = cluster.submit("b")
    refused = cluster.apply(Earmark(cluster.request(whole, "n0"), (half,))).refused

    cluster.settle()

    assert (refused, cluster.moved) == (Refused.PROTECTED, [half])


def test_the_writer_moves_no_pod_that_is_not_preemptible():
    cluster, half = scattered(movable={"annotations": {keys.PREEMPTIBLE: "false"}})
    [whole] = cluster.submit("b")
    reply = cluster.apply(Earmark(cluster.request(whole, "n0"), (half,), moves=True))
    assert reply.message.endswith("is not preemptible")


@pytest.mark.parametrize("unasked", [True, False])
def test_moving_comes_before_preempting(unasked):
    cluster = MovingCluster(2)
    cluster.unasked = unasked
    cluster.put("a", 0.25, "n0-0", **PINNED)
    half = cluster.put("a", 0.5, "n0-1")
    cluster.submit("b", priority=10)

    cluster.settle()

    assert (cluster.moved, len(cluster.evicted)) == (([half], 0) if unasked else ([], 1))


@pytest.mark.parametrize("priority", [0, 1000])
def test_no_other_pod_takes_a_kept_place(priority):
    cluster, half = moving(preemption=False)
    cluster.end(half)
    [rival] = cluster.submit("c", 1, 0.5, priority=priority)
    cluster.settle(after=40)

    again = cluster.replace(half)
    cluster.settle()

    assert (cluster.cards_of(again), cluster.cards_of(rival)) == (["n0-0"], [])


def test_a_stateful_sets_place_is_only_for_the_pod_of_the_same_name():
    cluster, half = moving(movable={"kind": "StatefulSet", "owner": "db"})
    cluster.end(half)
    [sibling] = cluster.submit("a", 1, 0.5, kind="StatefulSet", owner="db")
    cluster.settle()

    again = cluster.replace(half, name=half)
    cluster.settle()

    assert (cluster.cards_of(again), cluster.cards_of(sibling)) == (["n0-0"], [])


def test_a_replacement_evicts_nobody_while_its_forerunner_holds_its_quota():
    cluster = MovingCluster(2)
    cluster.put("a", 0.5, "n0-0", priority=-1, **PINNED)
    half = cluster.put("a", 0.5, "n0-1")
    cluster.apply(Seen(convert(quota_json(namespace="a", gpumem=16000), ResourceQuota)))
    [whole] = cluster.submit("b")
    cluster.settle()
    cluster.end(whole)

    again = cluster.replace(half)
    assert cluster.settle() == []
    cluster.end(half)
    cluster.settle()

    assert (cluster.cards_of(again), cluster.evicted) == (["n0-0"], [])


def test_a_pod_that_is_made_before_the_eviction_is_not_the_replacement():
    cluster, _ = scattered(movable={"owner": "web"})
    [whole] = cluster.submit("b")
    cluster.book.keep(cluster.cycle().proposals[0].places[0])
    cluster.end(whole)
    cluster.put("c", 0.5, "n0-1", **PINNED)

    cluster.submit("a", 1, 0.5, owner="web")

    assert cluster.settle() == []


def test_work_that_backfills_moves_no_pod_into_the_room_that_is_kept_for_earlier_work():
    cluster = MovingCluster(1, 1)
    label_nodes(cluster)
    cluster.put("a", 0.5, "n0-0", priority=10, **PINNED)
    cluster.put("a", 0.5, "n1-0")
    cluster.submit("b", priority=10, spec={"nodeSelector": {HOST: "n0"}})
    cluster.submit("c")
    assert cluster.settle() == []


def test_moves_under_way_count_against_a_controllers_allowance():
    cluster = MovingCluster(4)
    for number in range(4):
        cluster.put("a", 0.5, f"n0-{number}", **({"owner": "one"} if number < 2 else PINNED))
    cluster.allowance = 1
    cluster.submit("b", 2)

    cluster.settle()

    assert len(cluster.moved) == 1


def test_nothing_is_moved_while_a_preemption_will_leave_enough_over():
    cluster, _ = scattered(4)
    large = cluster.put("a", 2, "n0-2", **PINNED)
    [urgent] = cluster.submit("b", priority=10)
    assert cluster.apply(Earmark(cluster.request(urgent, "n0"), (large,))).refused is None

    cluster.submit("c")

    assert cluster.settle() == []


def test_a_place_lapses_if_no_replacement_comes():
    cluster, half = moving(reservations=False)
    cluster.end(half)
    [rival] = cluster.submit("c", 1, 0.5)

    assert cluster.settle(after=329) == []
    assert cluster.cycle().again_at == cluster.now + 1
    assert cluster.settle(after=1) == [rival]


def test_a_place_lapses_sooner_if_its_pod_is_never_evicted():
    cluster, _ = scattered()
    [whole] = cluster.submit("b")
    cluster.book.keep(cluster.cycle().proposals[0].places[0])
    cluster.end(whole)

    cluster.settle(after=EVICT_SECONDS - 1)
    assert cluster.book.places
    cluster.settle(after=1)
    assert not cluster.book.places


def test_a_replacement_is_not_moved_straight_back():
    cluster, half = moving()
    cluster.finish_moves()
    cluster.end(*(uid for uid in list(cluster.pods) if uid != f"{half}-again"))
    cluster.put("a", 0.5, "n0-1", **PINNED)
    cluster.submit("b")

    assert cluster.settle(after=REST_SECONDS - 1) == []
    cluster.settle(after=1)
    assert cluster.moved == [half, f"{half}-again"]


def test_nothing_is_moved_for_a_replacement_that_lost_its_place():
    cluster = MovingCluster(2, 2)
    cluster.put("a", 0.5, "n0-0", **PINNED)
    half = cluster.put("a", 0.5, "n0-1")
    for card in "n1-0", "n1-1":
        cluster.put("a", 0.625, card, **PINNED)
    cluster.submit("b")
    cluster.settle()
    cluster.end(half)
    cluster.put("a", 0.25, "n0-0")

    cluster.replace(half)
    assert cluster.settle() == []
    [other] = cluster.submit("c", 1, 0.5)
    cluster.book.end(*cluster.book.places)
    assert cluster.settle() == [other]


def test_nothing_is_moved_while_a_pod_that_is_ending_will_leave_room():
    cluster, _ = scattered(3, preemption=False)
    ending = cluster.put("a", 1, "n0-2", **PINNED)
    node, pod = cluster.kubernetes.pod(ending)
    cluster.kubernetes.put(ending, node, replace(pod, leaving=True))
    cluster.submit("b")
    assert cluster.settle() == []


def test_work_that_nothing_has_helped_costs_no_search():
    cluster = MovingCluster(2, reservations=False)
    small = cluster.put("a", 0.125, "n0-0", **PINNED)
    cluster.put("a", 0.5, "n0-0", **PINNED)
    half = cluster.put("a", 0.375, "n0-1", annotations={"nvidia.com/use-gpuuuid": "n0-1"})
    cluster.submit("b", 3)
    cluster.settle()
    assert (searches := cluster.searches) == 2

    for _ in range(5):
        cluster.settle(after=100)
    assert cluster.searches == searches

    cluster.end(small)
    cluster.settle()
    assert (cluster.searches > searches, half in cluster.moved) == (True, False)


def test_room_that_comes_free_elsewhere_allows_a_move():
    cluster, half = scattered()
    in_the_way = cluster.put("a", 0.25, "n0-0", **PINNED)
    cluster.submit("b")
    assert cluster.settle() == []

    cluster.end(in_the_way)
    cluster.settle(after=1)

    assert cluster.moved == [half]


def test_the_preview_changes_nothing_and_gives_no_room_twice():
    cluster = MovingCluster(4)
    cluster.unasked = False
    for number in range(4):
        cluster.put("a", 0.5, f"n0-{number}")
    wholes = cluster.submit("b", 3)
    cluster.settle()

    plan = cluster.preview()

    assert (list(plan), cluster.settle(), cluster.book.places) == (wholes[:2], [], {})
    cluster.unasked = True
    cluster.settle()
    assert cluster.moved == [uid for moved in plan.values() for uid in moved]
    assert len({card for cards in cluster.finish_moves().values() for card in cards}) == 2


@pytest.mark.parametrize("seed", range(40))
def test_in_any_cluster_each_moved_pod_starts_in_its_place_and_the_moves_end(seed):
    chance, cluster = Random(seed), MovingCluster(2, 2, 4, preemption=False)
    for node in cluster.nodes:
        for card in cluster.accounts.cards(node):
            for size in chance.choice([(), (0.5,), (0.25,), (0.25, 0.25), (0.125, 0.5), (0.75,)]):
                cluster.put("a", size, card, **chance.choice([{}, {}, {}, PINNED]))
    for _ in range(6):
        cluster.submit("b", 1, chance.choice([0.5, 0.75, 1, 1, 2, 4]))

    for _ in range(10):
        cluster.settle(after=31)
        places = {place.uid: sorted(place.claim.cards) for place in cluster.book.places.values()}
        cluster.submit("c", 1, 0.25)
        cluster.unasked = False
        assert cluster.finish_moves() == places
        cluster.unasked = True

    assert not any(uid.endswith("-again") for uid in cluster.moved)


def test_a_large_gangs_parts_say_that_its_victims_are_moved(monkeypatch):
    cluster = MovingCluster(2)
    request = ReserveGang(
        tuple(cluster.request(uid, "n0") for uid in cluster.submit("b", 2, gang=True)), ("v",), True
    )
    monkeypatch.setattr("tonnage.api.gang_parts._PART_BYTES", 1)
    assert joined(in_messages(request, "id")) == request


def test_a_recorded_place_is_read_back_only_from_its_own_node():
    cluster, _ = moving(movable={"spec": apart({"app": "other"})})
    [place] = cluster.book.places.values()
    notes = {record_key(place): write_place(place), f"{keys.KEPT_PLACE_PREFIX}x": '{"v": 2}'}
    assert (list(read_places("n0", notes)), list(read_places("n1", notes))) == ([place], [])


def test_a_pods_labels_cannot_fill_its_nodes_annotations():
    cluster, _ = moving(movable={"labels": {f"label-{number}": "x" * 63 for number in range(1000)}})
    [place] = cluster.book.places.values()
    [read] = read_places("n0", {record_key(place): (text := write_place(place))})
    assert (len(text) < 2048, read.claim) == (True, place.claim)


def rules(*pairs):
    on = {"evicted": {"onPodConditions": [{"type": "DisruptionTarget"}]}, "exit": {"onExitCodes": {}}}
    return {"podFailurePolicy": {"rules": [{"action": action} | on[when] for action, when in pairs]}}


@pytest.mark.parametrize(
    ("spec", "status", "left"),
    [
        ({}, {}, 6),
        ({"backoffLimit": 0}, {}, 0),
        ({"backoffLimit": 3}, {"failed": 2}, 1),
        ({"suspend": True}, {}, 0),
        ({"completions": None}, {"succeeded": 1}, 0),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 1}, {}, 0),
        ({"backoffLimit": 0} | rules(("Ignore", "evicted"), ("FailJob", "exit")), {}, float("inf")),
        (rules(("FailJob", "exit"), ("Ignore", "evicted")), {}, 0),
        (rules(("Count", "exit"), ("Ignore", "evicted"), ("FailJob", "exit")), {}, 6),
        (rules(("FailJob", "evicted")), {}, 0),
    ],
)
def test_how_many_evictions_a_job_outlasts(spec, status, left):
    job = convert({"metadata": {}, "spec": {"completions": 4} | spec, "status": status}, Job)
    assert job.evictions_left == left
