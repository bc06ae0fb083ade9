"""CPU and host memory. kube-scheduler enforces them; Tonnage follows them only to choose nodes well."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model.errors import Invalid
from tonnage.model.objects import PodSpec, Resources
from tonnage.model.quantity import parse_quantity

_MOST = 2**31
_Amount = Annotated[int, Meta(ge=-(2**53), le=2**53)]


class HostResources(Struct, frozen=True, gc=False, omit_defaults=True):
    cpu: _Amount = 0  # in thousandths of a core
    memory: _Amount = 0  # in MiB

    def __add__(self, other: "HostResources") -> "HostResources":
        return HostResources(self.cpu + other.cpu, self.memory + other.memory)

    def __sub__(self, other: "HostResources") -> "HostResources":
        return HostResources(self.cpu - other.cpu, self.memory - other.memory)

    def __or__(self, other: "HostResources") -> "HostResources":
        return HostResources(max(self.cpu, other.cpu), max(self.memory, other.memory))


NO_HOST_RESOURCES = HostResources()


def add_to_node_total(totals: dict[str, HostResources], node: str, more: HostResources) -> None:
    if (total := totals.pop(node, NO_HOST_RESOURCES) + more) != NO_HOST_RESOURCES:
        totals[node] = total


def parse_host_resources(amounts: Mapping[str, str | int]) -> HostResources:
    return _parse(amounts.get("cpu", 0), amounts.get("memory", 0))


def pod_host_requests(spec: PodSpec) -> HostResources:
    """As kube-scheduler counts it: the peak of the containers, or the pod's own request, plus overhead."""
    running = starting = NO_HOST_RESOURCES
    for container in spec.init_containers:
        own = _request(container.resources)
        starting |= running + own
        if container.restart_policy == "Always":
            running += own
    for container in spec.containers or ():
        running += _request(container.resources)
    if not (spec.init_containers or spec.resources.requests or spec.overhead):
        return running
    peak, whole = running | starting, parse_host_resources(spec.resources.requests)
    return HostResources(whole.cpu or peak.cpu, whole.memory or peak.memory) + parse_host_resources(
        spec.overhead
    )


def _request(resources: Resources) -> HostResources:
    requests = resources.requests
    return parse_host_resources(
        requests if "cpu" in requests and "memory" in requests else resources.limits | requests
    )


@lru_cache(maxsize=4096)
def _parse(cpu: str | int, memory: str | int) -> HostResources:
    return HostResources(_whole(cpu, Fraction(1, 1000)), _whole(memory, Fraction(2**20)))


def _whole(text: str | int, unit: Fraction) -> int:
    try:
        return min(max(ceil(parse_quantity(text) / unit), 0), _MOST)
    except Invalid:
        return 0
