"""The judge finds each kind of fault in a history that has one."""

import json
from base64 import b64encode

import pytest

from tests.chaos.history import History
from tests.chaos.judge import EARMARKS, GIVEN, GROUP, SIZE, Judge
from tests.support.recount import ALLOCATED
from tests.support.world import container


def node(name, *cards, **notes):
    register = [{"id": card, "count": 2, "devmem": 1000, "devcore": 100} for card in cards]
    annotations = {"hami.io/node-nvidia-register": json.dumps(register)} | notes
    return "Node", name, {"metadata": {"annotations": annotations, "labels": {}}}


def pod(key, card=None, *, mem=1, cores=1, phase="Pending", notes=None, priority=0):
    spec = {"containers": [container(mem=mem, cores=cores)], "nodeSelector": {}, "priority": priority}
    granted = {ALLOCATED: f"{card},NVIDIA,{mem},{cores}:;"} if card else {}
    metadata = {"namespace": key.partition("/")[0], "annotations": granted if notes is None else notes}
    metadata["uid"] = key
    body = {
        "metadata": metadata,
        "spec": spec | ({"nodeName": "n"} if card else {}),
        "status": {"phase": phase},
    }
    return "Pod", key, body


def member(key, card=None, *, size=2, **rest):
    write = pod(key, card, **rest)
    write[2]["metadata"]["labels"] = {GROUP: "g"}
    write[2]["metadata"]["annotations"][SIZE] = str(size)
    return write


def evicted(write):
    write[2]["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
    return write


def gone(key):
    return "Pod", key, None


def judged(*writes):
    hard = {"limits.nvidia.com/gpumem": "1k", "limits.nvidia.com/gpucores": "100"}
    quota = "ResourceQuota", "capped/q", {"spec": {"hard": hard}}
    scene = node("n", "A", "B"), node("other", "C"), quota
    return Judge((revision, *write) for revision, write in enumerate((*scene, *writes)))


def given(card):
    variables = {
        "NVIDIA_VISIBLE_DEVICES": card,
        "CUDA_DEVICE_MEMORY_LIMIT_0": "1m",
        "CUDA_DEVICE_SM_LIMIT": "1",
    }
    return {ALLOCATED: "A,NVIDIA,1,1:;", GIVEN: json.dumps({"app": variables})}


FAULTY = {
    "card memory of A: 1001 of 1000": [pod("x/a", "A", mem=1000), pod("x/b", "A")],
    "card cores of A: 101 of 100": [pod("x/a", "A", cores=100), pod("x/b", "A")],
    "card slots of A: 3 of 2": [pod("x/a", "A"), pod("x/c", "A"), pod("x/b", "A")],
    "quota memory of capped: 1001 of 1000": [pod("capped/a", "A", mem=1000), pod("capped/b", "B")],
    "quota cores of capped: 101 of 100": [pod("capped/a", "A", cores=100), pod("capped/b", "B")],
    "x/b was bound without cards": [pod("x/b", "A", notes={})],
    "x/b was not granted what app asked for": [pod("x/b", "A", mem=2, notes=given("A") | {GIVEN: "{}"})],
    "x/b was granted a card of another node": [pod("x/b", "C")],
    "container app of x/b was given a slice that is not its own": [pod("x/b", "A", notes=given("B"))],
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_fault_is_found_though_it_lasts_for_one_write(fault):
    writes = FAULTY[fault]

    assert list(judged(*writes, gone(writes[-1][1])).faults) == [fault]


def test_room_that_was_given_back_may_be_granted_again():
    judge = judged(
        pod("capped/a", "A", mem=1000),
        gone("capped/a"),
        pod("capped/a", "A", mem=1000),
        pod("capped/a", "A", mem=1000, phase="Succeeded"),
        pod("capped/b", "A", phase="Running", notes=given("A")),
    )

    assert (judge.faults, judge.reached["card memory"], judge.reached["quota memory"]) == ({}, 2, 2)


def test_a_lock_and_a_fitting_pod_that_are_left_over_are_named():
    judge = judged(
        node("n", "A", "B", **{"hami.io/mutex.lock": "held"}),
        pod("capped/full", "A", mem=1000),
        pod("capped/over-quota"),
        pod("x/too-large", mem=1001),
        pod("x/fits", mem=1000),
    )

    assert (judge.locks(), judge.left_waiting()) == (["n"], ["x/fits"])


@pytest.mark.parametrize("key", EARMARKS)
@pytest.mark.parametrize(
    ("named", "priority", "lawful"), [("x/a,x/b", 6, True), ("x/a,x/b", 5, False), ("x/a", 6, False)]
)
def test_an_eviction_needs_a_higher_priority_that_named_the_victim(key, named, priority, lawful):
    judge = judged(
        pod("x/b", "A", priority=5),
        pod("x/urgent", priority=priority, notes={key: f"n,0:A;{named}"}),
        evicted(pod("x/b", "A", priority=5)),
    )

    assert list(judge.faults) == ([] if lawful else ["x/b was evicted, and not for a higher priority"])


def queue(name, guarantee, limit):
    spec = {"namespaces": [name], "cards": [{"guarantee": guarantee, "limit": limit}]}
    return "Queue", f"queues/{name}", {"spec": spec}


@pytest.mark.parametrize("size", [{"mem": 600}, {"cores": 60}])
def test_a_queues_limit_counts_memory_and_cores(size):
    writes = queue("x", "0", "1"), pod("x/a", "A", **size), pod("x/b", "B", **size), gone("x/b")

    assert list(judged(*writes).faults) == ["queue limit of x: 1.2 of 1"]
    assert judged(*writes, pod("x/b", **size)).left_waiting() == []


@pytest.mark.parametrize(("guarantee", "priority", "lawful"), [("0.5", 0, True), ("1", 9, False)])
def test_another_queue_may_evict_only_what_was_borrowed_whatever_its_priority(guarantee, priority, lawful):
    judge = judged(
        queue("x", guarantee, "2"),
        queue("y", "1", "2"),
        pod("x/b", "A", mem=1000, priority=5),
        pod("y/claimant", priority=priority, notes={EARMARKS[0]: "n,0:A;x/b"}),
        evicted(pod("x/b", "A", mem=1000, priority=5)),
    )

    assert judge.tally["reclaims"] == 1
    assert list(judge.faults) == (
        [] if lawful else ["x/b was evicted, though its queue had borrowed nothing"]
    )


def test_a_gang_is_broken_if_partly_started_or_partly_evicted_but_not_if_its_owner_ends_it():
    first, second = member("x/a", "A"), member("x/b", "B")

    assert judged(first, member("x/b")).broken_gangs() == ["x/g"]
    assert judged(first, second, evicted(member("x/b", "B")), gone("x/b")).broken_gangs() == ["x/g"]
    assert judged(first, second).broken_gangs() == []
    assert judged(first, second, gone("x/b")).broken_gangs() == []


def test_a_gang_is_left_waiting_only_if_it_is_complete_and_all_of_it_fits():
    gang = [member(f"x/{name}", size=3, mem=1000) for name in "abc"]

    assert judged(*gang).left_waiting() == ["x/a", "x/b", "x/c"]
    assert judged(*gang[:2]).left_waiting() == []
    assert judged(*gang, pod("x/small", "A")).left_waiting() == []


def test_a_pod_that_could_preempt_is_left_waiting():
    full = pod("capped/full", "A", mem=1000)

    assert judged(full, pod("capped/equal"), pod("capped/urgent", priority=1)).left_waiting() == [
        "capped/urgent"
    ]


def test_a_history_with_a_write_missing_is_refused():
    history, key = History(None, ""), b64encode(b"/registry/leases/l").decode()
    history.note({"kv": {"key": key, "mod_revision": "2"}})

    with pytest.raises(AssertionError, match="jumps from 2 to 4"):
        history.note({"kv": {"key": key, "mod_revision": "4"}})
