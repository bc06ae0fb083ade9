"""One node in the console: who is on each of its cards, and what they use.

This is the answer of the view's `nodes/NAME`.
"""

from typing import Literal

from msgspec import Struct

from tonnage.model.message import Message
from tonnage.views.audience import Audience
from tonnage.views.capacity import host_left, slices_in_use
from tonnage.views.card_picture import card_picture
from tonnage.views.card_state import CardState
from tonnage.views.survey import HeldSlice, SliceKind, SurveyedCard, SurveyedNode, is_shown


class Amount(Struct, frozen=True):
    """How much of a card's memory or cores claims have taken, and how much it has."""

    taken: int
    total: int


class SliceDetails(Struct, frozen=True, rename="camel"):
    """One pod's share of a card. Of a pod that is not shown, it has only the amounts."""

    kind: SliceKind | Literal["other"]
    memory: int
    cores: int
    namespace: str = ""
    pod: str = ""
    gang: str = ""
    leaving: bool = False
    used_memory: int | None = None  # None if it is not measured
    used_cores: float | None = None
    idle_seconds: int = 0


class CardDetails(Struct, frozen=True):
    """One card, with its slices in the order of its picture."""

    id: str
    index: int
    model: str
    state: CardState
    picture: str
    memory: Amount
    cores: Amount
    slices: list[SliceDetails]


class NodeDetails(Message, frozen=True):
    """A node's cards, its place in the network, and the CPUs and MiB that no pod has requested of it."""

    name: str
    path: tuple[str, ...]
    cards: list[CardDetails]
    free_cpu: float | None
    free_memory: int | None


def node_details(node: SurveyedNode, path: tuple[str, ...], audience: Audience) -> NodeDetails:
    """Return the node as the audience sees it."""
    left = host_left(node.account, node.claims)
    cpu, memory = (None, None) if left is None else (max(left.cpu, 0) / 1000, max(left.memory, 0))
    return NodeDetails(
        node.account.name, path, [_card(node, each, audience) for each in node.cards], cpu, memory
    )


def _card(node: SurveyedNode, surveyed: SurveyedCard, audience: Audience) -> CardDetails:
    judged = surveyed.judged
    return CardDetails(
        judged.id,
        judged.card.index,
        judged.model,
        judged.state,
        card_picture(surveyed, audience),
        Amount(judged.load.memory, judged.card.memory),
        Amount(judged.load.cores, judged.card.cores),
        [_slice(node, judged.id, each, audience) for each in surveyed.slices],
    )


def _slice(node: SurveyedNode, card: str, held: HeldSlice, audience: Audience) -> SliceDetails:
    claim, load = held.claim, held.claim.cards[card]
    if not is_shown(claim, audience):
        return SliceDetails("other", load.memory, load.cores)
    measured = slices_in_use(claim, card, node.use)
    cores = [each.cores for each in measured if each.cores is not None]
    return SliceDetails(
        held.kind,
        load.memory,
        load.cores,
        claim.namespace,
        claim.name,
        claim.gang,
        leaving=claim.leaving or claim.deleted,
        used_memory=sum(each.memory for each in measured) if measured else None,
        used_cores=min(sum(cores), 100) if cores else None,
        idle_seconds=min((each.idle_seconds for each in measured), default=0),
    )
