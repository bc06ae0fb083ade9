"""A case from a seed."""

from random import Random

from tests.comparison.cases.hardware import random_node
from tests.comparison.cases.workloads import random_pod
from tests.comparison.model import Case, Node
from tests.comparison.vendors import BACKENDS, VENDORS, Vendor

_OTHERS = [backend for backend in BACKENDS if backend != "nvidia"]
_RUNNING_SHAPES = ("A", "iA", "AA", "IA", "aA", "SA", "IAA", "AaA", "Ia")


def random_case(seed: int) -> Case:
    rng = Random(seed)
    backend = "nvidia" if rng.random() < 0.4 else rng.choice(_OTHERS)
    vendors = [rng.choice(BACKENDS[backend])]
    if vendors[0].word == "Ascend910B4" and rng.random() < 0.4:
        vendors.append(VENDORS["Ascend910B4-1"])
    elif rng.random() < 0.08:
        second = rng.choice([name for name in ("nvidia", "hygon", "cambricon", "biren") if name != backend])
        vendors += BACKENDS[second]
    flavour = rng.choice(("", "", "", "mig", "links")) if backend == "nvidia" else ""
    count = rng.choice((1, 1, 1, 2, 2, 3, 4))
    nodes = tuple(random_node(rng, f"seed-{seed}-{i}", vendors, flavour) for i in range(count))
    pods = tuple(random_pod(rng, vendors, nodes, flavour) for _ in range(rng.randint(2, 5)))
    quota = _quota(rng, vendors[0], nodes[0]) if rng.random() < 0.18 else {}
    return Case(f"seed {seed}", backend, nodes, pods, quota)


def running_case(seed: int, vendor: Vendor, flavour: str, direction: str) -> Case:
    """For a switch-over: pods of every shape, then plain ones to fill the cluster with."""
    rng = Random(f"{seed} {vendor.word} {flavour} {direction}")
    name = "-".join(filter(None, (direction, vendor.word.lower(), flavour)))
    nodes = tuple(random_node(rng, f"{name}-{i}", [vendor], flavour) for i in range(3))
    shapes = rng.sample(_RUNNING_SHAPES, len(_RUNNING_SHAPES))
    pods = tuple(random_pod(rng, [vendor], nodes, shape=shape) for shape in shapes)
    return Case(f"{name}, seed {seed}", vendor.backend, nodes, pods)


def _quota(rng: Random, vendor: Vendor, node: Node) -> dict[str, int]:
    size = node.cards[0].size
    if not vendor.memory or (vendor.word == "Enflame" and rng.random() < 0.5):
        return {vendor.count: rng.choice((1, 2, 4, 6))}
    limits = {vendor.memory: int(size.memory * rng.choice((0.3, 0.6, 1, 2))) // vendor.unit}
    if vendor.cores and rng.random() < 0.4:
        limits[vendor.cores] = 16 if vendor.word == "Mthreads" else rng.choice((50, 100, 200))
    return limits
