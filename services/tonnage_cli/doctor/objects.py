"""The fields of Kubernetes objects that the checks read. Decoding skips everything else."""

from msgspec import Struct, field

from tonnage.model import objects
from tonnage.model.objects import KubeObject
from tonnage.vendors.builtin.nvidia import REGISTER_KEY
from tonnage_cli.simulation.nodes import SIMULATED_LABEL

# GPU Operator's, and Node Feature Discovery's for NVIDIA's PCI vendor id.
_CARD_LABELS = {
    "nvidia.com/gpu.present": "true",
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/pci-0300_10de.present": "true",
    "feature.node.kubernetes.io/pci-0302_10de.present": "true",
}
# The clouds' labels, whose values are such as `nvidia` or `nvidia-l4`.
_ACCELERATOR_LABELS = (
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-gpu-manufacturer",
    "kubernetes.azure.com/accelerator",
)


class _Object(Struct, frozen=True, rename="camel"):
    pass


class Version(_Object, frozen=True):
    """The API server's answer at `/version`."""

    git_version: str = ""


class NodeInfo(_Object, frozen=True):
    """The software that a node runs, as its kubelet reports it."""

    os_image: str = ""
    kubelet_version: str = ""
    container_runtime_version: str = ""


class NodeStatus(objects.NodeStatus, frozen=True):
    """A node's status, with the software that the node runs."""

    node_info: NodeInfo = field(default_factory=NodeInfo)


class Node(objects.Node, frozen=True):
    """A node, with the signs by which the checks recognise its platform and its cards."""

    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def name(self) -> str:
        """The node's name."""
        return self.metadata.name

    @property
    def simulated(self) -> bool:
        """Whether the node is one that the local stack simulates."""
        return self.metadata.labels.get(SIMULATED_LABEL) == "true"

    @property
    def on_openshift(self) -> bool:
        """Whether the node is part of an OpenShift cluster."""
        return "node.openshift.io/os_id" in self.metadata.labels

    def offers(self, resource: str) -> bool:
        """Return whether the kubelet lists `resource` as allocatable, and so has a plugin connected."""
        return str(self.status.allocatable.get(resource, 0)) != "0"

    def shows_nvidia_cards(self, count_resource: str) -> bool:
        """Return whether a hardware label, a registration or the node's capacity shows an NVIDIA card."""
        labels = self.metadata.labels
        return (
            any(labels.get(key) == value for key, value in _CARD_LABELS.items())
            or any(labels.get(key, "").startswith("nvidia") for key in _ACCELERATOR_LABELS)
            or REGISTER_KEY in self.metadata.annotations
            or str(self.status.capacity.get(count_resource, 0)) != "0"
        )


class Variable(_Object, frozen=True):
    """An environment variable with a literal value."""

    name: str = ""
    value: str = ""


class Container(_Object, frozen=True):
    """A container of a pod."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()


class HostPath(_Object, frozen=True):
    """The host folder that a volume mounts."""

    path: str = ""


class Volume(_Object, frozen=True):
    """A pod's volume. Only host folders matter here."""

    host_path: HostPath | None = None


class SecurityContext(_Object, frozen=True):
    """A pod's security context."""

    run_as_user: int | None = None


class PodSpec(_Object, frozen=True):
    """The spec of a pod, or of a workload's template."""

    security_context: SecurityContext = field(default_factory=SecurityContext)
    containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = {}
    runtime_class_name: str = ""
    scheduler_name: str = ""
    tolerations: tuple[dict[str, str | int], ...] = ()
    image_pull_secrets: tuple[dict[str, str], ...] = ()


class Waiting(_Object, frozen=True):
    """Why a container is not running yet."""

    reason: str = ""
    message: str = ""


class Terminated(Waiting, frozen=True):
    """Why a container ended, and its termination message."""

    exit_code: int = 0


class ContainerState(_Object, frozen=True):
    """A container's state. Both fields are None while the container runs."""

    waiting: Waiting | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Object, frozen=True):
    """The state of one container, by name."""

    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)


class Condition(_Object, frozen=True):
    """One condition in a pod's status."""

    type: str = ""
    status: str = ""
    message: str = ""


class PodStatus(_Object, frozen=True):
    """A pod's status."""

    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(KubeObject, frozen=True):
    """A pod, or a workload's template."""

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def ready(self) -> bool:
        """Whether the pod's Ready condition is true."""
        return any((entry.type, entry.status) == ("Ready", "True") for entry in self.status.conditions)

    @property
    def component(self) -> str:
        """The pod's `app.kubernetes.io/component` label, such as `agent`."""
        return self.metadata.labels.get("app.kubernetes.io/component", "")

    @property
    def ended(self) -> bool:
        """Whether the pod has succeeded or failed."""
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def why_unscheduled(self) -> str:
        """The message of the pod's PodScheduled condition, or an empty string."""
        return "".join(entry.message for entry in self.status.conditions if entry.type == "PodScheduled")


class Selector(_Object, frozen=True):
    """The labels by which a workload selects its pods."""

    match_labels: dict[str, str] = {}


class WorkloadSpec(_Object, frozen=True):
    """The spec of a Deployment, a StatefulSet or a DaemonSet."""

    replicas: int | None = None  # A DaemonSet has none.
    selector: Selector = field(default_factory=Selector)
    template: Pod = field(default_factory=Pod)


class WorkloadStatus(_Object, frozen=True):
    """A workload's counts of pods. A DaemonSet fills the last two, and the other kinds the first."""

    ready_replicas: int = 0
    desired_number_scheduled: int = 0
    number_ready: int = 0


class Workload(KubeObject, frozen=True):
    """A Deployment, a StatefulSet or a DaemonSet."""

    kind: str = ""  # The items of a list do not say, so the reader fills it in.
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    @property
    def wanted(self) -> int:
        """How many pods the workload should have."""
        return self.status.desired_number_scheduled if self.spec.replicas is None else self.spec.replicas

    @property
    def ready(self) -> int:
        """How many of the workload's pods are ready."""
        return self.status.number_ready if self.spec.replicas is None else self.status.ready_replicas

    @property
    def component(self) -> str:
        """The `app.kubernetes.io/component` label of the workload's pods."""
        return self.spec.template.component

    @property
    def pod_spec(self) -> PodSpec:
        """The spec of the workload's pods."""
        return self.spec.template.spec

    @property
    def label(self) -> str:
        """The workload's kind, namespace and name, as findings print them."""
        return f"{self.kind} {self.metadata.namespace}/{self.metadata.name}"


class ClientConfig(_Object, frozen=True):
    """How the API server reaches a webhook. `url` is empty if it goes through a Service."""

    url: str = ""
    ca_bundle: str = ""


class Webhook(_Object, frozen=True):
    """One webhook of a configuration."""

    name: str = ""
    client_config: ClientConfig = field(default_factory=ClientConfig)


class WebhookConfiguration(KubeObject, frozen=True):
    """A MutatingWebhookConfiguration."""

    webhooks: tuple[Webhook, ...] = ()


class OperatorCdi(_Object, frozen=True):
    """GPU Operator's settings for the Container Device Interface."""

    enabled: bool = True
    nri_plugin_enabled: bool = False


class OperatorOptions(_Object, frozen=True):
    """GPU Operator's settings for itself."""

    runtime_class: str = ""


class OperatorToolkit(_Object, frozen=True):
    """GPU Operator's settings for NVIDIA's container toolkit."""

    env: tuple[Variable, ...] = ()


class ClusterPolicySpec(_Object, frozen=True):
    """The parts of GPU Operator's configuration that decide how a container gets the driver."""

    toolkit: OperatorToolkit = field(default_factory=OperatorToolkit)
    cdi: OperatorCdi = field(default_factory=OperatorCdi)
    operator: OperatorOptions = field(default_factory=OperatorOptions)


class ClusterPolicy(KubeObject, frozen=True):
    """GPU Operator's configuration."""

    spec: ClusterPolicySpec = field(default_factory=ClusterPolicySpec)
