"""What a pod's queue has left, in the same form as a quota's headroom, so that one fit checks both."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tonnage.accounts.queues.tree import OTHER_MODELS, Path, QueueNode, QueueTree
from tonnage.accounts.queues.use import ALL, STAYING, UNEVICTABLE, WHOLE_FLEET, QueueAccounts
from tonnage.model.claims import Claim
from tonnage.model.queue import (
    ABSENT_TYPE,
    DIMENSIONS,
    NOT_PREEMPTIBLE,
    RECLAIMING,
    UNKNOWN_TYPE,
    out_of_service,
    part,
    queue_label,
)
from tonnage.model.quota import Bound, Headroom, QueueLimit, total
from tonnage.model.scopes import Traits


@dataclass(frozen=True)
class QueueHeadroom:
    """Reads the queues' limits from one state of the accounts. `earmarks` is as in `AccountsView`."""

    queues: QueueAccounts
    tree: QueueTree
    earmarks: Callable[[], Iterable[tuple[list[Claim], list[Claim]]]]

    def for_pod(self, namespace: str, traits: Traits, *, lasting: bool) -> Iterator[Headroom]:
        """Yield what is left of each limit that counts a pod with these traits.

        The `lasting` limits are those that more nodes would not raise.
        """
        label = queue_label(traits)
        leaf = self.tree.queues[self.queues.path(namespace, label)[-1]]
        name = leaf.path[-1]
        if not self.queues.lists(namespace, label):
            yield from (_headroom(limit, 0) for limit in self._on_any_card(Bound.LABEL, label, 0))
            return
        if leaf.max_per_pod is not None:
            limits = self._on_any_card(Bound.POD, name, leaf.max_per_pod)
            yield from (_headroom(limit, limit.amount) for limit in limits)
        for queue in reversed(leaf.path):
            yield from self._ceilings(self.tree.queues[queue], leaf.path)
        if NOT_PREEMPTIBLE in traits and lasting and leaf.scaled_from:
            yield from map(self._left, self._on_any_card(Bound.GUARANTEE, name, leaf.scaled_from))
        elif NOT_PREEMPTIBLE in traits:
            yield from map(self._left, self._by_pool(Bound.GUARANTEE, name, self.queues.guarantee(name)))
        if RECLAIMING in traits:
            yield from map(self._left, self._by_pool(Bound.SHARE, name, self.queues.may_reclaim_up_to(name)))
        if self.tree.reserving and not lasting:
            yield from self._beside_reserves(leaf.path)

    def _on_any_card(self, bound: Bound, queue: str, amount: int) -> Iterator[QueueLimit]:
        for dimension in DIMENSIONS:
            parts = tuple(part(dimension, each) for each in (*self.tree.pools, UNKNOWN_TYPE, ABSENT_TYPE))
            yield QueueLimit(amount, queue, bound=bound, parts=parts)

    def _by_pool(self, bound: Bound, queue: str, amounts: dict[str, int]) -> Iterator[QueueLimit]:
        for (pool, _), parts in self.tree.parts.items():
            model = "" if pool == OTHER_MODELS else pool
            yield QueueLimit(amounts.get(pool, 0), queue, bound=bound, model=model, parts=parts)

    def _ceilings(self, queue: QueueNode, path: Path) -> Iterator[Headroom]:
        # A pod that accepts no card of the fleet most likely wants a model that is named and has yet to come.
        names_absent_model = any(each.model and not each.pools for each in queue.ceilings)
        name = queue.path[-1]
        for ceiling in queue.ceilings:
            counts_absent = not ceiling.pools if ceiling.model else not names_absent_model
            for dimension in DIMENSIONS:
                known = (key for pool in ceiling.pools for key in self.tree.parts[pool, dimension])
                parts = (
                    *known,
                    part(dimension, UNKNOWN_TYPE),
                    *[part(dimension, ABSENT_TYPE)] * counts_absent,
                )
                limit = QueueLimit(ceiling.amount, name, model=ceiling.model, parts=parts)
                kept = sum(
                    self._reserved_for_others(name, path, part(dimension, pool)) for pool in ceiling.pools
                )
                yield _headroom(limit, limit.amount - self._used(limit) - kept)

    def _beside_reserves(self, path: Path) -> Iterator[Headroom]:
        """Yield what the fleet has left once other queues' unused reserved cards are set aside.

        Of 21 cards, let the pod's queue use 7, and another reserve 11 and use 2. That leaves 21 - 9 - 9.
        """
        limits = self._by_pool(Bound.RESERVED, path[-1], self.tree.capacity)
        for (pool, dimension), limit in zip(self.tree.parts, limits, strict=True):
            if any(name not in path for name in self.tree.reserving.get(pool, ())):
                key = part(dimension, pool)
                kept = self._reserved_for_others(WHOLE_FLEET, path, key)
                # With nothing set aside, a fleet that is full is no matter for the queues.
                free = limit.amount - self._used(limit) - kept if kept else limit.amount
                # Even if the fleet was all lent before anything was reserved, a queue may take its own.
                own = sum(self.queues.unused_reserve(name, key) for name in path)
                yield _headroom(limit, max(free, own) if own else free)

    def _reserved_for_others(self, ancestor: str, path: Path, key: str) -> int:
        """Return the unused reserved cards below an ancestor, other than those that are for `path`."""
        below = path[path.index(ancestor) + 1 :] if ancestor != WHOLE_FLEET else path
        own = sum(self.queues.unused_reserve(name, key) for name in below)
        return self.queues.unused_reserves_below(ancestor).get(key, 0) - own

    def _left(self, limit: QueueLimit) -> Headroom:
        return _headroom(limit, limit.amount - self._used(limit))

    def _used(self, limit: QueueLimit) -> int:
        if limit.bound is Bound.RESERVED:
            idle = total(self.queues.used(WHOLE_FLEET), map(out_of_service, limit.parts))
            used = self.queues.held(WHOLE_FLEET, limit.parts) - idle
        else:
            tally = {Bound.GUARANTEE: UNEVICTABLE, Bound.SHARE: STAYING}.get(limit.bound, ALL)
            used = total(self.queues.used(limit.source, tally), limit.parts)
        for seats, victims in self._earmarks:
            going = sum(refund(self.queues, limit, victim) for victim in victims)
            if going and limit.bound is not Bound.SHARE:
                # An earmark and its victims never hold cards at once, so together they count as the larger.
                going = min(going, sum(refund(self.queues, limit, seat) for seat in seats))
            used -= going
        return used

    @cached_property
    def _earmarks(self) -> list[tuple[list[Claim], list[Claim]]]:
        return list(self.earmarks())


def refund(queues: QueueAccounts, limit: QueueLimit, claim: Claim) -> int:
    """Return how much less of a limit would be used if a claim ended."""
    if not limit.adds_up or not (amount := total(claim.fractions, limit.parts)):
        return 0
    if limit.bound is Bound.RESERVED:
        return amount - total(claim.fractions, map(out_of_service, limit.parts))
    counts = {Bound.GUARANTEE: not claim.preemptible, Bound.SHARE: not claim.leaving}.get(limit.bound, True)
    return amount if counts and limit.source in queues.path_of(claim) else 0


def _headroom(limit: QueueLimit, free: int) -> Headroom:
    return Headroom(f"{limit.bound} of queue {limit.source}: {limit.parts[0]}", free, limit)
