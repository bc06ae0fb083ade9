"""Finds out whether a set of pods may all be evicted, before any one is."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from tonnage.kube.client import Absent, Kube, Rejected, segment
from tonnage.kube.listing import list_all
from tonnage.model.claims import Claim
from tonnage.model.objects import KubeObject


class _Requirement(Struct):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = (
            labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        )
        return found != (self.operator in ("NotIn", "DoesNotExist"))


class _Selector(Struct, rename="camel"):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            r.holds(labels) for r in self.match_expressions
        )


class _Spec(Struct):
    selector: _Selector | None = None


class _Status(Struct, rename="camel"):
    disruptions_allowed: int = 0


class _Budget(Struct):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


async def protected(kube: Kube, victims: Sequence[Claim]) -> set[str]:
    """The UIDs of pods to leave alone: empty if all may go. It can name others under a spent budget too."""
    for namespace in sorted({victim.namespace for victim in victims}):
        own = [victim for victim in victims if victim.namespace == namespace]
        refused = {victim.uid for victim in own if not await evict(kube, victim, dry_run=True)}
        # Each dry run sees the whole of a budget, so only a count shows that they cannot all have it.
        if (refused or len(own) > 1) and (found := refused | await _over_budget(kube, own, refused)):
            return found
    return set()


async def evict(kube: Kube, victim: Claim, *, dry_run: bool = False) -> bool:
    """False if it is refused. A pod that has gone is as good as evicted."""
    try:
        await kube.evict(victim.namespace, victim.name, victim.uid, dry_run=dry_run)
    except Rejected as error:
        return isinstance(error, Absent)
    return True


async def _over_budget(kube: Kube, victims: Sequence[Claim], refused: set[str]) -> set[str]:
    namespace, found = segment(victims[0].namespace), set()
    path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    if not (budgets := (await list_all(kube, path, _Budget)).items):
        return set()
    pods = (
        await list_all(kube, f"/api/v1/namespaces/{namespace}/pods", KubeObject, metadata_only=True)
    ).items
    for budget in budgets:
        selector, allowed = budget.spec.selector, budget.status.disruptions_allowed
        covered = {pod.metadata.uid for pod in pods if selector and selector.matches(pod.metadata.labels)}
        named = [victim.uid for victim in victims if victim.uid in covered]
        if not allowed and covered & refused:
            found |= covered
        elif len(named) > 1:
            found.update(named[allowed:])
    return found
