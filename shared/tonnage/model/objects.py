"""The few fields of Kubernetes objects that Tonnage reads. Decoding skips everything else."""

from typing import Annotated

from msgspec import Meta, Struct, field


class _Object(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class OwnerReference(_Object, frozen=True):
    """An item of an object's `ownerReferences`."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(_Object, frozen=True):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def version(self) -> int:
        """The resourceVersion as a number, or 0 if the object was never stored.

        The versions of one kind of object are ordered as integers.
        """
        text = self.resource_version
        return int(text) if text.isdecimal() and len(text) <= 20 else 0

    @property
    def controller(self) -> OwnerReference | None:
        """The owner that manages the object, if it has one."""
        return next((owner for owner in self.owner_references if owner.controller), None)


class KubeObject(_Object, frozen=True):
    """A Kubernetes object of any kind, of which only the metadata is decoded."""

    metadata: Metadata = field(default_factory=Metadata)


class Resources(_Object, frozen=True):
    """The `resources` of a container or a pod: quantities by resource name."""

    limits: dict[str, str | int] = {}
    requests: dict[str, str | int] = {}


_NO_RESOURCES = Resources()


class _Present(_Object, frozen=True):
    """An object of which it only matters that it is there."""


class FieldRef(_Object, frozen=True):
    """The field of its own pod that a variable reads, through the downward API."""

    field_path: str = ""


class ValueSource(_Object, frozen=True):
    """A variable's `valueFrom`. `field_ref` is None for any other source, such as a ConfigMap."""

    field_ref: FieldRef | None = None


class VolumeDevice(_Object, frozen=True):
    """An item of a container's `volumeDevices`."""

    device_path: str = ""


class EnvVar(_Object, frozen=True):
    """An item of a container's `env`."""

    name: str = ""
    value: str = ""
    value_from: ValueSource | None = None


class SecurityContext(_Object, frozen=True):
    """A container's `securityContext`."""

    privileged: bool | None = None


class RestartRule(_Object, frozen=True):
    """An item of a container's `restartPolicyRules`."""

    action: str = ""


class VolumeMount(_Object, frozen=True):
    """An item of a container's `volumeMounts`."""

    mount_path: str = ""


class EnvSource(_Object, frozen=True):
    """An item of a container's `envFrom`."""

    prefix: str = ""


class Container(_Object, frozen=True):
    """A container of any kind: its requests, and each field through which it could reach a card."""

    name: Annotated[str, Meta(max_length=253)] = ""  # Replies repeat it. Kubernetes stores at most 63.
    resources: Resources = field(default_factory=Resources)
    volume_devices: tuple[VolumeDevice, ...] = ()
    termination_message_path: str = ""
    restart_policy: str | None = None
    restart_policy_rules: tuple[RestartRule, ...] = ()
    env: tuple[EnvVar, ...] = ()
    security_context: SecurityContext | None = None
    env_from: tuple[EnvSource, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


class SchedulingGate(_Object, frozen=True):
    """An item of a pod's `schedulingGates`."""

    name: str = ""


class _Term(_Object, frozen=True):
    namespaces: tuple[str, ...] | None = None
    namespace_selector: _Present | None = None


class _Weighted(_Object, frozen=True):
    pod_affinity_term: _Term | None = None


class Requirement(_Object, frozen=True):
    """One condition of a node selector term, without its values."""

    key: str = ""
    operator: str = ""


class _NodeTerm(_Object, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(_Object, frozen=True):
    """A pod's required node affinity."""

    node_selector_terms: tuple[_NodeTerm, ...] | None = None


class Preferences(_Object, frozen=True):
    """The preferred and required terms of one kind of affinity: node, pod or pod anti-affinity."""

    preferred_during_scheduling_ignored_during_execution: tuple[_Weighted, ...] = ()
    # Terms for pods, and one selector for nodes.
    required_during_scheduling_ignored_during_execution: tuple[_Term, ...] | NodeSelector | None = None

    @property
    def cross_namespaces(self) -> bool:
        """Whether a term names or selects namespaces, which the `CrossNamespacePodAffinity` scope tests."""
        required = self.required_during_scheduling_ignored_during_execution
        preferred = self.preferred_during_scheduling_ignored_during_execution
        terms = [weighted.pod_affinity_term for weighted in preferred]
        terms += required if isinstance(required, tuple) else ()
        return any(term and (term.namespaces or term.namespace_selector is not None) for term in terms)


class SpreadConstraint(_Object, frozen=True):
    """An item of a pod's `topologySpreadConstraints`."""

    when_unsatisfiable: str = ""


class SchedulingGroup(_Object, frozen=True):
    """The PodGroup that a pod names, from Kubernetes 1.36."""

    pod_group_name: str = ""


class WorkloadReference(_Object, frozen=True):
    """The group within a Workload that a pod names, in Kubernetes 1.35."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(_Object, frozen=True):
    """A pod's `spec`."""

    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    ephemeral_containers: tuple[Container, ...] = ()
    node_name: str = ""
    scheduler_name: str = ""
    runtime_class_name: str | None = None
    priority: int = 0
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    affinity: dict[str, Preferences | None] | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resources: Resources = _NO_RESOURCES
    overhead: dict[str, str | int] = {}
    priority_class_name: Annotated[str, Meta(max_length=253)] = ""
    preemption_policy: str | None = None
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None

    @property
    def has_preferences(self) -> bool:
        """Whether the pod has soft affinity or spreading, so kube-scheduler needs a choice of nodes."""
        return any(
            kind and kind.preferred_during_scheduling_ignored_during_execution
            for kind in (self.affinity or {}).values()
        ) or any(rule.when_unsatisfiable == "ScheduleAnyway" for rule in self.topology_spread_constraints)

    @property
    def all_containers(self) -> tuple[Container, ...]:
        """The init containers and then the others, which is the order that allocation annotations use."""
        return self.init_containers + (self.containers or ())


class Termination(_Object, frozen=True):
    """How a container ended."""

    exit_code: int = 0


class ContainerState(_Object, frozen=True):
    """A container's `state`, of which only its end matters."""

    terminated: Termination | None = None


class ContainerStatus(_Object, frozen=True):
    """An item of a pod's `initContainerStatuses`."""

    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)


class PodStatus(_Object, frozen=True):
    """A pod's `status`."""

    phase: str = ""
    start_time: str | None = None
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(KubeObject, frozen=True):
    """A Kubernetes Pod."""

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def ended(self) -> bool:
        """Whether the pod can never hold a device again."""
        return self.deleted_before_binding or self.status.phase in ("Succeeded", "Failed")

    @property
    def deleted_before_binding(self) -> bool:
        """Whether the pod is being deleted and has no node. The API server will never bind it.

        A terminating pod that has a node does not count: its containers may still be using their cards.
        """
        return not self.spec.node_name and self.metadata.deletion_timestamp is not None

    @property
    def init_done(self) -> bool:
        """Whether every ordinary init container has succeeded. Sidecars never count."""
        if not self.spec.init_containers:
            return True
        succeeded = {
            status.name
            for status in self.status.init_container_statuses
            if status.state.terminated is not None and status.state.terminated.exit_code == 0
        }
        return all(c.name in succeeded for c in self.spec.init_containers if c.restart_policy != "Always")


class Condition(_Object, frozen=True):
    """An item of a node's `conditions`."""

    type: str = ""
    status: str = ""


class NodeSpec(_Object, frozen=True):
    """A node's `spec`."""

    unschedulable: bool = False


class NodeStatus(_Object, frozen=True):
    """A node's `status`."""

    allocatable: dict[str, str | int] = {}
    capacity: dict[str, str | int] = {}
    conditions: tuple[Condition, ...] = ()


class Node(KubeObject, frozen=True):
    """A Kubernetes Node."""

    status: NodeStatus = field(default_factory=NodeStatus)
    spec: NodeSpec = field(default_factory=NodeSpec)

    @property
    def not_ready(self) -> bool:
        """Whether the node has a Ready condition that is not True. A node with none counts as ready."""
        return any(
            condition.type == "Ready" and condition.status != "True" for condition in self.status.conditions
        )


class Scope(_Object, frozen=True):
    """One condition on the pods that a ResourceQuota counts."""

    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(_Object, frozen=True):
    """A ResourceQuota's `scopeSelector`."""

    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(_Object, frozen=True):
    """A ResourceQuota's `spec`."""

    hard: dict[str, str | int] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None

    @property
    def all_scopes(self) -> tuple[Scope, ...]:
        """The conditions of both `scopes` and `scopeSelector`. A pod must meet all of them."""
        selected = self.scope_selector.match_expressions if self.scope_selector else ()
        return (*map(Scope, self.scopes), *selected)


class QuotaStatus(_Object, frozen=True):
    """A ResourceQuota's `status`."""

    used: dict[str, str | int] = {}


class ResourceQuota(KubeObject, frozen=True):
    """A Kubernetes ResourceQuota."""

    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)
