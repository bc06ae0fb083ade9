"""A model of a node: its kubelet, and a device plugin that has only the lock to tell it whom it serves."""

import asyncio

from tests.simulation.broken import Broken
from tests.simulation.checker import LOCK, NVIDIA, containers
from tests.simulation.gang_checker import gang_of
from tests.simulation.store import key_of, notes_of, uid_of

_TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
# How long after a pod was deleted by force the kubelet may still ask for its devices.
_UNAWARE_SECONDS = 1.5


class Kubelet:
    def __init__(self, world, name):
        self._world, self._name = world, name
        self._arrivals = asyncio.Queue()
        self._deleted_at = {}
        self._terminating = {}
        world.store.listeners.append(self._notice)

    async def run(self):
        async with asyncio.TaskGroup() as pods:
            while True:
                pod = await self._arrivals.get()
                pods.create_task(self._live(pod, await self._admit(pod)))

    def _notice(self, write):
        pod = write.new or write.old
        if write.kind != "pods" or pod["spec"].get("nodeName") != self._name:
            return
        if write.new is None:
            self._deleted_at[uid_of(pod)] = self._world.loop.now
        elif not write.old["spec"].get("nodeName"):
            self._terminating[uid_of(pod)] = asyncio.Event()
            self._arrivals.put_nowait(pod)
        elif "deletionTimestamp" in pod["metadata"]:
            self._terminating[uid_of(pod)].set()

    async def _admit(self, pod):
        weather = self._world.weather
        await asyncio.sleep(weather.lag("a slow kubelet"))
        if weather.strikes("a kubelet that rejects the pod", (0, 0, 0.1)):
            return False
        for index, container in enumerate(containers(pod)):
            if NVIDIA.count in container["resources"]["limits"]:
                if weather.strikes("refit", (0, 0.5, 1)):
                    await self._refit(pod, index)
                await asyncio.sleep(weather.moment())
                if not await self._allocate(pod, index):
                    return False
        return True

    async def _refit(self, pod, index):
        world, (namespace, name) = self._world, key_of(pod)
        cards = [card["id"] for card in world.users.cards[self._name, NVIDIA]]
        own = notes_of(pod)[NVIDIA.allocated].split(";")[index].partition(",")[0]
        body = {
            "podUID": uid_of(pod),
            "podNamespace": namespace,
            "podName": name,
            "nodeName": self._name,
            "containerIndex": index,
            "deviceType": NVIDIA.word,
        }

        async def ask():
            barred = world.random.choice((own, own, world.random.choice(cards)))
            allowed = [card for card in cards if card != barred]
            await world.faults.running["refit", 0].post("/refit", body | {"allowedDeviceUUIDs": allowed}, 2)

        for _ in range(world.random.choice((1, 1, 2))):
            await ask()
        if world.weather.strikes("a stale refit"):
            world.loop.later(world.weather.while_(1), lambda: world.loop.spawn(ask()))
        await asyncio.sleep(world.weather.lag("a slow Allocate"))

    async def _allocate(self, pod, index):
        world, current = self._world, self._world.store.current(pod)
        if not self._exists():
            return False
        holder = tuple(self._lock().split(",")[1:])
        if current is None:
            recent = world.loop.now < self._deleted_at[uid_of(pod)] + _UNAWARE_SECONDS
            if recent and holder not in ((), key_of(pod)):
                raise Broken("lock", f"the deleted pod {uid_of(pod)} would take the slice of {holder}")
            return False
        if holder != key_of(pod):
            raise Broken(
                "lock", f"pod {uid_of(pod)} is allocated, and the lock on {self._name} names {holder}"
            )
        segments = notes_of(current)[_TO_ALLOCATE].split(";")
        world.checker.handed(pod, index, segments[index])
        segments[index] = ""
        self._patch(pod, {"metadata": {"annotations": {_TO_ALLOCATE: ";".join(segments)}}})
        if not any(segments):
            await asyncio.sleep(world.weather.moment())
            self._patch(pod, {"metadata": {"annotations": {"hami.io/bind-phase": "success"}}})
            await asyncio.sleep(world.weather.moment())
            dies = world.weather.strikes("a plugin that dies before it unlocks")
            if not dies and self._lock().endswith(",".join(holder)) and world.store.current(pod):
                world.store.patch(
                    "nodes", ("", self._name), {"metadata": {"annotations": {LOCK: None}}}, "plugin"
                )
        return True

    async def _live(self, pod, admitted):
        world, random = self._world, self._world.random
        self._patch(
            pod,
            {"status": {"phase": "Pending" if admitted else "Failed", "startTime": world.store.timestamp()}},
        )
        if admitted:
            await asyncio.sleep(world.weather.while_(2))
            inits = pod["spec"]["initContainers"]
            done = [{"name": each["name"], "state": {"terminated": {"exitCode": 0}}} for each in inits]
            self._patch(pod, {"status": {"phase": "Running", "initContainerStatuses": done}})
            if world.weather.stormy and random.random() < (0.3 if gang_of(pod) else 0.7):
                await asyncio.sleep(world.weather.while_(5))
                self._patch(pod, {"status": {"phase": "Succeeded"}})
        await self._terminating[uid_of(pod)].wait()
        await asyncio.sleep(world.weather.while_(4))
        self._patch(pod, {"status": {"phase": "Failed"}})
        if world.store.current(pod) and self._exists():
            world.store.delete("pods", key_of(pod), "kubelet")

    def _exists(self):
        return self._name in self._world.users.nodes

    def _lock(self):
        node = self._world.store.objects["nodes"].get(("", self._name))
        return notes_of(node).get(LOCK, "") if node else ""

    def _patch(self, pod, patch):
        if self._world.store.current(pod) and self._exists():
            self._world.store.patch("pods", key_of(pod), patch, "kubelet")
