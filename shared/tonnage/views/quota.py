"""What `tonnage quota` shows: each namespace's use against its limits.

The attribute names of the structs are the fields of `-o json`.
"""

from collections import Counter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tonnage.api.feed import Page, Requested
from tonnage.model.message import Message
from tonnage.views.cards import UNBOUND


class QuotaUsage(Struct, frozen=True, rename="camel"):
    """One namespace's use of one resource, and its limit if it has one."""

    namespace: str
    resource: str
    unit: str
    used: int
    held: int
    limit: int | None = None
    free: int | None = None  # negative where the limit was lowered below its use
    source: str | None = None
    enforced_by: Literal["tonnage", "kubernetes"] = "tonnage"


class Problem(Struct, frozen=True):
    """Why the ResourceQuota `source` cannot work as it is written."""

    namespace: str
    source: str
    message: str


class QuotaReport(Message, frozen=True):
    """The whole result of `tonnage quota`."""

    quotas: list[QuotaUsage]
    problems: list[Problem]


def quota_report(ledger: Page) -> QuotaReport:
    """Return a row for each resource that a namespace uses or has a limit on in a ledger snapshot."""
    holds = Counter[tuple[str, str]]()
    for claim in ledger.claims:
        if claim.state in UNBOUND:
            holds.update({(claim.namespace, resource): amount for resource, amount in claim.quota.items()})
    rows = []
    for account in ledger.quotas:
        for resource in sorted({*account.limits, *account.used}):
            taken, held = account.used.get(resource, 0), holds[account.namespace, resource]
            limit = account.limits.get(resource)
            row = QuotaUsage(account.namespace, resource, account.units.get(resource, ""), taken - held, held)
            if limit:
                row = replace(row, limit=limit.amount, free=limit.amount - taken, source=limit.source)
            rows.append(row)
        rows += [_kubernetes_row(account.namespace, entry) for entry in account.requested]
    problems = [
        Problem(account.namespace, entry.source, entry.message)
        for account in ledger.quotas
        for entry in account.problems
    ]
    return QuotaReport(rows, problems)


def _kubernetes_row(namespace: str, quota: Requested) -> QuotaUsage:
    free = quota.limit - quota.used
    return QuotaUsage(
        namespace, quota.key, quota.unit, quota.used, 0, quota.limit, free, quota.source, "kubernetes"
    )
