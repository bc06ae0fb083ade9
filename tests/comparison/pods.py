"""Reads a pod's manifest: its containers, and what they ask of each vendor."""

import re
from dataclasses import dataclass
from fractions import Fraction

from tests.comparison.model import Json
from tests.comparison.vendors import GPU_POLICY, PERCENT, VENDORS, Vendor

_SCALES: dict[str, int | Fraction] = {"": 1, "m": Fraction(1, 1000), "k": 1000}
_SCALES |= {letter: 1000**power for power, letter in enumerate("MGTP", 2)}
_SCALES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}


@dataclass(frozen=True)
class Ask:
    container: int
    vendor: Vendor
    count: int
    memory: int  # MiB of each card, or 0 for a share of it
    percent: int
    cores: int | None

    @property
    def wired(self) -> bool:
        """Whether its cards are chosen by their indexes, which leaves no ties."""
        return self.vendor.word in ("kunlun", "XPU") or (self.vendor.word == "AWSNeuron" and self.count > 1)


def quantity(text: object) -> Fraction:
    match = re.fullmatch(r"(.*?)([KMGTP]i|[mkMGTP]?)", str(text))
    assert match is not None
    return Fraction(match[1]) * _SCALES[match[2]]


def containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def roles(pod: Json) -> list[str]:
    inits = pod["spec"].get("initContainers", ())
    first = ["sidecar" if one.get("restartPolicy") == "Always" else "init" for one in inits]
    return first + ["app"] * len(pod["spec"]["containers"])


def annotations(pod: Json) -> dict[str, str]:
    return pod["metadata"].get("annotations") or {}


def limits(container: Json) -> dict[str, int]:
    found = (container.get("resources") or {}).get("limits") or {}
    return {name: int(quantity(amount)) for name, amount in found.items()}


def gpu_policy(pod: Json) -> list[str]:
    return [name.strip() for name in annotations(pod).get(GPU_POLICY, "spread").split(",")]


def asks(pod: Json) -> list[Ask]:
    found = []
    for position, container in enumerate(containers(pod)):
        amounts = limits(container)
        for vendor in VENDORS.values():
            if any(name in amounts for name in vendor.resources):
                found.append(_ask(position, vendor, amounts))
    return [ask for ask in found if ask.count > 0]


def _ask(position: int, vendor: Vendor, amounts: dict[str, int]) -> Ask:
    count, cores = amounts.get(vendor.count, 0), amounts.get(vendor.cores)
    memory = amounts.get(vendor.memory, 0) * vendor.unit
    match vendor.backend:
        case "nvidia":
            count = amounts.get(vendor.count, 1)
        case "enflame-drs":
            count = min(1, amounts.get(vendor.count, 1))
            # A number that a card could have in GB means GB.
            memory = memory if memory > 80 else memory * 1024 or 1
        case "neuron" if vendor.count not in amounts:
            count, cores = ((cores or 0) + 1) // 2, min(2, cores or 0)
        case "mthreads" | "iluvatar" if count > 1:
            # Admission has made these amounts totals.
            cores = cores and cores // count
            memory //= count if vendor.backend == "mthreads" else 1
        case "metax-sgpu" if memory >= 1 << 30:
            memory >>= 30
    percent = amounts.get(PERCENT, 0) if vendor.backend == "nvidia" else 0
    return Ask(position, vendor, count, memory, percent or 100, cores)


def with_requests(pod: Json) -> Json:
    """Fills in requests from limits, as the API server does before and after each webhook."""
    for container in containers(pod):
        if found := (container.get("resources") or {}).get("limits"):
            container["resources"]["requests"] = found | (container["resources"].get("requests") or {})
    return pod
