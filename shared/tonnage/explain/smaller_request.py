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

Dial = Literal["memory", "cores", "count"]

# Up to here every value is tried, since some vendors take only a few sizes. Beyond, less always fits better.
_FEW = 128


@dataclass(frozen=True)
class Smaller:
    pod: Pod
    resource: str
    value: int
    containers: list[str]
    node: str = ""


@dataclass(frozen=True)
class Shrinker:
    """Edits the pod as its author would, so that every vendor's own rules and rounding apply."""

    snapshot: ClusterSnapshot
    vendor: Vendor
    policy: Policy
    nodes: Sequence[str]
    headroom: QuotaHeadroom

    def largest(self, pod: Pod, dial: Dial) -> Steps[Smaller | None]:
        top = max(self._current(pod, dial).values(), default=0)
        if dial == "count" or top <= _FEW:
            for value in range(top - 1, 0, -1):
                if found := (yield from self._fitting(pod, dial, value)):
                    return found
            return None
        best, low, high = None, 0, top
        while high - low > 1:
            middle = (low + high) // 2
            if found := (yield from self._fitting(pod, dial, middle)):
                best, low = found, middle
            else:
                high = middle
        return best

    def both(self, pod: Pod) -> Steps[list[Smaller]]:
        """Less memory and fewer cores, as a whole card's request needs. Memory gets what there is first."""
        floor = self._capped(pod, "cores", 1)
        if floor and (memory := (yield from self.largest(floor.pod, "memory"))):
            lean = self._capped(pod, "memory", memory.value)
            if lean and (cores := (yield from self.largest(lean.pod, "cores"))):
                return [lean, cores]
        return []

    def _fitting(self, pod: Pod, dial: Dial, value: int) -> Steps[Smaller | None]:
        yield
        if (smaller := self._capped(pod, dial, value)) is None:
            return None
        if (demand := demand_of(self.snapshot, smaller.pod, self.policy)) is None:
            return None
        node = yield from self.snapshot.first_fit(demand, self.nodes, self.headroom)
        return Smaller(smaller.pod, smaller.resource, value, smaller.containers, node) if node else None

    def _capped(self, pod: Pod, dial: Dial, value: int) -> Smaller | None:
        """None if nothing changes, or admission would deny it."""
        over = [position for position, now in self._current(pod, dial).items() if now > value]
        containers, resource = list(pod.spec.all_containers), self._resource(dial)
        try:
            for position in over:
                edited = _with_limits(containers[position], {resource: str(value)})
                defaults = self.vendor.normalize(edited, pod.metadata.annotations)
                containers[position] = _with_limits(edited, defaults.limits)
        except Invalid:
            return None
        inits = len(pod.spec.init_containers)
        spec = replace(
            pod.spec, init_containers=tuple(containers[:inits]), containers=tuple(containers[inits:])
        )
        names = [containers[position].name for position in over]
        return Smaller(replace(pod, spec=spec), resource, value, names) if over else None

    def _resource(self, dial: Dial) -> str:
        spec = self.vendor.spec
        return {"memory": spec.memory_resource, "cores": spec.cores_resource, "count": spec.count_resource}[
            dial
        ]

    def _current(self, pod: Pod, dial: Dial) -> dict[int, int]:
        """By container, in the units in which it is written."""
        if not self._resource(dial):
            return {}
        containers = pod.spec.all_containers
        asks = [
            ask
            for ask in self.snapshot.vendors.asks(pod, running=True)
            if ask.vendor == self.vendor.spec.name
        ]
        return {ask.container: self._written(ask, containers[ask.container], dial) for ask in asks}

    def _written(self, ask: Ask, container: Container, dial: Dial) -> int:
        if dial != "memory":
            default = ask.cores if dial == "cores" else 0
            return read_amount(container, self._resource(dial), 10_000, clamp=True) or default
        inventories = (self.snapshot.nodes[node] for node in self.nodes if node in self.snapshot.nodes)
        cards = (card for inventory in inventories for card in inventory.cards if card.vendor == ask.vendor)
        memory = ask.memory or max((ask.memory_on(card) for card in cards), default=0)
        return math.ceil(memory / self.vendor.to_mebibytes(Fraction(1)))


def demand_of(snapshot: ClusterSnapshot, pod: Pod, policy: Policy) -> Demand | None:
    try:
        return snapshot.vendors.demand(pod, policy)
    except Invalid:
        return None


def _with_limits(container: Container, limits: dict[str, str]) -> Container:
    old = container.resources
    requests = {name: limits.get(name, value) for name, value in old.requests.items()}
    return replace(container, resources=Resources({**old.limits, **limits}, requests))
