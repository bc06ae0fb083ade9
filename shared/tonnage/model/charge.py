"""What a pod's slices cost. Admission, placement and the recount all ask here."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.devices import NO_LOAD, Grant, Load, Role

Loads = Mapping[str, Load]


def peak_loads(grants: Iterable[Grant], *, init_done: bool = False) -> dict[str, Load]:
    """The most that the pod ever uses of each card, given its grants in container order.

    An init container runs beside the sidecars declared before it; then all sidecars run beside the apps.
    A slice of numbered units stays with the pod until it ends, though a later container may reuse it.
    """
    running: dict[str, Load] = {}
    starting: dict[tuple[int, str], Load] = {}
    highest: dict[str, Load] = {}
    kept: list[Grant] = []
    for grant in grants:
        card = grant.card
        if grant.role is not Role.INIT:
            load = running[card] = running.get(card, NO_LOAD) + grant.load
        else:
            kept += [grant] if grant.units else []
            if init_done:
                continue
            key = grant.container, card
            load = starting[key] = starting.get(key, running.get(card, NO_LOAD)) + grant.load
        highest[card] = load | highest[card] if card in highest else load
    for grant in kept:
        load = running.get(grant.card, NO_LOAD)
        load = load + grant.load if set(load.units).isdisjoint(grant.units) else load | grant.load
        running[grant.card], highest[grant.card] = load, load | highest.get(grant.card, NO_LOAD)
    return highest


def held_loads(grants: Sequence[Grant], *, init_done: bool) -> dict[str, Load]:
    """What the pod holds of each card: its peak from now on, and the slots that its kubelet keeps.

    A kubelet takes back none of a pod's devices until the pod ends. If the slots of a finished init container
    were granted again, it would fail the new pod. They stay on that container's cards, as idle ones.
    """
    loads = peak_loads(grants, init_done=init_done)
    for vendor in {grant.vendor for grant in grants if grant.role is Role.INIT} if init_done else ():
        own = [grant for grant in grants if grant.vendor == vendor]
        ever = peak_loads(own)
        missing = kubelet_device_count(own) - sum(loads.get(card, NO_LOAD).slots for card in ever)
        for card, most in ever.items():
            load = loads.get(card, NO_LOAD)
            if (kept := min(missing, most.slots - load.slots)) > 0:
                loads[card], missing = load + Load(kept, 0, 0, idle=kept), missing - kept
    return loads


def kubelet_device_count(grants: Iterable[Grant]) -> int:
    """How many devices a kubelet counts for these grants of one vendor. It knows nothing of cards."""
    return peak_loads(replace(grant, card="", units=(), tags=()) for grant in grants).get("", NO_LOAD).slots


def in_container_order(grants: Iterable[Grant]) -> tuple[Grant, ...]:
    return tuple(sorted(grants, key=lambda grant: (grant.container, grant.vendor)))


def covering_loads(one: Loads, other: Loads) -> dict[str, Load]:
    """The least charge that is safe whichever of the two is true."""
    return {card: one.get(card, NO_LOAD) | other.get(card, NO_LOAD) for card in {**one, **other}}


def concurrent_loads(container: int, role: Role, others: Iterable[Grant]) -> dict[str, Load]:
    """The most that a pod's other containers use of each card while this one runs."""

    def overlaps(other: Grant) -> bool:
        if other.role is Role.INIT:
            return role is Role.SIDECAR and other.container > container
        return role is not Role.INIT or other.container < container

    return peak_loads(filter(overlaps, others))
