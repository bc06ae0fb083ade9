"""On small nodes, a pod fits exactly when some assignment of cards to its containers is valid."""

from collections import Counter
from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import CORES, GPU_POLICY, MEMORY, card, gpu
from tests.unit.placement.fitting import attempt
from tonnage.model.devices import Load
from tonnage.model.refusal import Refusal

# Nothing asks for 0 cores: that rule depends on who came first, so no assignment is valid or not in itself.
cards = st.fixed_dictionaries(
    {
        "devmem": st.sampled_from([8, 12, 6]),
        "count": st.sampled_from([4, 2]),
        "numa": st.integers(0, 1),
        "held": st.sampled_from([(0, 0, 0), (0, 0, 0), (1, 2, 30)]),
    }
)
containers = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["app", "app", "init", "sidecar"]),
        "count": st.sampled_from([1, 1, 1, 2]),
        "memory": st.sampled_from([2, 3, 4, 6, 8]),
        "cores": st.sampled_from([10, 10, 40, 60]),
    }
)
quotas = st.fixed_dictionaries({}, optional={MEMORY: st.integers(8, 26), CORES: st.integers(60, 200)})


def is_valid(assignment, pod, node, quota, same_numa):
    lasting = [n for n, each in enumerate(pod) if each["role"] != "init"]
    moments = [lasting] + [[n, *(m for m in lasting if m < n)] for n in range(len(pod)) if n not in lasting]
    cost = Counter()
    for index, each in enumerate(node):
        users = [[pod[n] for n in moment if index in assignment[n]] for moment in moments]
        slots = max(map(len, users))
        memory, cores = (max(sum(c[kind] for c in some) for some in users) for kind in ("memory", "cores"))
        needs = zip(each["held"], (slots, memory, cores), (each["count"], each["devmem"], 100), strict=True)
        if any(held + needed > size for held, needed, size in needs):
            return False
        cost.update({MEMORY: memory, CORES: cores})
    if same_numa and any(len({node[index]["numa"] for index in own}) > 1 for own in assignment):
        return False
    return all(cost[resource] <= free for resource, free in quota.items())


@settings(max_examples=250)
@given(
    st.lists(cards, min_size=2, max_size=4),
    st.lists(containers, min_size=3, max_size=5),
    quotas,
    st.booleans(),
    st.sampled_from(["spread", "binpack", "topology-aware"]),
)
def test_a_pod_fits_exactly_when_brute_force_says_so(node, pod, quota, same_numa, policy):
    pod.sort(key=lambda each: each["role"] == "app")
    made = [
        gpu(c["memory"], f"c{n}", gpu=c["count"], gpucores=c["cores"], sidecar=c["role"] == "sidecar")
        for n, c in enumerate(pod)
    ]
    inits = sum(each["role"] != "app" for each in pod)
    found = attempt(
        [card(str(n), c["devmem"], count=c["count"], numa=c["numa"]) for n, c in enumerate(node)],
        *made[inits:],
        inits=made[:inits],
        loads={str(n): Load(*each["held"]) for n, each in enumerate(node)},
        free=quota,
        annotations={GPU_POLICY: policy, "nvidia.com/numa-bind": str(same_numa)},
    )
    if isinstance(found, Refusal):
        assignments = product(*(combinations(range(len(node)), each["count"]) for each in pod))
        assert not [each for each in assignments if is_valid(each, pod, node, quota, same_numa)]
    else:
        chosen = [{int(grant.card) for grant in found if grant.container == n} for n in range(len(pod))]
        assert list(map(len, chosen)) == [each["count"] for each in pod]
        assert is_valid(chosen, pod, node, quota, same_numa)
