"""Pods that are deleted by force stay charged while their containers may run."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, card, gpu, node, pod, quota
from tests.unit.ledger.driver import running, stopped, takeover
from tonnage.ledger.commands import Doubt, Gone, Relisted
from tonnage.ledger.deleted_pod import annotation_key, write_deleted_pod
from tonnage.model.objects import Metadata, Node, Pod, QuotaSpec

ON_A = "GPU-a,NVIDIA,4000,0:;"
CHARGED = {"GPU-a": 4000}


def with_grace(seconds, **fields):
    made = running(ON_A, **fields)
    return replace(made, spec=replace(made.spec, termination_grace_period_seconds=seconds))


def node_with(**records):
    texts = {annotation_key(uid): write_deleted_pod(record) for uid, record in records.items()}
    return node(card("GPU-a"), card("GPU-b"), annotations=texts)


def force(ledger, made):
    """Returns the record that the ledger wants on the node."""
    ledger.see(made)
    ledger.apply(Gone(made))
    return ledger.ledger.deletions.corrections()["n1"]["p"]


def is_charged_for(ledger, seconds):
    ledger.wait(seconds - 0.01)
    assert (ledger.memory, ledger.books.used["ml"][MEMORY]) == (CHARGED, 4000)
    ledger.wait(0.02)
    assert (ledger.memory, ledger.books.used) == ({}, {})


@pytest.mark.parametrize(("grace", "seconds"), [(30, 30), (600, 600), (1, 2), (0, 2)])
def test_it_is_charged_for_its_grace_period_and_at_least_two_seconds(ledger, grace, seconds):
    force(ledger, with_grace(grace))
    assert ledger.events == ["claim.deleted"]
    assert ledger.reserve("rival", 16_000, card="GPU-a").refused == "no-fit"
    is_charged_for(ledger, seconds)


def test_a_longer_grace_period_that_an_earlier_deletion_gave_still_counts(ledger):
    ledger.see(with_grace(5, deletionTimestamp="now", deletionGracePeriodSeconds=900))
    force(ledger, with_grace(5, version=3, deletionTimestamp="now", deletionGracePeriodSeconds=0))
    is_charged_for(ledger, 900)


def test_a_pod_that_ended_first_is_released_at_once(ledger):
    ledger.see(running(ON_A))
    ledger.apply(stopped(running(ON_A)))
    assert (ledger.memory, ledger.ledger.deletions.corrections()) == ({}, {})


def test_a_pod_that_a_fresh_list_lacks_may_have_been_deleted_by_force(ledger):
    ledger.see(running(ON_A))
    ledger.apply(Relisted(Pod, [], 9))
    is_charged_for(ledger, 30)


def test_a_binding_of_unknown_outcome_stays_charged_until_the_watch_shows_that_it_never_landed(binding):
    binding.apply(Gone(Pod(Metadata("p", "ml", "p"))))
    assert binding.memory == CHARGED
    binding.apply(Gone(pod(gpu(4000), version=6)))
    assert binding.memory == {}


def test_a_pod_in_doubt_stays_withheld_on_each_node_that_it_may_have_reached(ledger):
    ledger.see(pod(gpu(4000)))
    ledger.apply(Doubt("p", "n1"))
    ledger.apply(Doubt("p", "n2"))
    ledger.apply(Gone(Pod(Metadata("p", "ml", "p"))))
    assert ledger.memory == {"GPU-a": 4000, "GPU-b": 4000, "GPU-c": 4000}
    ledger.wait(30)
    assert (ledger.claims, ledger.overdue) == ({}, [])


def test_the_agent_ends_the_charge_by_removing_the_record(ledger):
    record = force(ledger, with_grace(600))
    ledger.see(node_with())
    assert ledger.memory == CHARGED, "a view from before the record was written proves nothing"
    ledger.see(node_with(p=record))
    assert ledger.ledger.deletions.corrections() == {}
    ledger.see(node_with())
    assert ledger.memory == {}


def test_the_agent_prolongs_the_charge_while_it_sees_a_container(ledger):
    record = force(ledger, with_grace(0))
    for moment in ("first", "second"):
        ledger.wait(1)
        ledger.see(node_with(p=replace(record, seen_running=moment)))
    ledger.wait(10)
    ledger.see(node_with(p=replace(record, seen_running="second")))
    is_charged_for(ledger, 50)
    assert ledger.ledger.deletions.corrections() == {"n1": {"p": None}}


def test_only_the_agents_word_brings_back_a_charge_that_has_ended(ledger):
    record = force(ledger, with_grace(0))
    ledger.wait(2)
    ledger.see(node_with(p=record))
    assert ledger.memory == {}
    ledger.see(node_with(p=replace(record, seen_running="now")))
    is_charged_for(ledger, 60)


def test_a_new_writer_charges_from_the_record_and_under_the_pods_scopes(ledger):
    record = force(ledger, with_grace(45))
    scoped = replace(quota(), spec=QuotaSpec({f"limits.{MEMORY}": "9000"}, scopes=("BestEffort",)))
    successor = takeover(node_with(p=record), scoped)
    assert successor.books.used["ml"][f"{MEMORY}[BestEffort]"] == 4000
    is_charged_for(successor, 45)


def test_a_record_of_a_pod_that_exists_changes_nothing(ledger):
    record = replace(force(ledger, with_grace(1)), cards={}, quota={})
    successor = takeover(node_with(p=record), running(ON_A))
    successor.wait(100)
    assert (successor.memory, successor.books.claims["p"].deleted) == (CHARGED, False)


def test_a_malformed_record_is_removed(ledger):
    ledger.see(node(card("GPU-a"), annotations={annotation_key("p"): "{"}))
    assert (ledger.claims, ledger.ledger.deletions.corrections()) == ({}, {"n1": {"p": None}})


def test_the_charge_ends_with_the_node(ledger):
    force(ledger, with_grace(86_400))
    ledger.apply(Gone(msgspec.convert({"metadata": {"name": "n1"}}, Node)))
    assert ledger.claims == {}
