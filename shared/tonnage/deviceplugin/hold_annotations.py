"""Writes and reads the pod annotations through which gang seats and earmarks outlast a writer.

A seat is `NODE,CONTAINER:CARD,CONTAINER:CARD`. An earmark is the same, then `,@` and the time if that is
known, then `;` and its victims' UIDs. A seat of a gang's earmark is `v1;`, the digest of all the seats, `;`
and then an earmark with its own victims.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.model.pod_info import RecordedHold
from tonnage.model.policy import Policy
from tonnage.vendors.registry import Vendors

_VERSION = "v1"
# It has no colon, so earlier releases pass over it.
_TIME = re.compile(",@([0-9]{1,12})$")


def write_seat(claim: Claim) -> str:
    """Return the value of the annotation that records a claim's node and cards as a gang seat."""
    return ",".join((claim.node, *dict.fromkeys(f"{grant.container}:{grant.card}" for grant in claim.grants)))


def write_earmark(claim: Claim, now: float = 0) -> str:
    """Return the value of the annotation that records an earmark's node, cards, Unix time and victims."""
    time = f",@{int(now)}" if now else ""
    return f"{write_seat(claim)}{time};{','.join(claim.victims)}"


def write_gang_earmark(claim: Claim, seating: str, now: float = 0) -> str:
    """Return the value of the annotation that records one seat of a gang's earmark."""
    return f"{_VERSION};{seating};{write_earmark(claim, now)}"


def read_recorded_holds(vendors: Vendors, pod: Pod) -> Iterator[RecordedHold]:
    """Yield the seat and the earmark that a pod's annotations record, if the pod's request is valid."""
    seat, earmark, of_gang = map(
        pod.metadata.annotations.get, (keys.GANG_SEAT, keys.EARMARK, keys.GANG_EARMARK)
    )
    if seat is None and earmark is None and of_gang is None:
        return
    try:
        demand = vendors.demand(pod, Policy())
    except Invalid:
        return
    if demand is None:
        return
    if seat is not None:
        yield _read_hold(demand, seat, None)
    if earmark is not None:
        yield _read_earmark(demand, earmark)
    match (of_gang or "").split(";", 2):
        case [version, seating, rest] if version == _VERSION and seating and demand.gang:
            yield replace(_read_earmark(demand, rest), seating=seating)


def _read_earmark(demand: Demand, text: str) -> RecordedHold:
    place, _, victims = text.partition(";")
    hold, time = _read_hold(demand, place, tuple(filter(None, victims.split(",")))), _TIME.search(place)
    return replace(hold, recorded_at=int(time[1])) if time else hold


def _read_hold(demand: Demand, place: str, victims: tuple[str, ...] | None) -> RecordedHold:
    node, *slices = place.split(",")
    listed: dict[str, set[str]] = {}
    for item in slices:
        container, colon, card = item.partition(":")
        if colon:
            listed.setdefault(container, set()).add(card)
    cards = {ask.container: frozenset(listed.get(str(ask.container), ())) for ask in demand.asks}
    return RecordedHold(demand, node, cards, victims)
