"""Cards, what pods ask of them, and the slices that they are granted.

A card is one GPU or other accelerator. A slice is one container's share of one card: a slot, some memory and
some cores. Memory is in MiB, and cores are in percent of a card.
"""

from collections import Counter
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, field

from tonnage.model.errors import Invalid
from tonnage.model.gang import Gang
from tonnage.model.host import HostResources
from tonnage.model.policy import Policy
from tonnage.model.scopes import MAX_TRAITS, Traits

MAX_CARDS = 64  # of one vendor on one node
MAX_SLICES = 256  # in one pod
MAX_MEMORY = 999_999  # asked of one card; low enough that `1M` or `1Mi`, meant as bytes, is refused
MAX_ID_LENGTH = 320  # some ids start with the name of their node

# The values of `Card.closed`.
NODE_NOT_READY = "its node is not ready"
NO_PLUGIN = "the kubelet has no device plugin for it"

_Item = TypeVar("_Item", int, str)
# The bound is checked when a replica reads the journal, because the amounts go into 64-bit arrays.
_Amount = Annotated[int, Meta(ge=0, le=2**53)]
# The number of a part of a card that only one slice may have, such as a MIG slice or a Neuron core.
Unit = Annotated[int, Meta(ge=0, le=64)]


class _Value(Struct, frozen=True, rename="camel"):
    pass


class Profile(_Value, frozen=True, omit_defaults=True):
    """A fixed size of slice that a card's hardware offers, such as MIG's `1g.10gb`."""

    name: str
    memory: int
    cores: int
    slices: int
    id: str = ""
    # Where on the card an instance may go: each place's first unit, and how many units it covers.
    places: tuple[tuple[Unit, Unit], ...] = ()


class Card(_Value, frozen=True, omit_defaults=True):
    """One accelerator on a node: its capacity and its state, but not what is in use."""

    id: str
    vendor: str
    index: int
    slots: _Amount  # how many slices it may have at once
    memory: _Amount
    cores: _Amount
    type: str  # its model, such as NVIDIA-A100
    numa: int
    mode: str  # how it is divided, such as hami-core or mig
    healthy: bool
    cordoned: bool
    group: str = ""  # the board or fabric that it shares with other cards
    profiles: tuple[Profile, ...] = ()
    compute_units: int = 0  # how many it has, if its plugin counts cores in compute units
    minor: str = ""  # the minor number of its device node, if its plugin needs that
    # Why no kubelet can serve the card, though the card itself works. `healthy` is then false as well.
    closed: str = ""
    # Whether its kubelet counts memory or cores as devices too, and so keeps them until their pod ends.
    metered: bool = False

    @property
    def failed(self) -> bool:
        """Whether the plugin reports the card itself as broken, as opposed to its node being closed."""
        return not self.healthy and not self.closed

    @property
    def is_mig(self) -> bool:
        """Whether the card is in MIG mode. Only then may one container have several slices of it."""
        return self.mode == "mig"


class Inventory(_Value, frozen=True, dict=True, omit_defaults=True):
    """A node's cards, of all vendors, and what else placement needs to know of the node."""

    cards: Annotated[tuple[Card, ...], Meta(min_length=1)]
    # How well two cards are connected, by their ids. Higher is better.
    links: dict[str, dict[str, int]] = {}
    # The scores that the node's plugin gives its own node, by node policy and then by number of cards.
    merits: dict[str, dict[int, int]] = {}
    # By vendor that registers its cards: how many slots the kubelet can hand out over all of them.
    allocatable: dict[str, int] = {}
    # The node is cordoned. It is kube-scheduler that keeps pods off it, since some tolerate a cordon.
    unschedulable: bool = False

    @cached_property
    def by_id(self) -> dict[str, Card]:
        """The cards by their ids."""
        return {card.id: card for card in self.cards}

    @cached_property
    def by_vendor(self) -> dict[str, tuple[Card, ...]]:
        """The cards by their vendors."""
        vendors = dict.fromkeys(card.vendor for card in self.cards)
        return {name: tuple(card for card in self.cards if card.vendor == name) for name in vendors}

    def is_in_service(self, card: Card) -> bool:
        """Return whether one of the cards can take a new pod."""
        return card.healthy and not card.cordoned and not self.unschedulable


class Load(_Value, frozen=True, gc=False, omit_defaults=True):
    """An amount of one card: a slice, or the sum of several.

    `a + b` and `a - b` add and remove slices, and `a | b` is the larger in each part. `units` and `tags` are
    sorted, and have an item once for each slice that has it.
    """

    slots: _Amount
    memory: _Amount
    cores: _Amount
    units: tuple[int, ...] = ()  # numbered parts of the card, which no two slices may share
    tags: tuple[str, ...] = ()  # the `Ask.tags` of the slices
    # Of `slots`: those that a kubelet keeps for init containers which have finished. It is negative in an
    # earmark that will put its victim's idle slot to use.
    idle: int = 0

    @property
    def in_use(self) -> int:
        """The number of slots whose container runs or is still to run."""
        return self.slots - self.idle

    def __add__(self, other: "Load") -> "Load":
        return Load(
            self.slots + other.slots,
            self.memory + other.memory,
            self.cores + other.cores,
            tuple(sorted(self.units + other.units)) if other.units else self.units,
            tuple(sorted(self.tags + other.tags)) if other.tags else self.tags,
            self.idle + other.idle,
        )

    def __sub__(self, other: "Load") -> "Load":
        return Load(
            self.slots - other.slots,
            self.memory - other.memory,
            self.cores - other.cores,
            _sorted_elements(Counter(self.units) - Counter(other.units)) if other.units else self.units,
            _sorted_elements(Counter(self.tags) - Counter(other.tags)) if other.tags else self.tags,
            self.idle - other.idle,
        )

    def __or__(self, other: "Load") -> "Load":
        """Return the smallest load that covers both."""
        return Load(
            max(self.slots, other.slots),
            max(self.memory, other.memory),
            max(self.cores, other.cores),
            _sorted_elements(Counter(self.units) | Counter(other.units)) if other.units else self.units,
            _sorted_elements(Counter(self.tags) | Counter(other.tags)) if other.tags else self.tags,
            max(self.slots, other.slots) - max(self.in_use, other.in_use) if self.idle or other.idle else 0,
        )

    def exceeds(self, card: Card) -> bool:
        """Return whether the load is more than `card` has, or gives one numbered unit to two slices."""
        overlapping = self.units != () and len(set(self.units)) < len(self.units)
        return self.slots > card.slots or self.memory > card.memory or self.cores > card.cores or overlapping


def _sorted_elements(counts: Counter[_Item]) -> tuple[_Item, ...]:
    return tuple(sorted(counts.elements()))


NO_LOAD = Load(0, 0, 0)


class Role(StrEnum):
    """When a container runs: before the apps (init), beside them from its start (sidecar), or as one."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Selector(_Value, frozen=True, omit_defaults=True):
    """Which of a vendor's cards a pod accepts. An empty field accepts all."""

    types: tuple[str, ...] = ()
    not_types: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()
    mode: str = ""
    same_numa: bool = False


ANY_CARD = Selector()
NO_CARD = ","  # in `Selector.ids`, it matches nothing: no id can hold a comma


class Ask(_Value, frozen=True, gc=False, omit_defaults=True):
    """One container's request to one vendor: `count` cards, and this much of each card."""

    container: Annotated[int, Meta(ge=0, lt=10_000)]  # its position, init containers first
    name: Annotated[str, Meta(max_length=253)]
    role: Role
    vendor: str
    count: Annotated[int, Meta(ge=1, le=MAX_SLICES)]
    memory: Annotated[int, Meta(ge=0, le=MAX_MEMORY)] = 0  # 0 leaves it to `percent`
    percent: Annotated[int, Meta(ge=0, le=100)] = 100  # 0 where the vendor does not count memory
    cores: Annotated[int, Meta(ge=0, le=100)] = 0
    selector: Selector = ANY_CARD
    slices: Annotated[int, Meta(ge=0, le=MAX_SLICES)] = 0  # asks for the profile with this `Profile.slices`
    # Sorted labels by which a vendor decides which slices may share a card, such as a QoS class.
    tags: Annotated[tuple[Annotated[str, Meta(max_length=32)], ...], Meta(max_length=4)] = ()

    def memory_on(self, card: Card) -> int:
        """Return the MiB that the ask comes to on `card`: its `memory`, or else its `percent` of the card."""
        # The node's enforcement reads 0 as "no limit", so a tiny share is never rounded down to it.
        return self.memory or (self.percent and max(1, card.memory * self.percent // 100))

    def grant(self, card: str, memory: int, cores: int) -> "Grant":
        """Return this container's grant of a slice of the card whose id is `card`.

        The grant has all of `memory` and `cores`. It is both what the ledger charges and what the plugin is
        told, so anything less would leave some of the container's use uncounted.
        """
        return Grant(self.container, self.role, self.vendor, card, memory, cores, tags=self.tags)


class Demand(_Value, frozen=True, omit_defaults=True, cache_hash=True):
    """Everything about a pod that decides where it fits.

    Equal pods have equal demands, so a result for one pod can be reused for the others.
    """

    asks: Annotated[tuple[Ask, ...], Meta(min_length=1)]
    policy: Policy = field(default_factory=Policy)
    # CPU and memory. Set only for a gang or for `HOST_AWARE_POLICIES`, so that other demands stay equal.
    host: HostResources | None = None
    traits: Annotated[Traits, Meta(max_length=MAX_TRAITS)] = ()
    gang: Gang | None = None

    def __post_init__(self) -> None:
        if len(self.asks) == 1 and not self.asks[0].tags and self.asks[0].count <= MAX_SLICES:
            return
        if sum(ask.count for ask in self.asks) > MAX_SLICES:
            raise Invalid(f"a pod's containers may ask for {MAX_SLICES} cards in all, at most")
        if any((a.container, a.vendor) >= (b.container, b.vendor) for a, b in pairwise(self.asks)):
            raise Invalid("asks must be in order of container and vendor, one for each")
        if any(list(ask.tags) != sorted(ask.tags) for ask in self.asks):
            raise Invalid("an ask's tags must be sorted")


class PodShape(_Value, frozen=True):
    """A pod as a sample of the cluster's workload: its largest ask, and its CPU and memory."""

    ask: Ask
    host: HostResources


class Grant(_Value, frozen=True, gc=False, omit_defaults=True):
    """One container's slice of one card, named by its id. An ask for `count` cards gets as many grants."""

    container: int
    role: Role
    vendor: str
    card: str
    memory: _Amount
    cores: _Amount
    slots: int = 1
    units: tuple[int, ...] = ()  # the numbered parts of the card that it takes
    tags: tuple[str, ...] = ()
    profile: str = ""  # the name of its `Profile`, if it has one

    @property
    def load(self) -> Load:
        """The amount of the card that the slice takes."""
        return Load(self.slots, self.memory, self.cores, self.units, self.tags)
