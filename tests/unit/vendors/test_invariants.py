"""Random pods of every vendor, checked against the bounds that the rest of the scheduler relies on."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import GPU_POLICY, pod_json
from tests.support.vendors import ROWS
from tests.unit.vendors.bench import EVERY_VENDOR, Bench
from tonnage.model.devices import NO_LOAD
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage.scheduling.node_ranking import NodeRanking
from tonnage.vendors.quota_charges import update_largest_cards

QUOTA_CHARGES = EVERY_VENDOR.quota_charges
# Requests that a row's own limits, scaled, do not reach.
OTHER_LIMITS = {
    "nvidia": [{"nvidia.com/gpu": "2", "nvidia.com/gpumem-percentage": "33"}],
    "mig": [{"nvidia.com/gpu": "1", "nvidia.com/gpumem": "100", "nvidia.com/gpucores": "40"}],
    "amd": [{"amd.com/gpu": "1", "amd.com/gpumem": "1", "amd.com/gpucores": "1"}],
    "enflame-drs": [
        {"enflame.com/gcu-memory": "7"},
        {"enflame.com/gcu-memory": "6000"},
        {"enflame.com/gcu-core": "40"},
    ],
    "neuron": [{"aws.amazon.com/neuroncore": cores} for cores in "1128"],
}
ANNOTATIONS = [
    {},
    {GPU_POLICY: "binpack"},
    {GPU_POLICY: "mutex"},
    {"metax-tech.com/sgpu-app-class": "online", "huawei.com/vnpu-mode": "hami-core", GPU_POLICY: "binpack"},
]


def pods(row):
    scaled = [
        {row.count: str(count)} | {name: str(amount * times) for name, amount in row.share.items() if times}
        for count in (1, 1, 2, 3, 4)
        for times in (1, 2, 4, 0)
    ]
    limits = st.sampled_from(scaled + 4 * OTHER_LIMITS.get(row.name, []))
    containers = st.lists(
        st.tuples(st.sampled_from(["app", "init", "sidecar"]), limits), min_size=1, max_size=3
    )
    return st.tuples(containers, st.sampled_from(ANNOTATIONS), st.sampled_from(["stays", "shrinks", "ends"]))


def inits_and_apps(containers):
    inits, apps = [], [{"name": "plain"}]
    for number, (role, limits) in enumerate(containers):
        made = {"name": f"c{number}", "resources": {"limits": limits}}
        (apps if role == "app" else inits).append(
            made | ({"restartPolicy": "Always"} if role == "sidecar" else {})
        )
    return inits, apps


@pytest.mark.parametrize("name", ROWS)
@settings(max_examples=25)
@given(data=st.data())
def test_any_sequence_of_pods_stays_within_the_bounds(name, data):
    row = ROWS[name]
    bench = Bench(row.node(cards=data.draw(st.sampled_from([4, 2, 8]))))
    node = bench.accounts.nodes["n1"]
    for containers, annotations, fate in data.draw(st.lists(pods(row), min_size=4, max_size=8)):
        inits, apps = inits_and_apps(containers)
        try:
            pod = msgspec.convert(pod_json(*apps, inits=inits, annotations=annotations), Pod)
            demand = EVERY_VENDOR.demand(pod, Policy())
        except Invalid:
            continue
        table = NodeRanking()
        table.arrays.update("n1", node, bench.accounts.loads.get("n1", {}))
        placed = bench.run(*apps, inits=inits, annotations=annotations, webhook=False)
        if placed.refusal:
            continue
        assert list(table.rank(demand, ["n1"])) == ["n1"]
        least, most = (
            QUOTA_CHARGES.min_charge(demand.asks),
            QUOTA_CHARGES.max_charge(demand.asks, update_largest_cards({}, node.cards)),
        )
        if name == "mig":
            del least["nvidia.com/gpucores"]
        for resource, amount in placed.claim.quota.items():
            assert least.get(resource, 0) <= amount <= most[resource]
        for card in node.cards:
            load = bench.accounts.loads["n1"].get(card.id, NO_LOAD)
            assert min(card.slots - load.slots, card.memory - load.memory, card.cores - load.cores) >= 0
            assert len(set(load.units)) == len(load.units)
        if fate == "shrinks":
            bench.finish_inits(placed)
        elif fate == "ends":
            bench.delete(placed)
    fresh = bench.restarted()
    assert (fresh.accounts.claims, fresh.complaints, bench.complaints) == (bench.accounts.claims, [], [])
