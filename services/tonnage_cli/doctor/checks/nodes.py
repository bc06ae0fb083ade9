"""Checks that every node with cards offers them to Tonnage, with their limits enforced."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tonnage.deviceplugin.nodes import read_inventory, registers_cards
from tonnage.model.devices import NO_PLUGIN
from tonnage.views.text import counted
from tonnage_cli.doctor.facts import Facts
from tonnage_cli.doctor.findings import Finding, failed, ok, sentence, skipped, unchecked, warning
from tonnage_cli.doctor.fixes import helm, kubectl, label_nodes, pod_logs
from tonnage_cli.doctor.objects import Node


def cards_on_offer(facts: Facts) -> Iterator[Finding]:
    """Check that each node with cards can take pods or, before the install, has the agent's label."""
    if facts.installed:
        yield from _after_install(facts)
    elif unlabelled := [node for node in facts.nvidia_nodes if not facts.selected(node)]:
        yield _unlabelled(facts, unlabelled)
    elif facts.agent_nodes:
        yield ok(f"The agent will run on {counted(len(facts.agent_nodes), 'node')}, labelled gpu=on.")
    else:
        yield _no_cards(facts)


def _after_install(facts: Facts) -> Iterator[Finding]:
    agents, with_cards = ({node.name for node in group} for group in (facts.agent_nodes, facts.nvidia_nodes))
    unlabelled, cards, offering = [], 0, 0
    # By what is wrong and its fix, the nodes that share that.
    closed: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for node in facts.nodes.get():
        # A node's cards stay registered after its label is removed and the agent has left.
        abandoned = facts.agent and node.name in with_cards and not _has_plugin(facts, node)
        if node.name in agents or (registers_cards(facts.vendors, node) and not abandoned):
            if isinstance(offer := _offer(facts, node, node.name in agents), int):
                cards, offering = cards + offer, offering + 1
            else:
                closed[offer].append(node.name)
        elif node.name in with_cards:
            unlabelled.append(node)
    if offering:
        yield ok(f"{counted(cards, 'card')} on {counted(offering, 'node')} can take pods.")
    report = warning if offering else failed
    for (cause, fix), names in _commonest(closed):
        yield report(f"No card can be used on {counted(len(names), 'node')}: {cause}", fix, names)
    if unlabelled:
        yield _unlabelled(facts, unlabelled)
    if not (offering or closed or unlabelled):
        yield _no_cards(facts)


def _offer(facts: Facts, node: Node, runs_agent: bool) -> int | tuple[str, str]:
    """Return how many of the node's cards can take a pod or, if none can, the cause and its fix."""
    inventory, problems = read_inventory(facts.vendors, node)
    cards = inventory.cards if inventory else ()
    if usable := sum(card.healthy for card in cards):
        return usable
    logs = pod_logs(facts, "agent") if runs_agent else "read the log of the device plugin there"
    if node.not_ready:
        return "not Ready.", kubectl("get", "nodes")
    if (report := facts.reports.get(node.name)) and report.problem:
        return f"the agent says: {sentence(report.problem)}", logs
    if runs_agent and node.name not in facts.nodes_with_agent_pod:
        # A DaemonSet does not count the nodes whose taints it does not tolerate.
        if sum(workload.wanted for workload in facts.workloads.get() if workload.component == "agent") >= len(
            facts.agent_nodes
        ):
            return "the agent's pod has not been created.", "fix the finding of workloads"
        tolerate = helm(facts, "agent.tolerations[0].operator=Exists")
        return "a taint or an affinity keeps the agent off.", f"to tolerate every taint: {tolerate}"
    if not cards:
        return sentence(problems[0]) if problems else "none is registered.", logs
    if any(card.closed == NO_PLUGIN for card in cards):
        return "the kubelet lists none as allocatable, so no device plugin is connected to it.", logs
    return "all are unhealthy.", "tonnage top --all"


def _commonest(closed: dict[tuple[str, str], list[str]]) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """Yield the five commonest causes with their nodes, and then all other nodes under one cause.

    Causes may name a card, so thousands of nodes could each have their own.
    """
    groups = sorted(closed.items(), key=lambda group: -len(group[1]))
    yield from groups[:5]
    if rest := [name for _, names in groups[5:] for name in names]:
        yield ("they have other causes.", "fix those above, and run this again"), rest


def _unlabelled(facts: Facts, nodes: Sequence[Node]) -> Finding:
    names, labels = [node.name for node in nodes], _selector(facts)
    where = counted(len(names), "node")
    if facts.installed and facts.agent is None:
        message = f"Tonnage has no plugin on {where} with cards, because the agent is not installed."
        fix = f"run HAMi's plugin there, or {helm(facts, 'agent.enabled=true')}"
    else:
        message = f"The agent's label {','.join(labels)} is missing from {where} with cards."
        fix = label_nodes(names, labels)
    if taken := sum(_has_plugin(facts, node) for node in nodes):
        message += (
            f" Another plugin offers the cards of {taken:,}: leave those as they are, or stop it first."
        )
    return warning(message, fix, names)


def _has_plugin(facts: Facts, node: Node) -> bool:
    return node.offers(facts.settings.get().nvidia.resource_count_name)


def _no_cards(facts: Facts) -> Finding:
    """Warn that no node has a card. That is no failure, since a node group may be scaled to zero."""
    return warning("No node is known to have a card.", label_nodes(["NODE..."], _selector(facts)))


def _selector(facts: Facts) -> list[str]:
    return [f"{key}={value}" for key, value in facts.agent_selector.items()]


def hami_core(facts: Facts) -> Iterator[Finding]:
    """Check that HAMi-core, which enforces the limits, is on each node. Only the agent's report tells."""
    by_state: defaultdict[str, list[str]] = defaultdict(list)
    for name, report in facts.reports.items():
        by_state[report.hami_core].append(name)
    if names := by_state["missing"]:
        message = f"It is missing from {counted(len(names), 'node')}, where only whole cards are served."
        yield failed(message, helm(facts, "agent.hamiCore.install=true"), names)
    if names := by_state["off"]:
        message = (
            f"It is turned off on {counted(len(names), 'node')}, so nothing holds a slice to its limits."
        )
        yield warning(message, helm(facts, "settings.agent.enforcement=hami-core"), names)
    if names := by_state["installed"]:
        yield ok(f"It is installed on {counted(len(names), 'node')}.")
    if unreadable := facts.unreadable_reports:
        reason = f"an agent's report cannot be read: {next(iter(unreadable.values()))}"
        yield unchecked(reason, "use the tonnage command of the version that is installed", unreadable)
    reporting = {*facts.reports, *unreadable}
    if not facts.installed:
        yield skipped("The agent installs it.")
    elif silent := [node for node in facts.nvidia_nodes if node.name not in reporting]:
        where = counted(len(silent), "node")
        if all(node.simulated for node in silent):
            yield skipped(f"No container runs on the {where} that the stack simulates.")
        else:
            yield skipped(f"No agent reports on {where}. With --smoke, a pod tries the limit itself.")
    elif not reporting:
        yield skipped("No node has an NVIDIA card.")
