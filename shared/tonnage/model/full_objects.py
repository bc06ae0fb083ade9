"""The fields of Kubernetes objects that only Kubernetes' own rules read.

They extend `model.objects` and are kept out of it, because every pod event is decoded into those structs.
"""

from msgspec import Struct, field

from tonnage.model.objects import (
    Container,
    KubeObject,
    Node,
    NodeSpec,
    Pod,
    PodSpec,
    Preferences,
    SpreadConstraint,
)

Quantities = dict[str, str | int]


class _Object(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Requirement(_Object, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(_Object, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(_Object, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class LabelSelector(_Object, frozen=True):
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
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Preferred(_Object, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm | None = None  # of node affinity
    pod_affinity_term: AffinityTerm | None = None


class Affinity(Preferences, frozen=True):
    preferred_during_scheduling_ignored_during_execution: tuple[Preferred, ...] = ()  # type: ignore[assignment]
    required_during_scheduling_ignored_during_execution: tuple[AffinityTerm, ...] | NodeSelector | None = None  # type: ignore[assignment]


class Toleration(_Object, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Port(_Object, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(name="hostIP", default="")


class FullContainer(Container, frozen=True):
    ports: tuple[Port, ...] | None = None


class Volume(_Object, frozen=True):
    """Only the two kinds that can tie a pod to some nodes."""

    persistent_volume_claim: _Object | None = None
    ephemeral: _Object | None = None


class FullPodSpec(PodSpec, frozen=True):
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
        """Only what is required."""
        required = self._required("nodeAffinity")
        return required if isinstance(required, NodeSelector) else None

    @property
    def hard_spreads(self) -> list[Spread]:
        return [
            each for each in self.topology_spread_constraints if each.when_unsatisfiable != "ScheduleAnyway"
        ]

    def terms(self, kind: str) -> tuple[AffinityTerm, ...]:
        """The required terms of its `podAffinity` or `podAntiAffinity`."""
        required = self._required(kind)
        return required if isinstance(required, tuple) else ()

    def _required(self, kind: str) -> tuple[AffinityTerm, ...] | NodeSelector | None:
        rules = (self.affinity or {}).get(kind)
        return rules.required_during_scheduling_ignored_during_execution if rules else None


class FullPod(Pod, frozen=True):
    spec: FullPodSpec = field(default_factory=FullPodSpec)


class Taint(_Object, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class FullNodeSpec(NodeSpec, frozen=True):
    taints: tuple[Taint, ...] | None = None


class FullNode(Node, frozen=True):
    spec: FullNodeSpec = field(default_factory=FullNodeSpec)


class PriorityClass(KubeObject, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str | None = None


class RuntimeScheduling(_Object, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class Overhead(_Object, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeClass(KubeObject, frozen=True):
    scheduling: RuntimeScheduling = field(default_factory=RuntimeScheduling)
    overhead: Overhead = field(default_factory=Overhead)


class LimitRangeItem(_Object, frozen=True):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}
    max_limit_request_ratio: Quantities = {}


class LimitRangeSpec(_Object, frozen=True):
    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(KubeObject, frozen=True):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)
