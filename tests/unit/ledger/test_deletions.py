"""Pods that are deleted by force stay charged while their containers may run."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, card, gpu, node, pod, quota
from tests.support.ledger_driver import Driver, running, stopped, takeover
from tonnage.deviceplugin.deleted_pod import annotation_key, write_deleted_pod
from tonnage.ledger.observations import Gone, PodInDoubt, Relisted, Seen
from tonnage.model.devices import Load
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
    return ledger.ledger.deletions.corrections(ledger.now)["n1"]["p"]


def is_charged_for(ledger, seconds):
    ledger.wait(seconds - 0.01)
    assert (ledger.memory, ledger.accounts.used["ml"][MEMORY]) == (CHARGED, 4000)
    ledger.wait(0.02)
    assert (ledger.memory, ledger.accounts.used) == ({}, {})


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
    assert (ledger.memory, ledger.ledger.deletions.corrections(ledger.now)) == ({}, {})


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
    ledger.apply(PodInDoubt("p", "n1"))
    ledger.apply(PodInDoubt("p", "n2"))
    ledger.apply(Gone(Pod(Metadata("p", "ml", "p"))))
    assert ledger.memory == {"GPU-a": 4000, "GPU-b": 4000, "GPU-c": 4000}
    ledger.wait(30)
    assert (ledger.claims, ledger.overdue) == ({}, [])


def test_the_agent_ends_the_charge_by_removing_the_record(ledger):
    record = force(ledger, with_grace(600))
    ledger.see(node_with())
    assert ledger.memory == CHARGED, "a view from before the record was written proves nothing"
    ledger.see(node_with(p=record))
    assert ledger.ledger.deletions.corrections(ledger.now) == {}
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
    assert ledger.ledger.deletions.corrections(ledger.now) == {"n1": {"p": None}}


def test_only_the_agent_brings_back_a_charge_that_has_ended(ledger):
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
    assert successor.accounts.used["ml"][f"{MEMORY}[BestEffort]"] == 4000
    is_charged_for(successor, 45)


def test_a_record_of_a_pod_that_exists_changes_nothing(ledger):
    record = replace(force(ledger, with_grace(1)), cards={}, quota={})
    successor = takeover(node_with(p=record), running(ON_A))
    successor.wait(100)
    assert (successor.memory, successor.accounts.claims["p"].deleted) == (CHARGED, False)


def test_a_malformed_record_is_removed(ledger):
    ledger.see(node(card("GPU-a"), annotations={annotation_key("p"): "{"}))
    assert (ledger.claims, ledger.ledger.deletions.corrections(ledger.now)) == ({}, {"n1": {"p": None}})


def test_the_charge_ends_with_the_node(ledger):
    force(ledger, with_grace(86_400))
    ledger.apply(Gone(msgspec.convert({"metadata": {"name": "n1"}}, Node)))
    assert ledger.claims == {}


@pytest.mark.parametrize("agent_first", [True, False])
def test_the_agents_record_outranks_a_phase_that_kubernetes_set_for_a_lost_node(ledger, agent_first):
    record = replace(force(Driver(), with_grace(0)), seen_running="now")
    ledger.see(running(ON_A))
    steps = [Seen(node_with(p=record)), stopped(running(ON_A, version=3))]
    for step in steps if agent_first else reversed(steps):
        ledger.apply(step)
    is_charged_for(ledger, 60)


def test_a_long_wait_is_counted_down_in_the_record_for_the_next_writer(ledger):
    ledger.see(node_with(p=force(ledger, with_grace(3600))))
    ledger.wait(3000)
    record = ledger.ledger.deletions.corrections(ledger.now)["n1"]["p"]
    is_charged_for(takeover(node_with(p=record)), 600)


def test_the_longest_grace_period_gives_a_record_that_can_be_read(ledger):
    assert takeover(node_with(p=force(ledger, with_grace(2**63 - 1)))).memory == CHARGED


@pytest.mark.parametrize(
    "change",
    [
        {"seconds": 10**400},
        {"cards": {"GPU-a": Load(1, 2**53, 0)}},
        {"cards": {}},
        {"quota": {MEMORY: 10**9}},
    ],
)
def test_a_record_that_no_pod_could_have_left_charges_nothing(ledger, change):
    ledger.see(node_with(p=replace(force(Driver(), with_grace(30)), **change)))
    assert ledger.claims == {}


def test_its_share_of_a_models_cores_is_kept_though_its_slices_are_not(ledger):
    for_h100 = quota(gpucores=400)
    marked = replace(for_h100.metadata, annotations={"tonnage.io/device-type": "H100"})
    ledger.see(node(card("GPU-a", type="H100"), card("GPU-b")), replace(for_h100, metadata=marked))
    devices = "GPU-a,NVIDIA,1000,1:;GPU-a,NVIDIA,8000,0:;GPU-b,NVIDIA,1000,5:;"
    force(ledger, running(devices, gpu(1000, "a", gpucores=1), gpu(8000, "b"), gpu(1000, "c", gpucores=5)))
    assert ledger.accounts.used["ml"]["nvidia.com/gpucores[H100]"] == 51
