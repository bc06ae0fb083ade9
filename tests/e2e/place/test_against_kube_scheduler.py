"""Random pods on random nodes: `place` and `simulate` must agree with the real kube-scheduler."""

import json
import re
from collections import Counter
from random import Random

import pytest

from tests.e2e.operate.cli import data
from tests.e2e.place.asking import add_quota, fate, place, required
from tests.support.simulate_inputs import listed
from tests.support.waiting import until
from tests.support.world import container
from tonnage.scheduling.kubernetes import node_rules, pod_rules

NODES, PODS = 8, 40
HOST = "kubernetes.io/hostname"
NO_CARD = "CardInsufficientMemory"
REASONS = (
    node_rules.CORDONED,
    "node(s) had untolerated taint",
    node_rules.NOT_SELECTED,
    node_rules.PORTS_TAKEN,
    node_rules.TOO_MANY_PODS,
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient example.com/nic",
    pod_rules.SKEWED,
    pod_rules.NO_AFFINITY,
    pod_rules.ANTI_AFFINITY,
    pod_rules.REPELLED,
    NO_CARD,
)
APPS = "a", "b", "c"


async def add_random_node(world, random, number):
    labels = {"zone": random.choice("xyz"), "size": str(random.randint(1, 4))} if number else {}
    resources = {"pods": random.choice((2, 4, 20)), "example.com/nic": random.choice((0, 1, 3))}
    node = await world.add_node(cpu=random.choice(("4", "7500m", "16")), labels=labels, resources=resources)
    status = {"allocatable": {"memory": random.choice(("8Gi", "20G"))}}
    await world.kube.patch(f"/api/v1/nodes/{node}/status", {"status": status}, dict)
    effect = {1: "NoSchedule", 2: "NoExecute", 3: "PreferNoSchedule"}.get(number)
    taints = [{"key": "team", "value": random.choice(APPS), "effect": effect}] if effect else []
    spec = {"taints": taints, "unschedulable": number == 4}
    await world.kube.patch(f"/api/v1/nodes/{node}", {"spec": spec}, dict)


def random_pod(world, random):
    def some(chance, *choices):
        return [random.choice(choices)] if random.random() < chance else []

    def sized(name, **more):
        amounts = {"cpu": random.choice(("100m", "1", "2500m")), "memory": random.choice(("1Gi", "3G"))}
        return container(name, gpu=0, **amounts) | more

    def selector():
        app = random.choice(APPS)
        expression = {"key": "app", "operator": random.choice(("In", "NotIn")), "values": [app]}
        return random.choice(({"matchLabels": {"app": app}}, {"matchExpressions": [expression]}))

    def term(*keys):
        by_run = {"matchLabelKeys": ["run"]} if random.random() < 0.3 else {}
        return {"topologyKey": random.choice(keys), "labelSelector": selector()} | by_run

    app = sized(
        "app",
        ports=some(0.3, {"containerPort": 80, "hostPort": 80, "protocol": random.choice(("TCP", "UDP"))}),
    )
    app["resources"]["limits"] |= dict(some(0.2, ("example.com/nic", "1")))
    expressions = (
        {"key": "zone", "operator": random.choice(("In", "NotIn")), "values": random.sample("xyz", 2)},
        {"key": "size", "operator": random.choice(("Gt", "Lt")), "values": ["2"]},
        {"key": "zone", "operator": random.choice(("Exists", "DoesNotExist"))},
    )
    terms = [{"matchExpressions": random.sample(expressions, random.randint(1, 2))} for _ in range(2)]
    affinities = (
        *some(0.3, required("nodeAffinity", {"nodeSelectorTerms": terms})),
        *some(0.2, required("podAffinity", [term("zone") for _ in range(random.randint(1, 2))])),
        *some(0.25, required("podAntiAffinity", [term(HOST, HOST, "zone")])),
    )
    spread = term(HOST, "zone") | {
        "maxSkew": random.randint(1, 2),
        "whenUnsatisfiable": "DoNotSchedule",
        "minDomains": random.choice((1, 4)),
        "nodeAffinityPolicy": random.choice(("Honor", "Ignore")),
        "nodeTaintsPolicy": random.choice(("Honor", "Ignore")),
    }
    tolerations = (
        {"operator": "Exists"},
        {"key": "team", "value": random.choice(APPS)},
        {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
    )
    spec = {
        "affinity": {kind: rules for each in affinities for kind, rules in each.items()},
        "tolerations": some(0.6, *tolerations),
        "topologySpreadConstraints": some(0.3, spread),
    }
    inits = [*some(0.2, sized("sidecar", restartPolicy="Always")), *some(0.2, sized("init"))]
    labels = {"app": random.choice(APPS), "run": random.choice("12")}
    return lambda name, mem: world.manifest(
        name, app, container("gpu", mem=mem), inits=inits, labels=labels, spec=spec
    )


def counted_by_place(answer):
    return Counter(
        each for text, nodes in answer["refused"].items() for each in REASONS * len(nodes) if each in text
    )


def counted_by_kube_scheduler(message):
    counts = Counter()
    for reason in REASONS:
        found = re.findall(rf"(\d+) (?:1/1 )?{re.escape(reason)}", message.partition("preemption:")[0])
        counts[reason] = sum(map(int, found))
    return +counts


async def compared(world, manifest):
    """For a pod that no card can take, so that kube-scheduler gives its reason for every node."""
    theirs = counted_by_kube_scheduler((await fate(world, manifest))[1])

    async def same():
        assert counted_by_place(await place(world, manifest)) == theirs, manifest
        return theirs

    return await until(same)


@pytest.mark.parametrize("seed", [1, 2])
async def test_place_gives_the_same_reasons_and_the_same_node(world, seed):
    random, seen, started = Random(seed), Counter(), 0
    for number in range(NODES):
        await add_random_node(world, random, number)

    for number in range(PODS):
        pod = random_pod(world, random)
        reasons = await compared(world, pod(f"probe-{number}", 99_000))
        seen += reasons
        if reasons[NO_CARD]:
            answer = await place(world, manifest := pod(f"pod-{number}", 1000))
            assert await fate(world, manifest) == (answer["node"], ""), manifest
            started += 1

    assert started >= 10
    assert sorted(seen) == sorted(REASONS)


async def test_simulate_starts_as_many_pods_as_the_cluster_does(world, tmp_path):
    """One pod at a time, since the counts of a whole run could be equal by chance."""
    random, pods, started = Random(3), [], 0
    for number in range(NODES):
        await add_random_node(world, random, number)
    await add_quota(world, "gpu", {"limits.nvidia.com/gpucores": "700"})
    await until(world.limits)
    nodes = await world.kube.get("/api/v1/nodes", dict, {"labelSelector": f"test={world.namespace}"})
    quotas = await world.kube.get(f"/api/v1/namespaces/{world.namespace}/resourcequotas", dict)
    # It leaves cordoned nodes out, where a cluster lets a pod tolerate them.
    await world.kube.delete(f"/api/v1/nodes/{world.nodes[4]}")
    (tmp_path / "nodes").write_text(json.dumps(nodes))
    options = "--nodes", tmp_path / "nodes", "--pods", tmp_path / "pods", "--policy", "binpack"

    for number in range(PODS):
        manifest = random_pod(world, random)(f"pod-{number}", random.choice((4000, 16000)))
        manifest["metadata"]["namespace"] = world.namespace
        node, why = await fate(world, manifest)
        (tmp_path / "pods").write_text(
            json.dumps(listed(Pod=[*pods, manifest], ResourceQuota=quotas["items"]))
        )
        [result] = (await data("simulate", *options))["results"]
        assert result["placed"] == started + bool(node), why
        if node:
            # It may break a tie between nodes another way, so what has started is pinned where it is.
            manifest["spec"]["nodeSelector"][HOST] = node
            pods.append(manifest)
            started += 1

    assert 5 < started < PODS
