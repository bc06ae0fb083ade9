"""What the scheduler remembers of one pod that has no node."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import inf

from tonnage.model.devices import Demand
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Membership
from tonnage.model.queue import has_queue_gate
from tonnage.scheduling.workload import Turn, Workload
from tonnage.workloads.sizing import Sizing
from tonnage_scheduler.gang.reading import Reading
from tonnage_scheduler.queue.offers import Offer
from tonnage_scheduler.refusal_messages import PackedMessages

# A pod rests after a plan for it has failed, for twice as long each time.
_FIRST_REST_SECONDS = 1
_MAX_REST_SECONDS = 300
_MAX_AVOIDED = 64
# How long nodes that kube-scheduler left out for no known reason stay excluded, unless it offers them sooner.
_UNEXPLAINED_SECONDS = 300
_FIRST_ACTIVATION_SECONDS = 1
_MAX_ACTIVATION_SECONDS = 64


@dataclass(slots=True)
class Backoff:
    """What the failed plans of a pod or a gang have shown, so that no retry repeats one."""

    failures: int = 0
    rests_until: float = 0
    avoided: frozenset[str] = frozenset()

    def fail(self, nodes: Collection[str], now: float) -> None:
        """Count a failure on these nodes, and begin a rest."""
        self.failures += 1
        self.rests_until = now + min(_FIRST_REST_SECONDS << min(self.failures, 16), _MAX_REST_SECONDS)
        earlier = self.avoided if len(self.avoided) < _MAX_AVOIDED else frozenset()
        self.avoided = earlier.union(nodes)


@dataclass(slots=True)
class Activations:
    """When to make kube-scheduler retry a pod again. The delay doubles until the pod comes to filter."""

    count: int = 0
    not_before: float = 0

    def record(self, now: float) -> None:
        """Count one activation, and start the delay that follows it."""
        self.not_before = now + min(
            _FIRST_ACTIVATION_SECONDS * 2 ** min(self.count, 16), _MAX_ACTIVATION_SECONDS
        )
        self.count += 1


@dataclass(slots=True, eq=False)
class PendingPod:
    """A pod without a node. Times are on the event loop's clock, unless they are said to be Unix seconds."""

    pod: FullPod  # the newest version
    first_version: int
    first_seen: float  # in Unix seconds

    # From filter. `offer` is None until kube-scheduler has brought the pod to this process.
    offer: Offer | None = None
    refused: bool = False
    # It was activated only to learn its offer, and has not come since.
    offer_asked: bool = False
    # It was refused before the cycle knew why its gang waits.
    awaits_reason: bool = False
    # It has passed filter, and until then is taken to be on its way to bind.
    placed_until: float = 0
    # Nodes that kube-scheduler did not offer although they pass all the rules that Tonnage knows.
    unexplained: frozenset[str] = frozenset()
    unexplained_until: float = inf
    # Its last refusals. They are kept only while very many pods wait.
    messages: PackedMessages | None = None

    # It has had Tonnage's gate, and kube-scheduler has yet to bring it.
    was_gated: bool = False
    # While it is gated: what an Event last said that it waits for, and the present details.
    gated_for: object = None
    gate_message: str = ""

    # From the cycle.
    backoff: Backoff = field(default_factory=Backoff)
    activations: Activations = field(default_factory=Activations)
    # Since when it has had room, and has been expected at filter.
    expected_since: float | None = None
    # The attempt under which this process reserved for it, if it did.
    attempt: str = ""
    # How often pods have been evicted for it, and when that last happened and next may, in Unix seconds.
    preemptions: int = 0
    preempted_at: float = 0
    preempt_after: float = 0

    # Only for a pod whose gang depends on other objects; see `GangDirectory`.
    reading: Reading | None = None
    membership: Membership | None = None
    sizing: "Sizing[PendingPod] | None" = None  # of its gang, until that has begun
    seating_order: tuple[int, ...] = ()
    warning: str = ""  # the last that was recorded as an Event
    # The pod does not exist. Its controller will make it once others of its gang run.
    expected: bool = False

    # Derived from `pod`, and dropped when that changes.
    demand: Demand | None = None
    workload: Workload | None = None

    @property
    def uid(self) -> str:
        """The pod's UID."""
        return self.pod.metadata.uid

    @property
    def is_gated(self) -> bool:
        """Whether the pod has Tonnage's gate, so that kube-scheduler does not try it."""
        return has_queue_gate(self.pod.spec)

    @property
    def offered(self) -> frozenset[str] | None:
        """The nodes that kube-scheduler last offered, or None if it has yet to bring the pod."""
        return None if self.offer is None else self.offer.intern()

    @property
    def expected_fellows(self) -> list["PendingPod"]:
        """The members that the pod's gang must start without, and find room for."""
        return [each.entry for each in self.sizing.expected if each.entry] if self.sizing else []

    @property
    def turn(self) -> Turn:
        """The pod's place in the order."""
        return -self.pod.spec.priority, self.pod.metadata.creation_timestamp or "", self.first_version

    def update(self, pod: FullPod) -> None:
        """Take a version of the pod, unless a newer one is known."""
        if pod.metadata.version > self.pod.metadata.version or not self.pod.metadata.version:
            self.pod, self.demand, self.workload = pod, None, None

    def record_offer(self, offer: Offer) -> None:
        """Record that kube-scheduler has brought the pod to filter, with these nodes."""
        self.offer, self.activations, self.expected_since = offer, Activations(), None
        self.backoff.rests_until, self.offer_asked, self.awaits_reason = 0, False, False
        self.was_gated = False

    def record_unexplained(self, nodes: frozenset[str], now: float) -> None:
        """Exclude nodes that kube-scheduler has just left out, for a reason of its own."""
        self.unexplained, self.unexplained_until = nodes, now + _UNEXPLAINED_SECONDS if nodes else inf
