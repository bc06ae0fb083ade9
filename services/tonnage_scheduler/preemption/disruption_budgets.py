"""Evicts pods, and finds out beforehand whether their disruption budgets let all of them go."""

from collections.abc import Sequence

from msgspec import Struct, field

from tonnage.accounts.eviction import Victim
from tonnage.kube.client import Absent, Kube, Rejected, segment
from tonnage.kube.listing import list_all
from tonnage.model.full_objects import LabelSelector
from tonnage.model.labels import Requirements, requirements_of, selects
from tonnage.model.objects import KubeObject


class _Spec(Struct):
    selector: LabelSelector | None = None


class _Status(Struct, rename="camel"):
    disruptions_allowed: int = 0


class Budget(KubeObject, frozen=True):
    """A PodDisruptionBudget."""

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def requirements(self) -> Requirements | None:
        """What the labels of its pods must meet, or None if it selects no pod."""
        return None if self.spec.selector is None else requirements_of(self.spec.selector)


async def protected_pods(kube: Kube, victims: Sequence[Victim]) -> set[str]:
    """Return the UIDs of the pods that must not be evicted, which is none if all victims may go.

    The result can also name other pods that are under a spent budget.
    """
    for namespace in sorted({victim.namespace for victim in victims}):
        namespace_victims = [victim for victim in victims if victim.namespace == namespace]
        refused = set()
        for victim in namespace_victims:
            if not await evict(kube, victim, dry_run=True):
                refused.add(victim.uid)
        # Each dry run sees the whole of a budget, so only a count shows that they cannot all have it.
        if (refused or len(namespace_victims) > 1) and (
            protected := refused | await _over_budget(kube, namespace_victims, refused)
        ):
            return protected
    return set()


async def evict(kube: Kube, victim: Victim, *, dry_run: bool = False) -> bool:
    """Evict a pod, and return False if that is refused. A pod that has gone counts as evicted."""
    try:
        await kube.evict(victim.namespace, victim.name, victim.uid, dry_run=dry_run)
    except Rejected as error:
        return isinstance(error, Absent)
    return True


async def _over_budget(kube: Kube, victims: Sequence[Victim], refused: set[str]) -> set[str]:
    """Return the pods that the budgets of the victims' namespace protect, given the `refused` dry runs."""
    namespace, protected = segment(victims[0].namespace), set()
    path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    if not (budgets := (await list_all(kube, path, Budget)).items):
        return set()
    pods = (
        await list_all(kube, f"/api/v1/namespaces/{namespace}/pods", KubeObject, metadata_only=True)
    ).items
    for budget in budgets:
        if (selector := budget.requirements) is None:
            continue
        covered = {pod.metadata.uid for pod in pods if selects(selector, pod.metadata.labels)}
        allowed = budget.status.disruptions_allowed
        named = [victim.uid for victim in victims if victim.uid in covered]
        if not allowed and covered & refused:
            protected |= covered
        elif len(named) > 1:
            protected.update(named[allowed:])
    return protected
