"""Feeds the meter with each change of the ledger, and at intervals with the pods' measured use."""

import asyncio
from typing import NamedTuple

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import Change, ClaimChange
from tonnage.bus.replica import Replica
from tonnage.model.claims import Claim
from tonnage.model.devices import Inventory
from tonnage.model.use import LatestUse
from tonnage.vendors.registry import Vendors
from tonnage.views.card_hours import UNKNOWN_MODEL
from tonnage.views.holdings import granted_by_model, is_on_node, rates_by_model
from tonnage_view.usage.clock import Clock
from tonnage_view.usage.core.meter import MAX_SILENCE, Holding, Meter
from tonnage_view.usage.core.periods import Backlog

_TICK_SECONDS = 0.25
# Longer than a takeover of the ledger, which every replica misses alike.
_LOST_AFTER = 20_000
# Some milliseconds of work.
_PODS_AT_ONCE = 250


class _Priced(NamedTuple):
    claim: Claim
    inventory: Inventory | None
    granted: dict[str, int]


class Follower:
    """Counts into `backlog` on every replica, so that one which takes over has what was not yet stored."""

    def __init__(
        self, replica: Replica, use: LatestUse, vendors: Vendors, clock: Clock, backlog: Backlog
    ) -> None:
        self.has_ledger, self.lost_ledger = asyncio.Event(), asyncio.Event()
        self._replica, self._use, self._vendors, self._clock = replica, use, vendors, clock
        self._meter = Meter(backlog, self._queue_of)
        self._priced: dict[str, _Priced] = {}
        # The copy of the accounts that the meter has been set from in full.
        self._followed: Accounts | None = None
        replica.listeners.append(self._changed)

    async def run(self, sample_seconds: float) -> None:
        """Follow the ledger until cancelled."""
        sampled_at = 0
        while True:
            self._advance()
            if not self._meter.following and self._clock.now() - self._meter.period_start > _LOST_AFTER:
                self.has_ledger.clear()
                self.lost_ledger.set()
            due = not self._meter.following or self._clock.now() - sampled_at >= 1000 * sample_seconds
            if due and self._replica_is_current():
                sampled_at = self._clock.now()
                await self.read_every_pod()
            await asyncio.sleep(_TICK_SECONDS)

    async def read_every_pod(self) -> None:
        """Set each pod's holding again, with its present use, and then follow the ledger if it is current."""
        accounts = self._replica.accounts
        uids = [*accounts.claims, *(uid for uid in self._meter.pods if uid not in accounts.claims)]
        for start in range(0, len(uids), _PODS_AT_ONCE):
            self._advance()
            for uid in uids[start : start + _PODS_AT_ONCE]:
                self._read(uid)
            await asyncio.sleep(0)
        self._advance()
        if not self._meter.following and accounts is self._replica.accounts and self._replica_is_current():
            self._followed = accounts
            self._meter.resume()
            self.lost_ledger.clear()
            self.has_ledger.set()

    def cut(self) -> None:
        """Put all that has been counted until now into the backlog."""
        self._advance()
        self._meter.cut()

    def _changed(self, change: Change) -> None:
        if isinstance(change, ClaimChange) and self._clock.is_set:
            self._advance()
            self._read(change.uid)

    def _advance(self) -> None:
        current = self._replica_is_current() and self._followed is self._replica.accounts
        self._meter.advance(self._clock.now(), current=current)

    def _replica_is_current(self) -> bool:
        replica = self._replica
        return self._clock.is_set and replica.synced.is_set() and 1000 * replica.lag <= MAX_SILENCE

    def _read(self, uid: str) -> None:
        accounts = self._replica.accounts
        claim = accounts.claims.get(uid)
        if claim is None or not is_on_node(claim):
            self._priced.pop(uid, None)
            self._meter.set(uid, None)
            return
        granted, uses = self._granted(claim, accounts), self._use.of_pod(claim.node, uid)
        rates = rates_by_model(claim, accounts.cards(claim.node), granted, uses)
        began = 1000 * claim.started - self._clock.offset if claim.started else self._clock.now()
        self._meter.set(uid, Holding(claim.namespace, claim.queue, began, rates))

    def _granted(self, claim: Claim, accounts: Accounts) -> dict[str, int]:
        earlier, inventory = self._priced.get(claim.uid), accounts.nodes.get(claim.node)
        if earlier and earlier.claim is claim and earlier.inventory is inventory:
            return earlier.granted
        granted = granted_by_model(claim, accounts.cards(claim.node), self._vendors)
        # A slice does not become a whole card of no model because its node has stopped listing the card.
        if earlier and UNKNOWN_MODEL in granted and earlier.claim.cards == claim.cards:
            granted = earlier.granted
        self._priced[claim.uid] = _Priced(claim, inventory, granted)
        return granted

    def _queue_of(self, namespace: str, label: str) -> str:
        path = self._replica.accounts.queues.path(namespace, label)
        return path[-1] if path else ""
