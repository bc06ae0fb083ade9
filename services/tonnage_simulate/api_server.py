"""The API server's part in a simulation: what it fills in, and which pods it denies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, cast

from msgspec.structs import replace

from tonnage.admission.review import review
from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import FullPod, LimitRange, PriorityClass, RuntimeClass
from tonnage.model.objects import KubeObject, Metadata, Pod, ResourceQuota
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes import builtin_quota, creation
from tonnage.scheduling.kubernetes.creation import Denied, Namespace
from tonnage.scheduling.kubernetes.resources import amounts
from tonnage.vendors.registry import Vendors
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File

T = TypeVar("T", bound=KubeObject)


@dataclass(frozen=True)
class Policies:
    """The objects in a dump that decide how a pod is admitted."""

    namespaces: Mapping[str, Namespace] = field(default_factory=dict)
    priority_classes: list[PriorityClass] = field(default_factory=list)
    runtime_classes: Mapping[str, RuntimeClass] = field(default_factory=dict)

    @property
    def quotas(self) -> list[ResourceQuota]:
        """The ResourceQuotas of all namespaces."""
        return [quota for namespace in self.namespaces.values() for quota in namespace.quotas]

    def admitted(self, pod: FullPod, settings: Settings, vendors: Vendors) -> FullPod:
        """Return the pod as admission would store it, or raise `Denied` if any step of admission refuses it.

        Quotas depend on the pods that came before, so `QuotaUse` checks those later.
        """
        name, spec = pod.metadata.namespace, pod.spec
        namespace = self.namespaces.get(name) or Namespace(Metadata(name))
        # A file need not list its pods' priority classes.
        classes = [*self.priority_classes, PriorityClass(Metadata(spec.priority_class_name))]
        if not pod.metadata.creation_timestamp:
            pod = creation.with_defaults(pod, namespace.limit_ranges, classes)
        if namespace.metadata.labels.get(keys.WEBHOOK) != "ignore":
            try:
                pod = cast(FullPod, review(pod, settings, vendors).pod)
            except Invalid as error:
                raise Denied(str(error)) from error
        if runtime := self.runtime_classes.get(pod.spec.runtime_class_name or ""):
            pod = creation.with_runtime_class(pod, runtime)
        creation.check_limits(pod, namespace.limit_ranges)
        return pod


class QuotaUse:
    """The use of the quotas that Kubernetes enforces itself, which count every created pod, placed or not."""

    def __init__(self, policies: Policies) -> None:
        self._namespaces = policies.namespaces
        self._used: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def check(self, pod: Pod) -> None:
        """Raise `Denied` if creating the pod would exceed a quota of its namespace."""
        for quota, used in self._quotas_of(pod):
            builtin_quota.check(pod.spec, quota, used)

    def charge(self, pod: Pod) -> None:
        """Count the pod against the quotas of its namespace."""
        for quota, used in self._quotas_of(pod):
            used.update(builtin_quota.charge(pod.spec, quota))

    def _quotas_of(self, pod: Pod) -> list[tuple[ResourceQuota, Counter[str]]]:
        """Return each quota of the pod's namespace, with what is used of that quota."""
        name = pod.metadata.namespace or "default"
        quotas = self._namespaces[name].quotas if name in self._namespaces else ()
        return [(quota, self._used[name, quota.metadata.name]) for quota in quotas]


def read_policies(file: File) -> Policies:
    """Return the objects in a dump that affect admission. A CSV file has none."""
    if not file.is_dump:
        return Policies()
    listed = {item.metadata.name: item.metadata for item in file.objects("Namespace", KubeObject)}
    ranges = _by_namespace(file.objects("LimitRange", LimitRange))
    quotas = _by_namespace(file.objects("ResourceQuota", ResourceQuota))
    for quota in (quota for in_namespace in quotas.values() for quota in in_namespace):
        try:
            amounts(quota.spec.hard)
        except Invalid as error:
            raise InputError(f"{file.path}, quota {quoted(quota.metadata.name)}: {error}") from error
    namespaces = {
        name: Namespace(listed.get(name, Metadata(name)), ranges.get(name, ()), quotas.get(name, ()))
        for name in (*listed, *ranges, *quotas)
    }
    runtime_classes = {item.metadata.name: item for item in file.objects("RuntimeClass", RuntimeClass)}
    return Policies(namespaces, list(file.objects("PriorityClass", PriorityClass)), runtime_classes)


def _by_namespace(objects: Iterable[T]) -> dict[str, list[T]]:
    grouped: dict[str, list[T]] = {}
    for item in objects:
        name = item.metadata.namespace or "default"
        grouped.setdefault(name, []).append(replace(item, metadata=replace(item.metadata, namespace=name)))
    return grouped
