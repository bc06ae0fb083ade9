"""The wire messages of `queue`, which lists the waiting work in its order."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tonnage.accounts.queues.reports import QueueReport
from tonnage.model.message import Message

# How long the scheduler may work on one page.
TIMEOUT_SECONDS = 25

WorkState = Literal[
    "waiting",
    "queued",
    "gated",
    "never",
    "incomplete",
    "resting",
    "preempting",
    "starting",
    "new",
    "invalid",
    "no-device",
]


class ListQueue(Message, frozen=True):
    """Asks for one page of the waiting work."""

    namespace: str = ""
    cursor: Annotated[str, Meta(max_length=1024)] = ""
    # Only the replica that kube-scheduler calls knows which nodes it offered. Others then answer 503.
    need_offer: bool = False
    tenant: str = ""  # a namespace: the answer must name nothing of any other


class Slices(Struct, frozen=True, rename="camel"):
    """Slices of one size, counted over all of a workload's pods."""

    vendor: str
    count: int
    memory: int
    percent: int
    cores: int
    # The first few texts of which a card's model must contain one, and of which it must contain none.
    types: tuple[str, ...] = ()
    not_types: tuple[str, ...] = ()


class KeptRoom(Struct, frozen=True, rename="camel"):
    """What is kept for a workload that has yet to start."""

    node_count: int  # 0 if only quota is kept
    nodes: list[str]  # the first few
    waits_for: list[str]  # the first few pods that must end first


class WaitingWork(Struct, frozen=True, rename="camel"):
    """A lone pod or a gang that has no node."""

    position: int  # in the whole cluster, from 1
    kind: Literal["pod", "gang"]
    namespace: str
    name: str
    pods: int
    priority: int
    age_seconds: int
    asks: list[Slices]  # the commonest few sizes
    state: WorkState
    obstacle: str
    kept: KeptRoom | None
    queue: str = ""  # empty if there are no queues


class QueuePage(Message, frozen=True):
    """The answer to `ListQueue`. `tonnage queue -o json` prints all pages as one."""

    total: int  # of workloads in the whole cluster
    work: list[WaitingWork]
    cursor: str  # empty on the last page
    queues: list[QueueReport] = []  # on the first page: the tree, each queue followed by its children
    tenant: str = ""  # that of the request, which an earlier release would have ignored
