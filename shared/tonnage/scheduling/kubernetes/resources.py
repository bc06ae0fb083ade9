"""How much of each resource a pod takes, added up as Kubernetes does."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import ceil

from tonnage.model.errors import Invalid
from tonnage.model.objects import PodSpec, Resources
from tonnage.model.quantity import parse_quantity

Quantities = Mapping[str, str | int]

# Kubernetes counts in 64 bits too.
_MOST = 2**62


def amounts(quantities: Quantities) -> Counter[str]:
    """Return each quantity as a whole number, as `amount` does."""
    return Counter({name: amount(name, text) for name, text in quantities.items()})


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: str | int) -> int:
    """Return a quantity as a whole number: CPU in thousandths of a core, and all else in its own unit."""
    try:
        value = parse_quantity(quantity)
    except Invalid as error:
        raise Invalid(f"{resource}: {error}") from error
    return min(max(ceil(value * 1000 if resource == "cpu" else value), 0), _MOST)


def requests_of(resources: Resources) -> Quantities:
    """Return a container's requests. A limit with no request beside it is the request too."""
    return resources.limits | resources.requests


def pod_requests(spec: PodSpec) -> Counter[str]:
    """Return what a whole pod requests of each resource, with its overhead."""
    total = _peak(spec, requests_of)
    # The pod's own limit stands in for its request only where no container has one.
    stated = {name: text for name, text in spec.resources.limits.items() if name not in total}
    return Counter({**total, **amounts(stated | spec.resources.requests)}) + amounts(spec.overhead)


def pod_limits(spec: PodSpec) -> Counter[str]:
    """Return a whole pod's limit on each resource that has one, with its overhead."""
    total = Counter({**_peak(spec, lambda resources: resources.limits), **amounts(spec.resources.limits)})
    # Overhead does not give a limit to a pod that has none.
    return total + amounts({name: text for name, text in spec.overhead.items() if total[name]})


def _peak(spec: PodSpec, side: Callable[[Resources], Quantities]) -> Counter[str]:
    """Return the most of each resource that a pod's containers state at any one time.

    Each init container runs beside the sidecars before it; then all sidecars run beside the apps.
    """
    running, starting = Counter[str](), Counter[str]()
    for container in spec.init_containers:
        stated = amounts(side(container.resources))
        for name in stated:
            starting[name] = max(starting[name], running[name] + stated[name])
        if container.restart_policy == "Always":
            running.update(stated)
    for container in spec.containers or ():
        running.update(amounts(side(container.resources)))
    return running | starting
