"""The wire messages of `defrag`, which shows or makes the moves that give waiting work room."""

from typing import Literal

from msgspec import Struct

from tonnage.model.message import Message

# How long the scheduler may work on one request.
TIMEOUT_SECONDS = 40

PlanState = Literal["planned", "begun", "not-begun"]


class Defragment(Message, frozen=True):
    """Asks for the plan or, on another subject, to have it carried out."""

    # Only the replica that kube-scheduler calls knows which nodes it offered. Others then answer 503.
    need_offer: bool = False


class MovedPod(Struct, frozen=True, rename="camel"):
    """A running pod that is evicted, and the place that is kept for its replacement."""

    namespace: str
    name: str
    cards: float  # how many cards' worth it holds
    from_node: str
    from_cards: list[str]  # the first few
    to_node: str
    to_cards: list[str]


class RoomMade(Struct, frozen=True, rename="camel"):
    """A waiting pod or gang, and the pods that are moved for it."""

    kind: Literal["pod", "gang"]
    namespace: str
    name: str
    nodes: list[str]  # the first few of those that it will run on
    moves: list[MovedPod]
    state: PlanState = "planned"


class DefragPlan(Message, frozen=True):
    """The answer to `Defragment`."""

    waiting: int  # how many pods and gangs were looked at
    work: list[RoomMade]
    complete: bool  # false if the plan was cut short, so that another may find more
