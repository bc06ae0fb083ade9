"""More pods than fit, which come and go; and a steady trickle of probes that always fit."""

import asyncio
import itertools
import random
import time
from contextlib import suppress

from tests.chaos import sharing, training
from tests.chaos.cluster import NODES
from tests.chaos.kubelets import MOVE_TO, run_kubelets
from tests.support.world import container, waiting_reason
from tonnage.kube.client import KubeError
from tonnage_cli.cluster import create, wait_for_namespace
from tonnage_cli.simulation.nodes import simulated_node

QUOTA = {"limits.nvidia.com/gpumem": "12000", "limits.nvidia.com/gpucores": "120"}
# Names are used again as soon as they are free, as a StatefulSet's are.
NAMES = [f"{namespace}/p{index}" for namespace in ("capped", "open") for index in range(14)]
# Memory and cores. Pods start in their turns, so only coarse ones often fill a quota exactly.
_AMOUNTS = {"capped": ([2000, 4000], [20, 40]), "open": ([1000, 2000, 3000, 4000], [10, 20, 30, 50])}
CHURN_SECONDS = 0.4
PROBE_SECONDS = 0.25
_IN_LINE = 2
_PENDING = 50


class Workload:
    def __init__(self, cluster, seed):
        # By a probe's UID: when it was asked for.
        self.probes = {}
        self._cluster, self._kube, self._pods = cluster, cluster.kube, cluster.history.current["Pod"]
        self._random = random.Random(seed)

    async def start(self):
        for name in NODES:
            pool = name.partition("-")[0]
            model = f"NVIDIA {sharing.MODEL if pool == sharing.POOL else 'A30'}"
            node = simulated_node(name, cards=2, memory=8000, slots=30 if pool == "probe" else 4, model=model)
            node["metadata"]["labels"]["pool"] = pool
            await create(self._kube, node)
        for value in training.PRIORITIES:
            body = {"metadata": {"name": f"p{value}"}, "value": value}
            await self._kube.post("/apis/scheduling.k8s.io/v1/priorityclasses", body, dict)
        for name in ("capped", "open", "probes", training.NAMESPACE, sharing.BORROWER, sharing.OWNER):
            await self._kube.post("/api/v1/namespaces", {"metadata": {"name": name}}, dict)
            await wait_for_namespace(self._kube, name)
        quota = {"metadata": {"name": "gpu"}, "spec": {"hard": QUOTA}}
        await self._kube.post("/api/v1/namespaces/capped/resourcequotas", quota, dict)
        self._cluster.spawn(run_kubelets(self._cluster))

    async def churn(self):
        """Replaces whatever has gone, all at once, and deletes one pod."""
        while True:
            await asyncio.gather(*(self._add_contender(key) for key in NAMES if key not in self._pods))
            phases = {key: self._pods[key]["status"]["phase"] for key in NAMES if key in self._pods}
            # Some go while they wait, are being bound or are being allocated.
            victims = [key for key in phases if phases[key] != "Pending" or self._random.random() < 0.3]
            if victims:
                key = self._random.choice(victims)
                await self.delete(key, force=phases[key] == "Running" and self._random.random() < 0.5)
            await asyncio.sleep(CHURN_SECONDS)

    async def probe(self):
        """A node binds one pod at a time, so a slow machine gets fewer probes and not a growing queue."""
        for number in itertools.count():
            await asyncio.sleep(PROBE_SECONDS)
            mine = {key: pod for key, pod in self._pods.items() if key.startswith("probes/")}
            pending = [pod for pod in mine.values() if pod["status"]["phase"] == "Pending"]
            # One that was refused sits out kube-scheduler's backoff, which a new one does not. But a new one
            # would only join those that wait for their turns.
            in_line = [why for why in map(waiting_reason, pending) if not why or "Queued" in why]
            done = [key for key, pod in mine.items() if pod["status"]["phase"] != "Pending"]
            steps = [self.delete(key, force=False) for key in done]
            if len(in_line) < _IN_LINE and len(pending) < _PENDING:
                steps.append(self._add_probe(number))
            await asyncio.gather(*steps)

    def probes_waiting(self, before):
        """Those that were asked for before that time, and are not bound."""
        return [
            uid
            for uid, at in self.probes.items()
            if at < before and uid not in self._cluster.history.bound_at
        ]

    def binds_of_probes(self, since):
        """When each probe that was asked for after that time was bound, in order."""
        bound_at = self._cluster.history.bound_at
        return sorted(bound_at[uid] for uid, at in self.probes.items() if at > since and uid in bound_at)

    async def post(self, namespace, pod):
        """None if that fails, as it may during a fault."""
        with suppress(KubeError):
            return await self._kube.post(f"/api/v1/namespaces/{namespace}/pods", pod, dict)

    async def _add_probe(self, number):
        began = time.monotonic()
        if pod := await self.add(f"probes/p{number}", "probe", [container(mem=1 + number % 100, cores=1)]):
            self.probes[pod["metadata"]["uid"]] = began

    async def _add_contender(self, key):
        choice = self._random.choice
        counts = choice([[1]] * 6 + [[2], [1, 1]])
        memory, cores = _AMOUNTS[key.partition("/")[0]]
        containers = [
            container(f"c{n}", gpu=count, mem=choice(memory), cores=choice(cores))
            for n, count in enumerate(counts)
        ]
        move = {MOVE_TO: choice("01")} if counts[0] == 1 and self._random.random() < 0.5 else {}
        await self.add(key, "gpu", containers, {"annotations": move})

    async def add(self, key, pool, containers, metadata=(), spec=()):
        namespace, name = key.split("/")
        spec = {"containers": containers, "nodeSelector": {"pool": pool}, **dict(spec)}
        # A pod that is deleted by force keeps its cards this long, and the default would leave few in play.
        spec["terminationGracePeriodSeconds"] = 2
        pod = {"metadata": {"name": name, **dict(metadata)}, "spec": spec}
        return await self.post(namespace, pod)

    async def delete(self, key, force):
        namespace, name = key.split("/")
        if pod := self._pods.get(key):
            options = {
                "gracePeriodSeconds": 0 if force else 30,
                "preconditions": {"uid": pod["metadata"]["uid"]},
            }
            with suppress(KubeError):
                await self._kube.delete(f"/api/v1/namespaces/{namespace}/pods/{name}", options)
