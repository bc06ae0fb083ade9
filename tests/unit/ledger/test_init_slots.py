"""A pod holds the kubelet's devices until it ends, whatever its init containers give back."""

import pytest

from tests.builders import COUNT, card, container, exited, gpu, node
from tests.support.ledger_driver import running
from tonnage.model.devices import Load

INIT, DONE = gpu(9000, "init"), exited("init")
INIT_ONLY = running("GPU-a,NVIDIA,9000,0:;;", container(), inits=[INIT], status=DONE)


def test_the_slot_of_a_finished_init_container_is_not_granted_again(ledger):
    ledger.see(node(card("GPU-a", count=1)), INIT_ONLY)
    assert (ledger.accounts.loads["n1"], ledger.accounts.used) == (
        {"GPU-a": Load(1, 0, 0, idle=1)},
        {"ml": {COUNT: 1}},
    )
    assert "CardTimeSlicingExhausted" in ledger.reserve("second").message


def test_the_slot_counts_against_a_quota_even_if_its_card_is_unknown(ledger):
    ledger.see(running(None, container(), inits=[INIT], status=DONE))
    assert ledger.accounts.used == {"ml": {COUNT: 1}}


def test_an_idle_slot_does_not_keep_a_pod_from_having_the_card_to_itself(ledger):
    ledger.see(INIT_ONLY)
    assert ledger.reserve("whole", 16_000, card="GPU-a", gpucores=100).refused is None


def test_a_slot_that_a_later_container_takes_over_is_counted_once(ledger):
    ledger.see(running("GPU-a,NVIDIA,9000,0:;GPU-b,NVIDIA,4000,0:;", inits=[INIT], status=DONE))
    assert ledger.accounts.loads["n1"] == {"GPU-b": Load(1, 4000, 0)}


def test_of_a_larger_init_container_only_the_surplus_is_idle(ledger):
    devices = "GPU-a,NVIDIA,9000,0:GPU-b,NVIDIA,9000,0:;GPU-b,NVIDIA,4000,0:;"
    ledger.see(running(devices, inits=[gpu(9000, "init", gpu=2)], status=DONE))
    assert ledger.accounts.loads["n1"] == {"GPU-a": Load(1, 0, 0, idle=1), "GPU-b": Load(1, 4000, 0)}


@pytest.mark.parametrize(("action", "memory"), [("RestartAllContainers", 9000), ("Restart", 4000)])
def test_a_pod_that_may_restart_all_its_containers_never_shrinks(ledger, action, memory):
    app = gpu(4000) | {"restartPolicyRules": [{"action": action}]}
    ledger.see(running("GPU-a,NVIDIA,9000,0:;GPU-a,NVIDIA,4000,0:;", app, inits=[INIT], status=DONE))
    assert ledger.memory == {"GPU-a": memory}


def test_a_node_takes_no_more_than_its_kubelet_lists(ledger):
    ledger.see(node(card("GPU-a"), card("GPU-b"), allocatable=2))
    assert [ledger.reserve(name, 1).refused for name in "xyz"] == [None, None, "no-fit"]
    assert ledger.last.reply.message.startswith("KubeletDevicesExhausted")

    ledger.see(node(card("GPU-a"), card("GPU-b"), allocatable=1))
    assert ledger.commit("x").refused == "no-fit"
