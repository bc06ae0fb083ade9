"""The gauges that a scrape reads from accounting. A standby has only `tonnage_ledger_writer`."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tonnage.accounts.accounts import Accounts
from tonnage.ledger.ledger import Ledger
from tonnage.model.claims import State
from tonnage.runtime import metrics
from tonnage_accounting.resync import Resync


class Gauges:
    """Registers the ledger's gauges once for the process, and points them at the ledger of each term."""

    def __init__(self) -> None:
        self._ledger: Ledger | None = None
        self._resync: Resync | None = None
        metrics.TAKEOVERS.add(0)
        metrics.gauge(
            "tonnage.ledger.writer", "1 on the replica that serves", lambda: int(bool(self._ledger))
        )
        metrics.gauge(
            "tonnage.ledger.drift",
            "Pods on which the last recount and the ledger disagreed",
            lambda: self._resync.drift if self._resync else None,
        )
        self._gauge("tonnage.claims", "Claims in each state", _by_state, "state")
        self._gauge("tonnage.claims.unsettled", "Pods with a write whose outcome is overdue", _unsettled)
        self._gauge("tonnage.claims.withheld", "Pods whose cards are unknown", _withheld)
        self._gauge("tonnage.limits.exceeded", "Limits that pods hold more than", Ledger.exceeded, "kind")
        self._gauge("tonnage.claims.deleted", "Pods deleted by force that are still charged", _deleted)
        self._gauge(
            "tonnage.cards.failed",
            "Cards reported as unhealthy",
            lambda ledger: ledger.failures.count_cards(),
        )
        self._gauge(
            "tonnage.pods.affected",
            "Pods with a failed card, or in a gang with one",
            lambda ledger: ledger.failures.count_pods(),
        )

    def accounts(self) -> Accounts | None:
        """Return the accounts of the ledger that is serving, or None on a standby."""
        return self._ledger.accounts if self._ledger else None

    @contextmanager
    def showing(self, ledger: Ledger, resync: Resync) -> Iterator[None]:
        """Count a takeover, and have the gauges read this term's ledger until the block ends."""
        metrics.TAKEOVERS.add(1)
        self._ledger, self._resync = ledger, resync
        try:
            yield
        finally:
            self._ledger = self._resync = None

    def _gauge(
        self,
        name: str,
        description: str,
        read: Callable[[Ledger], float | Mapping[str, float]],
        label: str = "",
    ) -> None:
        metrics.gauge(name, description, lambda: read(self._ledger) if self._ledger else None, label=label)


def _by_state(ledger: Ledger) -> dict[str, int]:
    counts = Counter(claim.state for claim in ledger.accounts.claims.values())
    return {state.value: counts[state] for state in State}


def _unsettled(ledger: Ledger) -> int:
    return len(ledger.overdue(asyncio.get_running_loop().time()))


def _deleted(ledger: Ledger) -> int:
    return sum(claim.deleted for claim in ledger.accounts.claims.values())


def _withheld(ledger: Ledger) -> int:
    # With no cards, it is a pod of another plugin, on a node that is not ours.
    return sum(claim.withheld and bool(claim.cards) for claim in ledger.accounts.claims.values())
