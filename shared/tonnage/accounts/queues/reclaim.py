"""The one rule for taking cards from another queue. The scheduler chooses by it, and the writer checks by it.

The claimant ends within its share, and each victim's side is above its share until that victim goes. A side
is the victim's queue, with those of its ancestors that are not the claimant's too. So a queue within its
share is never a victim. Two further conditions keep queues from swapping cards back and forth.

A pod that has itself evicted others goes only if its queue's pods of that kind, with the unevictable ones,
are above the share by themselves. Otherwise the queue's small pods could borrow, and so expose the pod
that had just reclaimed.

Past use keeps moving the shares, and would have queues take turns at evicting each other. So the rule must
also hold for the shares that the stated weights give, unless the claimant has less than its guarantee.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tonnage.accounts import eviction
from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.queues.tree import Amounts, Path, QueueTree
from tonnage.accounts.queues.use import PROTECTED, STAYING
from tonnage.accounts.totals import without_charges
from tonnage.model.claims import Claim
from tonnage.model.queue import Fractions


class Borrowers:
    """The queues that are above their shares in one state of the accounts, which must not change."""

    def __init__(self, accounts: AccountsView, tree: QueueTree, *, for_guarantee: bool) -> None:
        """`for_guarantee` is what `lacks_guarantee` says of the claimants that it will be asked about."""
        self._accounts, self._queues, self._tree = accounts, accounts.queues, tree
        going = defaultdict[str, list[Fractions]](list)
        for victim in filter(None, map(accounts.claims.get, accounts.victims)):
            for queue in () if victim.leaving else self._queues.path_of(victim):
                going[queue].append(victim.fractions)
        # By queue: its use, without the pods that are on their way out.
        self._staying = {
            queue: without_charges(used, going[queue], 0)
            for queue in tree.queues
            if (used := self._queues.used(queue, STAYING))
        }
        may_keep = self._queues.entitlement if for_guarantee else self._queues.may_keep_up_to
        self._entitlements = {queue: may_keep(queue) for queue in self._staying}
        # By queue that is above its share: by how much, in each such pool.
        self.excess: Mapping[str, Amounts] = {
            queue: over for queue, used in self._staying.items() if (over := self._over(queue, used))
        }

    def owing(self, claimant: Path) -> Iterator[str]:
        """Yield the leaves from which a queue could reclaim something."""
        for queue in self.excess:
            side = _side(self._tree.queues[queue].path, claimant)
            if side and queue not in self._tree.children and all(each in self.excess for each in side):
                yield queue

    def owes(self, claimant: Path, victim: Claim) -> bool:
        """Return whether a queue may take one pod from another queue, if it takes no other."""
        return not self._why_not(claimant, [victim], {})

    def can_spare(self, queue: Path, victim: Claim) -> bool:
        """Return whether a queue would still have its whole share without one of its pods."""
        excess = self.excess.get(queue[-1], {})
        return all(
            amount <= excess.get(pool, 0) for pool, amount in self._tree.by_pool(victim.fractions).items()
        )

    def why_not(self, claimant: Path, victims: Iterable[Claim]) -> str:
        """Return why a queue may not take all of these pods, or "". Its own, and ending ones, are ignored."""
        foreign = {
            victim.uid: victim
            for victim in victims
            if not victim.leaving and self._queues.path_of(victim) != claimant
        }
        # The largest goes last, which is the order that keeps a side above its share for longest.
        units = sorted(in_units(self._accounts, foreign), key=lambda unit: (size_of(unit), unit[0].uid))
        left: dict[str, Fractions] = {}
        return next(filter(None, (self._why_not(claimant, unit, left) for unit in units)), "")

    def _why_not(self, claimant: Path, unit: Sequence[Claim], left: dict[str, Fractions]) -> str:
        """Check pods that go together, and take them out of `left`, which has the use that has changed."""
        by_path = defaultdict[Path, list[Fractions]](list)
        for victim in unit:
            by_path[self._queues.path_of(victim)].append(victim.fractions)
        for path, charges in by_path.items():
            pools = {pool for charge in charges for pool in self._tree.by_pool(charge)}
            is_evictor = any(victim.has_evicted for victim in unit)
            if is_evictor and pools.isdisjoint(self._over(path[-1], self._queues.used(path[-1], PROTECTED))):
                return f"{unit[0].namespace}/{unit[0].name} has itself evicted pods, for its queue's share"
            for queue in reversed(_side(path, claimant)):
                used = left.get(queue, self._staying.get(queue, {}))
                if not used or pools.isdisjoint(self._over(queue, used)):
                    return f"queue {queue} is within its share"
                left[queue] = without_charges(used, charges, 0)
        return ""

    def _over(self, queue: str, used: Fractions) -> Amounts:
        entitled = self._entitlements.get(queue, {})
        over = {pool: amount - entitled.get(pool, 0) for pool, amount in self._tree.by_pool(used).items()}
        return {pool: amount for pool, amount in over.items() if amount > 0}


def in_units(accounts: AccountsView, victims: Mapping[str, Claim]) -> list[list[Claim]]:
    """Return the victims, given by UID, with the members of each gang that goes whole together."""
    units = [[victim] for victim in victims.values() if not victim.gang]
    for members in eviction.by_gang(victims.values()):
        goes_whole = eviction.goes_whole(accounts, members[0], victims)
        units += [members] if goes_whole else ([member] for member in members)
    return units


def size_of(unit: Iterable[Claim]) -> int:
    """Return what decides the order in which victims go. It is 0 while queues are off."""
    return sum(sum(each.fractions.values()) for each in unit)


def lacks_guarantee(accounts: AccountsView, tree: QueueTree, claimant: Path) -> bool:
    """Return whether a queue uses less than its guarantee of some pool."""
    used = tree.by_pool(accounts.queues.used(claimant[-1], STAYING))
    return any(used.get(pool, 0) < amount for pool, amount in accounts.queues.guarantee(claimant[-1]).items())


def _side(path: Path, other: Path) -> Path:
    """Return the queues of `path` from where it parts from `other`."""
    return tuple(queue for queue in path if queue not in other)
