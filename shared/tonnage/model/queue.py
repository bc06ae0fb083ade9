"""The Queue resource, and how a pod and its cards are counted in a queue.

A queue's amounts are cards. They are kept in billionths of a card, so that a third of one adds up exactly
enough and no float is compared. Memory and cores are counted apart, and a queue uses the larger of the two.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from tonnage.model import keys
from tonnage.model.charge import Loads
from tonnage.model.devices import Card, Load
from tonnage.model.full_objects import LabelSelector
from tonnage.model.objects import KubeObject, Metadata, PodSpec
from tonnage.model.scopes import Traits

QUEUES_PATH = "/apis/tonnage.io/v1/queues"
MAX_QUEUES = 500
MAX_ENTRIES = 16  # in one queue's `cards`
# The queue of the namespaces that no Queue lists. No object can have this name.
IMPLICIT = "(implicit)"

CARD = 10**9
DIMENSIONS = "memory", "cores"
# The type of a card that its node no longer lists. It may be of any model, so every limit counts it.
UNKNOWN_TYPE = ""
# Stands for the cards of a waiting pod that accepts none of the fleet's.
ABSENT_TYPE = "?"

# Billionths of a card, by `part`.
Fractions = Mapping[str, int]

NOT_PREEMPTIBLE = "NotPreemptible"
# No pod has this trait. It is given to a demand that must end within its queue's share.
RECLAIMING = "Reclaiming"
_LABEL_TRAIT = "Queue="
MIRROR = "kubernetes.io/config.mirror"


class _Object(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class CardsEntry(_Object, frozen=True):
    """An item of a queue's `cards`. The amounts are as they were written, so they may be anything."""

    model: str = ""
    guarantee: Any = None
    reserved: Any = None
    limit: Any = None


class QueueSpec(_Object, frozen=True):
    """A Queue's `spec`."""

    parent: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    weight: float = 1
    min_runtime_seconds: float | None = None
    max_cards_per_pod: Any = None
    cards: tuple[CardsEntry, ...] = ()


class ModelStatus(_Object, frozen=True):
    """An item of a Queue's `status.models`. The amounts are cards."""

    model: str
    guarantee: str
    use: str
    share: str
    borrowed: str
    waiting: str


class QueueCondition(_Object, frozen=True):
    """An item of a Queue's `status.conditions`."""

    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str = ""


class PastUse(_Object, frozen=True):
    """A queue's `status.pastUse`, the one record of Tonnage's that cannot be rebuilt from pods."""

    version: int
    cards: float  # the average of what it has borrowed, with the older part counting less
    at: int  # in Unix seconds


class QueueStatus(_Object, frozen=True):
    """A Queue's `status`. The amounts are cards, summed over all models."""

    observed_generation: int = 0
    guarantee: str = ""
    use: str = ""
    share: str = ""
    borrowed: str = ""
    waiting: str = ""
    models: tuple[ModelStatus, ...] = ()
    conditions: tuple[QueueCondition, ...] = ()
    past_use: PastUse | None = None


class QueueMetadata(Metadata, frozen=True):
    """A Queue's `metadata`."""

    generation: int = 0


class Queue(KubeObject, frozen=True):
    """A Queue of `tonnage.io/v1`."""

    metadata: QueueMetadata = field(default_factory=QueueMetadata)
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class Namespace(KubeObject, frozen=True):
    """A Kubernetes Namespace, whose labels a queue may select."""


def is_preemptible(pod: Metadata) -> bool:
    """Return whether the pod may be evicted at all. A static pod or a DaemonSet's would only come back."""
    return (
        "false" not in (pod.annotations.get(keys.PREEMPTIBLE), pod.labels.get(keys.PREEMPTIBLE))
        and MIRROR not in pod.annotations
        and all(owner.kind != "DaemonSet" for owner in pod.owner_references)
    )


def queue_traits(pod: Metadata) -> Traits:
    """Return the traits that decide which of a queue's limits count a pod. Most pods have none."""
    traits: Traits = () if is_preemptible(pod) else (NOT_PREEMPTIBLE,)
    label = pod.labels.get(keys.QUEUE)
    return (*traits, f"{_LABEL_TRAIT}{label[:63]}") if label else traits


def queue_label(traits: Traits) -> str:
    """Return the queue that a pod with these traits names in its label, or ""."""
    return next((trait.removeprefix(_LABEL_TRAIT) for trait in traits if trait.startswith(_LABEL_TRAIT)), "")


def has_queue_gate(spec: PodSpec) -> bool:
    """Return whether Tonnage's scheduling gate is the only one that keeps a pod from kube-scheduler."""
    return [gate.name for gate in spec.scheduling_gates] == [keys.QUEUE]


def part(dimension: str, card_type: str) -> str:
    """Return the key of one dimension of the cards of one type, such as `memory/NVIDIA H100`."""
    return f"{dimension}/{card_type}"


def out_of_service(key: str) -> str:
    """Return the key under which a claim repeats what it has of a `part` on cards that take no new pods."""
    return f"out of service/{key}"


def fractions_of(loads: Loads, cards: Mapping[str, Card], most_cards: int = 0) -> dict[str, int]:
    """Return a pod's loads as fractions of cards.

    A pod that is being moved, or whose cards are unknown, has loads on more cards than it can use. Of each
    type, only the dearest `most_cards` count.
    """
    by_type: dict[str, list[tuple[int, int]]] = {}
    for id_, load in loads.items():
        card = cards.get(id_)
        card_type, amounts = (card.type, _of_card(load, card)) if card else (UNKNOWN_TYPE, (CARD, CARD))
        by_type.setdefault(card_type, []).append(amounts)
    fractions = {}
    for card_type, rows in by_type.items():
        for dimension, column in zip(DIMENSIONS, zip(*rows, strict=True), strict=True):
            if (total := sum(sorted(column)[-most_cards:])) > 0:
                fractions[part(dimension, card_type)] = total
    return fractions


def _of_card(load: Load, card: Card) -> tuple[int, int]:
    """Return a load's memory and cores. A slice with no cap on its cores counts its memory, as in quotas."""
    memory = CARD * load.memory // card.memory if card.memory else 0
    cores = CARD * load.cores // card.cores if card.cores else 0
    if not (memory or cores):
        memory = CARD * load.in_use // max(card.slots, 1)
    return memory, cores or memory


def in_cards(amount: int) -> str:
    """Return billionths of a card as a number of cards, such as `4.5`, to two decimal places."""
    return f"{amount / CARD:.2f}".rstrip("0").rstrip(".")


def cards_text(amount: int) -> str:
    """Return billionths of a card as words, such as `1 card` or `4.5 cards`."""
    number = in_cards(amount)
    return f"{number} card{'' if number == '1' else 's'}"
