"""Everything that the checks may know about a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from tonnage.model import agent_report
from tonnage.model.agent_report import AgentReport, read_report
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject
from tonnage.model.queue import Queue
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.doctor.objects import ClusterPolicy, Node, Pod, WebhookConfiguration, Workload

T = TypeVar("T")

DEFAULT_AGENT_SELECTOR = {"gpu": "on"}


class Unknown(Exception):
    """A fact could not be read. It ends the check that needs it, which then reports "could not check"."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.reason, self.fix = reason, fix


class Fact(Generic[T]):
    """A value, or why it could not be read. A check cannot mistake the second for an empty answer."""

    def __init__(self, value: T | Unknown) -> None:
        self._value = value

    @property
    def known(self) -> bool:
        """Whether the value could be read."""
        return not isinstance(self._value, Unknown)

    def get(self) -> T:
        """Return the value, or raise the `Unknown` that says why it could not be read."""
        if isinstance(self._value, Unknown):
            raise self._value
        return self._value


@dataclass(frozen=True)
class Installation:
    """The Tonnage that is installed in the cluster, as its MutatingWebhookConfiguration describes it."""

    namespace: str
    release: str  # Empty unless Helm's labels name one.
    webhooks: WebhookConfiguration


@dataclass(frozen=True)
class DryRun:
    """The API server's answer to a create that stores nothing."""

    stored: Pod | None = None  # As admission left it, if it was accepted.
    refusal: str = ""


@dataclass(frozen=True)
class ViewAnswer:
    """What came of asking the registered view for its resources, through the API server."""

    problem: str = ""


@dataclass(frozen=True)
class Plugin:
    """A DaemonSet, other than the agent, that offers NVIDIA cards to kubelets."""

    daemon_set: Workload
    nodes: frozenset[str]

    @property
    def is_hamis(self) -> bool:
        """Whether this is HAMi's device plugin."""
        return self.daemon_set.component == "hami-device-plugin"


@dataclass(frozen=True)
class Facts:
    """What was read from the cluster, and what follows from that. The checks read nothing else."""

    namespace: str  # Where Tonnage is installed, or is to be.
    pod_namespace: str  # Where test pods go.
    version: str
    installation: Fact[Installation | None]
    settings: Fact[Settings]
    nodes: Fact[Sequence[Node]]
    namespaces: Fact[Sequence[KubeObject]]
    runtime_classes: Fact[Sequence[str]]
    cluster_policy: Fact[ClusterPolicy | None]
    workloads: Fact[Sequence[Workload]]  # Tonnage's own, as are the pods.
    pods: Fact[Sequence[Pod]]
    plugins: Fact[Sequence[Plugin]]
    hami_schedulers: Fact[Sequence[Workload]]
    mutating_webhooks: Fact[Sequence[WebhookConfiguration]]
    # These three are None until Tonnage is installed.
    slice_pod: Fact[DryRun | None]
    greedy_pod: Fact[DryRun | None]  # It asks for no card, and names them all in its environment.
    bad_quota: Fact[DryRun | None]
    host_path_pod: Fact[DryRun]
    queues: Fact[Sequence[Queue] | None]  # None if they are off, or the resource is not defined.
    view: Fact[ViewAnswer | None]  # None if it has no APIService.

    @property
    def installed(self) -> bool:
        """Whether Tonnage is installed."""
        return self.installation.get() is not None

    @cached_property
    def vendors(self) -> Vendors:
        """The vendors that the installation's settings enable."""
        return Vendors(self.settings.get())

    @cached_property
    def agent(self) -> Workload | None:
        """The agent's first DaemonSet, or None.

        Any others take over some of the same nodes, under a RuntimeClass.
        """
        agents = (workload for workload in self.workloads.get() if workload.component == "agent")
        return min(agents, key=lambda workload: workload.metadata.name, default=None)

    @property
    def agent_selector(self) -> dict[str, str]:
        """The labels of the nodes on which the agent runs, or would run with the chart's defaults."""
        return self.agent.pod_spec.node_selector if self.agent else DEFAULT_AGENT_SELECTOR

    @property
    def runs_outside(self) -> bool:
        """Whether the services are processes outside the cluster, as on the local stack."""
        installation = self.installation.get()
        return bool(
            installation and any(webhook.client_config.url for webhook in installation.webhooks.webhooks)
        )

    def selected(self, node: Node) -> bool:
        """Return whether the node has the labels that the agent's DaemonSet selects."""
        return self.agent_selector.items() <= node.metadata.labels.items()

    @cached_property
    def nvidia_nodes(self) -> Sequence[Node]:
        """The nodes that show any sign of an NVIDIA card."""
        resource = self.settings.get().nvidia.resource_count_name
        return [node for node in self.nodes.get() if node.shows_nvidia_cards(resource)]

    @cached_property
    def agent_nodes(self) -> Sequence[Node]:
        """The nodes on which the agent is to run.

        Before the install, while no node is labelled, that is every node with a card.
        """
        if self.installed and self.agent is None:
            return []
        labelled = list(filter(self.selected, self.nodes.get()))
        return labelled if labelled or self.installed else self.nvidia_nodes

    @cached_property
    def nodes_with_agent_pod(self) -> set[str]:
        """The names of the nodes that have a pod of the agent, ready or not."""
        agents = (pod for pod in self.pods.get() if pod.component == "agent")
        return {pod.spec.node_name for pod in agents}

    @cached_property
    def reports(self) -> dict[str, AgentReport]:
        """The agents' reports that could be read, by node."""
        return {
            name: report for name, report in self._read_reports.items() if isinstance(report, AgentReport)
        }

    @cached_property
    def unreadable_reports(self) -> dict[str, Invalid]:
        """Why each of the other agents' reports could not be read, by node."""
        return {name: error for name, error in self._read_reports.items() if isinstance(error, Invalid)}

    @cached_property
    def _read_reports(self) -> dict[str, AgentReport | Invalid]:
        """Each node's report, or its error. A node that is no longer the agent's is skipped."""
        by_node: dict[str, AgentReport | Invalid] = {}
        for node in self.nodes.get() if self.runs_outside else self.agent_nodes if self.installed else ():
            if text := node.metadata.annotations.get(agent_report.KEY):
                try:
                    by_node[node.name] = read_report(text)
                except Invalid as error:
                    by_node[node.name] = error
        return by_node

    def labels_of(self, namespace: str) -> dict[str, str] | None:
        """Return a namespace's labels, or None if there is no such namespace."""
        listed = (item.metadata for item in self.namespaces.get())
        return next((metadata.labels for metadata in listed if metadata.name == namespace), None)
