"""Adds up a pod's grants into its load on each card, given which of its containers run at the same time.

Admission, placement and the ledger all count with these functions, so they cannot disagree.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.devices import NO_LOAD, Grant, Load, Role

Loads = Mapping[str, Load]  # by card id


def peak_loads(grants: Iterable[Grant], *, init_done: bool = False) -> dict[str, Load]:
    """Return the most that a pod ever uses of each card, given its grants in container order.

    An init container runs beside the sidecars declared before it; then all sidecars run beside the apps.
    With `init_done`, init containers no longer count, except that a slice of numbered units stays with the
    pod until the pod ends, though a later container may reuse it.
    """
    running: dict[str, Load] = {}  # by card: the sidecars and apps so far
    during_init: dict[tuple[int, str], Load] = {}  # by init container and card
    highest: dict[str, Load] = {}
    init_grants_with_units: list[Grant] = []
    for grant in grants:
        card = grant.card
        if grant.role is not Role.INIT:
            load = running[card] = running.get(card, NO_LOAD) + grant.load
        else:
            if grant.units:
                init_grants_with_units.append(grant)
            if init_done:
                continue
            key = grant.container, card
            load = during_init[key] = during_init.get(key, running.get(card, NO_LOAD)) + grant.load
        highest[card] = load | highest[card] if card in highest else load
    for grant in init_grants_with_units:
        load = running.get(grant.card, NO_LOAD)
        load = load + grant.load if set(load.units).isdisjoint(grant.units) else load | grant.load
        running[grant.card], highest[grant.card] = load, load | highest.get(grant.card, NO_LOAD)
    return highest


def held_loads(grants: Sequence[Grant], *, init_done: bool) -> dict[str, Load]:
    """Return what a pod holds of each card: its peak from now on, and the slots that its kubelet keeps."""
    loads = peak_loads(grants, init_done=init_done)
    if init_done:
        for vendor in {grant.vendor for grant in grants if grant.role is Role.INIT}:
            _keep_idle_slots(loads, [grant for grant in grants if grant.vendor == vendor])
    return loads


def _keep_idle_slots(loads: dict[str, Load], grants: Sequence[Grant]) -> None:
    """Add to `loads` the slots of finished init containers, given the pod's grants of one vendor.

    A kubelet takes back none of a pod's devices until the pod ends. If those slots were granted again, the
    kubelet would fail the new pod. So they stay on the init container's cards, as idle slots.
    """
    lifetime_peaks = peak_loads(grants)
    missing = kubelet_device_count(grants) - sum(loads.get(card, NO_LOAD).slots for card in lifetime_peaks)
    for card, peak in lifetime_peaks.items():
        load = loads.get(card, NO_LOAD)
        if (idle := min(missing, peak.slots - load.slots)) > 0:
            loads[card] = load + Load(idle, 0, 0, idle=idle)
            missing -= idle


def kubelet_device_count(grants: Iterable[Grant]) -> int:
    """Return how many devices a kubelet counts for a pod's grants of one vendor.

    A kubelet knows nothing of cards, so the grants are counted as if they were all on one.
    """
    return peak_loads(replace(grant, card="", units=(), tags=()) for grant in grants).get("", NO_LOAD).slots


def in_container_order(grants: Iterable[Grant]) -> tuple[Grant, ...]:
    """Return the grants sorted by container and then by vendor, as `peak_loads` needs them."""
    return tuple(sorted(grants, key=lambda grant: (grant.container, grant.vendor)))


def covering_loads(one: Loads, other: Loads) -> dict[str, Load]:
    """Return the smallest loads that cover both, which is the safe charge while either may be true."""
    return {card: one.get(card, NO_LOAD) | other.get(card, NO_LOAD) for card in {**one, **other}}


def concurrent_loads(container: int, role: Role, others: Iterable[Grant]) -> dict[str, Load]:
    """Return the most that a pod's other containers use of each card while `container` runs."""

    def runs_at_same_time(other: Grant) -> bool:
        if other.role is Role.INIT:
            return role is Role.SIDECAR and other.container > container
        return role is not Role.INIT or other.container < container

    return peak_loads(filter(runs_at_same_time, others))
