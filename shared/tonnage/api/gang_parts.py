"""Carries a `ReserveGang` that is too large for one NATS message, as several.

The writer keeps the parts aside, and holds nothing until it has them all.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tonnage.api.accounting import Attempt, HoldSeconds, ProposedCards, Reserve, ReserveGang, Victims
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.gang import MAX_GANG
from tonnage.model.message import Message, Name

MAX_PARTS = 256

# A part passes this by at most one member. With the victims too, it is well within NATS's 1 MiB.
_PART_BYTES = 256 << 10


class PartMember(Struct, frozen=True):
    """One member's request, without what it shares with others."""

    uid: Name
    name: Name
    node: Name
    demand: Annotated[int, Meta(ge=0)]  # a position in the part's `demands`
    cards: ProposedCards = ()


class GangPart(Message, frozen=True):
    """Some members of a `ReserveGang`. The parts are sent in order, and the last one gets the real reply."""

    request: Annotated[str, Meta(min_length=1, max_length=64)]  # unique, and the same in all parts
    index: Annotated[int, Meta(ge=0, lt=MAX_PARTS)]
    count: Annotated[int, Meta(ge=1, le=MAX_PARTS)]
    namespace: Name
    demands: tuple[Demand, ...]
    members: Annotated[tuple[PartMember, ...], Meta(min_length=1, max_length=MAX_GANG)]
    hold_seconds: HoldSeconds = 30
    attempt: Attempt = ""
    victims: Victims = ()  # in the last part
    moves: bool = False


def in_messages(request: ReserveGang, request_id: str) -> Sequence[ReserveGang | GangPart]:
    """Return the request itself if one message can carry it, and otherwise its parts.

    Its members must agree on their attempt and their hold's length. Raises `Invalid` if it is too large.
    """
    if _is_small(request):
        return [request]
    batches, first = list(_batches(request.members)), request.members[0]
    if len(batches) > MAX_PARTS:
        raise Invalid(f"the members' requests come to more than {MAX_PARTS * _PART_BYTES >> 20} MiB")
    return [
        GangPart(
            request_id,
            index,
            len(batches),
            first.namespace,
            demands,
            members,
            first.hold_seconds,
            first.attempt,
            request.victims if index == len(batches) - 1 else (),
            request.moves,
        )
        for index, (demands, members) in enumerate(batches)
    ]


def joined(parts: Sequence[GangPart]) -> ReserveGang:
    """Return the request that these parts make up. Raises `Invalid` unless that is one whole gang."""
    if sum(len(part.members) for part in parts) > MAX_GANG:
        raise Invalid(f"a gang has at most {MAX_GANG} members")
    if any(member.demand >= len(part.demands) for part in parts for member in part.members):
        raise Invalid("a part must list the demand of each of its members")
    members = (
        Reserve(
            member.uid,
            part.namespace,
            member.name,
            member.node,
            part.demands[member.demand],
            part.hold_seconds,
            part.attempt,
            member.cards,
        )
        for part in parts
        for member in part.members
    )
    return ReserveGang(tuple(members), parts[-1].victims, parts[-1].moves)


def _is_small(request: ReserveGang) -> bool:
    size = 0
    for member in request.members:
        size += len(msgspec.json.encode(member))
        if size > _PART_BYTES:
            return False
    return True


def _batches(requests: Sequence[Reserve]) -> Iterator[tuple[tuple[Demand, ...], tuple[PartMember, ...]]]:
    """Yield the demands and the members of each part. Equal demands are listed once."""
    positions: dict[Demand, int] = {}
    members, size = [], 0
    for request in requests:
        if request.demand not in positions:
            positions[request.demand] = len(positions)
            size += len(msgspec.json.encode(request.demand))
        members.append(
            PartMember(request.uid, request.name, request.node, positions[request.demand], request.cards)
        )
        size += len(msgspec.json.encode(members[-1]))
        if size > _PART_BYTES or request is requests[-1]:
            yield tuple(positions), tuple(members)
            positions, members, size = {}, [], 0
