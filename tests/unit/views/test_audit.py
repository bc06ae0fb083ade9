"""The recount, and its comparison with the ledger."""

import msgspec
import pytest

from tests.builders import ALLOCATED, MEMORY, REGISTER, VENDORS, card, gpu, node_json, pod_json, quota_json
from tests.support.filled_ledger import ledger_of, page_of, reserve, tenant
from tonnage.api.accounting import Move
from tonnage.deviceplugin.deleted_pod import annotation_key, write_deleted_pod
from tonnage.model.deleted_pod import DeletedPod
from tonnage.model.devices import Load
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.views.audit import Problem, find_drift, recount

NODE, POD, QUOTA = node_json(card("a"), card("b")), tenant("p", "a", 9000), quota_json(gpumem=12000)


def counted(nodes=(NODE,), pods=(POD,), quotas=(QUOTA,)):
    kinds = (nodes, Node), (pods, Pod), (quotas, ResourceQuota)
    return recount(VENDORS, *(msgspec.convert(items, list[kind]) for items, kind in kinds))


def names(drifts):
    return sorted((drift.kind, drift.name) for drift in drifts)


def test_holds_and_moves_are_no_drift():
    ledger = ledger_of([NODE], [POD], [QUOTA])
    assert reserve(ledger, pod_json(gpu(1000), name="q"), "n1")
    assert ledger.apply(Move("p", "n1", 1, 0, "NVIDIA", ("b",)), 0).reply.claim.state == "moving"

    assert (find_drift(page_of(ledger), counted().accounts), counted().problems) == (set(), [])


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ({"pods": []}, ("pod", "ml/p")),
        ({"pods": [POD, tenant("q", "b", 1)]}, ("pod", "ml/q")),
        ({"pods": [tenant("p", "b", 9000)]}, ("pod", "ml/p")),
        ({"nodes": [node_json(card("a"), card("b", health=False))]}, ("node", "n1")),
        ({"quotas": []}, ("limits", "ml")),
    ],
)
def test_each_kind_of_drift(truth, expected):
    (drift,) = find_drift(page_of(ledger_of([NODE], [POD], [QUOTA])), counted(**truth).accounts)

    assert (drift.kind, drift.name) == expected
    assert drift.ledger != drift.recount


def test_a_bound_pod_that_the_ledger_only_holds_is_drift():
    ledger = ledger_of([NODE], [], [QUOTA])
    assert reserve(ledger, pod_json(gpu(9000)), "n1")

    assert names(find_drift(page_of(ledger), counted().accounts)) == [("pod", "ml/p")]


def test_totals_that_are_not_the_sum_of_the_claims():
    ledger = ledger_of([NODE], [POD], [QUOTA])
    ledger.accounts.loads, ledger.accounts.used = {}, {"ml": {MEMORY: 1}}

    assert names(find_drift(page_of(ledger), counted().accounts)) == [
        ("card-total", "n1/a"),
        ("quota-total", "ml"),
    ]


def test_problems():
    broken = node_json(name="n2", annotations={REGISTER: "{"})
    pods = [
        POD,
        tenant("q", "a", 9000),
        tenant("r", "gone", 5),
        tenant("done", "b", 99999, status={"phase": "Failed"}),
    ]

    *problems, registration = counted([NODE, broken], pods).problems

    assert problems == [
        Problem("overbooked", "n1/a", "pods hold 18000 of 16000 MiB", ["ml/p", "ml/q"]),
        Problem("unlisted-card", "n1/gone", problems[1].message, ["ml/r"]),
        Problem("over-quota", f"ml/{MEMORY}", "pods hold 18005, and quota q allows 12000"),
    ]
    assert (registration.kind, registration.name) == ("registration", "n2")


def test_a_failed_card_and_a_quota_that_cannot_work_are_problems():
    typo = quota_json("typo", gpu=1)
    typo["metadata"]["annotations"] = {"tonnage.io/device-type": "H10O"}
    node = msgspec.convert(node_json(card("a", health=False)), Node)

    found = recount(VENDORS, [node], [msgspec.convert(POD, Pod)], [msgspec.convert(typo, ResourceQuota)])

    assert [(each.kind, each.name, each.pods) for each in found.problems] == [
        ("failed-card", "n1/a", ["ml/p"]),
        ("quota", "ml/typo", []),
    ]


@pytest.mark.parametrize(("seconds", "kinds"), [(30, []), (86_400, ["deleted-pod"])])
def test_a_deleted_pod_is_counted_and_one_with_a_long_wait_is_a_problem(seconds, kinds):
    record = DeletedPod("ml", "p", seconds, {"a": Load(1, 9000, 0)}, {MEMORY: 9000})
    found = counted([node_json(card("a"), annotations={annotation_key("p"): write_deleted_pod(record)})], [])

    assert ([each.kind for each in found.problems], found.accounts.used) == (kinds, {"ml": {MEMORY: 9000}})


def test_an_unreadable_allocation_is_reported_and_overbooks_nothing():
    junk = pod_json(gpu(9000), name="junk", node="n1", annotations={ALLOCATED: "?"})
    elsewhere = pod_json(gpu(9000), name="stock", node="a-node-of-the-stock-plugin")

    assert names(counted(pods=[POD, junk, elsewhere]).problems) == [("allocation", "ml/junk")]
