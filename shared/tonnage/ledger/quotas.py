"""Applies what Kubernetes shows of a ResourceQuota to the accounts, and tells its owner of any problems."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tonnage.accounts.changes import QuotaChange
from tonnage.accounts.quota_limits import MOST_NARROWED, merge_limits, read_limits
from tonnage.accounts.quota_review import REQUESTS, has_same_settings, review_quota
from tonnage.api.events import Event
from tonnage.ledger.pricing import start_repricing
from tonnage.ledger.state import WriterState
from tonnage.model.errors import quoted
from tonnage.model.objects import ResourceQuota
from tonnage.model.quota import Limit
from tonnage.model.scopes import any_model_among, model_spellings

_MOST_MODELS_CHECKED = 16


@dataclass(slots=True)
class StoredQuota:
    """A ResourceQuota that has to do with cards."""

    quota: ResourceQuota
    limits: dict[str, Limit]
    requests: list[str]  # its `requests.` keys for our resources, which Kubernetes enforces
    mistakes: list[str]
    # The quota's mistakes, and whatever in the cluster keeps it from limiting what it says.
    problems: list[str] = field(default_factory=list)


class Quotas:
    """Stores the ResourceQuotas that concern cards, and merges each namespace's into one set of limits."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        # By namespace, then by name.
        self.stored: dict[str, dict[str, StoredQuota]] = {}
        self._spellings: frozenset[str] = frozenset()  # of all card types in the cluster
        # By namespace with too many narrowed limits: the quotas whose limits were widened.
        self._widened: dict[str, set[str]] = {}

    def names(self) -> set[tuple[str, str]]:
        """Return the namespace and name of every stored quota."""
        return {(namespace, name) for namespace, by_name in self.stored.items() for name in by_name}

    def seen(self, quota: ResourceQuota) -> None:
        """Take in a view of a quota. A quota that has nothing to do with cards is not stored."""
        namespace, name, vendors = quota.metadata.namespace, quota.metadata.name, self._state.vendors
        before = self.stored.get(namespace, {}).get(name)
        # Kubernetes rewrites a quota's status with every pod.
        if before is not None and has_same_settings(before.quota, quota):
            before.quota = quota
            return
        stored = StoredQuota(
            quota,
            read_limits(quota, vendors.quota_charges),
            [
                key
                for key in quota.spec.hard
                if key.startswith(REQUESTS) and vendors.owns(key[len(REQUESTS) :])
            ],
            review_quota(quota, vendors).mistakes,
        )
        if not (stored.limits or stored.requests or stored.mistakes):
            self.gone(namespace, name)
            return
        if before is not None and before.quota.metadata.uid == quota.metadata.uid:
            stored.problems = before.problems
        self.stored.setdefault(namespace, {})[name] = stored
        self._set_limits(namespace)
        self._report(stored)

    def gone(self, namespace: str, name: str) -> None:
        """Remove a quota's limits, if the quota was stored."""
        if self.stored.get(namespace, {}).pop(name, None) is not None:
            if not self.stored[namespace]:
                del self.stored[namespace]
            self._set_limits(namespace)

    def card_types_changed(self, card_types: frozenset[str]) -> None:
        """Check again whether each model that a quota names matches a card type in the cluster."""
        self._spellings = frozenset().union(*map(model_spellings, card_types))
        for by_name in self.stored.values():
            for stored in by_name.values():
                if any(limit.models for limit in stored.limits.values()):
                    self._report(stored)

    def _set_limits(self, namespace: str) -> None:
        state, stored = self._state, self.stored.get(namespace, {})
        lowest, widened = merge_limits({name: quota.limits for name, quota in stored.items()})
        before = state.accounts.limits.get(namespace, {})
        state.write(QuotaChange(namespace, lowest))
        if _narrowed_accounts_differ(before, lowest):
            start_repricing(state, namespace)
        state.outcome.namespaces.add(namespace)
        widened_before = self._widened.pop(namespace, set())
        if widened:
            self._widened[namespace] = widened
        for name in sorted((widened_before ^ widened) & stored.keys()):
            self._report(stored[name])

    def _report(self, stored: StoredQuota) -> None:
        """Tell of each of a quota's problems once, for as long as the problem lasts."""
        meta, problems = stored.quota.metadata, list(self._problems(stored))
        self._state.outcome.events += [
            Event(
                "quota.invalid",
                f"quota {meta.name}: {problem}",
                namespace=meta.namespace,
                source=meta.name,
                uid=meta.uid,
            )
            for problem in problems
            if problem not in stored.problems
        ]
        stored.problems = problems

    def _problems(self, stored: StoredQuota) -> Iterator[str]:
        meta = stored.quota.metadata
        yield from stored.mistakes
        if meta.name in self._widened.get(meta.namespace, ()):
            yield (
                f"only {MOST_NARROWED} limits in a namespace may have models or scopes, "
                "so this quota counts every pod and card"
            )
            return
        models = next((limit.models for limit in stored.limits.values()), ())
        for model in models[:_MOST_MODELS_CHECKED]:
            if not any_model_among((model,), self._spellings):
                yield f"the model {quoted(model)} matches no card, so nothing is limited by it"


def _narrowed_accounts_differ(before: dict[str, Limit], after: dict[str, Limit]) -> bool:
    """Return whether a narrowed limit came or went, so that the namespace's claims must be priced again.

    A new narrowed account starts at nothing, whatever the namespace's pods already hold.
    """
    return any((before | after)[account].of for account in before.keys() ^ after.keys())
