"""Who may share a card with whom. The tenants are rebuilt from their annotations first."""

import pytest

from tests.support.vendors import ROWS
from tests.unit.vendors.bench import Bench, annotated, asking, plain

QOS, CLASS = "metax-tech.com/sgpu-qos-policy", "metax-tech.com/sgpu-app-class"
ONLINE, OFFLINE = {CLASS: "online"}, {CLASS: "offline"}
FITS = [0]


def vxpu(memory, name="app", **more):
    return asking("kunlunxin.com", name, vxpu=1, vxpu_memory=memory, **more)


def neuron(name="app", **limits):
    return asking("aws.amazon.com", name, **limits)


@pytest.mark.parametrize(
    ("tenants", "newcomer", "outcome"),
    [
        ([{}], {QOS: "best-effort"}, FITS),
        ([{QOS: "fixed-share"}], {QOS: "fixed-share"}, FITS),
        ([{QOS: "fixed-share"}], {}, "CardQosPolicyMismatch on 1 of 1 card"),
        ([{}], ONLINE, "CardAppClassMismatch on 1 of 1 card"),
        ([OFFLINE], {}, "CardAppClassMismatch on 1 of 1 card"),
        ([ONLINE], OFFLINE, "CardAppClassMismatch on 1 of 1 card"),
        ([OFFLINE, ONLINE], OFFLINE, "CardAppClassMismatch on 1 of 1 card"),
        ([OFFLINE], OFFLINE, FITS),
        ([OFFLINE | {QOS: "burst-share"}], ONLINE, FITS),
        (5 * [OFFLINE], OFFLINE, "CardInsufficientCore on 1 of 1 card"),
        (5 * [OFFLINE], ONLINE, FITS),
    ],
)
def test_sgpu_classes_and_qualities_of_service(tenants, newcomer, outcome):
    row = ROWS["metax-sgpu"]
    bench = Bench(row.node(cards=1))
    assert not any(bench.run(row.container(), annotations=each).refusal for each in tenants)
    assert bench.restarted().run(row.container(), annotations=newcomer).outcome == outcome


def test_an_online_pod_takes_no_cores_and_joins_online_ones_sooner_than_offline_ones():
    row = ROWS["metax-sgpu"]
    bench = Bench(row.node(cards=2))
    for index, kind in enumerate([ONLINE, OFFLINE]):
        bench.run(row.container(), annotations=kind | {"metax-tech.com/use-gpuuuid": row.card("n1", index)})
    placed = bench.run(row.container(), annotations=ONLINE | {"hami.io/gpu-scheduler-policy": "binpack"})
    assert placed.written[row.allocated] == "n1-card-0,Metax-SGPU,4096,0:;"


@pytest.mark.parametrize(
    ("inits", "apps", "memory", "outcome"),
    [
        ([], [24576, 24576, 24576], 24576, FITS),
        ([], [49152], 49152, FITS),
        ([], [49152], 24576, "CardSliceSizeMismatch on 1 of 1 card"),
        ([], [24576, 24576], 49152, "CardSliceSizeMismatch on 1 of 1 card"),
        # The pod's peak, two slots and 49152 MiB, looks like two small tenants.
        ([49152], [24576, 24576], 24576, "CardSliceSizeMismatch on 1 of 1 card"),
    ],
)
def test_a_kunlun_cards_tenants_are_all_one_size(inits, apps, memory, outcome):
    bench = Bench(ROWS["kunlun-vxpu"].node(cards=1))
    containers = [vxpu(size, f"c{n}") for n, size in enumerate(apps)]
    assert not bench.run(*containers, inits=[vxpu(size, "init") for size in inits]).refusal
    assert bench.restarted().run(vxpu(memory)).outcome == outcome


def test_a_kunlun_card_takes_its_apps_size_once_the_init_container_is_done():
    bench = Bench(ROWS["kunlun-vxpu"].node(cards=1))
    bench.finish_inits(bench.run(vxpu(24576), inits=[vxpu(49152, "init")]))
    assert bench.run(vxpu(24576)).outcome == FITS


@pytest.mark.parametrize(
    ("tenant", "newcomer", "fits"),
    [
        ({"neuroncore": 1}, {"neuroncore": 2}, True),
        ({"neuroncore": 2}, {"neuroncore": 2}, True),
        ({"neuroncore": 1}, {"neuron": 1}, False),
        ({"neuron": 1}, {"neuroncore": 1}, False),
    ],
)
def test_a_neuron_device_of_four_cores(tenant, newcomer, fits):
    row = ROWS["neuron"]
    node = row.node(cards=1)
    node["status"]["capacity"]["aws.amazon.com/neuroncore"] = "4"
    bench = Bench(node)
    placed = bench.run(neuron(**tenant))
    # HAMi's mask has two bits, even for a whole device.
    as_hami = annotated(placed.pod, {row.allocated: placed.written[row.allocated].replace(",15:", ",3:")})
    fresh = bench.restarted(as_hami)
    assert (not fresh.run(neuron(**newcomer)).refusal, fresh.complaints) == (fits, [])


def test_no_neuron_core_is_granted_beside_a_tenant_whose_core_is_unknown():
    row = ROWS["neuron"]
    bench = Bench(row.node(cards=1))
    lost = annotated(bench.run(neuron(neuroncore=1)).pod, {row.allocated: None})
    assert bench.restarted(lost).run(neuron(neuroncore=1)).outcome == "CardInsufficientCore on 1 of 1 card"


def test_an_enflame_profile_takes_a_slot_for_each_slice():
    row, app = ROWS["enflame-drs"], asking("enflame.com", gcu_memory=20)
    node = row.node(cards=1)
    five = node["metadata"]["annotations"][row.register].replace('"capacity": 6', '"capacity": "5"')
    bench = Bench(annotated(node, {row.register: five}))
    bench.run(plain(), app)
    fresh = bench.restarted()
    assert (fresh.run(app).outcome, fresh.complaints) == ("CardTimeSlicingExhausted on 1 of 1 card", [])
