"""Keeps of an explanation only the fields that are known to be fit for a tenant.

A field that is added to `Explanation` or `Claim` keeps its default here until it is listed. The names within
the listed fields were chosen by a `Naming` when they were put in.
"""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tonnage.accounts.accounts import Accounts
from tonnage.api.explain import Explanation
from tonnage.explain.kube_scheduler_message import objections
from tonnage.model.claims import Claim

S = TypeVar("S", bound=Struct)

# Not `verdict`, which may quote any error.
_OF_EXPLANATION = (
    "state", "message", "asks", "offered", "ruled_out", "fitting", "groups", "quota", "nearest",
    "suggestions", "gang", "victims", "preemption", "remarks", "queue", "ahead", "kept_for", "share", "never",
)  # fmt: skip
# Not `eviction`, which names the preemptor.
_OF_CLAIM = (
    "uid", "namespace", "name", "node", "state", "grants", "cards", "quota", "version", "shrunk", "withheld",
    "target", "host", "gang", "priority", "leaving", "deleted", "waits", "gang_size", "owners",
    "preemptible", "started", "has_evicted", "queue", "fractions",
)  # fmt: skip


def tenant_form(explanation: Explanation, tenant: str, accounts: Accounts) -> Explanation:
    """Return an explanation that was put into words for `tenant`, without the fields that name others."""
    return replace(
        _only(explanation, _OF_EXPLANATION),
        claim=explanation.claim and _own_claim(explanation.claim, accounts),
        objections=objections(explanation.verdict)[0],
        tenant=tenant,
    )


def _own_claim(claim: Claim, accounts: Accounts) -> Claim:
    victims = filter(None, map(accounts.claims.get, claim.victims))
    own = tuple(victim.uid for victim in victims if victim.namespace == claim.namespace)
    return replace(_only(claim, _OF_CLAIM), victims=own)


def _only(whole: S, fields: tuple[str, ...]) -> S:
    return type(whole)(**{name: getattr(whole, name) for name in fields})
