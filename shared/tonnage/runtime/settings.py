"""Every setting, with its default and its bounds. docs/reference/settings.md describes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, field
from msgspec.structs import replace

from tonnage.model import patterns
from tonnage.model.errors import Invalid
from tonnage.model.policy import NodePolicy, parse_gpu_policy
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.runtime.device_config import from_hami, read_device_config
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.section import Name, Seconds, Section, split_address
from tonnage.runtime.settings_reader import read_settings
from tonnage.runtime.yaml_reader import load_yaml
from tonnage.vendors.catalog import enabled_vendors
from tonnage.vendors.config import DeviceConfig, SectionName


class LogSettings(Section, frozen=True):
    """The `log` section: how much is logged, and in which format."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["json", "text"] = "json"


class NatsSettings(Section, frozen=True):
    """The `nats` section: where the bus is and how to log in. Its repr hides the password and the URL."""

    url: Annotated[str, patterns.NATS_URL] = "nats://127.0.0.1:4222"
    user: str = ""
    password: str = ""
    password_file: str = ""
    ca_file: str = ""

    def __repr__(self) -> str:
        return f"NatsSettings(user={self.user!r})"


class TelemetrySettings(Section, frozen=True):
    """The `telemetry` section: where metrics are served, and where traces are sent."""

    listen: str = ""
    token_file: str = ""
    card_metrics: bool = True
    otlp_endpoint: Annotated[str, patterns.HTTP_URL] = ""
    trace_ratio: Annotated[float, Meta(ge=0, le=1)] = 1

    def __post_init__(self) -> None:
        if self.listen:
            split_address(self.listen)


class KubeClientSettings(Section, frozen=True):
    """The `kubeClient` section: the credentials, rate limit and timeout for the Kubernetes API."""

    kubeconfig: str = ""
    # Unset or 0, each service has its own default.
    qps: Annotated[float, Meta(ge=0, le=100_000)] | None = None
    burst: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    timeout_seconds: Seconds = 10


class AccountingSettings(Section, frozen=True):
    """The `accounting` section: the writer's lease, its timers and the journal's copies."""

    listen: str = "127.0.0.1:9440"
    lease_namespace: Name = "tonnage"
    lease_name: Name = "tonnage-accounting"
    lease_seconds: Annotated[int, Meta(ge=2, le=3600)] = 8
    settle_after_seconds: Seconds = 10
    audit_seconds: Seconds = 300
    stream_replicas: Annotated[int, Meta(ge=1, le=5)] = 1
    failover: bool = False

    def __post_init__(self) -> None:
        split_address(self.listen)


class SchedulerSettings(Section, frozen=True):
    """The `scheduler` section: the extender's address, the default policies and the deadlines of a bind."""

    listen: str = "127.0.0.1:9444"
    name: Name = "tonnage-scheduler"
    node_policy: NodePolicy = "binpack"
    gpu_policy: str = "spread"
    hold_seconds: Seconds = 30
    lock_wait_seconds: Seconds = 30
    bind_timeout_seconds: Seconds = 120
    autoscaler_listen: str = ""
    template_labels: dict[str, str] = {}

    def __post_init__(self) -> None:
        split_address(self.listen)
        if self.autoscaler_listen:
            split_address(self.autoscaler_listen)
        parse_gpu_policy(self.gpu_policy, "it")


class GangSettings(Section, frozen=True):
    """The `gangs` section: how long members wait for each other, and the node labels of the topology."""

    timeout_seconds: Seconds = 30
    broken_seconds: Annotated[float, Meta(gt=0, le=604_800)] = 600
    tiers: tuple[Annotated[str, patterns.ANNOTATION_KEY], ...] = ()


class PreemptionSettings(Section, frozen=True):
    """The `preemption` section: whether pods are evicted for higher priorities, and the time limits."""

    enabled: bool = False
    wait_seconds: Seconds = 900
    min_runtime_seconds: Annotated[float, Meta(ge=0, le=604_800)] = 0


class ReservationSettings(Section, frozen=True):
    """The `reservations` section: whether room is kept for work that has waited long, and for how long."""

    enabled: bool = True
    after_seconds: Annotated[float, Meta(ge=0, le=604_800)] = 30
    lapse_seconds: Annotated[float, Meta(gt=0, le=604_800)] = 300


class QueueSettings(Section, frozen=True):
    """The `queues` section: whether Queue objects divide the fleet, and how long past use counts."""

    enabled: bool = False
    half_life_seconds: Annotated[float, Meta(gt=0, le=31_536_000)] = 86_400
    defragment: bool = False

    def __post_init__(self) -> None:
        if self.defragment and not self.enabled:
            raise ValueError("queues.defragment needs queues.enabled, which permits eviction")


class AdmissionSettings(Section, frozen=True):
    """The `admission` section: the webhook's listener, and which pods it changes or refuses."""

    listen: str = "127.0.0.1:9443"
    cert_file: str = ""
    key_file: str = ""
    token_file: str = ""
    over_quota: Literal["deny", "wait"] = "deny"
    overwrite_default_scheduler: bool = True
    scheduler_aliases: tuple[Name, ...] = ("hami-scheduler",)
    ignore_namespaces: tuple[Name, ...] = ()
    system_namespaces: tuple[Name, ...] = ("kube-system", "gpu-operator", "nvidia-gpu-operator")
    other_card_resources: tuple[Annotated[str, Meta(min_length=1)], ...] = ()

    def __post_init__(self) -> None:
        split_address(self.listen)


class RefitSettings(Section, frozen=True):
    """The `refit` section: the listener for device plugins, and the service accounts that may call it."""

    listen: str = "127.0.0.1:9445"
    cert_file: str = ""
    key_file: str = ""
    # As namespace/name.
    service_accounts: tuple[Annotated[str, patterns.SERVICE_ACCOUNT], ...] = ("tonnage/tonnage-agent",)

    def __post_init__(self) -> None:
        split_address(self.listen)


class ViewSettings(Section, frozen=True):
    """The `view` section: its listener, the usage recorder's lease, and who may report use."""

    listen: str = "127.0.0.1:9447"
    cert_file: str = ""
    key_file: str = ""
    lease_namespace: Name = "tonnage"
    lease_name: Name = "tonnage-view"
    lease_seconds: Annotated[int, Meta(ge=2, le=3600)] = 15
    usage_seconds: Annotated[float, Meta(ge=0.5, le=20)] = 15
    # As namespace/name.
    agent_accounts: tuple[Annotated[str, patterns.SERVICE_ACCOUNT], ...] = ("tonnage/tonnage-agent",)
    any_node_reporters: tuple[Annotated[str, Meta(min_length=1)], ...] = ()

    def __post_init__(self) -> None:
        split_address(self.listen)


class ConsoleSettings(Section, frozen=True):
    """The `console` section: how `tonnage run console` meets its proxy, and finds the API server."""

    listen: str = "127.0.0.1:9447"
    token_header: Annotated[str, patterns.HEADER_NAME] = "Authorization"
    api_server: Annotated[str, patterns.HTTPS_URL] = "https://kubernetes.default.svc"
    ca_file: str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"

    def __post_init__(self) -> None:
        if split_address(self.listen)[0] not in ("127.0.0.1", "::1", "localhost"):
            raise ValueError("console.listen must be on loopback, since users' tokens arrive in plain HTTP")


EngineName = Literal["graph", "k8s", "nfd", "slinky", "slurm"]


class TopologySettings(Section, frozen=True):
    """The `topology` section: the default request, and the limits on what any request may do."""

    listen: str = "127.0.0.1:49021"
    lease_namespace: Name = "tonnage"
    lease_name: Name = "tonnage-topology"
    # Long, because each renewal takes a token that a patch could have had.
    lease_seconds: Annotated[int, Meta(ge=2, le=3600)] = 20
    provider: str = ""
    provider_params: dict[str, Any] = {}
    engine: EngineName = "k8s"
    engine_params: dict[str, Any] = {}
    engines: tuple[EngineName, ...] = get_args(EngineName)
    aggregation_seconds: Seconds = 1
    max_wait_seconds: Seconds = 10
    rediscover_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 300
    max_removal_share: Annotated[float, Meta(ge=0, le=1)] = 0.25
    removal_floor: Annotated[int, Meta(ge=0)] = 2
    models_dir: str = ""
    ibnetdiscover_command: tuple[str, ...] = ()
    nfd_namespace: Name = "node-feature-discovery"
    slinky_namespaces: tuple[Name, ...] = ()
    slinky_dynamic_nodes: bool = True
    slurm_config_file: str = ""
    slurm_reconfigure_command: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        split_address(self.listen)


class Settings(DeviceConfig, frozen=True, kw_only=True):
    """All settings. The vendors' sections are inherited from `DeviceConfig`."""

    log: LogSettings = field(default_factory=LogSettings)
    nats: NatsSettings = field(default_factory=NatsSettings)
    telemetry: TelemetrySettings = field(default_factory=TelemetrySettings)
    kube_client: KubeClientSettings = field(default_factory=KubeClientSettings)
    accounting: AccountingSettings = field(default_factory=AccountingSettings)
    scheduler: SchedulerSettings = field(default_factory=SchedulerSettings)
    gangs: GangSettings = field(default_factory=GangSettings)
    preemption: PreemptionSettings = field(default_factory=PreemptionSettings)
    reservations: ReservationSettings = field(default_factory=ReservationSettings)
    queues: QueueSettings = field(default_factory=QueueSettings)
    admission: AdmissionSettings = field(default_factory=AdmissionSettings)
    refit: RefitSettings = field(default_factory=RefitSettings)
    view: ViewSettings = field(default_factory=ViewSettings)
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    agent: AgentSettings = field(default_factory=AgentSettings)
    topology: TopologySettings = field(default_factory=TopologySettings)

    @property
    def evicts(self) -> bool:
        """Whether Tonnage evicts pods. Queues need that, and so turn preemption on too."""
        return self.preemption.enabled or self.queues.enabled

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        """Every `schedulerName` that leads to us. The stock scheduler keeps its own."""
        aliases = (name for name in self.admission.scheduler_aliases if name != "default-scheduler")
        return tuple(dict.fromkeys((self.scheduler.name, *aliases)))


def load_settings(path: Path | None, environ: Mapping[str, str]) -> Settings:
    """Return the defaults, overridden by HAMi's device configuration, then the file, then the environment.

    Raises `SettingsError` for the first setting that is wrong.
    """
    if path is None and environ.get("TONNAGE_CONFIG"):
        path = Path(environ["TONNAGE_CONFIG"])
    content = from_hami(load_yaml(path)) if path else None
    files = [(str(path), content)]
    settings = read_settings(Settings, files, environ)
    if settings.devices.config_file:
        device_file = (path.parent if path else Path()).absolute() / settings.devices.config_file
        sections = read_device_config(device_file)
        # HAMi leaves alone the pods of a vendor that its file does not name.
        named = {*sections, *(content if isinstance(content, dict) else ())}
        untouched = (
            name for name in get_args(SectionName) if getattr(settings, name) == getattr(Settings(), name)
        )
        disabled = (*settings.devices.disabled, *(name for name in untouched if name not in named))
        settings = read_settings(Settings, [(str(device_file), sections), *files], environ)
        settings = replace(
            settings, devices=replace(settings.devices, config_file=str(device_file), disabled=disabled)
        )
    try:
        enabled_vendors(settings)
    except Invalid as error:
        raise SettingsError(str(error)) from error
    return settings
