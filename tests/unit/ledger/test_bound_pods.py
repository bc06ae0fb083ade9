"""What a pod on a node is charged: its shape, its phase, and annotations that cannot be trusted."""

import pytest

from tests.builders import ALLOCATED, CORES, COUNT, MEMORY, card, container, exited, gpu, node
from tests.support.ledger_driver import running, stopped
from tonnage.model.devices import Load

ON_A = "GPU-a,NVIDIA,4000,0:;"
INIT, SIDECAR = gpu(9000, "init"), gpu(2000, "side", sidecar=True)


def on_a(*amounts):
    return "".join(f"GPU-a,NVIDIA,{memory},0:;" if memory else ";" for memory in amounts)


@pytest.mark.parametrize(
    ("inits", "devices", "status", "load"),
    [
        ([INIT], on_a(9000, 4000), {}, Load(1, 9000, 0)),
        ([INIT], on_a(9000, 4000), exited("init"), Load(1, 4000, 0)),
        ([INIT], on_a(9000, 4000), exited("init", code=1), Load(1, 9000, 0)),
        ([INIT, container("plain")], on_a(9000, 0, 4000), exited("init"), Load(1, 9000, 0)),
        ([SIDECAR], on_a(2000, 4000), exited("side"), Load(2, 6000, 0)),
        ([SIDECAR, INIT], on_a(2000, 9000, 4000), {}, Load(2, 11_000, 0)),
        ([INIT, SIDECAR], on_a(9000, 2000, 4000), {}, Load(2, 9000, 0)),
        ([SIDECAR, INIT], on_a(2000, 9000, 4000), exited("init"), Load(2, 6000, 0)),
        # HAMi 2.10.0 leaves out the plain init container's empty segment.
        ([container("plain")], on_a(4000), exited("plain"), Load(1, 4000, 0)),
    ],
)
def test_init_containers_and_sidecars(ledger, inits, devices, status, load):
    ledger.see(running(devices, inits=inits, status=status))
    used = ledger.accounts.used["ml"]
    assert (ledger.accounts.loads, used[MEMORY], used[COUNT]) == (
        {"n1": {"GPU-a": load}},
        load.memory,
        load.slots,
    )


def test_quota_adds_up_the_peak_of_each_card(ledger):
    ledger.see(running("GPU-b,NVIDIA,9000,10:;GPU-a,NVIDIA,4000,30:;", inits=[INIT]))
    assert ledger.accounts.used == {"ml": {COUNT: 2, MEMORY: 13_000, CORES: 40}}


def test_the_shrink_is_told_once_and_undone_when_init_containers_run_again(ledger):
    told = []
    for version, status in enumerate([{}, {}, exited("init"), exited("init"), {}], 1):
        ledger.see(running(on_a(9000, 0), container(), inits=[INIT], status=status, version=version))
        told.append((ledger.events, ledger.memory))
    assert told == [
        (["claim.bound"], {"GPU-a": 9000}),
        ([], {"GPU-a": 9000}),
        (["claim.shrunk"], {"GPU-a": 0}),
        ([], {"GPU-a": 0}),
        (["claim.recounted", "pod.reinitializing"], {"GPU-a": 9000}),
    ]


def test_a_pod_whose_init_containers_have_no_cards_has_no_shrink(ledger):
    ledger.see(running(ON_A, inits=[container("plain")]))
    ledger.see(running(ON_A, inits=[container("plain")], status=exited("plain"), version=3))
    assert ledger.events == []


def test_the_pods_node_outranks_its_annotation(ledger):
    ledger.see(running(None, annotations={ALLOCATED: ON_A, "hami.io/vgpu-node": "n2"}))
    assert ledger.claims == {"p": ("bound", "n1")}


def test_a_hold_gives_way_to_what_the_pod_was_bound_with(ledger):
    ledger.reserve(card="GPU-b")
    ledger.see(running(ON_A))
    assert (ledger.memory, ledger.events) == ({"GPU-a": 4000}, ["claim.bound"])


def test_a_binding_gives_way_to_another_schedulers_on_another_node(binding):
    binding.see(running("GPU-c,NVIDIA,4000,0:;", node="n2", version=6))
    assert (binding.memory, binding.events) == ({"GPU-c": 4000}, ["claim.bound"])


@pytest.mark.parametrize(
    ("edited", "memory"),
    [
        (None, {"GPU-a": 4000}),
        ("", {"GPU-a": 4000}),
        ("GPU-a,NVI", {"GPU-a": 4000}),
        ("GPU-a,NVIDIA,5000,0:;", {"GPU-a": 5000}),
        ("GPU-b,NVIDIA,4000,0:;", {"GPU-a": 4000, "GPU-b": 4000}),
    ],
)
def test_an_edit_never_lowers_a_claim_and_is_reported_once(binding, edited, memory):
    reports = []
    for version, devices in enumerate([edited, edited, ON_A, edited], 6):
        binding.see(running(devices, version=version))
        reports.append(binding.events.count("pod.invalid"))
        assert binding.memory == ({"GPU-a": 4000} if devices == ON_A else memory)
        assert binding.accounts.used["ml"][MEMORY] == sum(binding.memory.values())
    assert reports == [1, 0, 0, 1]


def test_a_new_writer_charges_a_share_that_was_edited_down_in_full(ledger):
    ledger.see(running("GPU-a,NVIDIA,1,0:;", container(gpu=1, gpumem_percentage=50)))

    assert (ledger.memory, ledger.events) == ({"GPU-a": 8000}, ["claim.bound", "pod.invalid"])


def test_a_share_that_is_edited_down_stays_charged_in_full(ledger):
    half = container(gpu=1, gpumem_percentage=50)
    ledger.see(running(on_a(8000), half), running(on_a(1), half, version=3))
    assert (ledger.memory, ledger.events) == ({"GPU-a": 8000}, ["pod.invalid"])


def test_an_edit_made_before_a_restart_cannot_go_below_the_request(ledger):
    ledger.see(running(on_a(1), gpu(4000, gpucores=30)))
    assert ledger.accounts.loads == {"n1": {"GPU-a": Load(1, 4000, 30)}}


@pytest.mark.parametrize(
    ("devices", "app", "memory", "charged"),
    [
        (None, gpu(4000), {"GPU-a": 4000, "GPU-b": 4000}, 4000),
        ("rubbish", gpu(4000), {"GPU-a": 4000, "GPU-b": 4000}, 4000),
        ("GPU-", gpu(4000), {"GPU-a": 4000, "GPU-b": 4000}, 4000),
        ("GPU-b,NVIDIA,40", gpu(4000), {"GPU-b": 4000}, 4000),
        ("GPU-b,NVIDIA,4000,0:", gpu(4000, gpu=2), {"GPU-a": 4000, "GPU-b": 4000}, 8000),
        (None, container(gpu=1, gpumem_percentage=50), {"GPU-a": 8000, "GPU-b": 4000}, 8000),
    ],
)
def test_an_unreadable_allocation_withholds_the_request(ledger, devices, app, memory, charged):
    ledger.see(node(card("GPU-a"), card("GPU-b", 8000)), running(devices, app))
    assert (ledger.memory, ledger.accounts.used["ml"][MEMORY]) == (memory, charged)
    assert ledger.events == ["claim.bound", "pod.invalid"]


def test_a_withheld_pod_shrinks_like_any_other(ledger):
    ledger.see(running(None, inits=[INIT]))
    assert ledger.memory == {"GPU-a": 9000, "GPU-b": 9000}
    assert ledger.accounts.used["ml"][MEMORY] >= 9000
    ledger.see(running(None, inits=[INIT], status=exited("init"), version=3))
    assert (ledger.memory, ledger.accounts.used["ml"][MEMORY]) == ({"GPU-a": 4000, "GPU-b": 4000}, 4000)


def test_a_request_in_bytes_that_got_past_admission_closes_the_card(ledger):
    ledger.see(running("GPU-a,NVIDIA,0,0:;", gpu("16Gi")))
    assert ledger.reserve("rival", 1, card="GPU-a").refused == "no-fit"


@pytest.mark.parametrize(("count", "withheld"), [(128, False), (129, True)])
def test_a_pod_with_more_slices_than_a_claim_may_list_is_withheld(ledger, count, withheld):
    devices = ("GPU-a,NVIDIA,1,0:" * count + ";") * 2
    ledger.see(running(devices, gpu(1, gpu=count), gpu(1, "second", gpu=count)))
    assert ledger.accounts.claims["p"].withheld is withheld


def test_withholding_follows_the_nodes_cards_until_it_is_repaired(ledger):
    ledger.see(running(None), node(card("GPU-a"), card("GPU-new")))
    assert (ledger.memory, ledger.events) == ({"GPU-a": 4000, "GPU-new": 4000}, ["claim.recounted"])
    ledger.see(running(ON_A, version=3))
    assert (ledger.memory, ledger.events) == ({"GPU-a": 4000}, ["claim.recounted"])


def test_withholding_ends_with_the_pod(ledger):
    ledger.see(running(None))
    ledger.apply(stopped(running(None)))
    ledger.see(node(card("GPU-new")))
    assert ledger.claims == {}


def test_a_pod_of_another_plugin_is_not_reported_until_its_node_registers(ledger):
    ledger.see(running(None, node="n3"))
    assert ledger.events == ["claim.bound"]
    ledger.see(node(card("GPU-z"), name="n3"))
    assert (ledger.memory, ledger.events) == ({"GPU-z": 4000}, ["claim.recounted", "pod.invalid"])


def test_recounts_say_why_and_are_not_taken_for_a_second_shrink(ledger):
    told = []
    for version, memory in enumerate([4000, 5000, 4000], 1):
        ledger.see(running(on_a(9000, memory), inits=[INIT], status=exited("init"), version=version))
        told.append((ledger.events[0], ledger.last.events[0].message.partition(";")[0]))
    assert told[1:] == [
        ("claim.recounted", text)
        for text in ("its allocation was edited", "it is charged as its annotation now states")
    ]
