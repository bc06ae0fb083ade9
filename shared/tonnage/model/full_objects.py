"""The fields of Kubernetes objects that only Kubernetes' own rules read.

They extend `model.objects` and are kept out of it, because every pod event is decoded into those structs.
"""

from msgspec import Struct, field

from tonnage.model.objects import (
    Container,
    ContainerStatus,
    KubeObject,
    Node,
    NodeSpec,
    Pod,
    PodSpec,
    PodStatus,
    Preferences,
    Resources,
    SpreadConstraint,
)

Quantities = dict[str, str | int]


class _Object(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Requirement(_Object, frozen=True):
    """One condition on a label, such as `zone In (a, b)`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(_Object, frozen=True):
    """Conditions on a node's labels and fields, all of which must hold."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(_Object, frozen=True):
    """A required node affinity: terms, of which a node must meet one."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class LabelSelector(_Object, frozen=True):
    """Conditions on an object's labels, all of which must hold."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class AffinityTerm(_Object, frozen=True):
    """A term of pod affinity or anti-affinity."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class Spread(SpreadConstraint, frozen=True):
    """A topology spread constraint, with all its fields."""

    topology_key: str = ""
    max_skew: int = 1
    min_domains: int | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Preferred(_Object, frozen=True):
    """One preferred term of an affinity, with its weight."""

    weight: int = 0
    preference: NodeSelectorTerm | None = None  # of node affinity
    pod_affinity_term: AffinityTerm | None = None


class Affinity(Preferences, frozen=True):
    """The required and preferred terms of one kind of affinity: node, pod or anti-affinity."""

    preferred_during_scheduling_ignored_during_execution: tuple[Preferred, ...] = ()  # type: ignore[assignment]
    required_during_scheduling_ignored_during_execution: tuple[AffinityTerm, ...] | NodeSelector | None = None  # type: ignore[assignment]


class Toleration(_Object, frozen=True):
    """A pod's acceptance of the taints that match it."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Port(_Object, frozen=True):
    """A port that a container listens on, and perhaps its node's port too."""

    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(name="hostIP", default="")


class FullContainer(Container, frozen=True):
    """A container, with its ports."""

    ports: tuple[Port, ...] | None = None


class ClaimSource(_Object, frozen=True):
    """The PersistentVolumeClaim that a pod's volume names."""

    claim_name: str = ""


class Volume(_Object, frozen=True):
    """A pod's volume, of which only the two kinds that can tie a pod to some nodes are read."""

    persistent_volume_claim: ClaimSource | None = None
    ephemeral: _Object | None = None
    name: str = ""


class FullPodSpec(PodSpec, frozen=True):
    """A pod's spec, with all that kube-scheduler's hard rules read."""

    containers: tuple[FullContainer, ...] | None = None
    init_containers: tuple[FullContainer, ...] = ()
    affinity: dict[str, Affinity | None] | None = None  # type: ignore[assignment]
    topology_spread_constraints: tuple[Spread, ...] = ()
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    host_network: bool = False
    volumes: tuple[Volume, ...] | None = None
    resource_claims: tuple[_Object, ...] | None = None

    @property
    def node_affinity(self) -> NodeSelector | None:
        """The pod's required node affinity, if it has one."""
        required = self._required("nodeAffinity")
        return required if isinstance(required, NodeSelector) else None

    @property
    def hard_spreads(self) -> list[Spread]:
        """The topology spread constraints that must hold."""
        return [
            spread
            for spread in self.topology_spread_constraints
            if spread.when_unsatisfiable != "ScheduleAnyway"
        ]

    def terms(self, kind: str) -> tuple[AffinityTerm, ...]:
        """Return the required terms of the pod's `podAffinity` or `podAntiAffinity`."""
        required = self._required(kind)
        return required if isinstance(required, tuple) else ()

    def preferred(self, kind: str) -> tuple[Preferred, ...]:
        """Return the preferred terms of the pod's `nodeAffinity`, `podAffinity` or `podAntiAffinity`."""
        rules = (self.affinity or {}).get(kind)
        return rules.preferred_during_scheduling_ignored_during_execution if rules else ()

    def _required(self, kind: str) -> tuple[AffinityTerm, ...] | NodeSelector | None:
        rules = (self.affinity or {}).get(kind)
        return rules.required_during_scheduling_ignored_during_execution if rules else None


class PodCondition(_Object, frozen=True):
    """An item of a pod's `conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""


class FullContainerStatus(ContainerStatus, frozen=True):
    """A container's status, with what its kubelet has given it, which lags behind a resize."""

    resources: Resources | None = None
    allocated_resources: Quantities = {}


class FullPodStatus(PodStatus, frozen=True):
    """A pod's status, with its conditions and all its containers."""

    init_container_statuses: tuple[FullContainerStatus, ...] = ()
    container_statuses: tuple[FullContainerStatus, ...] = ()
    conditions: tuple[PodCondition, ...] = ()


class FullPod(Pod, frozen=True):
    """A pod with all that kube-scheduler reads."""

    spec: FullPodSpec = field(default_factory=FullPodSpec)
    status: FullPodStatus = field(default_factory=FullPodStatus)

    @property
    def unschedulable(self) -> bool:
        """Whether a kube-scheduler has tried the pod, and found no node for it."""
        return PodCondition("PodScheduled", "False", "Unschedulable") in self.status.conditions


class Taint(_Object, frozen=True):
    """A mark on a node that keeps off the pods which do not tolerate it."""

    key: str = ""
    value: str = ""
    effect: str = ""


class FullNodeSpec(NodeSpec, frozen=True):
    """A node's spec, with its taints."""

    taints: tuple[Taint, ...] | None = None


class FullNode(Node, frozen=True):
    """A node whose spec is a `FullNodeSpec`."""

    spec: FullNodeSpec = field(default_factory=FullNodeSpec)


class VolumeClaimSpec(_Object, frozen=True):
    """A PersistentVolumeClaim's `spec`."""

    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()


class VolumeClaimStatus(_Object, frozen=True):
    """A PersistentVolumeClaim's `status`."""

    phase: str = ""


class PersistentVolumeClaim(KubeObject, frozen=True):
    """A namespace's request for a volume."""

    spec: VolumeClaimSpec = field(default_factory=VolumeClaimSpec)
    status: VolumeClaimStatus = field(default_factory=VolumeClaimStatus)


class VolumeAffinity(_Object, frozen=True):
    """The nodes that can reach a PersistentVolume."""

    required: NodeSelector | None = None


class PersistentVolumeSpec(_Object, frozen=True):
    """A PersistentVolume's `spec`."""

    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)


class PersistentVolume(KubeObject, frozen=True):
    """A volume, as far as it ties a pod to some nodes."""

    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)


class StorageClass(KubeObject, frozen=True):
    """A kind of volume, of which it only matters when its claims are bound."""

    volume_binding_mode: str = "Immediate"


class PriorityClass(KubeObject, frozen=True):
    """A named priority and preemption policy that pods can take."""

    value: int = 0
    global_default: bool = False
    preemption_policy: str | None = None


class RuntimeScheduling(_Object, frozen=True):
    """The node selector and tolerations that a RuntimeClass adds to its pods."""

    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class Overhead(_Object, frozen=True):
    """The resources that a RuntimeClass adds to each pod's requests."""

    pod_fixed: Quantities = {}


class RuntimeClass(KubeObject, frozen=True):
    """A container runtime, as far as it affects where a pod can run."""

    scheduling: RuntimeScheduling = field(default_factory=RuntimeScheduling)
    overhead: Overhead = field(default_factory=Overhead)


class LimitRangeItem(_Object, frozen=True):
    """The bounds and defaults that a LimitRange sets for one type of object, such as a container."""

    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}
    max_limit_request_ratio: Quantities = {}


class LimitRangeSpec(_Object, frozen=True):
    """A LimitRange's items."""

    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(KubeObject, frozen=True):
    """A namespace's bounds on, and defaults for, its pods' requests and limits."""

    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)
