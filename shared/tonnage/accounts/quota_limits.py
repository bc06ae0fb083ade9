"""Reads a namespace's ResourceQuotas into one limit for each account.

An account is a resource, such as `nvidia.com/gpumem`. A quota that counts only some card models or some pods
has narrowed accounts, such as `nvidia.com/gpumem[H100]`.
"""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction

from tonnage.model import keys
from tonnage.model.objects import ResourceQuota
from tonnage.model.quota import Limit
from tonnage.model.scopes import describe_scope, read_models
from tonnage.vendors.amounts import quantity_or_none
from tonnage.vendors.base import Vendor
from tonnage.vendors.quota_charges import QuotaCharges

# Every claim under a narrowed account repeats its name, and must fit in a message. Past either of these, a
# limit counts every pod and card, which errs on the safe side.
LONGEST_NARROWING = 512
MOST_NARROWED = 64

MAX_LIMIT = 2**53
# Counted in MiB, this would be thousands of the largest cards. Counted in bytes, it is a small slice.
_LEAST_BYTES = 500_000_000

PREFIX = "limits."


def read_limits(quota: ResourceQuota, quota_charges: QuotaCharges) -> dict[str, Limit]:
    """Return the limits that one ResourceQuota sets, by account."""
    name, stated, narrowed_by = quota.metadata.name, amounts(quota, quota_charges), narrowing(quota)
    if not 0 < len(narrowed_by) <= LONGEST_NARROWING:
        return {resource: Limit(amount, name) for resource, amount in stated.items()}
    models, scopes = models_of(quota), quota.spec.all_scopes
    return {f"{of}[{narrowed_by}]": Limit(amount, name, of, models, scopes) for of, amount in stated.items()}


def amounts(quota: ResourceQuota, quota_charges: QuotaCharges) -> dict[str, int]:
    """Return how much of each resource one ResourceQuota allows, with memory in MiB."""
    allowed = {}
    for resource, vendor in quota_charges.resources.items():
        if (text := quota.spec.hard.get(PREFIX + resource)) is not None:
            # The API server stores only quantities, so one that cannot be parsed is too large.
            value = quantity_or_none(text)
            amount = MAX_LIMIT if value is None else math.floor(value * unit(resource, text, vendor))
            allowed[resource] = min(max(amount, 0), MAX_LIMIT)
    return allowed


def unit(resource: str, text: str | int, vendor: Vendor) -> Fraction:
    """Return what 1 stands for in a limit that is written as `text`: so many MiB, or one card or core."""
    if resource != vendor.spec.memory_resource:
        return Fraction(1)
    value = quantity_or_none(text) or Fraction(1)
    return Fraction(1, 2**20) if is_bytes(text) else vendor.to_mebibytes(value) / value


def is_bytes(text: str | int) -> bool:
    """Return whether a memory limit is a size in bytes, such as `16Gi`.

    Read as that many MiB, such a limit would limit nothing.
    """
    value = quantity_or_none(text) or Fraction(0)
    # The API server respells 0.4Gi as 429496729600m.
    respelt = value.denominator > 1 and value >= 2**20
    return respelt or str(text).endswith(("Mi", "Gi", "Ti", "Pi", "Ei")) or value >= _LEAST_BYTES


def models_of(quota: ResourceQuota) -> tuple[str, ...]:
    """Return the card models that a quota counts. None are listed for a quota that counts every card."""
    return read_models(quota.metadata.annotations.get(keys.DEVICE_TYPE, ""))


def narrowing(quota: ResourceQuota) -> str:
    """Return the text in the brackets of a quota's accounts; empty if the quota counts every pod and card."""
    scopes = sorted(map(describe_scope, quota.spec.all_scopes))
    return "; ".join(filter(None, ("|".join(models_of(quota)), *scopes)))


def merge_limits(quotas: Mapping[str, Mapping[str, Limit]]) -> tuple[dict[str, Limit], set[str]]:
    """Return a namespace's lowest limit on each account, and the names of the quotas that were widened.

    Past `MOST_NARROWED` narrowed accounts, a limit is widened to count every pod and card.
    """
    lowest = _lowest(pair for name in sorted(quotas) for pair in quotas[name].items())
    narrowed = [account for account, limit in lowest.items() if limit.of]
    excess = []
    for account in narrowed[MOST_NARROWED:]:
        excess.append(lowest.pop(account))
    if not excess:
        return lowest, set()
    widened = ((limit.of, Limit(limit.amount, limit.source)) for limit in excess)
    return _lowest([*lowest.items(), *widened]), {limit.source for limit in excess}


def _lowest(limits: Iterable[tuple[str, Limit]]) -> dict[str, Limit]:
    lowest: dict[str, Limit] = {}
    for account, limit in limits:
        if account not in lowest or limit.amount < lowest[account].amount:
            lowest[account] = limit
    return lowest
