"""Works out what the API server would store for a new pod, without creating one.

A dry run would be exact, but needs the right to create pods in every namespace, which is the right to do
anything. So this reads the objects that admission reads, and applies the same rules.
"""

import asyncio
from typing import TypeVar, cast

from tonnage.admission.review import review
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Absent, Kube, KubeError, segment
from tonnage.kube.listing import list_all
from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.errors import quoted
from tonnage.model.full_objects import FullPod, LimitRange, PriorityClass, RuntimeClass
from tonnage.model.objects import KubeObject, Metadata, ResourceQuota
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes import builtin_quota, creation
from tonnage.scheduling.kubernetes.creation import Denied, Namespace
from tonnage.vendors.registry import Vendors

T = TypeVar("T")

# Far below the client's own rate, so that questions leave binds their share.
_QPS = 100
_KEPT_NAMESPACES = 16


class CreationPreview:
    """Applies the API server's admission rules, and Tonnage's webhook, to a pod that is not being created."""

    def __init__(self, kube: Kube, settings: Settings, vendors: Vendors) -> None:
        self._kube = kube.slowed(_QPS, _QPS)
        self._settings, self._vendors = settings, vendors
        # By name: when its reading began, and what was read.
        self._read: BoundedDict[str, tuple[float, Namespace]] = BoundedDict(_KEPT_NAMESPACES)
        self._classes: list[PriorityClass] = []  # read along with each namespace

    async def namespace(self, name: str, since: float) -> Namespace:
        """Return a namespace with its limit ranges and quotas, as read at some time after `since`.

        So questions that wait together share one reading.
        """
        if name not in self._read or self._read[name][0] <= since:
            began = asyncio.get_running_loop().time()
            self._classes = await self._list("/apis/scheduling.k8s.io/v1/priorityclasses", PriorityClass)
            self._read[name] = began, await self._namespace(name)
        return self._read[name][1]

    async def created(self, pod: FullPod, namespace: Namespace) -> FullPod:
        """Return the pod as the API server would store it.

        Raises `Invalid` if Tonnage's webhook would deny the pod, and `Denied` if Kubernetes would.
        """
        if namespace.metadata.deletion_timestamp:
            raise Denied(f"namespace {namespace.metadata.name} is being deleted")
        pod = creation.with_defaults(pod, namespace.limit_ranges, self._classes)
        if namespace.metadata.labels.get(keys.WEBHOOK) != "ignore":
            pod = cast(FullPod, review(pod, self._settings, self._vendors).pod)
        if name := pod.spec.runtime_class_name:
            runtime = await self._get("/apis/node.k8s.io/v1/runtimeclasses", name, RuntimeClass)
            pod = creation.with_runtime_class(pod, runtime)
        creation.check_limits(pod, namespace.limit_ranges)
        for quota in namespace.quotas:
            builtin_quota.check(pod.spec, quota, builtin_quota.reported_use(quota))
        return pod

    async def _namespace(self, name: str) -> Namespace:
        """Read a namespace. One that does not exist yet is taken as empty, and has no UID."""
        try:
            namespace = await self._get("/api/v1/namespaces", name, KubeObject)
        except Denied:
            return Namespace(Metadata(name))
        path = f"/api/v1/namespaces/{segment(name)}"
        return Namespace(
            namespace.metadata,
            await self._list(f"{path}/limitranges", LimitRange),
            await self._list(f"{path}/resourcequotas", ResourceQuota),
        )

    async def _get(self, collection: str, name: str, kind: type[T]) -> T:
        try:
            return await self._kube.get(f"{collection}/{segment(name)}", kind)
        except Absent:
            raise Denied(f"{collection.rpartition('/')[2]} {quoted(name)} not found") from None
        except KubeError as error:
            raise Unavailable(f"cannot read {collection}: {error}") from error

    async def _list(self, path: str, kind: type[T]) -> list[T]:
        try:
            return (await list_all(self._kube, path, kind)).items
        except KubeError as error:
            raise Unavailable(f"cannot read {path}: {error}") from error
