"""The params of each provider and engine. docs/reference/topology.md describes them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tonnage.model import patterns
from tonnage.model.errors import Invalid
from tonnage_topology.core.decoding import LenientStruct
from tonnage_topology.core.from_labels import CLIQUE
from tonnage_topology.core.graph import MAX_TIERS
from tonnage_topology.core.names import check_label_key, check_label_value

LabelKeyList = Annotated[tuple[str, ...], Meta(max_length=MAX_TIERS)]
ObjectName = Annotated[str, patterns.NAME, Meta(max_length=253)]
Plugin = Literal["topology/tree", "topology/block", "topology/flat"]
# Slower than this, one pass would keep every other waiting for days.
_MIN_QPS = 0.1


class RateLimitParams(LenientStruct, frozen=True):
    """A lower limit on a pass's Kubernetes requests. 0 keeps the process's own limit."""

    kube_qps: Annotated[float, Meta(ge=0, le=1e9)] = field(default=0, name="kubeQPS")
    kube_burst: Annotated[int, Meta(ge=0, le=10**9)] = 0

    def __post_init__(self) -> None:
        if 0 < self.kube_qps < _MIN_QPS:
            raise Invalid(f"kubeQPS must be at least {_MIN_QPS}")


class FaultInjectionParams(RateLimitParams, frozen=True):
    """Params that make a request fail on purpose, for testing a caller."""

    generate_response_code: int = 202
    topology_response_code: int = 200
    error_message: str = ""


class ModelParams(FaultInjectionParams, frozen=True):
    """The params of the providers that read a model file: `test` and the simulators."""

    model_file_name: str = ""
    model_path: str = ""  # its name before Topograph v0.3
    trim_tiers: Annotated[int, Meta(ge=0, le=2)] = 0


class _KubernetesLabel(LenientStruct, frozen=True):
    key: str = CLIQUE


class Accelerator(LenientStruct, frozen=True):
    """Where a provider reads each node's accelerator domain."""

    source: str = ""
    kubernetes_label: _KubernetesLabel = field(default_factory=_KubernetesLabel)

    def __post_init__(self) -> None:
        if self.source not in ("", "none", "kubernetes-label"):
            raise Invalid(f"source must be none or kubernetes-label; {CLIQUE} holds what nvidia-smi reports")
        check_label_key(self.kubernetes_label.key, "kubernetesLabel.key")


class InfinibandParams(RateLimitParams, frozen=True):
    """The params of the providers that read the output of `ibnetdiscover`."""

    file: str = ""
    adapters: tuple[str, ...] = ()
    accelerator: Accelerator = field(default_factory=Accelerator)


class DraParams(RateLimitParams, frozen=True):
    """The params of the `dra` provider, which reads accelerator domains from one node label."""

    node_selector: dict[str, str] = {}
    accelerator: Accelerator = field(default_factory=Accelerator)


class LabelsParams(RateLimitParams, frozen=True):
    """The params of the `labels` provider, which reads tiers and domains from a cloud's node labels."""

    node_selector: dict[str, str] = {}
    preset: str = ""
    tier_labels: LabelKeyList = ()
    domain_label: str = ""


class EngineParams(RateLimitParams, frozen=True):
    """The params that every engine takes."""

    allow_removals: bool = False


class NodeParams(EngineParams, frozen=True):
    """The params of the engines that select nodes, and that may take a node's domain from its own label."""

    node_selector: dict[str, str] = {}
    accelerator_domain_source_label: str = ""
    use_gpu_clique_label: bool | None = None

    @property
    def source_label(self) -> str:
        """The node label that states the accelerator domain, or an empty string if there is none."""
        if key := self.accelerator_domain_source_label.strip():
            return check_label_key(key, "engine.params.acceleratorDomainSourceLabel")
        return CLIQUE if self.use_gpu_clique_label else ""


class K8sParams(NodeParams, frozen=True):
    """The params of the `k8s` engine."""

    preset: str = "current"
    fabric_labels: LabelKeyList = ()
    accelerator_label: str = ""


class NfdParams(NodeParams, frozen=True):
    """The params of the `nfd` engine."""

    cleanup: bool = True


class _Requirement(LenientStruct, frozen=True, kw_only=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class PodSelector(LenientStruct, frozen=True):
    """A Kubernetes label selector for Slurm's pods."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Requirement, ...] = ()

    def __post_init__(self) -> None:
        if not self.query():
            raise Invalid("it needs matchLabels or matchExpressions")

    def query(self) -> str:
        """Return the selector as the `labelSelector` of a list request."""
        terms = []
        equalities = [
            _Requirement(key=key, operator="In", values=(v,)) for key, v in self.match_labels.items()
        ]
        for term in (*equalities, *self.match_expressions):
            key = check_label_key(term.key, "key")
            values = ",".join(check_label_value(value, key) for value in term.values)
            forms = {"In": f"{key} in ({values})", "NotIn": f"{key} notin ({values})", "Exists": key}
            terms.append(forms.get(term.operator, f"!{key}"))
        return ",".join(terms)


class BlockName(LenientStruct, frozen=True):
    """A rule that names each Slurm block after the names of its nodes."""

    node_name_regexp: Annotated[str, Meta(max_length=1024)]
    format: Annotated[str, Meta(max_length=253)]


BlockSizes = Annotated[tuple[Annotated[int, Meta(ge=1, le=65536)], ...], Meta(max_length=20)]


class Partition(LenientStruct, frozen=True):
    """One entry of `topologies`: a Slurm partition's nodes, and its topology plugin."""

    plugin: Plugin | None = None
    block_sizes: BlockSizes = ()
    block_name: BlockName | None = None
    nodes: tuple[str, ...] = ()
    pod_selector: PodSelector | None = None
    partition: str = ""
    cluster_default: bool = False


class SlurmLayoutParams(NodeParams, frozen=True):
    """One Slurm topology for the cluster, or one for each partition."""

    plugin: Plugin | None = None
    block_sizes: BlockSizes = ()
    block_name: BlockName | None = None
    topologies: Annotated[dict[str, Partition], Meta(max_length=64)] = {}


Layout = SlurmLayoutParams | Partition


class SlurmParams(SlurmLayoutParams, frozen=True):
    """The params of the `slurm` engine."""

    topology_config_path: str = ""
    reconfigure: bool = False


class SlinkyParams(SlurmLayoutParams, frozen=True, kw_only=True):
    """The params of the `slinky` engine."""

    namespace: ObjectName
    pod_selector: PodSelector
    topology_configmap_name: ObjectName
    topology_config_path: Annotated[str, patterns.DATA_KEY]
    use_dynamic_nodes: bool = False
    config_update_mode: Literal["none", "skeleton-only"] | None = None
