"""Users' pods. Each checks from inside that it was given its slice, and fails if not."""

import uuid

from tests.cluster.harness import images
from tests.cluster.harness.waiting import until
from tests.node.harness.image import IDLE
from tests.support.gangs import GROUP, SIZE
from tonnage_cli.cluster import create

# Marks the pods whose failure fails a test.
USERS_LABEL = "tonnage.invalid/user"
NODE_POLICY = "hami.io/node-scheduler-policy"
GANG_SIZE = 2
_NOTEBOOK, _SERVER, _MEMBER = 2000, 3000, 6000  # MiB

_CHECK_SLICE = """
echo "$NVIDIA_VISIBLE_DEVICES $CUDA_DEVICE_MEMORY_LIMIT_0"
case $NVIDIA_VISIBLE_DEVICES in *GPU-*) ;; *) exit 1;; esac
[ "$CUDA_DEVICE_MEMORY_LIMIT_0" = {memory}m ] || exit 2
dynamic-cat /proc/self/maps | grep -q libvgpu.so || exit 3
"""


def pod_template(memory, *, script=IDLE, labels=None, annotations=None, **spec):
    """A slice of `memory` MiB, whose container goes on to run `script`."""
    resources = {
        "requests": {"cpu": "20m", "memory": "16Mi"},
        "limits": {"memory": "64Mi", "nvidia.com/gpu": "1", "nvidia.com/gpumem": str(memory)},
    }
    command = ["sh", "-c", _CHECK_SLICE.format(memory=memory) + script]
    container = {"name": "app", "image": images.WORKLOAD, "command": command, "resources": resources}
    return {
        "metadata": {"labels": {USERS_LABEL: "true"} | (labels or {}), "annotations": annotations or {}},
        "spec": {"containers": [container], "restartPolicy": "Never"} | spec,
    }


def bare_pod(namespace, name, memory, **options):
    template = pod_template(memory, **options)
    template["metadata"] |= {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "Pod"} | template


async def new_namespace(kube, prefix):
    """Returns its name, once it can take pods."""
    name = f"{prefix}-{uuid.uuid4().hex[:4]}"
    await create(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    async def has_account():
        return (await kube.get(f"/api/v1/namespaces/{name}/serviceaccounts", dict))["items"]

    await until("the namespace's ServiceAccount", has_account)
    return name


async def pods_in(kube, namespace, selector=""):
    return (await kube.get(f"/api/v1/namespaces/{namespace}/pods", dict, {"labelSelector": selector}))[
        "items"
    ]


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def summary(pod):
    """One line for a failure's message."""
    status = pod["status"]
    notes = [status.get("reason"), status.get("message")]
    notes += [each.get("message") for each in status.get("conditions", []) if each["type"] == "PodScheduled"]
    notes += [str(each["state"]) for each in status.get("containerStatuses", [])]
    place = pod["spec"].get("nodeName", "no node")
    return f"{pod['metadata']['name']} on {place} is {status['phase']}: {'; '.join(filter(None, notes))}"


class Residents:
    """Long-running work that must notice nothing: a bare pod, a Deployment, and a gang that is a Job."""

    # MiB, all of them together.
    memory = _NOTEBOOK + 2 * _SERVER + GANG_SIZE * _MEMBER

    def __init__(self, namespace, containers):
        self._namespace, self._containers = namespace, containers

    @classmethod
    async def start(cls, kube):
        namespace = await new_namespace(kube, "residents")
        server = pod_template(
            _SERVER, labels={"app": "server"}, annotations={NODE_POLICY: "spread"}, restartPolicy="Always"
        )
        member = pod_template(_MEMBER, labels={GROUP: "train"}, annotations={SIZE: str(GANG_SIZE)})
        deployment = {"replicas": 2, "selector": {"matchLabels": {"app": "server"}}, "template": server}
        job = {"parallelism": GANG_SIZE, "completions": GANG_SIZE, "backoffLimit": 0, "template": member}
        await create(kube, bare_pod(namespace, "notebook", _NOTEBOOK))
        for version, kind, name, spec in (
            ("apps/v1", "Deployment", "server", deployment),
            ("batch/v1", "Job", "train", job),
        ):
            metadata = {"namespace": namespace, "name": name}
            await create(kube, {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})

        async def all_ready():
            pods = await pods_in(kube, namespace)
            assert all(map(is_ready, pods)), list(map(summary, pods))
            return len(pods) == 1 + deployment["replicas"] + GANG_SIZE

        await until("the residents to run", all_ready)
        return cls(namespace, await _running_containers(kube, namespace))

    async def assert_undisturbed(self, kube):
        assert await _running_containers(kube, self._namespace) == self._containers


async def _running_containers(kube, namespace):
    """By pod: the id of its container, which a restart would change, or else what has become of it."""
    found = {}
    for pod in await pods_in(kube, namespace):
        [container] = pod["status"].get("containerStatuses", [{"state": {}}])
        runs = "running" in container["state"] and "deletionTimestamp" not in pod["metadata"]
        found[pod["metadata"]["name"]] = container["containerID"] if runs else summary(pod)
    return found
