"""Describes a namespace's use of its quotas, for queries and for each quota's `status.used`.

Kubernetes fills in `status.used` only for the keys that it enforces itself. Ours would read 0 for ever, and
that is the one place where a tenant with nothing but kubectl can look.
"""

import math
from collections.abc import Iterator
from itertools import islice

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.quota_limits import MAX_LIMIT, PREFIX, is_bytes, unit
from tonnage.accounts.quota_review import REQUESTS
from tonnage.api.feed import QuotaAccount, QuotaProblem, Requested
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.quotas import StoredQuota
from tonnage.vendors.amounts import quantity_or_none
from tonnage.vendors.registry import Vendors

# So that the account of one namespace fits in a message.
_MOST_LISTED = 256


def quota_account(ledger: Ledger, namespace: str) -> QuotaAccount:
    """Return a namespace's limits, use and problems, as a query shows them."""
    limits, used = ledger.accounts.limits.get(namespace, {}), ledger.accounts.used.get(namespace, {})
    stored = sorted(ledger.quotas.get(namespace, {}).items())
    requests = (request for _, quota in stored for request in requested(quota, ledger.vendors))
    problems = (QuotaProblem(name, text) for name, quota in stored for text in quota.problems)
    return QuotaAccount(
        namespace,
        limits,
        used,
        {account: ledger.vendors.quota_charges.unit(account) for account in (*limits, *used)},
        list(islice(requests, _MOST_LISTED)),
        list(islice(problems, _MOST_LISTED)),
    )


def stale_use(stored: StoredQuota, accounts: Accounts, vendors: Vendors) -> dict[str, str]:
    """Return the right value for each entry of `status.used` that differs from the accounts.

    Each value is in the unit of its limit, rounded up.
    """
    quota, stale = stored.quota, {}
    used, enforced = (
        accounts.used.get(quota.metadata.namespace, {}),
        accounts.limits.get(quota.metadata.namespace, {}),
    )
    for account, limit in stored.limits.items():
        resource = limit.of or account
        # A limit that had to be widened counts all of its resource.
        amount = used.get(account if account in enforced else resource, 0)
        key, vendor = PREFIX + resource, vendors.quota_charges.resources[resource]
        hard = quota.spec.hard[key]
        if resource == vendor.spec.memory_resource and is_bytes(hard):
            text = f"{amount}Mi"
        else:
            text = str(math.ceil(amount / unit(resource, hard, vendor)))
        # The API server respells quantities, so that 12000 comes back as 12k.
        if key not in quota.status.used or quantity_or_none(quota.status.used[key]) != quantity_or_none(text):
            stale[key] = text
    return stale


def requested(stored: StoredQuota, vendors: Vendors) -> Iterator[Requested]:
    """Yield the use and the limit of each of the quota's `requests.` keys, in the ledger's units."""
    quota = stored.quota
    for key in stored.requests:
        used, limit = quota.status.used.get(key, 0), quota.spec.hard[key]
        resource = key.removeprefix(REQUESTS)
        vendor = vendors.quota_charges.resources.get(resource)
        # Kubernetes compares the numbers as they are, so to it 16Gi is that many of what pods write.
        scale = unit(resource, limit if vendor.spec.takes_bytes else 1, vendor) if vendor else 1
        amounts = (min(math.ceil((quantity_or_none(text) or 0) * scale), MAX_LIMIT) for text in (used, limit))
        yield Requested(key, quota.metadata.name, vendors.quota_charges.unit(resource), *amounts)
