"""A model of kube-scheduler. It retries a refused pod when something changes, and never just in case."""

import asyncio

from tests.simulation.gang_checker import gang_of
from tests.simulation.kubernetes_rules import allows, on_nodes
from tests.simulation.store import has_ended, is_gated, key_of, node_of, uid_of
from tests.simulation.weather import Pipe

_FILTER_SECONDS = 4


class KubeScheduler:
    def __init__(self, world):
        self._world = world
        self._pods = {}
        self._queue = asyncio.Queue()
        self._parked = {}
        self._assumed = {}  # by UID, the node and the pod of each bind in progress
        self._ruled_out = set()  # the UIDs of pods that its own rules keep off every node
        self._narrowed = set()  # the UIDs of pods that its own rules keep off some nodes
        self._changes = 0
        self._replica = 0
        pipe = Pipe(world.loop, world.weather, "kube-scheduler's watch")
        world.store.listeners.append(lambda w: w.kind in ("pods", "nodes") and pipe.send(self._notice, w))

    async def run(self):
        async with asyncio.TaskGroup() as binds:
            while True:
                uid = await self._queue.get()
                if (leaderless := self._world.weather.leaderless_until - self._world.loop.now) > 0:
                    await asyncio.sleep(leaderless)
                pod = self._pods.get(uid)
                if not pod or uid in self._world.users.held_back:
                    continue
                if node := await self._filter(pod):
                    self._assumed[uid] = node, pod
                    binds.create_task(self._bind_as_assumed(pod, node))
                elif self._world.settings.preemption.enabled and pod["spec"]["priority"] and not gang_of(pod):
                    binds.create_task(self._bind_as_former_leader(pod))

    async def _bind_as_former_leader(self, pod):
        """It may have placed a pod that its successor is refused, and that goes on to preempt."""
        world = self._world
        if world.weather.strikes("a former leader's bind"):
            await asyncio.sleep(world.weather.while_(2))
            await self._post_bind(pod, world.random.choice(pod["metadata"]["labels"]["nodes"].split()))

    def _notice(self, write):
        item = write.new or write.old
        if write.kind == "pods" and is_gated(item):
            return
        if write.kind == "pods" and not item["spec"].get("nodeName"):
            woken = [uid_of(item)]
            self._pods[uid_of(item)] = write.new
            if write.old is None or is_gated(write.old):
                self._queue.put_nowait(uid_of(item))
        else:
            woken = list(self._parked)
            self._pods.pop(uid_of(item), None)
            if write.new is None or (write.kind == "pods" and has_ended(item)):
                self._retry_ruled_out()
        self._changes += 1
        for uid in woken:
            if self._parked.pop(uid, False):
                self._retry(uid)

    async def _filter(self, pod):
        world, uid, changes = self._world, uid_of(pod), self._changes
        if world.weather.strikes("kube-scheduler's failover", (0, 0, 0.02, 0.1)):
            # The other one knows nothing of the binds that are under way.
            self._replica = 1 - self._replica
            self._world.loop.later(world.weather.while_(2), self._queue.put_nowait, uid)
            # A new leader tries every pod. Only a gang depends on that, as one replica must see all of it.
            for member in [each for each in self._parked if (p := self._pods.get(each)) and gang_of(p)]:
                del self._parked[member]
                self._retry(member)
        assumed = [each for other, each in self._assumed.items() if other != uid and self._pods.get(other)]
        placed = on_nodes(world.store) + [each for each in assumed if _is_unbound(world.store, each[1])]
        offered = allowed = [node for node in world.users.nodes_for(pod) if allows(pod, node, placed)]
        if not allowed:
            self._ruled_out.add(uid)
            self._mark(pod, "Unschedulable")
            return None
        self._narrowed.discard(uid)
        self._narrowed.update([uid] * (allowed != world.users.nodes_for(pod)))
        if world.weather.strikes("a node without room for the pod's CPU"):
            offered = world.random.sample(allowed, 1)
        reply = await self._post("/filter", {"Pod": pod, "NodeNames": offered}, _FILTER_SECONDS)
        if reply and reply.get("NodeNames"):
            return world.random.choice(reply["NodeNames"])
        if reply and not reply.get("Error"):
            self._mark(pod, "Unschedulable")
        if not reply or reply.get("Error") or changes != self._changes or offered != allowed:
            self._retry(uid)
        else:
            self._parked[uid] = True
        return None

    def _mark(self, pod, reason):
        if _is_unbound(self._world.store, pod):
            status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}
            self._world.store.patch("pods", key_of(pod), {"status": status}, "kube-scheduler")

    def _retry_ruled_out(self):
        """No change to such a pod itself makes it come back."""
        for uid in sorted(self._ruled_out):
            self._retry(uid)
        self._ruled_out.clear()

    async def _bind_as_assumed(self, pod, node):
        try:
            await self._bind(pod, node)
        finally:
            self._assumed.pop(uid_of(pod), None)
            self._retry_ruled_out()
            if _is_unbound(self._world.store, pod):
                self._retry_narrowed()

    def _retry_narrowed(self):
        """To kube-scheduler, a failed bind frees the pod's node as the pod's end would."""
        self._changes += bool(self._narrowed)
        for uid in sorted(self._narrowed):
            if self._parked.pop(uid, False):
                self._retry(uid)

    async def _bind(self, pod, node):
        if self._holds_back(pod):
            return
        await asyncio.sleep(self._world.weather.lag("a volume that is slow to bind"))
        reply = await self._post_bind(pod, node)
        if (not reply or reply["Error"]) and not self._holds_back(pod):
            self._retry(uid_of(pod))

    async def _post_bind(self, pod, node):
        world, (namespace, name) = self._world, key_of(pod)
        body = {"PodName": name, "PodNamespace": namespace, "PodUID": uid_of(pod), "Node": node}
        patience = world.settings.scheduler.bind_timeout_seconds + 5
        if world.weather.strikes("a caller that hangs up", (0, 0, 0.1)):
            patience = 8 * world.weather.moment()
        return await self._post("/bind", body, patience)

    def _holds_back(self, pod):
        if struck := self._world.weather.strikes("a pod that another plugin holds back", (0, 0, 0.05)):
            self._world.users.held_back.add(uid_of(pod))
        return struck

    async def _post(self, path, body, seconds):
        reply = await self._world.faults.running["scheduler", self._replica].post(path, body, seconds)
        await asyncio.sleep(self._world.weather.moment())
        return reply

    def _retry(self, uid):
        self._world.loop.later(self._world.random.uniform(0.2, 2), self._queue.put_nowait, uid)


def _is_unbound(store, pod):
    return (current := store.current(pod)) is not None and not node_of(current)
