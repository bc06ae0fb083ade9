"""A case, and what each scheduler made of one of its pods."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]


class Load(NamedTuple):
    slots: int = 0
    memory: int = 0
    cores: int = 0

    def plus(self, other: "Load") -> "Load":
        return Load(*(a + b for a, b in zip(self, other, strict=True)))

    def covering(self, other: "Load") -> "Load":
        return Load(*map(max, self, other))


@dataclass(frozen=True)
class Card:
    id: str
    vendor: str
    index: int
    size: Load
    type: str
    numa: int = 0
    mode: str = "hami-core"
    healthy: bool = True
    cordoned: bool = False
    group: int | None = None  # Ascend's network, Vastai's board or Metax's link zone


@dataclass(frozen=True)
class Node:
    name: str
    cards: tuple[Card, ...]
    links: dict[str, dict[str, int]] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)

    def card(self, card_id: str) -> Card:
        return next(card for card in self.cards if card.id == card_id)


@dataclass(frozen=True)
class Case:
    """A cluster, and pods that arrive in turn. The earlier ones are the later ones' neighbours."""

    name: str
    backend: str
    nodes: tuple[Node, ...]
    pods: tuple[Json, ...]
    quota: dict[str, int] = field(default_factory=dict)

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)


@dataclass(frozen=True)
class Slice:
    """One entry of an allocation list."""

    container: int
    segment: int  # where the list has it, which is not `container` if empty segments were left out
    vendor: str
    card: str
    memory: int
    cores: int  # as written: compute units for AMD, a bit mask for Neuron
    span: range = range(0)  # its part of a MIG card


@dataclass(frozen=True)
class Placement:
    pod: Json
    node: str
    slices: tuple[Slice, ...]
    annotations: dict[str, str] = field(default_factory=dict)  # those that the scheduler wrote
    locks: dict[str, str] = field(default_factory=dict)
    started: bool = False  # its ordinary init containers have finished
    keeps: bool = True  # the whole cards, MIG instances and Neuron cores of its init containers


@dataclass
class Outcome:
    denial: str = ""
    pod: Json = field(default_factory=dict)  # as admitted
    choice: str = ""  # the node that it picked when offered all
    refusals: dict[str, str] = field(default_factory=dict)
    placement: Placement | None = None


@dataclass
class Step:
    case: Case
    pod: Json
    tenants: tuple[Placement, ...]
    peer: Outcome = field(default_factory=Outcome)
    ours: Outcome = field(default_factory=Outcome)
    # The peer's score of each node that fits, read only if the two picked different nodes.
    scores: dict[str, float] = field(default_factory=dict)
    # Where only we fit the pod: whether the peer takes each of its containers alone on that node.
    confirmed: bool = False
    # For cards chosen by their wiring: what the peer does on each node, and scores it, with its list of cards
    # in the order of their indexes.
    by_index: dict[str, tuple[Slice, ...]] | None = None
    scores_by_index: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    kind: str
    subject: str
    peer: Any
    ours: Any
