"""Answers what kube-scheduler would say of a pod, in the real cluster or in an imagined one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.full_objects import FullNode, Toleration
from tonnage.scheduling.kubernetes import preferences
from tonnage.scheduling.kubernetes.node_rules import Discouraging, mismatch
from tonnage.scheduling.kubernetes.node_state import NodeState, node_state
from tonnage.scheduling.kubernetes.pod_rules import PodRules
from tonnage.scheduling.kubernetes.queries import Mounting, Query, Selected
from tonnage.scheduling.kubernetes.requirements import PodRequirements
from tonnage.scheduling.kubernetes.residents import Resident, Term
from tonnage.scheduling.kubernetes.surroundings import Eligibility, Surroundings
from tonnage.scheduling.kubernetes.tags import Tag, TagIndex, anchors_of, selectable_tags, tags_of
from tonnage.scheduling.kubernetes.tallies import Tallies, Tally
from tonnage.scheduling.kubernetes.volumes import NO_NEEDS

NO_SUCH_NODE = "node(s) did not exist"
VOLUME_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)

# A pod's node, and the pod.
Placed = tuple[str, Resident]

_KEPT_RULES = 1024
_NO_NODES = frozenset[str]()


@dataclass(slots=True)
class _Rules:
    """What one pod meets at one revision, as far as that is the same on every node."""

    eligibility: Eligibility
    between_pods: PodRules | None
    sharing_volumes: Tally | None
    eligible: frozenset[str] | None = None  # once it has been needed


class ClusterView(ABC):
    """The nodes and their pods, with kube-scheduler's rules. `Cluster` and `Overlay` are the two kinds."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.nodes: Mapping[str, FullNode] = surroundings.nodes
        self._surroundings = surroundings
        self._uids = TagIndex[str]()
        # The terms of the pods' anti-affinity, by the pods that they could select; and the reverse.
        self._terms = TagIndex[Term]()
        self._term_tags: dict[Term, Sequence[Tag]] = {}
        self._tallies = Tallies()
        self._rules: dict[PodRequirements, _Rules] = {}
        self._rules_revision = -1
        self._snapshot: tuple[int, dict[str, NodeState]] = -1, {}

    @property
    @abstractmethod
    def revision(self) -> int:
        """A number that rises with every change that can matter to a rule."""

    @property
    @abstractmethod
    def least_priority(self) -> float:
        """A priority that no pod on a node is below."""

    @abstractmethod
    def pod(self, uid: str) -> Placed | None:
        """Return a pod with its node, or None if it is on no node."""

    def pods_on(self, node: str) -> Mapping[str, Resident]:
        """Return a node's pods by UID. Later changes do not reach the mapping."""
        return self._state(node).pods

    def put(self, uid: str, node: str, resident: Resident) -> None:
        """Add a pod on a node, or update or move it."""
        self._change(uid, (node, resident))

    def remove(self, uid: str) -> None:
        """Remove a pod, if it is known."""
        self._change(uid, None)

    def what_if(self) -> "Overlay":
        """Return a view in which pods can be added and removed without changing this one."""
        return Overlay(self)

    def eligible(self, pod: PodRequirements) -> frozenset[str]:
        """Return the nodes that pass the rules that no eviction changes; one object until they change."""
        return self._surroundings.node_sets.passing(self._surroundings.eligibility(pod.shape))

    def objection(self, pod: PodRequirements, node: str, without: Collection[str] = ()) -> str | None:
        """Return kube-scheduler's words for the first rule that keeps a pod off a node, or None.

        The pods with the UIDs `without` are imagined gone, wherever they are. Each call pays for them all,
        so remove a long list from an overlay instead.
        """
        rules, state = self._rules_for(pod), self._state(node)
        if state.node is None:
            return NO_SUCH_NODE
        if rules.eligible is None:
            rules.eligible = self._surroundings.node_sets.passing(rules.eligibility)
        volumes, eligible = rules.eligibility.volumes, node in rules.eligible
        if not eligible and (reason := volumes.fault or mismatch(pod.shape.choice, state.node)):
            return reason
        if reason := state.shortage(pod.shape.footprint, without):
            return reason
        if eligible and not rules.between_pods and not rules.sharing_volumes:
            return None
        gone = (
            list(filter(None, map(self._surroundings.locate, map(self.pod, set(without))))) if without else ()
        )
        if rules.sharing_volumes and not rules.sharing_volumes.is_empty(gone):
            return VOLUME_IN_USE
        if not eligible:
            return volumes.objection(state.node)
        return rules.between_pods.objection(state.node.metadata.labels, gone) if rules.between_pods else None

    def preference(self, pod: PodRequirements, node: str) -> int:
        """Return how much a pod's soft rules and PreferNoSchedule taints favour a node. Higher is better."""
        known = self.nodes.get(node)
        return preferences.score(pod.shape, known, self._tally) if known else 0

    def discouraged(self, tolerations: Iterable[Toleration] | None) -> frozenset[str]:
        """Return the nodes that have a PreferNoSchedule taint which is not tolerated."""
        if not self._surroundings.softly_tainted:
            return _NO_NODES
        return self._surroundings.node_sets.passing(Discouraging(tuple(tolerations or ())))

    def has_any(self, term: Term) -> bool:
        """Return whether a term selects some pod that is in one of its domains."""
        return not self._tally(Selected((term,))).is_empty(())

    def awaits_volume(self, pod: PodRequirements) -> bool:
        """Return whether a volume of the pod waits for its first consumer, and so may rule out more nodes."""
        return self._surroundings.volumes.await_consumer(pod.shape.namespace, pod.shape.volume_claims)

    def snapshot(self) -> Mapping[str, NodeState]:
        """Return the state of each node, to be kept for `eased`. It is the same object until a change."""
        if self._snapshot[0] != (revision := self.revision):
            self._snapshot = revision, self._states()
        return self._snapshot[1]

    def rules_state(self, pod: PodRequirements) -> object:
        """Return a value that differs whenever the other pods or the volumes that bear on a pod differ.

        It is None for a pod with no volume and no rule about other pods, if no other pod repels it.
        """
        rules = self._rules_for(pod)
        between_pods = rules.between_pods.state() if rules.between_pods else None
        if rules.eligibility.volumes is NO_NEEDS:
            return between_pods
        in_use = rules.sharing_volumes and rules.sharing_volumes.frozen()
        return between_pods, rules.eligibility.volumes, in_use, self.awaits_volume(pod)

    @abstractmethod
    def _state(self, node: str) -> NodeState:
        """Return a node's state, even if the node does not exist."""

    @abstractmethod
    def _states(self) -> dict[str, NodeState]:
        """Return a new dict with the state of each node that exists."""

    @abstractmethod
    def _set_state(self, node: str, state: NodeState) -> None:
        """Replace a node's state."""

    @abstractmethod
    def _record(self, uid: str, old: Placed | None, new: Placed | None) -> None:
        """Store and index a pod's change, and raise the revision."""

    @abstractmethod
    def _tally(self, query: Query) -> Tally:
        """Return the present answer to a query."""

    def _change(self, uid: str, new: Placed | None) -> None:
        if (old := self.pod(uid)) == new:
            return
        if old is not None:
            self._set_state(old[0], self._state(old[0]).with_pod(uid, None))
            self._count(old, -1)
        if new is not None:
            self._set_state(new[0], self._state(new[0]).with_pod(uid, new[1]))
            self._count(new, 1)
        self._record(uid, old, new)

    def _count(self, placed: Placed, times: int) -> None:
        for tally in self._tallies.watching(tags_of(placed[1])):
            tally.count(self._surroundings.locate(placed), times)

    def _index(self, uid: str, pod: Resident) -> None:
        self._uids.add(uid, tags_of(pod))
        for term in pod.anti_affinity:
            if term not in self._term_tags:
                self._term_tags[term] = self._uids.rarest(anchors_of(term))
                self._terms.add(term, self._term_tags[term])

    def _repelling(self, pod: PodRequirements) -> frozenset[Term]:
        """Return the terms of anti-affinity that select a pod: all that pods have, and perhaps others."""
        if not self._terms:
            return frozenset()
        namespace = pod.shape.namespace
        namespace_labels = self._surroundings.namespaces.get(namespace, {})
        terms = self._terms.find(selectable_tags(namespace, pod.labels))
        return frozenset(term for term in terms if term.selects(namespace, pod.labels, namespace_labels))

    def _rules_for(self, pod: PodRequirements) -> _Rules:
        if self._rules_revision != (revision := self.revision) or len(self._rules) > _KEPT_RULES:
            self._rules, self._rules_revision = {}, revision
        if (rules := self._rules.get(pod)) is None:
            rules = self._rules[pod] = self._new_rules(pod)
        return rules

    def _new_rules(self, pod: PodRequirements) -> _Rules:
        shape, around = pod.shape, self._surroundings
        rules = _Rules(around.eligibility(shape), None, None)
        if (repelling := self._repelling(pod)) or pod.has_pod_rules:
            namespace_labels = around.namespaces.get(shape.namespace, {})
            rules.between_pods = PodRules(pod, namespace_labels, repelling, self._tally, around.node_sets)
        if shape.volume_claims and (claims := around.volumes.exclusive(shape.namespace, shape.volume_claims)):
            rules.sharing_volumes = self._tally(Mounting(shape.namespace, claims))
        return rules


class Overlay(ClusterView):
    """Another view, with some pods imagined elsewhere or gone.

    It follows later changes of that view, except to the pods that it has put or removed itself. Each reading
    passes through every overlay below, so nest only a few.
    """

    def __init__(self, below: ClusterView) -> None:
        super().__init__(below._surroundings)
        self._below = below
        self._changes = 0
        self._imagined: dict[str, Placed | None] = {}
        # For each node that it has changed: the state below from which its own was made, and its own.
        self._changed_nodes: dict[str, tuple[NodeState, NodeState]] = {}

    @property
    def revision(self) -> int:
        """A number that rises with every change, here or below, that can matter to a rule."""
        return self._below.revision + self._changes

    @property
    def least_priority(self) -> float:
        """A priority that no pod on a node is below."""
        imagined = (placed[1].priority for placed in self._imagined.values() if placed)
        return min([self._below.least_priority, *imagined])

    def pod(self, uid: str) -> Placed | None:
        """Return a pod with its node, or None if it is on no node."""
        return self._imagined[uid] if uid in self._imagined else self._below.pod(uid)

    def _state(self, node: str) -> NodeState:
        below = self._below._state(node)
        if (changed := self._changed_nodes.get(node)) is None:
            return below
        if changed[0] is not below:
            pods = {
                uid: placed[1]
                for uid in below.pods | changed[1].pods
                if (placed := self.pod(uid)) and placed[0] == node
            }
            changed = self._changed_nodes[node] = below, node_state(below.node, pods)
        return changed[1]

    def _states(self) -> dict[str, NodeState]:
        states = dict(self._below.snapshot())
        states.update((node, self._state(node)) for node in self._changed_nodes if node in states)
        return states

    def _set_state(self, node: str, state: NodeState) -> None:
        self._changed_nodes[node] = self._below._state(node), state

    def _record(self, uid: str, old: Placed | None, new: Placed | None) -> None:
        self._changes += 1
        self._imagined[uid] = new
        # The old tags stay, so that a later query finds the pods to take away.
        for _, pod in filter(None, (old, new)):
            self._index(uid, pod)

    def _tally(self, query: Query) -> Tally:
        below, locate = self._below._tally(query), self._surroundings.locate
        moment = below, below.version, self._surroundings.version
        if (tally := self._tallies.get(query)) is None or tally.copied_at != moment:
            tally, tags = below.copy(moment), self._uids.rarest(query.anchors())
            for uid in self._uids.find(tags):
                tally.count(locate(self._below.pod(uid)), -1)
                tally.count(locate(self._imagined[uid]), 1)
            self._tallies.keep(tally, tags)
        return tally

    def _repelling(self, pod: PodRequirements) -> frozenset[Term]:
        return self._below._repelling(pod) | super()._repelling(pod)
