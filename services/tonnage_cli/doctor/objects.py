"""The fields of Kubernetes objects that the checks read. Decoding skips everything else."""

from msgspec import Struct, field

from tonnage.model import objects
from tonnage.model.objects import KubeObject
from tonnage_cli.simulation.nodes import REGISTER, SIMULATED_LABEL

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
    git_version: str = ""


class NodeInfo(_Object, frozen=True):
    os_image: str = ""
    kubelet_version: str = ""
    container_runtime_version: str = ""


class NodeStatus(objects.NodeStatus, frozen=True):
    node_info: NodeInfo = field(default_factory=NodeInfo)


class Node(objects.Node, frozen=True):
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def simulated(self) -> bool:
        return self.metadata.labels.get(SIMULATED_LABEL) == "true"

    @property
    def on_openshift(self) -> bool:
        return "node.openshift.io/os_id" in self.metadata.labels

    def offers(self, resource: str) -> bool:
        """Whether its kubelet lists any as allocatable, which shows that a device plugin is connected."""
        return str(self.status.allocatable.get(resource, 0)) != "0"

    def shows_nvidia_cards(self, count_resource: str) -> bool:
        """By a label that is set from its hardware, or by what a device plugin has offered on it."""
        labels = self.metadata.labels
        return (
            any(labels.get(key) == value for key, value in _CARD_LABELS.items())
            or any(labels.get(key, "").startswith("nvidia") for key in _ACCELERATOR_LABELS)
            or REGISTER in self.metadata.annotations
            or str(self.status.capacity.get(count_resource, 0)) != "0"
        )


class Variable(_Object, frozen=True):
    name: str = ""
    value: str = ""


class Container(_Object, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()


class HostPath(_Object, frozen=True):
    path: str = ""


class Volume(_Object, frozen=True):
    host_path: HostPath | None = None


class SecurityContext(_Object, frozen=True):
    run_as_user: int | None = None


class PodSpec(_Object, frozen=True):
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
    reason: str = ""
    message: str = ""


class Terminated(Waiting, frozen=True):
    exit_code: int = 0


class ContainerState(_Object, frozen=True):
    waiting: Waiting | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Object, frozen=True):
    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)


class Condition(_Object, frozen=True):
    type: str = ""
    status: str = ""
    message: str = ""


class PodStatus(_Object, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(KubeObject, frozen=True):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def ready(self) -> bool:
        return any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)

    @property
    def component(self) -> str:
        return self.metadata.labels.get("app.kubernetes.io/component", "")

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def why_unscheduled(self) -> str:
        return "".join(each.message for each in self.status.conditions if each.type == "PodScheduled")


class Selector(_Object, frozen=True):
    match_labels: dict[str, str] = {}


class WorkloadSpec(_Object, frozen=True):
    replicas: int | None = None  # A DaemonSet has none.
    selector: Selector = field(default_factory=Selector)
    template: Pod = field(default_factory=Pod)


class WorkloadStatus(_Object, frozen=True):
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
        return self.status.desired_number_scheduled if self.spec.replicas is None else self.spec.replicas

    @property
    def ready(self) -> int:
        return self.status.number_ready if self.spec.replicas is None else self.status.ready_replicas

    @property
    def component(self) -> str:
        return self.spec.template.component

    @property
    def pod_spec(self) -> PodSpec:
        return self.spec.template.spec

    @property
    def label(self) -> str:
        return f"{self.kind} {self.metadata.namespace}/{self.metadata.name}"


class ClientConfig(_Object, frozen=True):
    url: str = ""
    ca_bundle: str = ""


class Webhook(_Object, frozen=True):
    name: str = ""
    client_config: ClientConfig = field(default_factory=ClientConfig)


class WebhookConfiguration(KubeObject, frozen=True):
    webhooks: tuple[Webhook, ...] = ()


class OperatorCdi(_Object, frozen=True):
    enabled: bool = True
    nri_plugin_enabled: bool = False


class OperatorOptions(_Object, frozen=True):
    runtime_class: str = ""


class OperatorToolkit(_Object, frozen=True):
    env: tuple[Variable, ...] = ()


class ClusterPolicySpec(_Object, frozen=True):
    toolkit: OperatorToolkit = field(default_factory=OperatorToolkit)
    cdi: OperatorCdi = field(default_factory=OperatorCdi)
    operator: OperatorOptions = field(default_factory=OperatorOptions)


class ClusterPolicy(KubeObject, frozen=True):
    """GPU Operator's configuration."""

    spec: ClusterPolicySpec = field(default_factory=ClusterPolicySpec)
