"""Accounting's care of Tonnage's own pods, on a real API server. Sockets on loopback stand in for pods."""

import socket
from contextlib import ExitStack, suppress

import pytest
from aiohttp import web

from tests.support.waiting import until
from tonnage.kube.client import Absent, Rejected, node_path
from tonnage.model import keys
from tonnage_accounting.failover import lost_nodes
from tonnage_accounting.failover.drains import Drains
from tonnage_accounting.failover.lost_nodes import MARK, LostNodes
from tonnage_accounting.failover.own_pods import OwnPods
from tonnage_accounting.failover.probes import answers
from tonnage_accounting.failover.spread import Spread


class Endpoint:
    """A listener whose queue is full drops every SYN, as a lost node does."""

    def __init__(self, exits):
        self._exits = exits
        self.socket = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self.socket.getsockname()[1]

    def go_silent(self):
        self.socket.listen(0)
        filler = self._exits.enter_context(socket.socket())
        filler.setblocking(False)
        filler.connect_ex(("127.0.0.1", self.port))

    def come_back(self):
        self.socket.listen(128)


class Installation:
    def __init__(self, world, exits):
        self.world, self.kube, self.exits = world, world.kube, exits
        self.pods = OwnPods(world.kube, world.namespace)

    async def node(self):
        return await self.world.add_node(kubelet=False)

    async def pod(self, name, node, *, replaceable=False, **more_spec):
        component, endpoint = name.partition("-")[0], Endpoint(self.exits)
        port = {"name": {"nats": "monitor"}.get(component, "https"), "containerPort": endpoint.port}
        labels = {"app.kubernetes.io/name": "tonnage", "app.kubernetes.io/component": component}
        metadata = {
            "name": name,
            "labels": labels,
            "annotations": {keys.REPLACEABLE: str(replaceable).lower()},
        }
        spec = {"containers": [{"name": "app", "image": "none", "ports": [port]}], "nodeName": node}
        spec |= {"schedulerName": "none", "nodeSelector": {"test": self.world.namespace}, **more_spec}
        await self.kube.post(self.world.pods_path, {"metadata": metadata, "spec": spec}, dict)
        if node:
            await self.report(name, {"type": "Ready", "status": "True"})
        else:
            await self.report(name, {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"})
        return endpoint

    async def report(self, name, condition):
        """As its kubelet would."""
        conditions = [{"type": "ContainersReady", "status": "True"}, condition]
        status = {"phase": "Running", "podIP": "127.0.0.1", "conditions": conditions}
        await self.kube.patch(f"{self.world.pods_path}/{name}/status", {"status": status}, dict)

    async def check(self, part, times=1):
        async def watch_is_current():
            return {p.metadata.resource_version for p in await self.pods.fresh()} == {
                p.metadata.resource_version for p in self.pods.watched()
            }

        for _ in range(times):
            await until(watch_is_current)
            await part.check()

    async def ready(self):
        """Of the pods that exist: True, or why not."""
        pods = await self.pods.fresh()
        return {pod.metadata.name: pod.ready or pod.condition("Ready").get("reason") for pod in pods}

    async def labelled(self, node):
        return keys.UNREACHABLE in (await self.kube.get(node_path(node), dict))["metadata"]["labels"]

    async def cordon(self, node, on=True):
        await self.kube.patch(node_path(node), {"spec": {"unschedulable": on}}, dict)

    async def drainable(self):
        return {pod.metadata.name for pod in await self.pods.fresh() if keys.DRAINABLE in pod.metadata.labels}

    async def leaving(self):
        return [pod.metadata.name for pod in await self.pods.fresh() if pod.leaving]


@pytest.fixture
async def ours(world, spawn, monkeypatch):
    monkeypatch.setattr("tonnage_accounting.failover.probes._CONNECT_SECONDS", 0.6)
    with ExitStack() as exits:
        installation = Installation(world, exits)
        spawn(installation.pods.run())
        yield installation
    with suppress(Absent, Rejected):
        await world.kube.delete(world.pods_path, {"gracePeriodSeconds": 0})


async def test_a_silent_pod_leaves_its_service_until_it_answers_again(ours):
    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods)
    lost, _ = await ours.pod("admission-a", node), await ours.pod("admission-b", node)
    await ours.check(watcher)

    lost.go_silent()
    await ours.check(watcher, 2)
    assert await ours.ready() == {"admission-a": MARK, "admission-b": True}

    lost.come_back()
    await ours.check(watcher)
    assert await ours.ready() == {"admission-a": True, "admission-b": True}


async def test_silence_takes_out_neither_the_last_pod_nor_one_that_never_answered(ours):
    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods)
    both = [await ours.pod(f"admission-{name}", node) for name in "ab"]
    behind_a_firewall, crashed = [await ours.pod(f"refit-{name}", node) for name in "ab"]
    await ours.pod("refit-c", node)
    behind_a_firewall.go_silent()
    await ours.check(watcher)

    crashed.socket.close()
    for endpoint in both:
        endpoint.go_silent()
    await ours.check(watcher, 3)

    assert list((await ours.ready()).values()) == [True] * 5


async def test_two_nodes_that_lose_each_other_do_not_mark_both_pods(ours, monkeypatch):
    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods)
    far, _near = await ours.pod("admission-a", node), await ours.pod("admission-b", node)
    await ours.check(watcher)
    far.go_silent()
    await ours.check(watcher)
    probes = []

    async def while_the_far_side_marks_ours(address, port):
        probes.append(port)
        # This round's second probe of that pod is the last one before it would be marked.
        if port == far.port and probes.count(port) == 2:
            await ours.report("admission-b", {"type": "Ready", "status": "False", "reason": MARK})
        return await answers(address, port)

    monkeypatch.setattr(lost_nodes, "answers", while_the_far_side_marks_ours)
    await ours.check(watcher)

    assert await ours.ready() == {"admission-a": True, "admission-b": MARK}


async def test_a_second_mark_does_not_inherit_the_age_of_one_that_the_kubelet_removed(ours):
    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods, kubelet_seconds=600)
    (await ours.pod("nats-0", node, replaceable=True)).go_silent()
    mark = {"type": "Ready", "status": "False", "reason": MARK}
    await ours.report("nats-0", mark | {"lastTransitionTime": "2026-01-01T00:00:00Z"})
    await ours.check(watcher)
    (contact,) = watcher._contacts.values()
    contact.marked_since -= 600

    await ours.report("nats-0", mark | {"lastTransitionTime": "2026-01-01T00:00:10Z"})
    await ours.check(watcher)

    assert await ours.ready() == {"nats-0": MARK}


@pytest.mark.parametrize(("status", "left"), [(503, {}), (200, {"nats-0": None})], ids=["proxy", "server"])
async def test_behind_a_mesh_nats_is_replaced_once_kubernetes_reports_the_loss(ours, status, left):
    async def health(_request):
        return web.Response(status=status)

    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods)
    endpoint = await ours.pod("nats-0", node, replaceable=True)
    await (runner := web.ServerRunner(web.Server(health))).setup()
    try:
        await web.SockSite(runner, endpoint.socket).start()
        await ours.report("nats-0", {"type": "Ready", "status": "False"})
        await ours.check(watcher)
        assert await ours.ready() == {"nats-0": None}

        unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        await ours.kube.patch(f"{node_path(node)}/status", unknown, dict)
        await ours.check(watcher)
    finally:
        await runner.cleanup()

    assert await ours.ready() == left


async def test_a_lone_nats_server_is_replaced_once_its_mark_stands(ours):
    lost, other = await ours.node(), await ours.node()
    watcher = LostNodes(ours.kube, ours.pods, kubelet_seconds=0)
    server = await ours.pod("nats-0", lost, replaceable=True)
    await ours.check(watcher)

    server.go_silent()
    await ours.check(watcher, 3)
    assert (await ours.ready(), await ours.labelled(lost)) == ({}, True)

    await ours.pod("nats-0", other, replaceable=True)
    await ours.check(watcher)
    assert not await ours.labelled(lost)


async def test_a_nats_server_is_kept_if_its_kubelet_speaks_or_it_has_a_volume(ours):
    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods, kubelet_seconds=0)
    servers = [await ours.pod("nats-0", node, replaceable=True), await ours.pod("nats-1", node)]
    await ours.check(watcher)
    for server in servers:
        server.go_silent()
    await ours.check(watcher, 2)
    assert await ours.ready() == {"nats-0": MARK, "nats-1": True}

    await ours.report("nats-0", {"type": "Ready", "status": "True"})
    await ours.check(watcher, 3)

    assert await ours.ready() == {"nats-0": True, "nats-1": True}


async def test_a_replica_that_starts_after_the_loss_waits_for_kubernetes_to_report_it(ours):
    node, watcher = await ours.node(), LostNodes(ours.kube, ours.pods, kubelet_seconds=0)
    (await ours.pod("nats-0", node, replaceable=True)).go_silent()
    await ours.report("nats-0", {"type": "Ready", "status": "False", "reason": "Starting"})
    await ours.check(watcher, 3)
    assert await ours.ready() == {"nats-0": "Starting"}

    unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await ours.kube.patch(f"{node_path(node)}/status", unknown, dict)
    await ours.check(watcher)

    assert await ours.ready() == {}


async def test_the_drain_of_the_only_node_is_let_through(ours):
    node, drains = await ours.node(), Drains(ours.kube, ours.pods)
    for name, where in (("admission-a", node), ("admission-b", ""), ("accounting-a", node)):
        await ours.pod(name, where)
    await ours.check(drains)
    assert await ours.drainable() == set()

    await ours.cordon(node)
    await ours.check(drains)
    assert await ours.drainable() == {"admission-a", "accounting-a"}

    await ours.cordon(node, False)
    await ours.check(drains)
    assert await ours.drainable() == set()


@pytest.mark.parametrize(("patience", "drainable"), [(3600, set()), (0, {"admission-a"})])
async def test_a_drain_waits_a_while_for_room_on_a_full_node(ours, patience, drainable):
    node, _full = await ours.node(), await ours.node()
    await ours.pod("admission-a", node)
    await ours.pod("admission-b", "")
    await ours.cordon(node)

    await ours.check(Drains(ours.kube, ours.pods, patience))

    assert await ours.drainable() == drainable


async def test_a_drain_waits_when_there_are_more_nodes_than_are_read(ours, monkeypatch):
    monkeypatch.setattr("tonnage_accounting.failover.nodes._MOST", 1)
    tainted, _full, node = sorted([await ours.node() for _ in range(3)])
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    await ours.kube.patch(node_path(tainted), {"spec": {"taints": taints}}, dict)
    await ours.pod("admission-a", node)
    await ours.pod("admission-b", "")
    await ours.cordon(node)

    await ours.check(Drains(ours.kube, ours.pods))

    assert await ours.drainable() == set()


async def test_one_replica_is_moved_once_when_a_second_node_comes_back(ours):
    node, drained, spread = await ours.node(), await ours.node(), Spread(ours.kube, ours.pods)
    await ours.cordon(drained)
    for name in ("admission-a", "admission-b", "nats-0", "nats-1"):
        await ours.pod(name, node)
    await ours.check(spread)
    assert await ours.leaving() == []

    await ours.cordon(drained, False)
    await ours.check(spread)
    assert await ours.leaving() == ["admission-b"]

    # The other node had no room after all.
    await ours.pod("admission-c", node)
    await ours.check(spread)
    await ours.check(Spread(ours.kube, ours.pods), 2)
    assert await ours.leaving() == ["admission-b"]


async def test_no_replica_is_moved_during_a_rollout(ours):
    node, drained, spread = await ours.node(), await ours.node(), Spread(ours.kube, ours.pods)
    await ours.cordon(drained)
    for name in ("admission-a", "admission-b"):
        await ours.pod(name, node)
    await ours.check(spread)

    newer = {"metadata": {"labels": {"pod-template-hash": "newer"}}}
    await ours.kube.patch(f"{ours.world.pods_path}/admission-b", newer, dict)
    await ours.cordon(drained, False)
    await ours.check(spread)

    assert await ours.leaving() == []


async def test_no_replica_is_moved_that_could_only_come_back(ours):
    node, new, spread = await ours.node(), await ours.node(), Spread(ours.kube, ours.pods)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    only_here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    together = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    ties = {
        "admission": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [only_here]}}}},
        "refit": {"affinity": {"podAffinity": {required: [together]}}},
        "topology": {"volumes": [{"name": "slurm", "persistentVolumeClaim": {"claimName": "slurm"}}]},
        "scheduler": {},
    }
    await ours.cordon(new)
    for service, spec in ties.items():
        for name in "ab":
            await ours.pod(f"{service}-{name}", node, **spec)
    await ours.check(spread)

    await ours.cordon(new, False)
    await ours.check(spread)

    assert await ours.leaving() == ["scheduler-b"]
