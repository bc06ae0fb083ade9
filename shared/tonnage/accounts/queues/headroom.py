"""What a pod's queue has left, in the same form as a quota's headroom, so that one fit checks both."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tonnage.accounts.queues.tree import OTHER_MODELS, Path, QueueTree
from tonnage.accounts.queues.use import ALL, KEPT, STAYING, UNEVICTABLE, WHOLE_FLEET, QueueAccounts
from tonnage.model.claims import Claim
from tonnage.model.queue import DIMENSIONS, NOT_PREEMPTIBLE, RECLAIMING, UNKNOWN_TYPE, part, queue_label
from tonnage.model.quota import Bound, Headroom, QueueLimit, total
from tonnage.model.scopes import Traits


@dataclass(frozen=True)
class QueueHeadroom:
    """Reads the queues' limits from one state of the accounts. `earmarks` is as in `AccountsView`."""

    queues: QueueAccounts
    tree: QueueTree
    earmarks: Callable[[], Iterable[tuple[list[Claim], list[Claim]]]]

    def for_pod(self, namespace: str, traits: Traits) -> Iterator[Headroom]:
        """Yield what is left of each limit that counts a pod with these traits."""
        label, tree = queue_label(traits), self.tree
        path = self.queues.path(namespace, label)
        name, leaf = path[-1], tree.queues[path[-1]]
        if not self.queues.lists(namespace, label):
            yield from self._for_any_card(Bound.LABEL, label, 0)
            return
        if leaf.max_per_pod is not None:
            yield from self._for_any_card(Bound.POD, name, leaf.max_per_pod)
        for queue in reversed(path):
            yield from self._ceilings(queue, path)
        entitlement = self.queues.entitlement(name, min) if RECLAIMING in traits else None
        for (pool, dimension), parts in tree.parts.items():
            model = "" if pool == OTHER_MODELS else pool
            if NOT_PREEMPTIBLE in traits:
                amount = leaf.guarantee.get(pool, 0)
                yield self._left(QueueLimit(amount, name, bound=Bound.GUARANTEE, model=model, parts=parts))
            if entitlement is not None:
                amount = entitlement.get(pool, 0)
                yield self._left(QueueLimit(amount, name, bound=Bound.SHARE, model=model, parts=parts))
            if any(pool in tree.queues[each].reserved for each in tree.reserving if each not in path):
                others, own = self._unused_reserves(WHOLE_FLEET, path, pool, dimension)
                limit = QueueLimit(tree.capacity[pool], name, bound=Bound.RESERVED, model=model, parts=parts)
                # Pods on cordoned cards count too, and must not keep anybody from free cards for no reason.
                yield self._left(limit, others, own) if others else _headroom(limit, limit.amount)

    def _for_any_card(self, bound: Bound, queue: str, amount: int) -> Iterator[Headroom]:
        for dimension in DIMENSIONS:
            parts = tuple(part(dimension, each) for each in (*self.tree.pools, UNKNOWN_TYPE))
            yield _headroom(QueueLimit(amount, queue, bound=bound, parts=parts), amount)

    def _ceilings(self, queue: str, path: Path) -> Iterator[Headroom]:
        for ceiling in self.tree.queues[queue].ceilings:
            for dimension in DIMENSIONS:
                known = (key for pool in ceiling.pools for key in self.tree.parts[pool, dimension])
                parts = (*known, part(dimension, UNKNOWN_TYPE))
                others = sum(self._unused_reserves(queue, path, pool, dimension)[0] for pool in ceiling.pools)
                yield self._left(QueueLimit(ceiling.amount, queue, model=ceiling.model, parts=parts), others)

    def _left(self, limit: QueueLimit, kept_for_others: int = 0, at_least: int = 0) -> Headroom:
        free = limit.amount - self._used(limit) - kept_for_others
        return _headroom(limit, max(free, at_least) if at_least else free)

    def _used(self, limit: QueueLimit) -> int:
        if limit.bound is Bound.RESERVED:
            used = self._really_used(WHOLE_FLEET, limit.parts)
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

    def _really_used(self, queue: str, parts: tuple[str, ...]) -> int:
        """Return a queue's use without what is only kept for it, which leaves its reserved cards unused."""
        return total(self.queues.used(queue), parts) - total(self.queues.used(queue, KEPT), parts)

    @cached_property
    def _earmarks(self) -> list[tuple[list[Claim], list[Claim]]]:
        return list(self.earmarks())

    def _unused_reserves(self, below: str, path: Path, pool: str, dimension: str) -> tuple[int, int]:
        """Return the reserved cards that stand unused below a queue: other queues', and those on `path`."""
        others, own, unused_within = 0, 0, Counter[str]()
        for name in self.tree.reserving:
            queue = self.tree.queues[name]
            used = self._really_used(name, self.tree.parts[pool, dimension])
            if (unused := queue.reserved.get(pool, 0) - used - unused_within[name]) <= 0:
                continue
            unused_within.update(dict.fromkeys(queue.path, unused))
            if name in path:
                own += unused
            elif below == WHOLE_FLEET or below in queue.path:
                others += unused
        return others, own


def refund(queues: QueueAccounts, limit: QueueLimit, claim: Claim) -> int:
    """Return how much more of a limit would be free if a claim ended."""
    if not limit.adds_up or not (amount := total(claim.fractions, limit.parts)):
        return 0
    if (limit.bound is Bound.GUARANTEE and claim.preemptible) or (
        limit.bound is Bound.SHARE and claim.leaving
    ):
        return 0
    return amount if limit.bound is Bound.RESERVED or limit.source in queues.path_of(claim) else 0


def _headroom(limit: QueueLimit, free: int) -> Headroom:
    return Headroom(f"{limit.bound} of queue {limit.source}: {limit.parts[0]}", free, limit)
