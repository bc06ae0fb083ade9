"""What views of a pod, its deletion, relists and a takeover's doubts do to its claim."""

import pytest

from tests.builders import MEMORY, card, container, demand, gpu, node, pod
from tests.support.ledger_driver import running, stopped
from tonnage.api.accounting import Refused, Reserve
from tonnage.deviceplugin.node_lock import Lock, pods_named_by
from tonnage.ledger.observations import Gone, PodInDoubt, Relisted
from tonnage.model.objects import Metadata, Pod

ON_A = "GPU-a,NVIDIA,4000,0:;"
DELETING = "2026-03-01T09:30:00Z"


def test_a_claims_life_is_told_in_events(ledger):
    told = []
    for step in (
        lambda: ledger.reserve(card="GPU-a"),
        ledger.commit,
        lambda: ledger.see(running(ON_A)),
        lambda: ledger.see(running(ON_A, version=3, status={"phase": "Running"})),
        lambda: ledger.apply(stopped(running(ON_A, version=4))),
    ):
        step()
        told += [(e.event, e.namespace, e.pod, e.node, e.quota[MEMORY]) for e in ledger.last.events]
    assert told == [
        (f"claim.{what}", "ml", "p", "n1", 4000) for what in ("held", "binding", "bound", "released")
    ]


@pytest.mark.parametrize(
    ("seconds", "view", "claims"),
    [
        (10, pod(gpu(4000), version=4), {"p": ("binding", "n1")}),
        (10, pod(gpu(4000), version=5), {"p": ("binding", "n1")}),
        (10, pod(gpu(4000), version=6), {}),
        (9, pod(gpu(4000), version=6), {"p": ("held", "n1")}),
        (10, running(ON_A, version=6), {"p": ("bound", "n1")}),
        (0, running("GPU-c,NVIDIA,4000,0:;", version=6, node="n2"), {"p": ("bound", "n2")}),
        (0, pod(gpu(4000), version=6, deletionTimestamp=DELETING), {}),
        (0, running(ON_A, version=6, deletionTimestamp=DELETING), {"p": ("bound", "n1")}),
        (0, running(ON_A, version=6, status={"phase": "Succeeded"}), {}),
        (0, running(ON_A, version=6, status={"phase": "Failed"}), {}),
        (0, running(None, container(), version=6), {}),
        (10, pod(gpu(4000), version=6, uid="namesake"), {"p": ("binding", "n1")}),
    ],
)
def test_only_a_newer_view_of_the_same_pod_settles_a_binding(binding, seconds, view, claims):
    binding.wait(seconds)
    binding.see(view)
    assert binding.claims == claims


def test_a_binding_that_lost_a_race_becomes_a_hold_with_a_full_term(binding):
    binding.wait(5)
    binding.see(pod(gpu(4000), version=6))
    binding.wait(29)
    assert (binding.claims, binding.overdue) == ({"p": ("held", "n1")}, [])
    binding.wait(1)
    assert binding.claims == {}


def test_a_view_of_a_waiting_pod_does_not_prolong_its_hold(ledger):
    ledger.reserve()
    ledger.wait(29)
    ledger.see(pod(gpu(4000), version=6))
    ledger.wait(1)
    assert ledger.claims == {}


@pytest.mark.parametrize("version", [4, 5])
def test_a_view_that_is_no_newer_is_ignored(ledger, version):
    ledger.see(running(ON_A, version=5))
    before = ledger.state
    ledger.see(running("GPU-b,NVIDIA,4000,0:;", version=version))
    assert (ledger.state, ledger.events) == (before, [])


def test_a_late_view_does_not_revive_a_deleted_pod(ledger):
    ledger.apply(Gone(running(ON_A, version=9)))
    ledger.see(running(ON_A, version=8))
    assert ledger.claims == {}


def test_deleting_a_pod_spares_its_namesake(ledger):
    ledger.see(running(ON_A, uid="old"), running(ON_A, uid="new", version=9))
    ledger.apply(stopped(running(ON_A, uid="old")))
    assert (ledger.claims, ledger.ledger.pod_info("old")) == ({"new": ("bound", "n1")}, None)


def test_a_deletion_under_the_wrong_name_frees_nothing(ledger):
    ledger.see(running(ON_A))
    ledger.apply(Gone(pod(name="misnamed", uid="p")))
    assert ledger.claims == {"p": ("bound", "n1")}


def test_a_binding_reserved_under_the_wrong_name_is_settled_under_the_right_one(ledger):
    ledger.see(pod(gpu(4000)))
    ledger.apply(Reserve("p", "ml", "misnamed", "n1", demand(gpu(4000))))
    ledger.commit()
    assert ledger.ledger.overdue(10) == [Metadata("p", "ml", "p")]


def test_pods_without_devices_are_not_kept(ledger):
    ledger.see(pod(container()))
    assert (ledger.ledger.pod_info("p"), ledger.last.changes) == (None, [])


def test_a_relist_frees_what_it_lacks_unless_that_is_newer_than_the_list(ledger):
    kept, added = running(ON_A, name="kept"), running(ON_A, name="added")
    ledger.see(kept, running(ON_A, name="deleted", version=10), running(ON_A, name="newer", version=11))
    ledger.reserve("not-yet-seen")
    ledger.apply(Relisted(Pod, [kept, added], 10))
    assert [uid for uid, claim in ledger.accounts.claims.items() if claim.deleted] == ["deleted"]
    ledger.wait(29)
    ledger.reserve("not-yet-seen")
    ledger.wait(1)
    assert set(ledger.claims) == {"kept", "added", "newer", "not-yet-seen"}


@pytest.fixture
def doubted(ledger):
    """A new writer finds that n1's lock names the unbound pod `p`."""
    ledger.see(pod(gpu(4000), version=5, annotations={"hami.io/vgpu-devices-allocated": ON_A}))
    ledger.apply(PodInDoubt("p", "n1"))
    return ledger


def test_a_doubted_pod_is_charged_on_every_card_and_granted_nothing(doubted):
    doubted.wait(100_000)
    assert doubted.memory == {"GPU-a": 4000, "GPU-b": 4000}
    assert (doubted.accounts.used["ml"][MEMORY], doubted.overdue) == (4000, ["p"])
    assert (doubted.reserve().refused, doubted.commit().refused) == (Refused.UNSETTLED, Refused.UNSETTLED)


@pytest.mark.parametrize(
    ("view", "memory", "overdue"),
    [
        (pod(gpu(4000), version=5), {"GPU-a": 4000, "GPU-b": 4000, "GPU-c": 4000}, ["p"]),
        (pod(gpu(4000), version=6), {}, []),
        (running(ON_A, version=6), {"GPU-a": 4000}, []),
        (pod(gpu(4000), version=6, deletionTimestamp=DELETING), {}, []),
    ],
)
def test_a_newer_view_ends_the_doubt_on_every_node(doubted, view, memory, overdue):
    doubted.apply(PodInDoubt("p", "n2"))
    doubted.see(view)
    assert (doubted.memory, doubted.overdue) == (memory, overdue)


def test_a_doubt_follows_the_cards_of_its_own_node(doubted):
    doubted.see(node(card("GPU-a"), card("GPU-new")), node(card("GPU-d"), name="n2"))
    assert doubted.memory == {"GPU-a": 4000, "GPU-new": 4000}


@pytest.mark.parametrize("uid", ["p", "unknown"])
def test_there_is_no_doubt_about_a_started_or_unknown_pod(ledger, uid):
    ledger.see(running(ON_A, status={"startTime": "2026-01-01T00:00:00Z"}))
    ledger.apply(PodInDoubt(uid, "n1"))
    assert (ledger.last.changes, ledger.overdue) == ([], [])


def test_locks_are_matched_to_pods_by_namespace_and_name(ledger):
    ledger.see(pod(gpu(4000), uid="u1"))
    locks = {"n1": Lock("", "", "ml", "p"), "n2": Lock("", "", "web", "p"), "n3": Lock("unreadable")}
    assert [(node, pod.uid) for node, pod in pods_named_by(locks.items(), ledger.ledger.pod_infos())] == [
        ("n1", "u1")
    ]
