"""From a namespace's ResourceQuotas to the limit on each of its accounts."""

from collections.abc import Iterable, Mapping

from tonnage.model import keys
from tonnage.model.objects import ResourceQuota
from tonnage.model.quota import Limit
from tonnage.model.scopes import describe, read_models
from tonnage.vendors.tariff import Tariff

# Every claim under a narrowed account repeats its name, and must fit in a message. Past either of these, a
# limit counts every pod and card, which errs on the safe side.
_LONGEST_NARROWING = 512
_MOST_NARROWED = 64


def read_limits(quota: ResourceQuota, tariff: Tariff) -> tuple[dict[str, Limit], str]:
    """By account; and what its owner should know, if anything."""
    name, scopes, amounts = quota.metadata.name, quota.spec.all_scopes, tariff.limits(quota)
    models = read_models(quota.metadata.annotations.get(keys.DEVICE_TYPE, ""))
    which, problem = "; ".join(filter(None, ("|".join(models), *sorted(map(describe, scopes))))), ""
    if models and not amounts:
        problem = f"quota {name} has {keys.DEVICE_TYPE} but no limit that it applies to"
        problem += ", such as limits.nvidia.com/gpumem"
    elif amounts and len(which) > _LONGEST_NARROWING:
        which, problem = "", f"quota {name} counts every pod and card, as its models and scopes are too long"
    if which:
        return {f"{of}[{which}]": Limit(n, name, of, models, scopes) for of, n in amounts.items()}, problem
    return {resource: Limit(amount, name) for resource, amount in amounts.items()}, problem


def lowest_of(quotas: Mapping[str, Mapping[str, Limit]]) -> tuple[dict[str, Limit], str]:
    """Of one namespace's quotas, by name."""
    lowest = _lowest(pair for name in sorted(quotas) for pair in quotas[name].items())
    excess = [lowest.pop(name) for name in [name for name in lowest if lowest[name].of][_MOST_NARROWED:]]
    if not excess:
        return lowest, ""
    widened = ((limit.of, Limit(limit.amount, limit.source)) for limit in excess)
    problem = f"from quota {excess[0].source} on, limits count every pod and card"
    return _lowest([*lowest.items(), *widened]), f"{problem}: only {_MOST_NARROWED} may have models or scopes"


def _lowest(limits: Iterable[tuple[str, Limit]]) -> dict[str, Limit]:
    lowest: dict[str, Limit] = {}
    for account, limit in limits:
        if account not in lowest or limit.amount < lowest[account].amount:
            lowest[account] = limit
    return lowest
