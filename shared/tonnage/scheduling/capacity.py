"""Tells whether anything has happened that could help a waiting workload, without searching again."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from math import inf
from typing import TypeVar

from tonnage.accounts.overlay import flattened
from tonnage.accounts.queues.tree import QueueTree
from tonnage.model.charge import Loads
from tonnage.model.devices import Inventory
from tonnage.model.queue import Fractions
from tonnage.model.quota import Limit
from tonnage.scheduling.kubernetes import cluster as kubernetes
from tonnage.scheduling.kubernetes.node_state import NodeState, are_alike
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Workload

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Gain:
    """The nodes and the namespaces that have more of something free than they had."""

    nodes: frozenset[str]
    namespaces: frozenset[str]
    is_lasting: bool  # a node or a limit has changed, and not only its pods
    queues: bool = False  # some queue uses less, so a limit on any may have more room

    def helps(self, namespace: str) -> bool:
        """Return whether work in a namespace might have more room."""
        return bool(self.nodes) or self.frees_quota(namespace)

    def frees_quota(self, namespace: str) -> bool:
        """Return whether work in a namespace might have more of a quota, or of a queue's limit."""
        return self.queues or namespace in self.namespaces


@dataclass(frozen=True, slots=True)
class Vacated:
    """The highest `rank` that has gone from each node and namespace.

    A lower pod may have taken the room, so that there is no gain, and yet there is now a victim.
    """

    nodes: Mapping[str, float]
    namespaces: Mapping[str, float]

    def nodes_for(self, priority: int) -> set[str]:
        """Return the nodes that have lost a pod which work of this priority could not have evicted."""
        return {node for node, highest in self.nodes.items() if highest >= priority}

    def frees_quota(self, workload: Workload) -> bool:
        """Return whether the workload's namespace has lost a pod which it could not have evicted.

        A queue's limit counts other namespaces too.
        """
        return (
            bool(workload.queue and self.namespaces)
            or self.namespaces.get(workload.namespace, -inf) >= workload.priority
        )


@dataclass(frozen=True, eq=False, slots=True)
class Capacity:
    """What was free in a what-if at one moment. It shares its values with the accounts, so it is cheap."""

    inventories: Mapping[str, Inventory]
    loads: Mapping[str, Loads]
    limits: Mapping[str, Mapping[str, Limit]]
    used: Mapping[str, Mapping[str, int]]
    nodes: Mapping[str, NodeState]  # as Kubernetes sees them
    tree: QueueTree | None
    queue_use: Mapping[tuple[str, str], Fractions]

    @classmethod
    def of(cls, what_if: WhatIf) -> "Capacity":
        """Return what is free in a what-if now."""
        accounts = what_if.accounts
        loads, used = flattened(accounts.loads), flattened(accounts.used)
        queues = accounts.queues.tree, flattened(accounts.queues.totals)
        return cls(
            dict(accounts.nodes), loads, dict(accounts.limits), used, what_if.cluster.snapshot(), *queues
        )

    def gain_since(self, earlier: "Capacity") -> Gain:
        """Return where there is more room than `earlier`. A pod that came and went leaves no gain."""
        nodes = kubernetes.eased(earlier.nodes, self.nodes)
        changed = {
            name
            for name in nodes
            if name not in earlier.nodes or not are_alike(earlier.nodes[name].node, self.nodes[name].node)
        }
        if self.inventories != earlier.inventories:
            then = earlier.inventories
            changed |= {name for name, cards in self.inventories.items() if _differ(then.get(name), cards)}
        for node, before in earlier.loads.items():
            now = self.loads.get(node, {})
            if now is not before and node not in nodes and _has_less(now, before):
                nodes.add(node)
        relimited = {
            name for name, limits in earlier.limits.items() if _differ(limits, self.limits.get(name))
        }
        namespaces = set(relimited)
        for namespace, limits in earlier.limits.items():
            used, was_used = self.used.get(namespace, {}), earlier.used.get(namespace, {})
            if any(used.get(account, 0) < was_used.get(account, 0) for account in limits):
                namespaces.add(namespace)
        new_tree = self.tree is not earlier.tree
        queues = new_tree or any(
            (left := self.queue_use.get(key, {})) is not before
            and any(left.get(part, 0) < amount for part, amount in before.items())
            for key, before in earlier.queue_use.items()
        )
        return Gain(
            frozenset(nodes | changed), frozenset(namespaces), bool(changed or relimited or new_tree), queues
        )

    def vacated_since(self, earlier: "Capacity") -> Vacated:
        """Return where pods of `earlier` have ended, or have become easier to evict."""
        nodes, namespaces = dict[str, float](), dict[str, float]()
        for name, before in earlier.nodes.items():
            if (state := self.nodes.get(name)) is before:
                continue
            for uid, pod in before.pods.items():
                now = state.pods.get(uid) if state else None
                if now is not pod and (now is None or rank(now) < rank(pod)):
                    nodes[name] = max(nodes.get(name, -inf), rank(pod))
                    namespaces[pod.namespace] = max(namespaces.get(pod.namespace, -inf), rank(pod))
        return Vacated(nodes, namespaces)

    def laid_over(self, earlier: "Capacity", nodes: Set[str]) -> "Capacity":
        """Return a capacity in which the quotas and these nodes are as here, and other nodes as `earlier`."""

        def mixed(old: Mapping[str, _Value], new: Mapping[str, _Value]) -> dict[str, _Value]:
            values = dict(old)
            for node in nodes | (old.keys() - self.nodes.keys()):
                values.pop(node, None)
            return values | {node: new[node] for node in nodes if node in new}

        inventories, loads = mixed(earlier.inventories, self.inventories), mixed(earlier.loads, self.loads)
        return replace(self, inventories=inventories, loads=loads, nodes=mixed(earlier.nodes, self.nodes))


def rank(pod: Resident) -> float:
    """Return the priority that work must be above to have a pod as its victim."""
    if pod.leaving:
        return -inf
    return pod.priority if pod.preemptible else inf


def _has_less(now: Loads, before: Loads) -> bool:
    if not before.keys() <= now.keys():
        return True
    return not before.items() <= now.items() and any(
        (left := now[card]) != load and load | left != left for card, load in before.items()
    )


def _differ(one: object, other: object) -> bool:
    return one is not other and one != other
