"""Why a pod waits, and what would make it fit."""

import asyncio

import msgspec
import pytest

from tests.builders import CORES, GPU_POLICY, MEMORY, card, container, gpu, node_json, pod_json, quota_json
from tests.support.filled_ledger import (
    explained,
    explainer,
    finish,
    ledger_of,
    printed,
    reserve,
    steps,
    tenant,
)
from tonnage.accounts import snapshot
from tonnage.api.explain import Explain, JudgedPod, Miss, Objection, QuotaGap, RefusalGroup
from tonnage.bus.rpc import Unavailable
from tonnage.explain import explanation
from tonnage.explain.kube_scheduler_message import objections
from tonnage_cli.operate.explain_view import draw

NODES = [node_json(card(f"{name}-0"), name=name) for name in ("n1", "n2", "n3")]
TENANTS = [
    tenant("a", "n1-0", 9000),
    tenant("b", "n1-0", 1000),
    tenant("c", "n2-0", 12000, node="n2"),
    tenant("d", "n3-0", 1000, 90, node="n3"),
]
POSTSCRIPT = (
    ". no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful."
)


def texts(told):
    return [" + ".join(change.text for change in each.changes) for each in told.suggestions]


def judged(pod, message=""):
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
    return msgspec.convert(pod, JudgedPod)


def test_groups_the_nearest_miss_and_remedies():
    told = explained(
        ledger_of(NODES, TENANTS), pod_json(gpu(7500, gpucores=50)), offered=["n1", "n2", "n3", "x"]
    )

    assert told.state == "refused"
    assert told.groups == [
        RefusalGroup({"CardInsufficientMemory": 2}, "app", 2, ["n1", "n2"]),
        RefusalGroup({"CardInsufficientCore": 1}, "app", 1, ["n3"]),
        RefusalGroup({"node unregistered": 0}, "", 1, ["x"]),
    ]
    assert told.nearest == Miss("n1", "app", ["n1-0"], 1500, 0, 0, 1500 / 16000)
    assert texts(told) == [
        f"set {MEMORY} to 6000 in container app",
        f"set {CORES} to 10 in container app",
        "wait for ml/a to end",
        "add a node like n1",
    ]


def test_the_miss_counts_the_pods_own_earlier_containers():
    told = explained(ledger_of(NODES[:1]), pod_json(gpu(10000, "first"), gpu(7000, "second")))

    assert (told.nearest.container, told.nearest.memory) == ("second", 1000)
    assert texts(told) == [f"set {MEMORY} to 9000 in container first"]


def test_a_whole_card_shrinks_in_memory_and_cores_together():
    told = explained(ledger_of(NODES[2:], TENANTS[3:]), pod_json(container(gpu=1, gpucores=100)))

    assert texts(told)[0] == f"set {MEMORY} to 15000 in container app + set {CORES} to 10 in container app"


def test_a_pod_that_nothing_has_tried():
    told = explained(ledger_of(NODES), pod_json(gpu(1000)))

    assert told.message == "It fits 3 of the 3 nodes with cards, but kube-scheduler has not tried it."


def test_no_node_is_suggested_to_a_pod_that_lacks_its_volume():
    pod = pod_json(gpu(1000))
    judged(pod, '0/3 nodes are available: persistentvolumeclaim "data" not found' + POSTSCRIPT)

    told = explained(ledger_of(NODES), pod, offered=[])

    assert (told.objections, texts(told)) == ([Objection('persistentvolumeclaim "data" not found', 0)], [])


def test_a_quota_is_blamed_and_no_card():
    ledger = ledger_of(NODES, TENANTS[:2], [quota_json(gpumem=12000)])

    told = explained(ledger, pod_json(gpu(3000)))

    assert (told.nearest, told.quota) == (None, [QuotaGap(MEMORY, 3000, 2000, 12000, "q")])
    assert texts(told) == [
        f"raise limits.{MEMORY} in quota q to 13000",
        f"set {MEMORY} to 2000 in container app",
        "wait for ml/a to end",
    ]


def test_where_cards_and_quota_are_both_short_each_remedy_mends_both():
    ledger = ledger_of(NODES[:1], [tenant("a", "n1-0", 9000, namespace="other")], [quota_json(gpumem=0)])

    told = explained(ledger, pod_json(gpu(8000)))

    assert told.nearest.memory == 1000
    assert texts(told) == [
        f"set {MEMORY} to 7000 in container app + raise limits.{MEMORY} in quota q to 7000",
        f"wait for other/a to end + raise limits.{MEMORY} in quota q to 8000",
        f"add a node like n1 + raise limits.{MEMORY} in quota q to 8000",
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [("nvidia.com/use-gputype", "H100"), ("nvidia.com/use-gpuuuid", "other"), (GPU_POLICY, "mutex")],
)
def test_only_the_annotation_in_the_way_is_named(key, value):
    pod = pod_json(gpu(100), annotations={key: value, "nvidia.com/nouse-gputype": "T4"})

    told = explained(ledger_of(NODES, TENANTS), pod)

    assert [
        change.key for each in told.suggestions for change in each.changes if change.kind == "annotation"
    ] == [key]


def test_closed_cards_locks_and_ruled_out_nodes():
    cordoned = node_json(
        card("c0"), card("c1", health=False), name="c", annotations={"hami.io/device-cordon": "c0"}
    )
    ledger = ledger_of([cordoned, *NODES[:2]])

    told = explained(ledger, pod_json(gpu(100)), offered=["c", "n1"], stuck={"n1"})

    assert [group.reasons for group in told.groups] == [
        {"CardCordoned": 1, "CardNotHealth": 1},
        {"NodeLocked": 0},
    ]
    assert (told.state, told.ruled_out) == ("refused", ["n2"])
    assert [(each.changes[0].kind, each.node) for each in told.suggestions] == [
        ("unlock", "n1"),
        ("constraints", "n2"),
        ("cards", "c"),
    ]
    assert texts(told)[2] == "repair c1 on c"


def test_nothing_is_suggested_that_would_not_fit():
    pod = pod_json(gpu(100, gpu=2), annotations={"nvidia.com/use-gputype": "H100"})

    told = explained(ledger_of(NODES, TENANTS), pod)

    assert (told.suggestions, told.nearest) == ([], None)
    assert "No single change" in printed(lambda console: draw("ml/p", told))


def test_it_works_on_one_instant_and_changes_nothing():
    ledger, pod = ledger_of(NODES, TENANTS), pod_json(gpu(7500, gpucores=50))
    before, work = explained(ledger, pod), steps(ledger, pod)
    assert set(ledger.accounts.claims) == {"a", "b", "c", "d"}

    next(work)
    assert reserve(ledger, pod_json(gpu(6000), name="late"), "n1")

    assert finish(work) == before


async def test_at_5000_nodes_others_run_between_every_two_fits(monkeypatch):

    ledger, fits, gaps = ledger_of(node_json(card(f"c{n}"), name=f"n{n}") for n in range(5000)), [], []
    real = snapshot.fit
    monkeypatch.setattr(snapshot, "fit", lambda *arguments: fits.append(None) or real(*arguments))
    answer = asyncio.create_task(explainer(ledger).answer(Explain(judged(pod_json(gpu(16001))))))

    while not answer.done():
        before = len(fits)
        await asyncio.sleep(0)
        gaps.append(len(fits) - before)

    assert max(gaps) == 1
    assert 5000 < len(fits) < 5500
    assert [(group.count, len(group.nodes)) for group in answer.result().groups] == [(5000, 20)]


async def test_too_many_questions_are_turned_away_and_a_fault_is_only_an_error(monkeypatch):
    own, request = explainer(ledger_of(NODES)), Explain(judged(pod_json(gpu(16001))))

    answers = await asyncio.gather(*(own.answer(request) for _ in range(6)), return_exceptions=True)
    assert [isinstance(answer, Unavailable) for answer in answers] == [False] * 4 + [True] * 2

    monkeypatch.setattr(explanation, "diagnose", lambda *arguments: 1 / 0)
    with pytest.raises(Unavailable, match="ZeroDivisionError"):
        await own.answer(request)


def with_spec(**spec):
    pod = pod_json(gpu(100))
    return pod | {"spec": pod["spec"] | spec}


@pytest.mark.parametrize(
    ("pod", "state", "words"),
    [
        (TENANTS[0] | {"status": {"phase": "Running"}}, "bound", "on n1, in phase Running"),
        (pod_json(gpu(5), name="unread", node="n1"), "bound", "cannot be read"),
        (pod_json(gpu(100), name="holder"), "held", "held for it on n2"),
        (pod_json(gpu(100), status={"phase": "Failed"}), "ended", "Failed"),
        (pod_json(container()), "no-device", "no device"),
        (pod_json(gpu("16Gi")), "invalid", "write 16384"),
        (with_spec(schedulingGates=[{"name": "kueue"}]), "gated", "kueue"),
        (with_spec(schedulerName="volcano"), "other-scheduler", "volcano"),
        (with_spec(schedulerName="hami-scheduler"), "fits", "2 of the 3 nodes"),
    ],
)
async def test_pods_that_do_not_wait_for_cards(pod, state, words):
    ledger = ledger_of(NODES, [*TENANTS, pod_json(gpu(6000), name="unread", node="n1")])
    assert reserve(ledger, pod_json(gpu(100), name="holder"), "n2")

    told = await explainer(ledger).answer(Explain(msgspec.convert(pod, JudgedPod)))

    assert (told.state, words in told.message) == (state, True), told.message
    assert printed(lambda console: draw("ml/p", told)).startswith(f"ml/p: {state}\n")


@pytest.mark.parametrize(
    ("listed", "own", "reached_us"),
    [
        (
            "1 Insufficient cpu, 2 node(s) had untolerated taint {a: b}",
            [("Insufficient cpu", 1), ("node(s) had untolerated taint {a: b}", 2)],
            False,
        ),
        (
            "1 CardNotHealth on 1 of 2 cards and CardInsufficientCore on 1 of 2 cards (container a "
            "asked for 1 card; "
            "most free on a card: 5 MiB, 6 cores, 7 slots), 2 Too many pods",
            [("Too many pods", 2)],
            True,
        ),
        (
            "2 NodeLocked (its device plugin has not taken the last pod sent to it), 1 node unregistered",
            [],
            True,
        ),
        (
            "pod has unbound immediate PersistentVolumeClaims",
            [("pod has unbound immediate PersistentVolumeClaims", 0)],
            False,
        ),
    ],
)
def test_kube_schedulers_own_reasons_are_told_from_ours(listed, own, reached_us):
    found = objections(f"0/3 nodes are available: {listed}{POSTSCRIPT}")

    assert found == ([Objection(*each) for each in own], reached_us)


async def test_a_remembered_offer_gives_way_to_a_later_verdict():
    pod = judged(pod_json(gpu(100)), f"0/3 nodes are available: 3 Insufficient cpu{POSTSCRIPT}")

    told = await explainer(ledger_of(NODES), {"p": ["n1"]}).answer(Explain(pod))

    assert (told.state, told.offered, told.fitting) == ("ruled-out", 0, [])


def test_a_pod_that_only_its_quota_holds_waits_for_its_own_pod_on_any_node_and_takes_no_further_step():
    nodes = [node_json(card(f"c{n}"), name=f"n{n}") for n in range(8)]
    others = [tenant(f"o{n}", f"c{n}", 1000, node=f"n{n}", namespace="other") for n in range(7)]
    ledger = ledger_of(nodes, [*others, tenant("p0", "c7", 4000, node="n7")], [quota_json(gpumem=4000)])

    told = explained(ledger, pod_json(gpu(4000)), offered=[f"n{n}" for n in range(1, 8)])

    assert texts(told) == [f"raise limits.{MEMORY} in quota q to 8000", "wait for ml/p0 to end"]
