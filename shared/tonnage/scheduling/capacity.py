"""Tells whether anything has happened that could help a waiting workload, without searching again."""

from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.accounts.overlay import flattened
from tonnage.model.charge import Loads
from tonnage.model.devices import NO_LOAD, Inventory
from tonnage.model.quota import Limit
from tonnage.scheduling.kubernetes import cluster as kubernetes
from tonnage.scheduling.kubernetes.node_state import NodeState
from tonnage.scheduling.what_if import WhatIf


@dataclass(frozen=True, slots=True)
class Gain:
    """The nodes and the namespaces that have more of something free than they had."""

    nodes: frozenset[str]
    namespaces: frozenset[str]


@dataclass(frozen=True, eq=False, slots=True)
class Capacity:
    """What was free in a what-if at one moment. It shares its values with the accounts, so it is cheap."""

    inventories: Mapping[str, Inventory]
    loads: Mapping[str, Loads]
    limits: Mapping[str, Mapping[str, Limit]]
    used: Mapping[str, Mapping[str, int]]
    nodes: Mapping[str, NodeState]  # as Kubernetes sees them

    @classmethod
    def of(cls, what_if: WhatIf) -> "Capacity":
        """Return what is free in a what-if now."""
        accounts = what_if.accounts
        loads, used = flattened(accounts.loads), flattened(accounts.used)
        return cls(dict(accounts.nodes), loads, dict(accounts.limits), used, what_if.cluster.snapshot())

    def gain_since(self, earlier: "Capacity") -> Gain:
        """Return where there is more room than `earlier`. A pod that came and went leaves no gain."""
        nodes = kubernetes.eased(earlier.nodes, self.nodes)
        nodes |= {
            name for name, cards in self.inventories.items() if _differ(earlier.inventories.get(name), cards)
        }
        for node, before in earlier.loads.items():
            now = self.loads.get(node, {})
            if now is not before and any(
                load | now.get(id_, NO_LOAD) != now.get(id_) for id_, load in before.items()
            ):
                nodes.add(node)
        namespaces = set()
        for namespace, limits in earlier.limits.items():
            used, was_used = self.used.get(namespace, {}), earlier.used.get(namespace, {})
            if _differ(limits, self.limits.get(namespace)) or any(
                used.get(account, 0) < was_used.get(account, 0) for account in limits
            ):
                namespaces.add(namespace)
        return Gain(frozenset(nodes), frozenset(namespaces))


def _differ(one: object, other: object) -> bool:
    return one is not other and one != other
