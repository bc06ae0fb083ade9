"""Compares a scheduler's count of the other's pod with a recount from its annotations."""

from tests.comparison.allocation import charge, in_percent, peer_charge
from tests.comparison.model import Case, Difference, Json, Load, Placement


def adoption(placed: Placement, claim: Json) -> list[Difference]:
    found = []
    if claim.get("withheld") or claim["node"] != placed.node:
        return [Difference("adoption", "claim", placed.annotations, claim)]
    written = sorted((one.container, one.card) for one in placed.slices)
    if written != (granted := sorted((grant["container"], grant["card"]) for grant in claim["grants"])):
        found.append(Difference("adoption", "grants", written, granted))
    expected = charge(in_percent(placed))
    for card_id in sorted(expected.keys() | claim["cards"].keys()):
        counted = claim["cards"].get(card_id, {})
        got = [counted.get(name, 0) for name in ("slots", "memory", "cores")]
        got[0] -= counted.get("idle", 0)  # The kubelet keeps these for init containers that have ended.
        if (recounted := list(expected.get(card_id, Load()))) != got:
            found.append(Difference("adoption", card_id, recounted, got))
    return found


def read_back(
    case: Case, placed: Placement, reading: dict[str, list[float]], *, as_peer: bool = False
) -> list[Difference]:
    expected, found = (peer_charge if as_peer else charge)(placed), []
    for card_id in sorted(expected.keys() | reading.keys()):
        card = case.node(placed.node).card(card_id)
        memory, cores = reading.get(card_id, (0, 0))
        _, our_memory, our_cores = expected.get(card_id, (0, 0, 0))
        if card.vendor == "AWSNeuron":
            cores = int(cores).bit_count()
        # The peer's metrics give AMD's compute units as a rounded percentage.
        slack, scale = (1, 100 / card.size.cores) if card.vendor == "AMD" else (0, 1)
        if memory != our_memory or abs(cores - our_cores * scale) > slack:
            found.append(Difference("read-back", card_id, [memory, cores], [our_memory, our_cores]))
    return found
