"""Checks that the nodes' container runtimes will give the agent and the workloads their cards.

Kubernetes does not show how a runtime is configured. So this goes by the agents' reports, and by what is
known of GPU Operator and of each kind of node.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from tonnage.deviceplugin.nodes import registers_cards
from tonnage.model.agent_report import OPERATOR_RUNTIME_CLASS
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.views.text import counted
from tonnage_cli.doctor.checks.versions import parse_version
from tonnage_cli.doctor.facts import Facts
from tonnage_cli.doctor.findings import Finding, failed, first_names, ok, skipped, warning
from tonnage_cli.doctor.fixes import helm
from tonnage_cli.doctor.objects import Node

EXAMPLES = "charts/tonnage/examples"
# By the start of a node's OS image. Both have a read-only root, and ignore cards that a variable names.
_READ_ONLY_SYSTEMS = {"Bottlerocket": "eks-bottlerocket.yaml", "Container-Optimized OS": "gke.yaml"}
_FIRST_CONTAINERD_WITH_CDI = (1, 7)
_NRI_ANNOTATION = "nvidia.cdi.k8s.io/container.agent"
_NRI_NAMESPACES = "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES"
# What the library says when the runtime has not put it in the container.
_NO_NVML = "NVML Shared Library Not Found"
_DEVICE_LIST_PHRASES = {"envvar": "by variable", "cdi": "by CDI", "volume-mounts": "by volume mounts"}


def runtime(facts: Facts) -> Iterator[Finding]:
    """Check the container runtimes for each known way in which a container can miss its card."""
    has_findings = False
    for subcheck in (
        _named_classes,
        _operating_systems,
        _hamis_plugin,
        _gpu_operator,
        _default_runtime,
        _cdi_support,
    ):
        for finding in subcheck(facts):
            has_findings = True
            yield finding
    if not has_findings:
        yield _all_well(facts)


def _missing_value(facts: Facts, message: str, fix: str, nodes: Sequence[Node] = ()) -> Finding:
    """Return a finding that the chart needs a value here. Before the install, that is only a warning."""
    return (failed if facts.installed else warning)(message, fix, (node.name for node in nodes))


def _agent_class(facts: Facts) -> str:
    return facts.agent.pod_spec.runtime_class_name if facts.agent else ""


def _without_cards(facts: Facts) -> list[Node]:
    """Return the agent's nodes, less those where the agent reports that it has its cards."""
    reports = facts.reports
    return [node for node in facts.agent_nodes if node.name not in reports or reports[node.name].problem]


def _named_classes(facts: Facts) -> Iterator[Finding]:
    agents, workloads = _agent_class(facts), facts.settings.get().nvidia.runtime_class_name
    for name in dict.fromkeys(filter(None, (agents, workloads))):
        if name not in (classes := facts.runtime_classes.get()):
            # The chart fills each of the two from the other, so either may be the one that was set.
            given = {"agent.runtimeClassName": agents, "settings.nvidia.runtimeClassName": workloads}
            other = "nvidia" if "nvidia" in classes else ""
            values = [f"{value}={other}" for value, current in given.items() if current == name]
            message = f"There is no RuntimeClass {name}, so the pods that get it are refused."
            yield failed(message, f"create it, or {helm(facts, *values)}")
    # CDI is the container runtime's own, and needs no class.
    by_cdi = facts.reports and all(report.device_list == "cdi" for report in facts.reports.values())
    if agents and not workloads and not by_cdi:
        message = f"The agent has the RuntimeClass {agents} and GPU pods do not, so they would get no card."
        yield failed(message, helm(facts, f"settings.nvidia.runtimeClassName={agents}"))


def _operating_systems(facts: Facts) -> Iterator[Finding]:
    in_root = facts.settings.get().agent.hook_path == AgentSettings().hook_path
    for system, example in _READ_ONLY_SYSTEMS.items():
        nodes = [node for node in _without_cards(facts) if node.status.node_info.os_image.startswith(system)]
        if nodes and in_root:
            message = (
                f"{system}, on {counted(len(nodes), 'node')}, needs its own paths and way to name cards."
            )
            yield _missing_value(facts, message, helm(facts, file=f"{EXAMPLES}/{example}"), nodes)
    if any(node.on_openshift for node in facts.nodes.get()):
        users = (workload.pod_spec.security_context.run_as_user for workload in facts.workloads.get())
        if not facts.installed or any(users):
            message = "OpenShift assigns each pod's user itself, and must be told to let the agent run."
            example = f"{EXAMPLES}/openshift.yaml"
            yield _missing_value(
                facts, message, f"take the steps at the top of {example} and {helm(facts, file=example)}"
            )


def _hamis_plugin(facts: Facts) -> Iterator[Finding]:
    if not facts.installed or facts.agent or not _operator_uses_cdi(facts):
        return
    if facts.settings.get().nvidia.runtime_class_name == "nvidia-legacy":
        return
    for plugin in facts.plugins.get():
        variables = (
            variable for container in plugin.daemon_set.pod_spec.containers for variable in container.env
        )
        strategy = next(
            (variable.value for variable in variables if variable.name == "DEVICE_LIST_STRATEGY"), "envvar"
        )
        if plugin.is_hamis and plugin.nodes and "cdi" not in strategy:
            message = "GPU Operator is in CDI mode, whose runtime rejects cards as HAMi's plugin names them."
            fix = "give HAMi's chart devicePlugin.deviceListStrategy=cdi-annotations, or use the agent"
            yield warning(message, fix, plugin.nodes)


def _operator_uses_cdi(facts: Facts) -> bool:
    policy = facts.cluster_policy.get()
    return policy is not None and policy.spec.cdi.enabled


def _gpu_operator(facts: Facts) -> Iterator[Finding]:
    policy = facts.cluster_policy.get()
    if policy is None or not policy.spec.cdi.enabled or not facts.agent_nodes:
        return
    waiting, own_class = _without_cards(facts), policy.spec.operator.runtime_class or OPERATOR_RUNTIME_CLASS
    if waiting and policy.spec.cdi.nri_plugin_enabled:
        yield from _nri(facts, waiting)
    elif waiting and own_class not in (OPERATOR_RUNTIME_CLASS, _agent_class(facts)):
        message = f"GPU Operator gives the driver only to an agent with the RuntimeClass {own_class}."
        yield _missing_value(facts, message, helm(facts, f"agent.runtimeClassName={own_class}"), waiting)
    by_name = [node for node in facts.agent_nodes if _names_cards_without_cdi(facts, node)]
    if facts.installed and by_name and _agent_class(facts) != "nvidia-legacy":
        message = "GPU Operator is in CDI mode and the agent is not, so GPU containers cannot start."
        yield failed(
            message, helm(facts, "settings.agent.deviceListStrategy=cdi"), (node.name for node in by_name)
        )


def _nri(facts: Facts, waiting: Sequence[Node]) -> Iterator[Finding]:
    """Check GPU Operator's NRI mode, which adds the driver only to annotated pods in listed namespaces."""
    steps = []
    policy = facts.cluster_policy.get()
    variables = policy.spec.toolkit.env if policy else ()
    listed = [
        name.strip()
        for variable in variables
        if variable.name == _NRI_NAMESPACES
        for name in variable.value.split(",")
    ]
    if facts.namespace not in listed:
        steps.append(f"add {facts.namespace} to {_NRI_NAMESPACES} in the operator's toolkit.env")
    if not (facts.agent and _NRI_ANNOTATION in facts.agent.spec.template.metadata.annotations):
        key = _NRI_ANNOTATION.replace(".", r"\.")
        steps.append(helm(facts, f"agent.podAnnotations.{key}=management.nvidia.com/gpu=all"))
    if steps:
        message = (
            "GPU Operator is in NRI mode, where the agent gets the driver only if it is allowed and asks."
        )
        yield _missing_value(facts, message, ", and ".join(steps), waiting)


def _names_cards_without_cdi(facts: Facts, node: Node) -> bool:
    if report := facts.reports.get(node.name):
        return report.device_list != "cdi" and not report.problem
    # An agent that registers cards and writes no report is from before CDI was supported.
    return registers_cards(facts.vendors, node) and node.name not in facts.unreadable_reports


def _default_runtime(facts: Facts) -> Iterator[Finding]:
    """Check that NVIDIA's runtime is the default, where there is no GPU Operator.

    A RuntimeClass `nvidia` suggests that it is not.
    """
    if _agent_class(facts) or facts.cluster_policy.get():
        return
    systems = tuple(_READ_ONLY_SYSTEMS)
    nodes = [node for node in _without_cards(facts) if not node.status.node_info.os_image.startswith(systems)]
    if facts.installed:
        # Other causes of a missing report, such as an image that cannot be pulled, have their own findings.
        nodes = [
            node
            for node in nodes
            if node.name in facts.reports and _NO_NVML in facts.reports[node.name].problem
        ]
    if nodes and "nvidia" in facts.runtime_classes.get():
        on_k3s = all("+k3s" in node.status.node_info.kubelet_version for node in nodes)
        cause = "k3s offers NVIDIA's runtime" if on_k3s else "NVIDIA's runtime seems to be offered"
        message = f"{cause} only as the RuntimeClass nvidia, which the agent and GPU pods then need."
        yield _missing_value(facts, message, helm(facts, "agent.runtimeClassName=nvidia"), nodes)
    elif nodes and facts.installed:
        message = f"The runtime gives the agent no NVIDIA driver on {counted(len(nodes), 'node')}."
        fix = (
            "install the driver and the container toolkit there, run `nvidia-ctk runtime configure "
            f"--runtime={_runtime_of(nodes[0])} --set-as-default`, and restart the runtime"
        )
        yield failed(message, fix, (node.name for node in nodes))


def _runtime_of(node: Node) -> str:
    """Return the node's container runtime, as `nvidia-ctk` names it."""
    name = node.status.node_info.container_runtime_version.partition("://")[0]
    return {"cri-o": "crio", "docker": "docker"}.get(name, "containerd")


def _cdi_support(facts: Facts) -> Iterator[Finding]:
    by_cdi = {name for name, report in facts.reports.items() if report.device_list == "cdi"}
    too_old = []
    for node in facts.agent_nodes:
        name, _, text = node.status.node_info.container_runtime_version.partition("://")
        old = (
            name == "containerd" and (version := parse_version(text)) and version < _FIRST_CONTAINERD_WITH_CDI
        )
        if old and (node.name in by_cdi or _operator_uses_cdi(facts)):
            too_old.append(node.name)
    if too_old:
        message = f"Cards are given by CDI, which the containerd of {counted(len(too_old), 'node')} lacks."
        yield failed(message, "upgrade containerd to 1.7 or later", too_old)


def _all_well(facts: Facts) -> Finding:
    ways = Counter(
        _DEVICE_LIST_PHRASES[report.device_list] for report in facts.reports.values() if not report.problem
    )
    if ways:
        summary = first_names([f"{way} on {counted(count, 'node')}" for way, count in ways.most_common()])
        return ok(f"The agent reaches the cards, and names them to the runtime {summary}.")
    if facts.installed:
        return skipped("No agent reports on a container runtime.")
    if _operator_uses_cdi(facts):
        return ok("GPU Operator is in CDI mode, which works with the chart's defaults.")
    if facts.cluster_policy.get():
        return ok("GPU Operator is not in CDI mode, which works with the chart's defaults.")
    return skipped(
        "Kubernetes does not show whether NVIDIA's runtime is the default. The agent will report it."
    )
