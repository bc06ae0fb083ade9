"""Tells whether a workload would fit once many pods had ended, and imagines no more than it must."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from tonnage.model.steps import Steps
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

_FIRST_NODES = 1
_GROWTH = 6
_NODES_A_STEP = 100


class Clearing:
    """A what-if in which the pods that `going` names for each node have ended. Workloads can share one.

    A node is cleared only when a question needs it, and most workloads that can fit need only a few.
    """

    def __init__(
        self, what_if: WhatIf, going: Callable[[str], Iterable[str]], nodes: Iterable[str] | None = None
    ) -> None:
        """`nodes` are those for which `going` names any pod, if that is known."""
        self._before, self._after, self._going = what_if, what_if.branch(), going
        self._uncleared = set(what_if.cluster.nodes if nodes is None else nodes)
        self._refunds: dict[str, Counter[str]] = {}  # by namespace

    def nodes_with_room(self, workload: Workload, nodes: Collection[str]) -> Steps[frozenset[str]]:
        """Return those of `nodes` on which some member might then fit. This needs no search."""
        if (yield from self._stays_over_quota(workload)):
            return frozenset()
        yield from self._clear(sorted(self._uncleared.intersection(nodes)))
        return (yield from self._after.nodes_with_room(workload, nodes))

    def place(
        self, topology: Topology, workload: Workload, nodes: Collection[str] | None = None
    ) -> Steps[list[Placement]]:
        """Return places for all members, or none. For a single pod, `nodes` narrows the nodes to try."""
        if (yield from self._stays_over_quota(workload)):
            return []
        usable = self._before.nodes_for_any(workload)
        if nodes is not None and not workload.spans_nodes:
            usable = usable.intersection(nodes)
        rest, count = sorted(self._uncleared & usable), max(_FIRST_NODES, len(workload.members))
        if usable and self._depends_on_other_nodes(workload):
            rest += sorted(self._uncleared - usable)
        while True:
            yield from self._clear(rest[:count])
            if isinstance(placed := (yield from place(self._after, topology, workload, nodes)), list):
                return placed
            if not (rest := rest[count:]):
                return []
            count *= _GROWTH

    def _clear(self, nodes: Iterable[str]) -> Steps[None]:
        for node in nodes:
            self._uncleared.remove(node)
            yield from self._after.forget_all(self._going(node))

    def _depends_on_other_nodes(self, workload: Workload) -> bool:
        return self._before.is_limited(workload) or any(self._before.rules_state(workload))

    def _stays_over_quota(self, workload: Workload) -> Steps[bool]:
        what_if, namespace = self._before, workload.namespace
        if namespace not in what_if.accounts.limits or not what_if.over_quota(namespace, workload.members):
            return False
        if namespace not in self._refunds:
            refunds = self._refunds[namespace] = Counter()
            for position, node in enumerate(what_if.accounts.nodes):
                if position % _NODES_A_STEP == 0:
                    yield
                for claim in map(what_if.accounts.claims.get, self._going(node)):
                    if claim is not None and claim.namespace == namespace:
                        refunds.update(claim.quota)
        # A gang's own holds are not in its way.
        held = (what_if.accounts.claims.get(member.uid) for member in workload.members)
        return not any(held) and bool(
            what_if.over_quota(namespace, workload.members, self._refunds[namespace])
        )
