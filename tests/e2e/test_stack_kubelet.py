"""The stand-in kubelet, on pods that are annotated and bound by hand."""

import json
import uuid
from contextlib import suppress

import pytest

from tests.support.tenant import exempt
from tonnage.kube.client import Absent
from tonnage_cli.cluster import administer, create, wait_for
from tonnage_cli.simulation.nodes import SIMULATED_LABEL, card_id, simulated_node

PODS = "/api/v1/namespaces/default/pods"
HOLD = "tonnage.io/simulated-hold"
LOCK = "hami.io/mutex.lock"


class Bench:
    """A node that gets its label, and so its kubelet, only once the scene is set."""

    def __init__(self, kube):
        self.kube = kube
        self.node = f"node-{uuid.uuid4().hex[:8]}"
        self.cards = [card_id(self.node, index) for index in range(2)]

    async def add_pod(self, name, containers, inits=(), slices=None, hold=None):
        annotations = {HOLD: hold} if hold else {}
        if slices:
            devices = slices.format(*self.cards)
            annotations |= {
                "hami.io/vgpu-devices-to-allocate": devices,
                "hami.io/vgpu-devices-allocated": devices,
                "hami.io/bind-phase": "allocating",
                "hami.io/bind-time": "1",
                "hami.io/vgpu-node": self.node,
            }
        name = f"{self.node}-{name}"
        metadata = {"name": name, "annotations": annotations}
        spec = {"nodeName": self.node, "initContainers": list(inits), "containers": containers}
        async with exempt(self.kube, "default"):
            await self.kube.post(PODS, {"metadata": metadata, "spec": spec}, dict)
        return name

    async def switch_on(self, locked_by=None):
        lock = f"2026-03-01T09:30:00Z,default,{locked_by}" if locked_by else None
        metadata = {"labels": {SIMULATED_LABEL: "true"}, "annotations": {LOCK: lock}}
        await self.kube.patch(f"/api/v1/nodes/{self.node}", {"metadata": metadata}, dict)

    async def pod(self, name):
        found = await self.kube.get(PODS, dict, {"fieldSelector": f"metadata.name={name}"})
        return next(iter(found["items"]), {})

    async def until(self, name, condition):
        async def check():
            pod = await self.pod(name)
            return pod if condition(pod) else None

        return await wait_for(name, check)

    async def admitted(self, name):
        return await self.until(name, lambda pod: "startTime" in pod["status"])

    async def release(self, name):
        await self.kube.patch(f"{PODS}/{name}", {"metadata": {"annotations": {HOLD: None}}}, dict)

    async def catch_up(self):
        """A node's pods are handled in order, so a new one's start shows that earlier changes were seen."""
        await self.admitted(await self.add_pod(uuid.uuid4().hex[:8], [container("plain")]))

    async def lock(self):
        return (await self.kube.get(f"/api/v1/nodes/{self.node}", dict))["metadata"]["annotations"].get(LOCK)


@pytest.fixture
async def bench(stack):
    async with administer(stack.kubeconfig) as kube:
        bench = Bench(kube)
        node = simulated_node(bench.node, cards=2)
        del node["metadata"]["labels"][SIMULATED_LABEL]
        await create(kube, node)
        yield bench
        await kube.delete(f"{PODS}?fieldSelector=spec.nodeName={bench.node}", {"gracePeriodSeconds": 0})
        with suppress(Absent):
            await kube.delete(f"/api/v1/nodes/{bench.node}")


def container(name, cards=0, **more):
    return {
        "name": name,
        "image": "x",
        "resources": {"limits": {"nvidia.com/gpu": cards} if cards else {}},
    } | more


def given(pod):
    return json.loads(pod["metadata"]["annotations"]["tonnage.io/simulated-env"])


def init_states(pod):
    return [next(iter(status["state"])) for status in pod["status"]["initContainerStatuses"]]


async def test_each_container_gets_its_segment_and_the_node_is_unlocked(bench):
    name = await bench.add_pod(
        "a",
        [container("plain"), container("app", 2)],
        [container("warm", 1)],
        "{0},NVIDIA,100,5:;;{0},NVIDIA,200,10:{1},NVIDIA,300,10:;",
    )
    await bench.switch_on(locked_by=name)
    pod = await bench.admitted(name)
    assert pod["status"]["phase"] == "Running"
    assert given(pod) == {
        "warm": {
            "NVIDIA_VISIBLE_DEVICES": bench.cards[0],
            "CUDA_DEVICE_MEMORY_LIMIT_0": "100m",
            "CUDA_DEVICE_SM_LIMIT": "5",
        },
        "app": {
            "NVIDIA_VISIBLE_DEVICES": ",".join(bench.cards),
            "CUDA_DEVICE_MEMORY_LIMIT_0": "200m",
            "CUDA_DEVICE_MEMORY_LIMIT_1": "300m",
            "CUDA_DEVICE_SM_LIMIT": "10",
        },
    }
    assert set(pod["metadata"]["annotations"]["hami.io/vgpu-devices-to-allocate"]) == {";"}
    assert pod["metadata"]["annotations"]["hami.io/bind-phase"] == "success"
    assert await bench.lock() is None


async def test_a_lock_that_names_another_pod_swaps_their_slices(bench):
    first = await bench.add_pod("a", [container("app", 1)], slices="{0},NVIDIA,100,0:;")
    second = await bench.add_pod("b", [container("app", 1)], slices="{1},NVIDIA,200,0:;")
    await bench.switch_on(locked_by=second)
    assert given(await bench.admitted(first))["app"]["NVIDIA_VISIBLE_DEVICES"] == bench.cards[1]


async def test_with_no_lock_the_waiting_pod_is_found_by_its_annotations(bench):
    name = await bench.add_pod("a", [container("app", 1)], slices="{1},NVIDIA,100,0:;")
    await bench.switch_on()
    assert given(await bench.admitted(name))["app"]["NVIDIA_VISIBLE_DEVICES"] == bench.cards[1]


async def test_a_wrong_number_of_cards_fails_the_pod_and_unlocks(bench):
    name = await bench.add_pod("a", [container("app", 2)], slices="{0},NVIDIA,100,0:;")
    await bench.switch_on(locked_by=name)
    pod = await bench.admitted(name)
    assert (pod["status"]["phase"], pod["status"]["reason"]) == ("Failed", "UnexpectedAdmissionError")
    assert pod["metadata"]["annotations"]["hami.io/bind-phase"] == "failed"
    assert await bench.lock() is None


async def test_the_init_hold_lasts_until_it_is_removed(bench):
    inits = [container("sidecar", restartPolicy="Always"), container("first"), container("second")]
    await bench.switch_on()
    name = await bench.add_pod("a", [container("app")], inits, hold="init")
    await bench.admitted(name)
    await bench.catch_up()
    assert init_states(await bench.pod(name)) == ["running", "running", "waiting"]
    await bench.release(name)
    pod = await bench.until(name, lambda pod: pod["status"]["phase"] == "Running")
    assert init_states(pod) == ["running", "terminated", "terminated"]


async def test_the_terminating_hold_lasts_until_it_is_removed(bench):
    await bench.switch_on()
    name = await bench.add_pod("a", [container("app")], hold="terminating")
    await bench.admitted(name)
    await bench.kube.delete(f"{PODS}/{name}")
    await bench.catch_up()
    assert (await bench.pod(name))["status"]["phase"] == "Running"
    await bench.release(name)
    assert await bench.until(name, lambda pod: not pod) == {}


@pytest.mark.parametrize(("hold", "codes"), [(None, [0, 0, 143]), ("init", [143, 137, 137])])
async def test_a_deleted_pod_fails_with_all_its_containers_ended_before_it_is_removed(bench, hold, codes):
    await bench.switch_on()
    name = await bench.add_pod("a", [container("app")], [container("first"), container("second")], hold=hold)
    await bench.admitted(name)
    # The finalizer keeps the pod's last state readable.
    await bench.kube.patch(f"{PODS}/{name}", {"metadata": {"finalizers": ["example.com/keep"]}}, dict)

    await bench.kube.delete(f"{PODS}/{name}")

    pod = await bench.until(name, lambda pod: pod["metadata"]["deletionGracePeriodSeconds"] == 0)
    assert pod["status"]["phase"] == "Failed"
    statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
    assert [status["state"]["terminated"]["exitCode"] for status in statuses] == codes


async def test_a_node_without_the_label_has_no_kubelet(bench):
    name = await bench.add_pod("a", [container("app")])
    other = Bench(bench.kube)
    await create(bench.kube, simulated_node(other.node))
    await other.catch_up()
    assert "startTime" not in (await bench.pod(name))["status"]
