"""Prints the demo's steps and snapshots."""

import re

from rich import box
from rich.padding import Padding
from rich.table import Table

from tonnage.model.queue import Queue
from tonnage_cli.demo.snapshot import QUOTA_KEY, Card, GangSnapshot, Snapshot, unschedulable_message
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.terminal import out

_BAR_WIDTH = 18
# kube-scheduler's closing note that neither freeing resource claims nor evicting would help.
_POSTSCRIPT = re.compile(r" (no new claims to deallocate|preemption:).*")


def heading(text: str) -> None:
    """Print the title of a step."""
    out.print(f"\n{text}", style="bold")


def say(text: str) -> None:
    """Print an indented line within a step."""
    out.print(f"  {text}")


def show_topology_paths(places: dict[str, list[str]]) -> None:
    """Print the switches and the accelerator domain that each node is labelled with."""
    for node, values in places.items():
        out.print(f"  {node} is labelled {' > '.join(values)}")


def show(snapshot: Snapshot) -> None:
    """Print the cards of the nodes in use, the quota, and each pod's cards or reason for waiting."""
    busy = {card.node for card in snapshot.cards if card.pods}
    out.print(_cards([card for card in snapshot.cards if card.node in busy]))
    out.print(f"  Quota {QUOTA_KEY}: {snapshot.quota}. Granted: {snapshot.granted} MiB.\n")
    for pod in sorted(snapshot.pods, key=lambda pod: not pod.spec.node_name):
        name = pod.metadata.name
        places = [f"{card.node}, card {card.index}" for card in snapshot.cards if name in card.pods]
        _show_pod(pod, places)


def show_gang(snapshot: GangSnapshot) -> None:
    """Print each member's node and leaf switch, or its reason for waiting."""
    for pod in snapshot.pods:
        node = pod.spec.node_name
        _show_pod(pod, [f"{node}, {snapshot.leaves.get(node, 'no leaf switch')}"] if node else [])


def show_queues(queues: list[Queue]) -> None:
    """Print each queue's status, in cards."""
    table = Table("Queue", "Guarantee", "Use", "Borrowed", box=box.SIMPLE_HEAD)
    for queue in queues:
        table.add_row(queue.metadata.name, queue.status.guarantee, queue.status.use, queue.status.borrowed)
    out.print(table)


def _show_pod(pod: Pod, places: list[str]) -> None:
    say("  ".join([pod.metadata.name, pod.status.phase, *places]))
    if reason := _POSTSCRIPT.sub("", unschedulable_message(pod)):
        out.print(Padding.indent(reason, 6), style="yellow")


def _cards(cards: list[Card]) -> Table:
    table = Table("Node", "Card", "Memory", "MiB", "Cores", "Pods", box=box.SIMPLE_HEAD)
    for card in cards:
        table.add_row(
            card.node,
            str(card.index),
            _bar(card.used_memory / card.memory),
            f"{card.used_memory}/{card.memory}",
            f"{card.used_cores}/{card.cores}",
            str(len(card.pods)),
        )
    return table


def _bar(share: float) -> str:
    full, empty = "#." if out.options.ascii_only else "█░"
    return (full * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, empty)
