"""What `simulate` does with the rules of admission and kube-scheduler."""

import pytest

from tests.builders import card, container, gpu, node_json, pod_json, quota_json
from tests.support.simulate_inputs import listed

HOST = "kubernetes.io/hostname"
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "a"}}}
        ]
    }
}


def nodes(count=2, spec=None, **allocatable):
    made = [
        node_json(*map(card, "abcd"), name=f"n{number}") | {"spec": spec or {}} for number in range(count)
    ]
    for each in made:
        each["metadata"]["labels"] = {HOST: each["metadata"]["name"]}
        each["status"]["allocatable"] |= allocatable
    return listed(Node=made)


def pods(count, app=None, annotations=None, labels=None, **spec):
    labels = {"app": "a"} | (labels or {})
    made = pod_json(app or container(gpu=1), labels=labels, annotations=annotations or {})
    return [made | {"spec": made["spec"] | spec}] * count


def sized(**requests):
    return {"name": "app", "resources": {"limits": {"nvidia.com/gpu": "1"} | requests}}


@pytest.mark.parametrize(
    ("cluster", "spec", "placed"),
    [
        (nodes(), {}, 8),
        (nodes(), {"schedulerName": "volcano"}, 8),
        (nodes(), {"nodeSelector": {HOST: "n0"}}, 4),
        (nodes(spec={"taints": [{"key": "k", "effect": "NoSchedule"}]}), {}, 0),
        (nodes(spec={"taints": [{"key": "k", "effect": "NoSchedule"}]}), {"tolerations": [{"key": "k"}]}, 8),
        (nodes(pods="3"), {}, 6),
        (nodes(), {"app": sized(**{"a.io/nic": "1"})}, 0),
        (nodes(**{"a.io/nic": "2"}), {"app": sized(**{"a.io/nic": "1"})}, 4),
        (nodes(), {"app": sized() | {"ports": [{"hostPort": 80}]}}, 2),
        (nodes(), {"affinity": APART}, 2),
    ],
)
def test_a_pod_needs_a_node_that_kube_scheduler_allows(report, cluster, spec, placed):
    assert report(nodes=cluster, pods=listed(Pod=pods(8, **spec)))["results"][0]["placed"] == placed


@pytest.mark.parametrize(
    ("hard", "app", "placed"),
    [
        ({"limits.nvidia.com/gpucores": "300"}, container(gpu=1), 3),
        ({"limits.nvidia.com/gpucores": "100"}, gpu(8000), 2),
        ({"limits.nvidia.com/gpu": "2"}, gpu(500), 2),
        ({"requests.nvidia.com/gpucores": "300"}, container(gpu=1), 3),
        ({"requests.nvidia.com/gpu": "5"}, container(gpumem=500), 5),
        ({"pods": "1"}, gpu(500), 1),
        ({"requests.cpu": "9"}, gpu(500), 0),
    ],
)
def test_a_pod_needs_its_quotas(report, hard, app, placed):
    dump = listed(Pod=pods(8, app), ResourceQuota=[quota_json() | {"spec": {"hard": hard}}])

    assert report(nodes=nodes(), pods=dump)["results"][0]["placed"] == placed


def test_the_files_limit_ranges_and_classes_apply(report):
    limits = {
        "metadata": {"namespace": "ml"},
        "spec": {"limits": [{"type": "Container", "default": {"cpu": 2}}]},
    }
    runtime = {"metadata": {"name": "r"}, "overhead": {"podFixed": {"cpu": 1}}}
    default = {"metadata": {"name": "low"}, "globalDefault": True}
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["low"]}
    quota = quota_json(gpu=1)
    quota["spec"]["scopeSelector"] = {"matchExpressions": [scope]}
    objects = {"Pod": pods(8, runtimeClassName="r"), "ResourceQuota": [quota]}

    placed = [
        report(nodes=nodes(cpu="6"), pods=listed(**(objects := objects | more)))["results"][0]["placed"]
        for more in ({}, {"LimitRange": [limits]}, {"RuntimeClass": [runtime]}, {"PriorityClass": [default]})
    ]

    assert placed == [8, 6, 4, 1]


@pytest.mark.parametrize(("count", "placed"), [(3, 3), (2, 0)])
def test_a_gangs_members_keep_apart_or_none_starts(report, count, placed):
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"tonnage.io/gang-size": "3"}}

    [result] = report(nodes=nodes(count), pods=listed(Pod=pods(3, affinity=APART, **gang)))["results"]

    assert (result["placed"], result["gangs"]["each"][0]["with_preference"]["nodes"]) == (placed, placed)


def test_notes_name_what_is_denied_and_what_is_not_checked(report):
    privileged = pods(1, sized() | {"securityContext": {"privileged": True}})
    stateful = pods(2, volumes=[{"persistentVolumeClaim": {}}], nodeSelector={"disk": "ssd"})

    made = report(pods=listed(Pod=privileged + stateful))

    assert made["results"][0]["placed"] == 2
    assert made["notes"][:2] == [
        "not checked, for 2 pods: persistent volumes",
        "not checked, for 2 pods: needs of a node that a CSV file cannot describe",
    ]
    assert made["notes"][2].startswith("admission would deny pod 'ml/p': container app is privileged")
