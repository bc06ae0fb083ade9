"""Pod lifetimes of every kind. A tenant plays kube-scheduler and the kubelet on nodes of its own."""

import asyncio
from collections import deque
from contextlib import suppress
from uuid import uuid4

from tests.support.waiting import until
from tests.support.world import BY_HAND, LOCK, container
from tonnage.kube.client import Rejected
from tonnage_cli.simulation.nodes import SIMULATED_LABEL, simulated_node

_QUOTA = 20_000
_RUNNING = 4


class Tenant:
    def __init__(self, site, outcomes):
        self._site, self._kube, self._outcomes = site, site.kube, outcomes
        self._name = f"t{uuid4().hex[:12]}"
        self._home = f"/api/v1/namespaces/{self._name}"
        self._nodes = [f"{self._name}-{n}" for n in range(2)]
        self._running = deque()

    async def live(self, first, count):
        """Comes, has pods numbered from `first`, and goes."""
        await self._arrive()
        fates = [
            *12 * [self._runs],
            self._changes_before_its_bind,
            self._too_large,
            self._over_quota,
            self._held_and_never_bound,
            self._sent_to_an_unknown_node,
            self._deleted_before_a_refusal,
            self._deleted_before_a_fit,
            self._deleted_before_its_bind,
        ]
        for number in range(first, first + count - 1):
            await fates[number % len(fates)](number)
        await self._loses_its_node(first + count - 1)
        while self._running:
            await self._delete(self._running.pop())
        for path in (f"{self._home}/resourcequotas/gpu", self._home, f"/api/v1/nodes/{self._nodes[0]}"):
            await self._kube.delete(path)

    async def _arrive(self):
        await self._kube.post("/api/v1/namespaces", {"metadata": {"name": self._name}}, dict)
        with suppress(Rejected):  # The controller may be first.
            await self._kube.post(f"{self._home}/serviceaccounts", {"metadata": {"name": "default"}}, dict)
        quota = {"metadata": {"name": "gpu"}, "spec": {"hard": {"limits.nvidia.com/gpumem": str(_QUOTA)}}}
        await self._kube.post(f"{self._home}/resourcequotas", quota, dict)
        for name in self._nodes:
            node = simulated_node(name, cards=2)
            del node["metadata"]["labels"][SIMULATED_LABEL]
            await self._kube.post("/api/v1/nodes", node, dict)

    async def _runs(self, number, *, changed=False):
        node = await self._hold(pod := await self._create(number), self._nodes[number % 2])
        if changed:
            await self._kube.patch(self._path(pod), {"metadata": {"annotations": {"changed": "yes"}}}, dict)
        if await self._bind(pod, node):
            await self._kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": {LOCK: None}}}, dict)
        self._running.append(pod)
        if len(self._running) > _RUNNING:
            old = self._running.popleft()
            if number % 3 == 0:
                await self._kube.patch(f"{self._path(old)}/status", {"status": {"phase": "Succeeded"}}, dict)
            await self._delete(old)

    async def _changes_before_its_bind(self, number):
        await self._runs(number, changed=True)

    async def _too_large(self, number):
        await self._filter(pod := await self._create(number, memory=30_000 + number))
        await self._delete(pod)

    async def _over_quota(self, number):
        await self._filter(pod := await self._create(number, memory=_QUOTA + 1 + number % 4000))
        await self._delete(pod)

    async def _held_and_never_bound(self, number):
        await self._hold(pod := await self._create(number), self._nodes[0])
        await self._delete(pod)

    async def _sent_to_an_unknown_node(self, number):
        await self._hold(pod := await self._create(number), self._nodes[0])
        await self._bind(pod, f"unknown-{number}")
        await self._delete(pod)

    async def _deleted_before_a_refusal(self, number):
        await self._filter(await self._deleted(await self._create(number, memory=30_000 + number)))

    async def _deleted_before_a_fit(self, number):
        await self._filter(await self._deleted(await self._create(number)))

    async def _deleted_before_its_bind(self, number):
        node = await self._hold(pod := await self._create(number), self._nodes[0])
        await self._bind(await self._deleted(pod), node)

    async def _loses_its_node(self, number):
        node = await self._hold(pod := await self._create(number), self._nodes[1])

        async def remove():
            await asyncio.sleep(number % 7 * 0.01)
            await self._kube.delete(f"/api/v1/nodes/{node}")

        await asyncio.gather(self._bind(pod, node), remove())
        await self._delete(pod)

    def _path(self, pod):
        return f"{self._home}/pods/{pod['metadata']['name']}"

    async def _create(self, number, memory=None):
        spec = {"schedulerName": BY_HAND, "containers": [container(mem=memory or 100 + number % 1000)]}
        return await self._kube.post(
            f"{self._home}/pods", {"metadata": {"name": f"p{number}"}, "spec": spec}, dict
        )

    async def _delete(self, pod):
        with suppress(Rejected):  # The controller removes the pods of a node that is gone.
            await self._kube.delete(self._path(pod), {"gracePeriodSeconds": 0})

    async def _deleted(self, pod):
        await self._delete(pod)
        # Usually long enough for the services to have heard, though either order is fair.
        await asyncio.sleep(0.02)
        return pod

    async def _filter(self, pod, nodes=None):
        answer = await self._site.call("filter", {"Pod": pod, "NodeNames": nodes or self._nodes})
        outcome = "filter failed" if answer.get("Error") else "placed" if answer["NodeNames"] else "refused"
        self._outcomes[outcome] += 1
        return answer.get("NodeNames")

    async def _hold(self, pod, node):
        return (await until(lambda: self._filter(pod, [node])))[0]

    async def _bind(self, pod, node):
        meta = pod["metadata"]
        body = {"PodName": meta["name"], "PodNamespace": self._name, "PodUID": meta["uid"], "Node": node}
        error = (await self._site.call("bind", body))["Error"]
        self._outcomes["bind failed" if error else "bound"] += 1
        return not error
