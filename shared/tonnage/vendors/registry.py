"""The enabled vendors as one object: how each sizes a pod's request, fits it and charges it to a quota.

The formats in which device plugins register cards and read allocations are `tonnage.deviceplugin`'s business.
"""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from tonnage.model.devices import ANY_CARD, Ask, Card, Demand, Grant, Role
from tonnage.model.errors import Invalid
from tonnage.model.gang import read_gang
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Container, Pod
from tonnage.model.policy import HOST_AWARE_POLICIES, Policy, read_policy
from tonnage.model.queue import queue_traits
from tonnage.model.scopes import traits_of
from tonnage.vendors.base import Vendor
from tonnage.vendors.catalog import enabled_vendors
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.quota_charges import QuotaCharges
from tonnage.vendors.selectors import read_selector

_MAX_SELECTOR_BYTES = 256 << 10


class Vendors:
    """The vendors that a configuration enables. It is indexed by name, and iterated in the names' order."""

    def __init__(self, config: DeviceConfig) -> None:
        in_order = sorted(enabled_vendors(config), key=lambda vendor: vendor.spec.name)
        self._by_name = {vendor.spec.name: vendor for vendor in in_order}
        self._by_resource = {name: vendor.spec.name for vendor in self for name in vendor.spec.resources}
        self.quota_charges = QuotaCharges(self._by_name)

    def __iter__(self) -> Iterator[Vendor]:
        return iter(self._by_name.values())

    def __getitem__(self, name: str) -> Vendor:
        return self._by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def of(self, items: Iterable[Ask | Grant | Card]) -> list[Vendor]:
        """Return the vendors of these asks, grants or cards, each once, in order of first appearance."""
        return list({item.vendor: self._by_name[item.vendor] for item in items}.values())

    @property
    def resource_names(self) -> tuple[str, ...]:
        """Every resource that Tonnage accounts for in kube-scheduler's place."""
        return tuple(self._by_resource)

    def owns(self, resource: str) -> bool:
        """Return whether a resource, such as `nvidia.com/gpumem`, belongs to one of the vendors."""
        return resource in self._by_resource

    def asks(self, pod: Pod, *, running: bool = False) -> tuple[Ask, ...]:
        """Return what each of the pod's containers asks of each vendor.

        A request that is out of range raises `Invalid`. With `running` it is clamped instead, because a pod
        that already exists has to be charged whatever it says.
        """
        inits, annotations = len(pod.spec.init_containers), pod.metadata.annotations
        asks = []
        for position, container in enumerate(pod.spec.all_containers):
            init_role = Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
            role = init_role if position < inits else Role.APP
            for vendor in self._named_by(container):
                if ask := vendor.read_ask(position, role, container, annotations, running=running):
                    asks.append(ask)
        return tuple(asks)

    def asks_ignore_annotations(self, pod: Pod) -> bool:
        """Return whether the pod's asks follow from its spec alone.

        Only a vendor that overrides `read_ask` looks at annotations.
        """
        named = (vendor for container in pod.spec.all_containers for vendor in self._named_by(container))
        return all(type(vendor).read_ask is Vendor.read_ask for vendor in named)

    def demand(self, pod: Pod, default: Policy, *, strict: bool = False) -> Demand | None:
        """Return the pod's asks with its selectors, policy and gang, or None if the pod wants no device.

        An invalid request raises `Invalid`. `strict` also refuses what placement could work around.
        """
        asks, annotations = self.asks(pod), pod.metadata.annotations
        if not asks:
            return None
        for vendor in self.of(asks):
            if (selector := read_selector(annotations, vendor.spec.selector_keys, strict=strict)) is ANY_CARD:
                continue
            # Each ask carries its selector, and all of them must fit in one message.
            if len(asks) * len(msgspec.json.encode(selector)) > _MAX_SELECTOR_BYTES:
                raise Invalid(
                    f"its card selectors, repeated for each container, exceed {_MAX_SELECTOR_BYTES >> 10} KiB"
                )
            name = vendor.spec.name
            asks = tuple(replace(ask, selector=selector) if ask.vendor == name else ask for ask in asks)
        policy, gang = read_policy(annotations, default, strict=strict), read_gang(pod.metadata)
        host = pod_host_requests(pod.spec) if gang or policy.node in HOST_AWARE_POLICIES else None
        return Demand(asks, policy, host, traits_of(pod.spec) + queue_traits(pod.metadata), gang)

    def _named_by(self, container: Container) -> list[Vendor]:
        names = set(map(self._by_resource.get, (*container.resources.limits, *container.resources.requests)))
        return [self._by_name[name] for name in sorted(filter(None, names))]
