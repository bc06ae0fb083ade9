"""Whole nodes and every pod, as kube-scheduler sees them, for as long as someone is asking about them.

Scheduling itself watches only the nodes' metadata and the pods that have no node. The rest is many times
larger, so these watches start with the first question and end a while after the last.
"""

import asyncio
from collections.abc import Collection, Mapping

from msgspec.structs import force_setattr, replace

from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer, by_name
from tonnage.model.claims import Claim
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.scheduling.kubernetes.node_rules import Footprint
from tonnage.scheduling.kubernetes.residents import Resident, Residents, resident

_IDLE_SECONDS = 300
_LIST_SECONDS = 15
_PODS_A_STEP = 100
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class _WatchedPod(FullPod, frozen=True):
    """A pod that drops its annotations and variables as it is decoded, since a list holds all pods."""

    def __post_init__(self) -> None:
        apps = tuple(replace(container, env=()) for container in self.spec.containers or ())
        inits = tuple(replace(container, env=()) for container in self.spec.init_containers)
        force_setattr(self, "metadata", replace(self.metadata, annotations={}))
        force_setattr(self, "spec", replace(self.spec, containers=apps, init_containers=inits))


class ClusterWatch:
    """The cluster's nodes, the pods on each node, and the pods that have no node.

    `ignored` are the resources that kube-scheduler leaves to Tonnage.
    """

    def __init__(self, kube: Kube, ignored: Collection[str]) -> None:
        self.nodes: dict[str, FullNode] = {}
        self.residents = Residents()
        self.unbound: dict[str, Resident] = {}  # by UID
        self._kube, self._ignored = kube, ignored
        self._asked, self._nodes_listed, self._pods_listed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def listed(self) -> None:
        """Start the watches if they are not running, and wait until they have read everything."""
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                self._asked.set()
                await self._nodes_listed.wait()
                await self._pods_listed.wait()
        except TimeoutError:
            raise Unavailable("the scheduler is still reading the cluster's nodes and pods") from None

    def assume(self, claims: Mapping[str, Claim], besides: str) -> None:
        """Count each unbound pod on the node where it holds cards, as kube-scheduler does during a bind."""
        for uid, pod in self.unbound.items():
            if uid in claims and uid != besides:
                self.residents.put(uid, claims[uid].node, pod)
            else:
                self.residents.remove(uid)

    async def run(self) -> None:
        """Start and stop the watches as questions come and cease, until cancelled."""
        while True:
            await self._asked.wait()
            async with asyncio.TaskGroup() as tasks:
                watches = tasks.create_task(self._follow_nodes()), tasks.create_task(self._follow_pods())
                while self._asked.is_set():
                    self._asked.clear()
                    await asyncio.sleep(_IDLE_SECONDS)
                for watch in watches:
                    watch.cancel()
                self._nodes_listed.clear()
                self._pods_listed.clear()
                self.nodes, self.residents, self.unbound = {}, Residents(), {}

    async def _follow_nodes(self) -> None:
        informer = Informer(self._kube, "/api/v1/nodes", FullNode, key=by_name)
        self.nodes = informer.items
        await informer.run(Handlers(after_list=lambda _: self._nodes_listed.set()))

    async def _follow_pods(self) -> None:
        handlers: Handlers[_WatchedPod] = Handlers(
            on_update=lambda pod: self._put(pod, self.residents, self.unbound),
            on_delete=lambda uid, _: self._remove(uid),
            replace=self._replace_pods,
        )
        await Informer(self._kube, "/api/v1/pods", _WatchedPod, _UNFINISHED).run(handlers)

    def _remove(self, uid: str) -> None:
        self.residents.remove(uid)
        self.unbound.pop(uid, None)

    async def _replace_pods(self, pods: list[_WatchedPod]) -> None:
        residents, unbound = Residents(), dict[str, Resident]()
        while pods:
            self._put(pods.pop(), residents, unbound)
            if len(pods) % _PODS_A_STEP == 0:
                await asyncio.sleep(0)
        self.residents, self.unbound = residents, unbound
        self._pods_listed.set()

    def _put(self, pod: FullPod, residents: Residents, unbound: dict[str, Resident]) -> None:
        meta = pod.metadata
        try:
            entry = resident(pod, self._ignored)
        except Invalid:
            # A quantity with too many digits for us is also more than any kubelet admits.
            entry = Resident(meta.namespace, meta.labels, Footprint({"pods": 1}))
        if pod.spec.node_name:
            unbound.pop(meta.uid, None)
            residents.put(meta.uid, pod.spec.node_name, entry)
        else:
            unbound[meta.uid] = entry
