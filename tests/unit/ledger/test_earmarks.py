"""What victims leave goes to the pod that preempts them. Node n2 has one card, GPU-c, of 16000 MiB."""

import pytest
from msgspec.structs import replace

from tests.builders import ALLOCATED, MEMORY, card, demand, gpu, node, pod, quota
from tests.support.earmarks import DELETING, earmark, ranked, victim
from tests.support.ledger_driver import stopped
from tonnage.api.accounting import Earmark, Reserve, ReserveGang
from tonnage.ledger.observations import Gone, Relisted
from tonnage.model import keys
from tonnage.model.gang import Gang
from tonnage.model.objects import Pod


@pytest.fixture
def crowded(ledger):
    ledger.see(victim("v"), victim("w"), *(ranked(pod(gpu(14_000), name=name), 10) for name in "pq"))
    return ledger


@pytest.fixture
def earmarked(crowded):
    assert earmark(crowded, "v", "w").refused is None
    return crowded


def test_nothing_that_it_needs_is_free_at_any_moment(earmarked):
    for name in "vw":
        assert (earmarked.memory, earmarked.accounts.used["ml"][MEMORY]) == ({"GPU-c": 14_000}, 14_000)
        assert earmarked.reserve("thief", 2001, "n2").refused == "no-fit"
        assert earmarked.commit(on="n2").refused == "no-fit"
        earmarked.apply(stopped(victim(name)))

    assert (earmarked.memory, earmarked.accounts.victims) == ({"GPU-c": 14_000}, {})
    assert earmarked.commit(on="n2").refused is None


def test_a_repeat_changes_nothing(earmarked):
    assert earmark(earmarked, "v", "w").refused is None
    assert earmarked.last.changes == []


def test_a_victim_named_twice_or_unknown_frees_nothing_more(crowded):
    assert earmark(crowded, "v", "v", "unknown").refused == "no-fit"
    assert earmark(crowded, "v", "v", "unknown", memory=10_000).claim.victims == ("v",)
    assert crowded.memory == {"GPU-c": 16_000}


@pytest.mark.parametrize(
    ("seen", "refused", "why"),
    [
        (victim("w", priority=10, version=2), "protected", "ml/w is not of lower priority"),
        (ranked(pod(gpu(14_000), version=2), 10, "Never"), "protected", "preemptionPolicy is Never"),
        (quota(gpumem=13_999), "no-fit", "quota q"),
        (node(card("GPU-c", health=False), name="n2"), "no-fit", ""),
        (pod(gpu(14_000), version=2, status={"phase": "Failed"}), "gone", ""),
    ],
    ids=["equal priority", "never", "quota", "card failed", "preemptor ended"],
)
def test_a_refusal_leaves_the_accounts_as_they_were(crowded, seen, refused, why):
    crowded.see(seen)
    before = crowded.state

    reply = earmark(crowded, "v", "w")

    assert (reply.refused, crowded.state, crowded.last.changes) == (refused, before, [])
    assert why in reply.message


def test_the_priority_is_the_ledgers_own_view_of_the_pod(crowded):
    assert earmark(crowded, "v", "w", uid="unheard-of").refused == "unseen"


def test_a_pod_that_is_not_bound_is_no_victim(crowded):
    crowded.reserve("held", 4000, "n2")

    assert earmark(crowded, "v", "w", "held").message == "ml/held is not bound"


def test_a_victim_serves_one_pod(earmarked):
    before = earmarked.state

    assert (earmark(earmarked, "v", uid="q", memory=4000).refused, earmarked.state) == ("protected", before)


def test_a_pod_that_is_ending_may_be_of_any_priority(crowded):
    crowded.see(victim("w", priority=99, version=2, **DELETING))

    assert earmark(crowded, "v", "w").refused is None


def test_a_gang_is_preempted_whole(crowded):
    crowded.see(victim("w", gang="g", version=2), victim("x", gang="g", on=("n1", "GPU-a")))

    assert earmark(crowded, "v", "w").message == "gang ml/g can only be preempted whole"
    assert earmark(crowded, "v", "w", "x").refused is None
    assert crowded.memory == {"GPU-a": 6000, "GPU-c": 14_000}


def test_quota_that_a_victim_leaves_on_another_node_is_kept_too(crowded):
    crowded.see(quota(gpumem=14_000))
    assert earmark(crowded, "v", "w", on="n1").refused is None
    assert crowded.commit().refused == "no-fit"

    crowded.apply(stopped(victim("v")))

    assert crowded.accounts.used["ml"][MEMORY] == 14_000
    assert crowded.reserve("thief", 1).refused == "no-fit"


def test_it_is_not_bound_while_a_victim_runs_even_if_room_has_come(crowded):
    assert earmark(crowded, "v", memory=10_000).refused is None
    crowded.apply(stopped(victim("w")))

    assert crowded.commit(on="n2").refused == "no-fit"


def test_a_victim_of_another_namespace_leaves_no_quota(crowded):
    crowded.apply(stopped(victim("w")))
    crowded.see(victim("stranger", namespace="other"))

    earmark(crowded, "v", "stranger")

    assert crowded.accounts.used["ml"][MEMORY] == 14_000


@pytest.mark.parametrize("end", ["deleted", "expired", "released"])
def test_it_ends_with_its_pod_or_in_time(earmarked, end):
    if end == "deleted":
        earmarked.apply(Gone(pod(gpu(14_000))))
    elif end == "released":
        earmarked.release(on="n2")
    else:
        earmarked.wait(30)
    assert (earmarked.memory, earmarked.accounts.victims) == ({"GPU-c": 12_000}, {})

    earmarked.apply(stopped(victim("v")))
    assert list(earmarked.claims) == ["w"]


def test_the_hold_is_timed_from_the_last_victims_end(earmarked):
    earmarked.wait(29)
    for name in "vw":
        earmarked.apply(stopped(victim(name)))

    earmarked.wait(29)

    assert earmarked.claims == {"p": ("held", "n2")}


def test_an_undone_reservation_does_not_bring_back_an_earmark(earmarked):
    earmarked.reserve(memory=14_000, attempt="elsewhere")
    for name in "vw":
        earmarked.apply(stopped(victim(name)))

    earmarked.release(attempt="elsewhere")

    assert (earmarked.claims, earmarked.accounts.victims) == ({}, {})


def test_a_hold_that_a_relist_restores_does_not_take_what_the_victims_leave(crowded):
    crowded.reserve("x", 4000, "n2", attempt="first")
    crowded.reserve("x", 4000, attempt="second")
    crowded.commit("x")
    assert earmark(crowded, "v", "w").refused is None
    crowded.release("x", attempt="second")
    pods = ranked(pod(gpu(14_000)), 10), pod(gpu(4000), name="x", version=2)

    crowded.apply(Relisted(Pod, pods, 9))

    assert crowded.memory == {"GPU-c": 14_000}


def test_a_gang_does_not_start_on_an_earmark(crowded):
    wanted = replace(demand(gpu(10_000)), gang=Gang("g", 2))
    crowded.apply(ReserveGang(tuple(Reserve(uid, "ml", uid, "n1", wanted) for uid in "pq")))
    assert crowded.apply(Earmark(Reserve("p", "ml", "p", "n2", wanted), ("v",))).refused is None
    crowded.apply(stopped(victim("w")))

    assert crowded.commit("q").refused == "incomplete"


def test_a_model_quota_that_comes_later_counts_it(crowded):
    crowded.see(victim("stranger", 16_000, on=("n1", "GPU-a"), namespace="other"), node(card("GPU-a")))
    assert earmark(crowded, "stranger", on="n1").refused is None
    made = quota(gpumem=50_000)

    crowded.see(replace(made, metadata=replace(made.metadata, annotations={keys.DEVICE_TYPE: "A100"})))

    assert crowded.accounts.used["ml"][f"{MEMORY}[A100]"] == 12_000 + 14_000


def test_a_members_earmark_does_not_let_its_gang_overbook(ledger):
    ledger.see(victim("v", 6000), victim("w", 6000), ranked(pod(gpu(8000), name="p"), 10))
    wanted = replace(demand(gpu(8000)), gang=Gang("g", 2))
    assert ledger.apply(Earmark(Reserve("p", "ml", "p", "n2", wanted), ("v",))).refused is None
    ledger.apply(stopped(victim("w")))

    assert (
        ledger.apply(ReserveGang(tuple(Reserve(u, "ml", u, "n2", wanted) for u in "pq"))).refused == "no-fit"
    )


def test_no_replacement_joins_a_gang_that_is_about_to_be_evicted(ledger):
    marks = {
        "labels": {keys.POD_GROUP: "g"},
        "annotations": {keys.GANG_SIZE: "1", ALLOCATED: "GPU-c,NVIDIA,16000,0:;"},
    }
    ledger.see(pod(gpu(16_000), name="v", node="n2", **marks), ranked(pod(gpu(8000), name="p"), 10))
    assert ledger.accounts.begun("ml", "g")

    ledger.apply(Earmark(Reserve("p", "ml", "p", "n2", demand(gpu(8000))), ("v",)))

    assert (
        ledger.apply(Reserve("new", "ml", "new", "n1", replace(demand(gpu(1)), gang=Gang("g", 1)))).refused
        == "incomplete"
    )
