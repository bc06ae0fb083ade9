"""CPU and host memory, as opposed to a card's resources.

kube-scheduler enforces them. Tonnage follows them to choose nodes well, and to refuse a gang whose members
would not all fit.
"""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model.errors import Invalid
from tonnage.model.objects import PodSpec, Resources
from tonnage.model.quantity import parse_quantity

_MAX_AMOUNT = 2**31
_Amount = Annotated[int, Meta(ge=-(2**53), le=2**53)]


class HostResources(Struct, frozen=True, gc=False, omit_defaults=True):
    """An amount of CPU and host memory. `a | b` is the larger of each."""

    cpu: _Amount = 0  # in thousandths of a core
    memory: _Amount = 0  # in MiB

    def __add__(self, other: "HostResources") -> "HostResources":
        return HostResources(self.cpu + other.cpu, self.memory + other.memory)

    def __sub__(self, other: "HostResources") -> "HostResources":
        return HostResources(self.cpu - other.cpu, self.memory - other.memory)

    def __or__(self, other: "HostResources") -> "HostResources":
        return HostResources(max(self.cpu, other.cpu), max(self.memory, other.memory))


NO_HOST_RESOURCES = HostResources()


def add_to_node_total(totals: dict[str, HostResources], node: str, amount: HostResources) -> None:
    """Add `amount`, which may be negative, to the node's total. A total of zero is removed."""
    if (total := totals.pop(node, NO_HOST_RESOURCES) + amount) != NO_HOST_RESOURCES:
        totals[node] = total


def parse_host_resources(amounts: Mapping[str, str | int]) -> HostResources:
    """Return the `cpu` and `memory` of a Kubernetes resource list. A missing or malformed one counts as 0."""
    return _parse(amounts.get("cpu", 0), amounts.get("memory", 0))


def pod_host_requests(spec: PodSpec) -> HostResources:
    """Return the CPU and memory that kube-scheduler counts for a pod.

    That is the pod-level request if there is one, or else the peak of the containers, plus the overhead.
    """
    running = starting = NO_HOST_RESOURCES
    for container in spec.init_containers:
        request = _container_request(container.resources)
        starting |= running + request
        if container.restart_policy == "Always":
            running += request
    for container in spec.containers or ():
        running += _container_request(container.resources)
    if not (spec.init_containers or spec.resources.requests or spec.overhead):
        return running
    peak, pod_level = running | starting, parse_host_resources(spec.resources.requests)
    return HostResources(pod_level.cpu or peak.cpu, pod_level.memory or peak.memory) + parse_host_resources(
        spec.overhead
    )


def _container_request(resources: Resources) -> HostResources:
    """Return a container's requests. As in Kubernetes, a missing request defaults to the limit."""
    requests = resources.requests
    return parse_host_resources(
        requests if "cpu" in requests and "memory" in requests else resources.limits | requests
    )


@lru_cache(maxsize=4096)
def _parse(cpu: str | int, memory: str | int) -> HostResources:
    return HostResources(_in_units(cpu, Fraction(1, 1000)), _in_units(memory, Fraction(2**20)))


def _in_units(text: str | int, unit: Fraction) -> int:
    try:
        return min(max(ceil(parse_quantity(text) / unit), 0), _MAX_AMOUNT)
    except Invalid:
        return 0
