"""The scheduler's watches of all that kube-scheduler's rules read, which keep a `Cluster` up to date."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from msgspec.structs import force_setattr, replace

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer, by_full_name, by_name
from tonnage.model.claims import Claim
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import (
    FullNode,
    FullPod,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from tonnage.model.gang import Membership
from tonnage.model.objects import KubeObject, Resources
from tonnage.scheduling.kubernetes.cluster import Cluster
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.kubernetes.node_state import are_alike
from tonnage.scheduling.kubernetes.requirements import PodRequirements
from tonnage.scheduling.kubernetes.residents import Resident, resident
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.job_deadlines import JobDeadlines
from tonnage_scheduler.object_watch import ObjectWatch

T = TypeVar("T")
_Object = TypeVar("_Object", bound=KubeObject)

_ITEMS_A_STEP = 50
# A pod that was deleted by force stays charged for much longer, and its CPU is not kept for all that time.
_AWAIT_LEDGER_SECONDS = 1.0
# How much later than this watch kube-scheduler may see a change to a node.
_NEWS_SECONDS = 1.0
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class _WatchedPod(FullPod, frozen=True):
    """A pod that, if it is bound, drops its variables as it is decoded, since a list holds all pods."""

    def __post_init__(self) -> None:
        for container in self.spec.all_containers if self.spec.node_name else ():
            force_setattr(container, "env", ())


class ClusterWatch:
    """Follows every unfinished pod, the nodes, the namespaces and the volumes, and tells its listeners.

    A bound pod is a resident of `cluster`, and any other is in `unbound`.
    `ignored` are the resources that kube-scheduler leaves to Tonnage.

    A pod that has ended stays a resident for a moment if `is_charged` says that the ledger has yet to free
    its cards. Otherwise later work could take its CPU from earlier work that needs its cards too.
    """

    def __init__(
        self, kube: Kube, ignored: Collection[str], is_charged: Callable[[str], bool] = lambda uid: False
    ) -> None:
        self.cluster = Cluster()
        self.unbound: dict[str, Resident] = {}  # by UID
        # The resourceVersions up to which every change has been taken. A list counts once all of it has.
        self.pods_version = self.nodes_version = 0
        self._ignored, self._is_charged = ignored, is_charged
        # The residents that have ended, oldest first, each with when it is dropped at the latest.
        self._ended: dict[str, float] = {}
        self._has_ended_pods = asyncio.Event()
        self._news_until: dict[str, float] = {}  # by node
        self._pods = Informer(kube, "/api/v1/pods", _WatchedPod, _UNFINISHED)
        self._nodes = Informer(kube, "/api/v1/nodes", FullNode, key=by_name)
        self._namespaces = Informer(kube, "/api/v1/namespaces", KubeObject, key=by_name, metadata_only=True)
        self._claims = Informer(
            kube, "/api/v1/persistentvolumeclaims", PersistentVolumeClaim, key=by_full_name
        )
        self._volumes = Informer(kube, "/api/v1/persistentvolumes", PersistentVolume, key=by_name)
        self._classes = Informer(kube, "/apis/storage.k8s.io/v1/storageclasses", StorageClass, key=by_name)
        informers = self._pods, self._nodes, self._namespaces, self._claims, self._volumes, self._classes
        self._jobs = JobDeadlines(self._deadline_changed)
        self.objects = ObjectWatch(kube, self._jobs.job_changed)
        self._memberships: dict[str, Membership | None] = {}  # by UID, of unbound pods that are in segments
        self._synced = [informer.synced for informer in informers]
        self._on_pod: list[Callable[[FullPod], object]] = []
        self._on_pod_gone: list[Callable[[str], object]] = []
        self._on_pod_left: list[Callable[[str, str], object]] = []
        self._on_pods_listed: list[Callable[[Set[str]], object]] = []
        self._on_node: list[Callable[[FullNode], object]] = []
        self._on_node_gone: list[Callable[[str], object]] = []
        self._on_change: list[Callable[[], object]] = []
        # While `cluster` is frozen: the changes that it has yet to take. One cycle bounds how many there are.
        self._deferred: list[Callable[[], object]] | None = None
        self._thawed = asyncio.Event()

    @property
    def listed(self) -> bool:
        """Whether every kind of object has been listed."""
        return all(synced.is_set() for synced in self._synced)

    async def wait_until_listed(self) -> None:
        """Return once every kind of object has been listed."""
        for synced in self._synced:
            await synced.wait()

    def is_running(self, uid: str) -> bool:
        """Return whether a pod is on a node, and has not finished."""
        return self.cluster.pod(uid) is not None

    def ends_by(self, pod: FullPod) -> float | None:
        """Return when a pod will be gone at the latest, in Unix seconds, if its Job has a deadline."""
        return self._jobs.ends_by(pod)

    def set_membership(self, pod: FullPod, membership: Membership | None) -> None:
        """Say which gang an unbound pod is in, so that it holds its segments in place once it has a seat."""
        uid, wanted = pod.metadata.uid, membership if membership and membership.segments else None
        if uid in self.unbound and self._memberships.get(uid) != wanted:
            self._memberships[uid] = wanted
            self.unbound[uid] = self._resident(pod)

    def drop_if_ended(self, uid: str) -> None:
        """Drop a resident that has ended, and was only kept until the ledger freed its cards."""
        if self._ended.pop(uid, None) is not None:
            self._change(partial(self._remove_resident, uid))

    def half_freed_nodes(self) -> set[str]:
        """Return the nodes with a pod that has just ended, and whose cards the ledger has yet to free."""
        return {placed[0] for uid in self._ended if (placed := self.cluster.pod(uid)) is not None}

    def with_holders(self, claims: Mapping[str, Claim]) -> ClusterView:
        """Return a what-if of the cluster, with each unbound pod that has a claim on the claim's node."""
        cluster = self.cluster.what_if()
        for uid in sorted(self.unbound.keys() & claims.keys()):
            cluster.put(uid, claims[uid].node, self.unbound[uid])
        return cluster

    def allowing(
        self, uid: str, needs: PodRequirements, nodes: Set[str], claims: Mapping[str, Claim]
    ) -> frozenset[str]:
        """Return the `nodes` where a pod passes Kubernetes' rules, with and without other holders."""
        cluster: ClusterView = self.cluster
        passing = [node for node in cluster.eligible(needs) & nodes if not cluster.objection(needs, node)]
        if passing:
            cluster = self.with_holders(claims)
            cluster.remove(uid)
        return frozenset(node for node in passing if not cluster.objection(needs, node))

    def has_just_changed(self, node: str) -> bool:
        """Return whether a node was added or changed so lately that kube-scheduler may not know yet."""
        return node in self._news_until and loop_time() < self._news_until[node]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep `cluster` as it is until the block ends. Listeners are still called meanwhile."""
        deferred = self._deferred = []
        self._thawed.clear()
        try:
            yield
        finally:
            self._deferred = None
            self._thawed.set()
            for change in deferred:
                self._change(change)

    def on_pod(self, listener: Callable[[FullPod], object]) -> None:
        """Have `listener` called with each version of each unfinished pod. A bound pod has no `env`."""
        self._on_pod.append(listener)

    def on_pod_gone(self, listener: Callable[[str], object]) -> None:
        """Have `listener` called with the UID of each pod that has finished or no longer exists."""
        self._on_pod_gone.append(listener)

    def on_pod_left(self, listener: Callable[[str, str], object]) -> None:
        """Have `listener` called with the UID and the node of each bound pod that `cluster` has just lost."""
        self._on_pod_left.append(listener)

    def on_pods_listed(self, listener: Callable[[Set[str]], object]) -> None:
        """Have `listener` called after each list of pods, with the UIDs that were in it."""
        self._on_pods_listed.append(listener)

    def on_node(self, listener: Callable[[FullNode], object]) -> None:
        """Have `listener` called with each version of each node."""
        self._on_node.append(listener)

    def on_node_gone(self, listener: Callable[[str], object]) -> None:
        """Have `listener` called with the name of each node that no longer exists."""
        self._on_node_gone.append(listener)

    def on_change(self, listener: Callable[[], object]) -> None:
        """Have `listener` called when the cluster's revision has risen, or a Job's deadline is new."""
        self._on_change.append(listener)

    async def run(self) -> None:
        """Watch until cancelled."""
        cluster = self.cluster
        async with asyncio.TaskGroup() as tasks:
            for watch in (
                self._follow_pods(),
                self.objects.run(),
                self._drop_overdue(),
                self._follow_nodes(),
                self._follow(self._namespaces, by_name, cluster.put_namespace, cluster.remove_namespace),
                self._follow(self._claims, by_full_name, cluster.put_volume_claim, self._remove_claim),
                self._follow(self._volumes, by_name, cluster.put_volume, cluster.remove_volume),
                self._follow(self._classes, by_name, cluster.put_storage_class, cluster.remove_storage_class),
            ):
                tasks.create_task(watch)

    async def _follow_pods(self) -> None:
        def changed(take: Callable[[T], object], item: T) -> None:
            self.pods_version = self._pods.version
            take(item)

        async def listed(pods: list[_WatchedPod]) -> None:
            present = {pod.metadata.uid for pod in pods}
            await self._apply_all(self._put_pod, pods)
            known = dict.fromkeys((*self.cluster.uids, *self.unbound))
            await self._apply_all(self._remove_pod, [uid for uid in known if uid not in present])
            self.pods_version = self._pods.version
            _tell(self._on_pods_listed, present)

        await self._pods.run(
            Handlers(
                on_update=lambda pod: changed(self._put_pod, pod),
                on_delete=lambda uid, _: changed(self._remove_pod, uid),
                replace=listed,
            )
        )

    async def _drop_overdue(self) -> None:
        while await self._has_ended_pods.wait():
            while self._ended:
                uid, due_at = next(iter(self._ended.items()))
                await asyncio.sleep(due_at - loop_time())
                self.drop_if_ended(uid)
            self._has_ended_pods.clear()

    async def _follow_nodes(self) -> None:
        def changed(take: Callable[[T], object], item: T) -> None:
            self.nodes_version = self._nodes.version
            take(item)

        async def listed(nodes: list[FullNode]) -> None:
            await self._apply_all(self._put_node, nodes)
            self.nodes_version = self._nodes.version
            for name in sorted(self.cluster.nodes.keys() - map(by_name, nodes)):
                self._remove_node(name)

        await self._nodes.run(
            Handlers(
                on_update=lambda node: changed(self._put_node, node),
                on_delete=lambda name, _: changed(self._remove_node, name),
                replace=listed,
            )
        )

    async def _follow(
        self,
        informer: Informer[_Object],
        key: Callable[[_Object], str],
        put: Callable[[_Object], None],
        remove: Callable[[str], None],
    ) -> None:
        """Follow a kind of object that has no listeners of its own."""
        known: set[str] = set()

        def updated(item: _Object) -> None:
            known.add(key(item))
            self._change(partial(put, item))

        def deleted(name: str) -> None:
            known.discard(name)
            self._change(partial(remove, name))

        async def listed(items: list[_Object]) -> None:
            await self._apply_all(updated, items)
            await self._apply_all(deleted, sorted(known.difference(map(key, items))))

        await informer.run(
            Handlers(
                on_update=updated,
                on_delete=lambda name, _: deleted(name),
                replace=listed,
            )
        )

    def _change(self, change: Callable[[], object]) -> None:
        """Make a change to `cluster`, now or as soon as it is no longer frozen."""
        if self._deferred is not None:
            self._deferred.append(change)
            return
        before = self.cluster.revision
        change()
        if self.cluster.revision != before:
            self._tell_of_change()

    def _tell_of_change(self) -> None:
        for listener in self._on_change:
            listener()

    async def _until_thawed(self) -> None:
        while self._deferred is not None:
            await self._thawed.wait()

    async def _apply_all(self, take: Callable[[T], object], items: Iterable[T]) -> None:
        for number, item in enumerate(items, 1):
            take(item)
            if number % _ITEMS_A_STEP == 0:
                await asyncio.sleep(0)
        await self._until_thawed()

    def _put_pod(self, pod: FullPod) -> None:
        uid = pod.metadata.uid
        if pod.spec.node_name:
            self._drop_unbound(uid)
            placed = self._jobs.track(pod, self._resident(pod))
            self._change(partial(self.cluster.put, uid, pod.spec.node_name, placed))
        else:
            self.unbound[uid] = self._resident(pod)
        _tell(self._on_pod, pod)

    def _remove_pod(self, uid: str) -> None:
        if self.is_running(uid) and self._is_charged(uid):
            self._ended.setdefault(uid, loop_time() + _AWAIT_LEDGER_SECONDS)
            self._has_ended_pods.set()
        else:
            self._change(partial(self._remove_resident, uid))
        self._drop_unbound(uid)
        self._jobs.forget(uid)
        _tell(self._on_pod_gone, uid)

    def _drop_unbound(self, uid: str) -> None:
        self.unbound.pop(uid, None)
        self._memberships.pop(uid, None)

    def _deadline_changed(self, residents: Mapping[str, Resident]) -> None:
        def update() -> None:
            for uid, pod in residents.items():
                if (placed := self.cluster.pod(uid)) is not None:
                    self.cluster.put(uid, placed[0], pod)

        self._change(update)
        # The Job's waiting pods may now backfill.
        self._tell_of_change()

    def _remove_resident(self, uid: str) -> None:
        if (placed := self.cluster.pod(uid)) is not None:
            self.cluster.remove(uid)
            for listener in self._on_pod_left:
                listener(uid, placed[0])

    def _put_node(self, node: FullNode) -> None:
        name = node.metadata.name
        if self.listed and not are_alike(self.cluster.nodes.get(name), node):
            self._news_until[name] = loop_time() + _NEWS_SECONDS
        self._change(partial(self.cluster.put_node, node))
        _tell(self._on_node, node)

    def _remove_node(self, name: str) -> None:
        self._news_until.pop(name, None)
        self._change(partial(self.cluster.remove_node, name))
        _tell(self._on_node_gone, name)

    def _remove_claim(self, full_name: str) -> None:
        self.cluster.remove_volume_claim(*full_name.split("/"))

    def _resident(self, pod: FullPod) -> Resident:
        try:
            return resident(pod, self._ignored, self._memberships.get(pod.metadata.uid))
        except Invalid:
            # A quantity with too many digits for us is also more than any kubelet admits.
            spec = replace(pod.spec, containers=(), init_containers=(), resources=Resources(), overhead={})
            return resident(replace(pod, spec=spec), self._ignored)


def _tell(listeners: Iterable[Callable[[T], object]], news: T) -> None:
    for listener in listeners:
        listener(news)
