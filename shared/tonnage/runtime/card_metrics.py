"""The gauges of HAMi's scheduler, under its names, so that its dashboard works.

There are several for each card and each slice. OpenTelemetry would build them all in one go, while no pod
could be placed, so they are written as text, a little at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import islice

from tonnage.accounts.accounts import Accounts
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD, Card, Grant, Load, Role

_MIB = 1 << 20
_LINES_AT_ONCE = 250
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_Sample = tuple[str, float]
_OF_CARDS: dict[str, tuple[str, Callable[[Card, Load], float]]] = {
    "hami_gpu_memory_limit_bytes": ("Memory of the card", lambda card, _: card.memory * _MIB),
    "hami_gpu_core_limit_ratio": ("Cores of the card", lambda card, _: card.cores),
    "hami_gpu_memory_allocated_bytes": ("Memory that pods hold", lambda _, load: load.memory * _MIB),
    "hami_gpu_core_allocated_ratio": ("Cores that pods hold", lambda _, load: load.cores),
    "hami_gpu_shared_count": ("Slots that pods hold", lambda _, load: load.slots),
    "hami_node_gpu_overview": ("Memory that pods hold, in bytes", lambda _, load: load.memory * _MIB),
    "hami_node_gpu_memory_allocated_ratio": (
        "Share of the memory that pods hold, from 0 to 1",
        lambda card, load: load.memory / card.memory if card.memory else 0,
    ),
}
_OF_SLICES: dict[str, tuple[str, Callable[[Load], float]]] = {
    "hami_vgpu_memory_allocated_bytes": ("Memory granted to the container", lambda load: load.memory * _MIB),
    "hami_vgpu_core_allocated_ratio": ("Cores granted to the container", lambda load: load.cores),
}


def card_metrics_of(current_accounts: Callable[[], Accounts | None]) -> Callable[[bool], Iterable[str]]:
    """Return the function that `http.listen` calls at each scrape.

    `current_accounts` returns None while this process has no current copy of the ledger.
    """

    def series(tenants: bool) -> Iterable[str]:
        accounts = current_accounts()
        return () if accounts is None else card_metrics(accounts, tenants=tenants)

    return series


def card_metrics(accounts: Accounts, *, tenants: bool = True) -> Iterator[str]:
    """Yield the gauges for cards, slices and quotas, as pieces of Prometheus's text format.

    The accounts are copied first, so all series show one instant however long the caller takes. Without
    `tenants`, no series names a pod, a namespace or a quota.
    """
    nodes, loads, claims = dict(accounts.nodes), dict(accounts.loads), list(accounts.claims.values())
    limits, used = dict(accounts.limits), dict(accounts.used)
    for name, (description, value) in _OF_CARDS.items():
        cards = (
            (_card_labels(name, node, card), value(card, loads.get(node, {}).get(card.id, NO_LOAD)))
            for node, inventory in nodes.items()
            for card in inventory.cards
        )
        yield from gauge_family(name, description, cards)
    yield from gauge_family(
        "hami_build_info", "Tonnage's version", [(label_text(version=version("tonnage")), 1)]
    )
    if not tenants:
        return
    for name, (description, amount) in _OF_SLICES.items():
        slices = ((labels, amount(load)) for claim in claims for labels, load in _slices(claim).items())
        yield from gauge_family(name, description, slices)
    quotas = [
        (
            namespace,
            resource,
            limits.get(namespace, {}).get(resource),
            used.get(namespace, {}).get(resource, 0),
        )
        for namespace in limits | used
        for resource in {*limits.get(namespace, ()), *used.get(namespace, ())}
    ]
    yield from gauge_family(
        "hami_resource_quota_used",
        "What the namespace holds, with memory in MiB",
        (
            (label_text(namespace=namespace, quota_name=resource, limit=limit.amount if limit else 0), held)
            for namespace, resource, limit, held in quotas
        ),
    )
    yield from gauge_family(
        "hami_resource_quota_limit",
        "The namespace's lowest limit, with memory in MiB",
        (
            (label_text(namespace=namespace, quota_name=resource), limit.amount)
            for namespace, resource, limit, _ in quotas
            if limit
        ),
    )


def _card_labels(metric: str, node: str, card: Card) -> str:
    more = {
        "hami_gpu_memory_allocated_bytes": {"device_cores": card.cores},
        "hami_node_gpu_overview": {"device_cores": card.cores, "device_memory_limit": card.memory},
    }.get(metric, {})
    return label_text(node=node, device_uuid=card.id, device_index=card.index, device_type=card.type, **more)


def _slices(claim: Claim) -> dict[str, Load]:
    """Return a claim's load by metric labels. A container's several instances of one card are added up."""
    loads: dict[str, Load] = {}
    for grant in filter(lambda grant: _still_held(grant, claim), claim.grants):
        about = {"container_index": grant.container, "device_uuid": grant.card}
        labels = label_text(namespace=claim.namespace, node=claim.node, pod=claim.name, **about)
        loads[labels] = loads.get(labels, NO_LOAD) + grant.load
    return loads


def _still_held(grant: Grant, claim: Claim) -> bool:
    return not (claim.shrunk and grant.role is Role.INIT)


def label_text(**labels: object) -> str:
    """Return labels as they stand between a series' braces."""
    return ",".join(f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in labels.items())


def gauge_heading(name: str, description: str) -> str:
    """Return the lines that come before a gauge's series."""
    return f"# HELP {name} {description}\n# TYPE {name} gauge\n"


def gauge_family(name: str, description: str, samples: Iterable[_Sample]) -> Iterator[str]:
    """Yield one of HAMi's gauges, with the label that HAMi adds to all of them."""
    yield gauge_heading(name, description)
    lines = (f'{name}{{{labels},zone="vGPU"}} {value}\n' for labels, value in samples)
    while text := "".join(islice(lines, _LINES_AT_ONCE)):
        yield text
