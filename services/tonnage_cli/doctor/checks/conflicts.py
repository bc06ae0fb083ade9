"""Checks that no other device plugin or scheduler hands out the cards that Tonnage does."""

import shlex
from collections.abc import Collection, Iterator

from tonnage.vendors.builtin.nvidia import REGISTER_KEY
from tonnage.views.text import counted
from tonnage_cli.doctor.facts import Facts, Plugin
from tonnage_cli.doctor.findings import Finding, failed, ok, warning
from tonnage_cli.doctor.fixes import helm, kubectl, label_nodes
from tonnage_cli.doctor.objects import Node

_HAMI_WEBHOOK = "vgpu.hami.io"
_MIGRATION = "docs/tasks/migrate-from-hami.md"


def device_plugins(facts: Facts) -> Iterator[Finding]:
    """Check that no other NVIDIA device plugin runs on Tonnage's nodes.

    A kubelet asks only the plugin that registered last, so two on one node take turns at failing pods.
    """
    plugins, agents = facts.plugins.get(), {node.name for node in facts.agent_nodes}
    hamis = {name for plugin in plugins if plugin.is_hamis for name in plugin.nodes}
    problems = []
    for plugin in plugins:
        if plugin.is_hamis and (shared := plugin.nodes & agents):
            problems.append(_beside_hami(facts, plugin, shared))
        elif not plugin.is_hamis and (shared := plugin.nodes & (agents | hamis)):
            message = f"{plugin.daemon_set.label} also offers the cards of {counted(len(shared), 'node')}."
            problems.append(failed(message, _turn_off_fix(plugin, shared), shared))
    explained = {name for plugin in plugins for name in plugin.nodes}
    problems += _plugins_on_the_host(
        facts, [node for node in facts.agent_nodes if node.name not in explained]
    )
    if problems:
        yield from problems
    elif hamis:
        yield ok(f"HAMi's plugin serves {counted(len(hamis), 'node')} without the agent, which is supported.")
    else:
        yield ok("No other NVIDIA device plugin runs on Tonnage's nodes.")


def _beside_hami(facts: Facts, plugin: Plugin, shared: Collection[str]) -> Finding:
    where = f"HAMi's plugin, {plugin.daemon_set.label}, runs on {counted(len(shared), 'node')}"
    fix = helm(facts, "agent.enabled=false")
    if facts.installed:
        return failed(f"{where} beside the agent. Tonnage works with either, but not both.", fix, shared)
    return warning(f"{where}. Tonnage works with it in place of the agent; see {_MIGRATION}.", fix, shared)


def _turn_off_fix(plugin: Plugin, shared: Collection[str]) -> str:
    metadata, spec = plugin.daemon_set.metadata, plugin.daemon_set.pod_spec
    if "nvidia.com/gpu.deploy.device-plugin" in spec.node_selector:
        # GPU Operator would undo any change to its DaemonSet. This label leaves it the other nodes.
        return label_nodes(list(shared), ["nvidia.com/gpu.deploy.device-plugin=false"])
    if any(container.name == "nvidia-gpu-device-plugin" for container in spec.containers):
        return "give their GKE node pool the label gke-no-default-nvidia-gpu-device-plugin=true"
    if release := metadata.annotations.get("meta.helm.sh/release-name"):
        remove = shlex.join(["helm", "uninstall", release, "-n", metadata.namespace])
    else:
        remove = kubectl("-n", metadata.namespace, "delete", "daemonset", metadata.name)
    return (
        remove if plugin.nodes == shared else f"keep it off these nodes with a node affinity, or run {remove}"
    )


def _plugins_on_the_host(facts: Facts, nodes: list[Node]) -> Iterator[Finding]:
    """Find plugins that are no DaemonSet, which show only in what the kubelet offers."""
    resource = facts.settings.get().nvidia.resource_count_name
    affected = [
        node for node in nodes if REGISTER_KEY not in node.metadata.annotations and node.offers(resource)
    ]
    if affected:
        built_in = all(node.status.node_info.os_image.startswith("Bottlerocket") for node in affected)
        fix = (
            "set settings.kubelet-device-plugins.nvidia.enabled = false in their Bottlerocket user data"
            if built_in
            else "stop the NVIDIA device plugin that runs there"
        )
        message = f"Another device plugin offers {resource} on {counted(len(affected), 'node')}."
        yield failed(message, fix, (node.name for node in affected))


def schedulers(facts: Facts) -> Iterator[Finding]:
    """Check that HAMi's scheduler and webhook are off, since HAMi would grant the same cards.

    Other schedulers do no harm, because admission keeps their pods off Tonnage's nodes.
    """
    hami_is_active = False
    # Before the install they are HAMi at work, and the switch-over stops them in its own order.
    report, prefix = (
        (failed, "") if facts.installed else (warning, f"after the install, as {_MIGRATION} says: ")
    )
    for scheduler in facts.hami_schedulers.get():
        if scheduler.wanted or scheduler.ready:
            hami_is_active, meta = True, scheduler.metadata
            stop = kubectl("-n", meta.namespace, "scale", "deployment", meta.name, "--replicas", "0")
            yield report(
                f"HAMi's scheduler runs as {scheduler.label}. Two would overbook the cards.", prefix + stop
            )
    for configuration in facts.mutating_webhooks.get():
        if any(webhook.name == _HAMI_WEBHOOK for webhook in configuration.webhooks):
            hami_is_active, name = True, configuration.metadata.name
            remove = kubectl("delete", "mutatingwebhookconfiguration", name)
            yield report(f"HAMi's webhook {name} edits the same pods as Tonnage's.", prefix + remove)
    if not hami_is_active:
        yield ok("Neither HAMi's scheduler nor its webhook is active.")
