"""The wire messages of `explain`, which asks the scheduler why a pod waits."""

from typing import Literal

from msgspec import Struct, field

from tonnage.accounts.queues.reports import QueueReport
from tonnage.api.queue import WaitingWork
from tonnage.model.claims import Claim
from tonnage.model.devices import Ask
from tonnage.model.message import Message
from tonnage.model.objects import Pod, PodStatus

# How long the scheduler may work on one explanation.
TIMEOUT_SECONDS = 25

PodState = Literal[
    "refused",
    "ruled-out",
    "fits",
    "held",
    "bound",
    "ended",
    "gated",
    "no-device",
    "invalid",
    "other-scheduler",
    "gang",
    "preempting",
]


class Condition(Struct, frozen=True):
    """One entry of a pod's `status.conditions`."""

    type: str = ""
    status: str = ""
    message: str = ""


class _Status(PodStatus, frozen=True):
    conditions: tuple[Condition, ...] = ()


class JudgedPod(Pod, frozen=True):
    """A pod together with its conditions, which hold kube-scheduler's verdict."""

    status: _Status = field(default_factory=_Status)

    @property
    def verdict(self) -> str:
        """The message in which kube-scheduler last said why the pod has no node."""
        for condition in self.status.conditions:
            if (condition.type, condition.status) == ("PodScheduled", "False"):
                return condition.message[:16_384]
        return ""


class Explain(Message, frozen=True):
    """Asks why a pod waits."""

    pod: JudgedPod
    # Only the replica that kube-scheduler calls knows which nodes it offered. Others then answer 503.
    need_offer: bool = False
    tenant: str = ""  # a namespace: the answer must name nothing of any other


class Objection(Struct, frozen=True):
    """One of kube-scheduler's own reasons for ruling out nodes, such as a taint."""

    reason: str
    count: int  # of nodes; 0 where it is about the pod


class RefusalGroup(Struct, frozen=True):
    """Nodes that refused one container for the same reasons."""

    reasons: dict[str, int]  # with how many cards each refused; 0 where it is about the node
    container: str
    count: int
    nodes: list[str]  # the first few


class Miss(Struct, frozen=True):
    """What a node lacks on the worst of the cards that would serve a container best."""

    node: str
    container: str
    cards: list[str]
    memory: int
    cores: int
    slots: int
    share: float  # the three together, as a part of the card


class Change(Struct, frozen=True):
    """One thing that someone could change so that the pod would fit."""

    kind: Literal["limit", "annotation", "quota", "pods", "cards", "node", "unlock", "constraints"]
    text: str
    key: str = ""  # a resource or an annotation
    value: int = 0  # as it would be written; or how many pods, cards or nodes
    names: list[str] = []  # of containers, a quota, or the first few pods, cards or nodes


class Suggestion(Struct, frozen=True):
    """A set of changes with all of which the pod fits one node."""

    node: str
    changes: list[Change]


class Remark(Struct, frozen=True):
    """A fact that bears on the pod, and that neither the pod nor its refusals show."""

    kind: Literal["failed-card", "closed-node", "card-count", "uncapped", "deleted-pod"]
    text: str
    names: list[str] = []  # the first few cards, nodes, containers or pods that it is about


class GangReport(Struct, frozen=True):
    """How far the pod's gang has come."""

    name: str
    size: int
    pending: int
    bound: int
    # By each topology key that it names: the values that its members' nodes have.
    domains: dict[str, list[str]]


class QueueStanding(Struct, frozen=True, rename="camel"):
    """How the pod's queue stands among the others."""

    queue: QueueReport
    next_turn: str  # the queue whose work comes first now
    borrowers: dict[str, float]  # the cards that queues use beyond their guarantees; only the first few
    limit: str  # the queue's limit that is in the pod's way, if one is
    reclaim: str  # why it takes nothing from other queues


class QuotaGap(Struct, frozen=True):
    """A quota limit that has less left than the pod needs."""

    resource: str
    needed: int
    free: int
    limit: int
    source: str


class WorkloadSummary(Struct, frozen=True):
    """The workload that `tonnage explain` was asked about, with counts of its pods."""

    kind: str
    name: str
    pod: str  # the one that is explained
    waiting: int
    bound: int
    ended: int


class Explanation(Message, frozen=True):
    """The answer to `Explain`, which `tonnage explain -o json` prints."""

    state: PodState
    message: str
    asks: tuple[Ask, ...] = ()
    claim: Claim | None = None
    verdict: str = ""
    objections: list[Objection] = []
    offered: int | None = None  # None if it is not known, and every node with cards was tried
    ruled_out: list[str] = []  # the first few nodes with cards that were not offered
    fitting: list[str] = []
    groups: list[RefusalGroup] = []
    quota: list[QuotaGap] = []
    nearest: Miss | None = None
    suggestions: list[Suggestion] = []
    gang: GangReport | None = None
    victims: list[str] = []  # the first few pods whose end it waits for
    preemption: str = ""  # why it preempts nobody
    remarks: list[Remark] = []
    queue: WaitingWork | None = None
    ahead: list[str] = []  # the first few workloads of the queue that come before it
    kept_for: list[str] = []  # the earlier workloads for which its room is kept
    share: QueueStanding | None = None  # None if there are no queues
    never: bool = False  # no pod's end would let it start
    workload: WorkloadSummary | None = None  # added by the command or the view
    tenant: str = ""  # that of the request, which an earlier release would have ignored
