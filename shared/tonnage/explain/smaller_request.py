"""Finds the most that a pod could ask of one resource and still fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from msgspec.structs import replace

from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.model.devices import Ask, Demand
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Pod, Resources
from tonnage.model.policy import Policy
from tonnage.model.quota import QuotaHeadroom
from tonnage.model.steps import Steps
from tonnage.vendors.amounts import read_amount
from tonnage.vendors.base import Vendor

Dimension = Literal["memory", "cores", "count"]

# Up to here every value is tried, since some vendors take only a few sizes. Beyond, less always fits better.
_FEW = 128


@dataclass(frozen=True)
class SmallerRequest:
    """A pod with `resource` lowered to `value` in some containers, and the node that it then fits."""

    pod: Pod
    resource: str
    value: int
    containers: list[str]
    node: str = ""


@dataclass(frozen=True)
class Shrinker:
    """Lowers a pod's request to one vendor until the pod fits one of `nodes`.

    It edits the pod as its author would, so that every vendor's own rules and rounding apply.
    """

    snapshot: ClusterSnapshot
    vendor: Vendor
    policy: Policy
    nodes: Sequence[str]
    headroom: QuotaHeadroom

    def largest(self, pod: Pod, dimension: Dimension) -> Steps[SmallerRequest | None]:
        """Return the pod with the largest lower value in one dimension that fits, or None."""
        current = max(self._current_values(pod, dimension).values(), default=0)
        if dimension == "count" or current <= _FEW:
            for value in range(current - 1, 0, -1):
                if fitting := (yield from self._fitting(pod, dimension, value)):
                    return fitting
            return None
        best, low, high = None, 0, current
        while high - low > 1:
            middle = (low + high) // 2
            if fitting := (yield from self._fitting(pod, dimension, middle)):
                best, low = fitting, middle
            else:
                high = middle
        return best

    def less_memory_and_cores(self, pod: Pod) -> Steps[list[SmallerRequest]]:
        """Return two edits, to memory and to cores, that together make the pod fit; or no edits.

        A request for a whole card needs both. Memory is kept as high as possible first.
        """
        one_core = self._capped(pod, "cores", 1)
        if one_core and (memory := (yield from self.largest(one_core.pod, "memory"))):
            less_memory = self._capped(pod, "memory", memory.value)
            if less_memory and (cores := (yield from self.largest(less_memory.pod, "cores"))):
                return [less_memory, cores]
        return []

    def _fitting(self, pod: Pod, dimension: Dimension, value: int) -> Steps[SmallerRequest | None]:
        yield
        if (smaller := self._capped(pod, dimension, value)) is None:
            return None
        if (demand := demand_of(self.snapshot, smaller.pod, self.policy)) is None:
            return None
        node = yield from self.snapshot.first_fit(demand, self.nodes, self.headroom)
        return (
            SmallerRequest(smaller.pod, smaller.resource, value, smaller.containers, node) if node else None
        )

    def _capped(self, pod: Pod, dimension: Dimension, value: int) -> SmallerRequest | None:
        """Return the pod with no container above `value`; None if it is unchanged or would be denied."""
        too_large = [
            position for position, amount in self._current_values(pod, dimension).items() if amount > value
        ]
        containers, resource = list(pod.spec.all_containers), self._resource(dimension)
        try:
            for position in too_large:
                edited = _with_limits(containers[position], {resource: str(value)})
                defaults = self.vendor.normalize(edited, pod.metadata.annotations)
                containers[position] = _with_limits(edited, defaults.limits)
        except Invalid:
            return None
        inits = len(pod.spec.init_containers)
        spec = replace(
            pod.spec, init_containers=tuple(containers[:inits]), containers=tuple(containers[inits:])
        )
        names = [containers[position].name for position in too_large]
        return SmallerRequest(replace(pod, spec=spec), resource, value, names) if too_large else None

    def _resource(self, dimension: Dimension) -> str:
        spec = self.vendor.spec
        return {"memory": spec.memory_resource, "cores": spec.cores_resource, "count": spec.count_resource}[
            dimension
        ]

    def _current_values(self, pod: Pod, dimension: Dimension) -> dict[int, int]:
        """Return what each container asks for, by its position, in the units in which that is written."""
        if not self._resource(dimension):
            return {}
        containers = pod.spec.all_containers
        asks = [
            ask
            for ask in self.snapshot.vendors.asks(pod, running=True)
            if ask.vendor == self.vendor.spec.name
        ]
        return {ask.container: self._as_written(ask, containers[ask.container], dimension) for ask in asks}

    def _as_written(self, ask: Ask, container: Container, dimension: Dimension) -> int:
        if dimension != "memory":
            default = ask.cores if dimension == "cores" else 0
            return read_amount(container, self._resource(dimension), 10_000, clamp=True) or default
        inventories = (self.snapshot.nodes[node] for node in self.nodes if node in self.snapshot.nodes)
        cards = (card for inventory in inventories for card in inventory.cards if card.vendor == ask.vendor)
        memory = ask.memory or max((ask.memory_on(card) for card in cards), default=0)
        return math.ceil(memory / self.vendor.to_mebibytes(Fraction(1)))


def demand_of(snapshot: ClusterSnapshot, pod: Pod, policy: Policy) -> Demand | None:
    """Return an edited pod's demand, or None if the pod is invalid or asks for no device."""
    try:
        return snapshot.vendors.demand(pod, policy)
    except Invalid:
        return None


def _with_limits(container: Container, limits: dict[str, str]) -> Container:
    old = container.resources
    requests = {name: limits.get(name, value) for name, value in old.requests.items()}
    return replace(container, resources=Resources({**old.limits, **limits}, requests))
