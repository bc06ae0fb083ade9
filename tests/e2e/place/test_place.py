"""`place` gives the answer that a real pod gets."""

from contextlib import asynccontextmanager, suppress

import pytest

from tests.e2e.place.asking import add_quota, both_place, both_refuse, fate, place, required
from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage.kube.client import Rejected

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
RUNTIMES = "/apis/node.k8s.io/v1/runtimeclasses"
OVER_QUOTA = "ResourceQuotaNotFit"


@asynccontextmanager
async def cluster_object(world, path, **fields):
    await world.kube.post(path, {"metadata": {"name": world.namespace}} | fields, dict)
    try:
        yield world.namespace
    finally:
        await world.kube.delete(f"{path}/{world.namespace}")


async def placed(world, manifest):
    return (await place(world, manifest)).get("node")


async def until_admission(world, condition):
    """The API server admits from caches that lag. The condition gets a plain pod's spec, or {} if denied."""

    async def met():
        spec, probe = {}, world.manifest("probe", gpu=0)
        with suppress(Rejected):
            spec = (await world.kube.post(f"{world.pods_path}?dryRun=All", probe, dict))["spec"]
        return condition(spec)

    await until(met)


async def label_namespace(world, labels):
    await world.kube.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": labels}}, dict)


@pytest.mark.parametrize(
    ("hard", "first", "second"),
    [
        ({"limits.nvidia.com/gpucores": "150"}, {}, {}),
        ({"limits.nvidia.com/gpucores": "100"}, {"mem": 12000}, {"mem": 8000}),
        ({"limits.nvidia.com/gpu": "1"}, {"mem": 500}, {"mem": 500}),
    ],
)
async def test_a_full_quota_refuses(world, hard, first, second):
    node = await world.add_node(cards=4)
    await add_quota(world, "gpu", hard)
    await until(world.limits)

    await both_place(world, world.manifest("first", **first), node)

    await both_refuse(world, world.manifest("second", **second), OVER_QUOTA)


async def test_the_default_priority_class_brings_its_quota(world):
    node, pod = await world.add_node(), world.manifest("p", mem=1000)
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [world.namespace]}
    await add_quota(
        world, "gpu", {"limits.nvidia.com/gpumem": "0"}, scopeSelector={"matchExpressions": [scope]}
    )
    await until(world.limits)
    named = world.manifest("named", mem=1000, spec={"priorityClassName": world.namespace})

    await both_refuse(world, named, "no PriorityClass with name")
    await both_place(world, world.manifest("classless", mem=1000), node)
    async with cluster_object(world, CLASSES, value=0, globalDefault=True):
        await until_admission(world, lambda spec: spec.get("priorityClassName") == world.namespace)
        await both_refuse(world, pod, OVER_QUOTA)


async def test_kubernetes_own_quotas_count_what_admission_adds(world):
    node = await world.add_node(cards=4)
    await add_quota(world, "cores", {"requests.nvidia.com/gpucores": "150"})
    await add_quota(world, "jobs", {"requests.cpu": "2"}, scopes=["Terminating"])
    job = {"activeDeadlineSeconds": 600}

    await both_place(world, world.manifest("whole", cpu=3), node)

    await both_refuse(world, world.manifest("another"), "exceeded quota: cores")
    await both_refuse(world, world.manifest("large", mem=1, cpu=3, spec=job), "exceeded quota: jobs")
    await both_refuse(world, world.manifest("unsized", mem=1, spec=job), "failed quota: jobs")
    await both_place(world, world.manifest("small", mem=1, cpu=2, spec=job), node)


async def test_a_limit_range_sets_and_bounds_cpu(world):
    await world.add_node(cpu="2")
    limits = [
        {
            "type": "Container",
            "default": {"cpu": "3"},
            "max": {"cpu": "4"},
            "maxLimitRequestRatio": {"cpu": "2"},
        }
    ]
    path = f"/api/v1/namespaces/{world.namespace}/limitranges"
    await world.kube.post(path, {"metadata": {"name": "cpu"}, "spec": {"limits": limits}}, dict)
    await world.kube.post(path, {"metadata": {"name": "empty"}, "spec": {}}, dict)
    bursting = container(cpu=3)
    bursting["resources"]["requests"] = {"cpu": "1"}

    await both_refuse(world, world.manifest("plain"), "Insufficient cpu")
    await both_refuse(world, world.manifest("large", cpu=5), "cpu of at most 4", "maximum cpu usage")
    await both_refuse(world, world.manifest("bursting", bursting), "2 times its request", "request ratio")


async def test_node_names_host_addresses_and_a_whole_pods_resources(world):
    node, _ = await world.add_node(cpu="4"), await world.add_node()
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pinned = {"affinity": required("nodeAffinity", {"nodeSelectorTerms": [by_name]})}

    def serving(name, **port):
        app = container(mem=1000) | {"ports": [{"containerPort": 80} | port]}
        return world.manifest(name, app, spec=pinned | {"hostNetwork": not port})

    await both_place(world, serving("one", hostPort=80, hostIP="127.0.0.2"), node)
    await both_place(world, serving("other", hostPort=80, hostIP="127.0.0.3"), node)
    await both_refuse(world, serving("same", hostPort=80, hostIP="127.0.0.2"), "free ports")
    await both_refuse(world, serving("every"), "free ports")
    whole = pinned | {"resources": {"limits": {"cpu": "5"}}}
    await both_refuse(world, world.manifest("large", mem=1000, spec=whole), "Insufficient cpu")


async def test_a_finished_pod_gives_back_its_cpu(world):
    node = await world.add_node(cpu="4")
    await world.add_pod("job", gpu=0, cpu=3)
    await world.running("job")
    await both_refuse(world, world.manifest("early", cpu=2), "Insufficient cpu")

    await world.kube.patch(f"{world.pods_path}/job/status", {"status": {"phase": "Succeeded"}}, dict)

    await both_place(world, world.manifest("late", cpu=2), node)


async def test_a_runtime_class_selects_nodes_and_adds_overhead(world):
    await world.add_node()
    node = await world.add_node(cpu="2", labels={"sandbox": "yes"})
    runtime = {"scheduling": {"nodeSelector": {"sandbox": "yes"}}, "overhead": {"podFixed": {"cpu": "1"}}}
    spec = {"runtimeClassName": world.namespace}

    await both_refuse(world, world.manifest("early", spec=spec), "not found")
    async with cluster_object(world, RUNTIMES, handler="sandbox", **runtime):
        await both_refuse(world, world.manifest("large", cpu=2, spec=spec), "Insufficient cpu")
        await both_place(world, world.manifest("small", cpu=1, spec=spec), node)


async def test_closed_nodes_refuse_unless_the_pod_tolerates_that(world):
    cordoned, away = await world.add_node(), await world.add_node()
    await world.kube.patch(f"/api/v1/nodes/{cordoned}", {"spec": {"unschedulable": True}}, dict)
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    await world.kube.patch(f"/api/v1/nodes/{away}/status", {"status": status}, dict)

    await both_refuse(world, world.manifest("p"), "were unschedulable")
    await both_refuse(world, world.manifest("q"), "its node is not ready", "CardNotHealth")
    await both_place(world, world.manifest("r", spec={"tolerations": [{"operator": "Exists"}]}), cordoned)


async def test_admission_denies_and_defaults(world):
    node = await world.add_node()
    privileged = container() | {"securityContext": {"privileged": True}}

    await both_refuse(world, world.manifest("p", privileged), "is privileged")
    await both_refuse(
        world, world.manifest("q", spec={"schedulingGates": [{"name": "a.io/b"}]}), "scheduling gates"
    )
    await both_place(world, world.manifest("uncounted", gpu=0, mem=1000), node)


async def test_no_node_is_promised_to_a_pod_that_tonnage_would_not_schedule(world):
    await world.add_node()
    lost = world.manifest("lost")
    lost["metadata"]["namespace"] = "no-such-namespace"

    answers = [
        await place(world, lost),
        await place(world, world.manifest("p", spec={"schedulerName": "other"})),
    ]
    answers.append(await place(world, world.manifest("pinned", spec={"nodeName": world.nodes[0]})))
    answers.append(await place(world, world.manifest("opting", labels={"hami.io/webhook": "ignore"})))
    await label_namespace(world, {"hami.io/webhook": "ignore"})
    answers.append(await place(world, world.manifest("exempt")))

    assert "does not exist yet" in answers[0]["unknown"][0]
    assert [(answer["node"], *answer["refused"]) for answer in answers] == [
        (world.nodes[0],),
        (None, "the pod is left to the scheduler 'other'"),
        (None, "the pod names its node, so no scheduler grants it cards"),
        *[(None, "the pod is left to the scheduler 'default-scheduler'")] * 2,
    ]


async def test_a_pod_on_its_way_to_a_node_takes_its_cpu(world):
    node = await world.add_node(cpu="4")
    await world.hold(await world.add_pod("held", mem=1000, cpu=3, scheduler=BY_HAND), node)

    async def refused():
        return list((await place(world, world.manifest("p", mem=1000, cpu=2)))["refused"]) == [
            "Insufficient cpu"
        ]

    await until(refused)


async def test_a_stored_pod_is_not_admitted_twice(world):
    node = await world.add_node(cpu="1")
    await add_quota(world, "pods", {"pods": "1"})
    await until_admission(world, bool)
    stored = await world.add_pod("p", cpu=2)
    await world.waiting("p", "Insufficient cpu")

    async def refused():
        assert (await place(world, stored))["refused"] == {"Insufficient cpu": [node]}
        return True

    await until(refused)


async def test_a_volume_claim_must_be_bound_to_a_volume_in_reach(world):
    _, node = await world.add_node(), await world.add_node(labels={"disk": "here"})
    spec = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    claim = {"metadata": {"name": "data"}, "spec": modes | {"resources": {"requests": size}}}
    claim["spec"]["volumeName"] = world.namespace
    term = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    volume = modes | {"capacity": size, "hostPath": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    claims = f"/api/v1/namespaces/{world.namespace}/persistentvolumeclaims"

    await both_refuse(world, world.manifest("early", spec=spec), 'persistentvolumeclaim "data" not found')
    await world.kube.post(claims, claim, dict)
    await both_refuse(world, world.manifest("unbound", spec=spec), "unbound immediate")
    async with cluster_object(world, "/api/v1/persistentvolumes", spec=volume):
        bound = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}}
        await world.kube.patch(f"{claims}/data", bound, dict)
        answer = await until(lambda: placed(world, world.manifest("late", spec=spec)))
    assert answer == node


async def test_what_cannot_be_known_is_said(world):
    node = await world.add_node()
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"tonnage.io/gang-size": "2"}}
    cases = {
        "persistent volumes": world.manifest("volume", spec={"volumes": volumes}),
        "its gang g": world.manifest("member", **gang),
        "Pod Security": world.manifest("root"),
    }

    for words, manifest in cases.items():
        if words == "Pod Security":
            await label_namespace(world, {"pod-security.kubernetes.io/enforce": "restricted"})
            await until_admission(world, lambda spec: not spec)
        answer = await place(world, manifest)
        assert answer["node"] == (node if words == "Pod Security" else None)
        assert words in " ".join(answer["unknown"]), answer
        assert answer["candidate"] == (None if words == "Pod Security" else node)
        assert (await fate(world, manifest))[0] is None


async def test_preferences_and_priority_are_said_to_matter(world):
    nodes = [await world.add_node(cpu="2"), await world.add_node(cpu="2")]
    preference = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": nodes[:1]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": preference}]}
    choosy = world.manifest("choosy", mem=1, cpu=2, spec={"affinity": {"nodeAffinity": preferred}})

    answer = await place(world, choosy)
    assert [answer["node"], *answer["alternatives"]] == nodes
    assert await fate(world, choosy) == (nodes[0], "")

    await both_place(world, world.manifest("other", mem=1, cpu=2), nodes[1])
    async with cluster_object(world, CLASSES, value=1000) as urgent:
        answer = await place(world, world.manifest("p", mem=1, cpu=2, spec={"priorityClassName": urgent}))
    assert (answer["node"], answer["unknown"]) == (
        None,
        ["whether pods of lower priority would be evicted for it"],
    )
    assert (await place(world, world.manifest("p", mem=1, cpu=2)))["unknown"] == []
