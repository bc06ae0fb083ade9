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


class Host(Struct, frozen=True, gc=False, omit_defaults=True):
    cpu: _Amount = 0  # in thousandths of a core
    memory: _Amount = 0  # in MiB

    def __add__(self, other: "Host") -> "Host":
        return Host(self.cpu + other.cpu, self.memory + other.memory)

    def __sub__(self, other: "Host") -> "Host":
        return Host(self.cpu - other.cpu, self.memory - other.memory)

    def __or__(self, other: "Host") -> "Host":
        return Host(max(self.cpu, other.cpu), max(self.memory, other.memory))


NOTHING = Host()


def add_to(totals: dict[str, Host], node: str, more: Host) -> None:
    if (total := totals.pop(node, NOTHING) + more) != NOTHING:
        totals[node] = total


def host_of(amounts: Mapping[str, str | int]) -> Host:
    return _parse(amounts.get("cpu", 0), amounts.get("memory", 0))


def requested(spec: PodSpec) -> Host:
    """As kube-scheduler counts it: the peak of the containers, or the pod's own request, plus overhead."""
    running = starting = NOTHING
    for container in spec.init_containers:
        own = _request(container.resources)
        starting |= running + own
        if container.restart_policy == "Always":
            running += own
    for container in spec.containers or ():
        running += _request(container.resources)
    if not (spec.init_containers or spec.resources.requests or spec.overhead):
        return running
    peak, whole = running | starting, host_of(spec.resources.requests)
    return Host(whole.cpu or peak.cpu, whole.memory or peak.memory) + host_of(spec.overhead)


def _request(resources: Resources) -> Host:
    requests = resources.requests
    return host_of(requests if "cpu" in requests and "memory" in requests else resources.limits | requests)


@lru_cache(maxsize=4096)
def _parse(cpu: str | int, memory: str | int) -> Host:
    return Host(_whole(cpu, Fraction(1, 1000)), _whole(memory, Fraction(2**20)))


def _whole(text: str | int, unit: Fraction) -> int:
    try:
        return min(max(ceil(parse_quantity(text) / unit), 0), _MOST)
    except Invalid:
        return 0
