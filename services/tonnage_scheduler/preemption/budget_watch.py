"""Follows which pods are under a PodDisruptionBudget, so that none is counted on to make way."""

from collections import defaultdict
from math import inf

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer, by_full_name
from tonnage.model.labels import Requirements, selects
from tonnage.model.objects import Metadata
from tonnage_scheduler.preemption.disruption_budgets import Budget


class BudgetWatch:
    """The selectors of all budgets. It knows of none unless it is run."""

    def __init__(self, kube: Kube) -> None:
        self._informer = Informer(kube, "/apis/policy/v1/poddisruptionbudgets", Budget, key=by_full_name)
        self._selectors = defaultdict[str, dict[str, Requirements]](dict)  # by namespace, and then by name
        self._allowed: dict[tuple[str, str], int] = {}  # by namespace and name
        self._is_running = False

    def covers(self, pod: Metadata) -> bool:
        """Return whether a budget selects the pod, or might, as long as the budgets have yet to be listed."""
        if self._is_running and not self._informer.synced.is_set():
            return True
        selectors = self._selectors.get(pod.namespace)
        return selectors is not None and any(selects(each, pod.labels) for each in selectors.values())

    def allows(self, pod: Metadata) -> float:
        """Return how many such pods their budget lets go now. Kubernetes evicts none that has two budgets."""
        if not self.covers(pod):
            return inf
        selectors = self._selectors.get(pod.namespace, {}).items()
        names = [name for name, selector in selectors if selects(selector, pod.labels)]
        return self._allowed[pod.namespace, names[0]] if len(names) == 1 else 0

    async def run(self) -> None:
        """Watch until cancelled."""
        self._is_running = True
        await self._informer.run(Handlers(on_update=self._put, on_delete=lambda key, _: self._remove(key)))

    def _put(self, budget: Budget) -> None:
        if (selector := budget.requirements) is None:
            self._remove(by_full_name(budget))
        else:
            self._selectors[budget.metadata.namespace][budget.metadata.name] = selector
            self._allowed[budget.metadata.namespace, budget.metadata.name] = budget.status.disruptions_allowed

    def _remove(self, full_name: str) -> None:
        namespace, name = full_name.split("/")
        self._selectors[namespace].pop(name, None)
        self._allowed.pop((namespace, name), None)
        if not self._selectors[namespace]:
            del self._selectors[namespace]
