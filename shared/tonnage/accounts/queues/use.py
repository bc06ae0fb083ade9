"""The queues' part of the accounts: the tree, who belongs where, the shares, and what each queue uses.

A claim records only its namespace and its pod's label. So when queues are edited, use moves with them and no
claim has to change.
"""

from collections.abc import Callable, Iterator, MutableMapping, Sequence

from tonnage.accounts.overlay import Overlay
from tonnage.accounts.queues.tree import Amounts, Path, QueueNode, QueueTree, Share
from tonnage.accounts.totals import with_charge, without_charges
from tonnage.model.claims import Claim, ClaimKind
from tonnage.model.queue import DIMENSIONS, IMPLICIT, Fractions, part
from tonnage.model.quota import total

# The tallies that are kept for each queue.
ALL = "all"  # which limits count
STAYING = "staying"  # without the pods that are ending; which shares count
UNEVICTABLE = "unevictable"
PROTECTED = "protected"  # those that stay, and are unevictable or have themselves evicted others
KEPT = "kept"  # the room that reservations keep, in a what-if
# Reserved cards that stand unused, by dimension and pool: with the queue's own, and without.
_UNUSED, _UNUSED_BELOW = "unused", "unused below"
WHOLE_FLEET = ""  # the name under which all queues' use is added up
_NO_SHARE = Share()
_NOTHING: Fractions = {}


class QueueAccounts:
    """Empty, with no `tree`, while queues are off. With a `base`, it is a what-if of that."""

    def __init__(self, base: "QueueAccounts | None" = None) -> None:
        self.tree: QueueTree | None = base.tree if base else None
        # By namespace: the leaves that list it. The mapping is replaced and never edited.
        self.members: dict[str, tuple[str, ...]] = base.members if base else {}
        self.shares: dict[str, Share] = base.shares if base else {}
        # By queue and tally, with each queue's descendants included.
        self.totals: MutableMapping[tuple[str, str], dict[str, int]] = Overlay(base.totals) if base else {}
        # By namespace, then by label and tally. Only the real accounts have it, to rebuild `totals` from.
        self._by_namespace: dict[str, dict[tuple[str, str], dict[str, int]]] | None = None if base else {}

    @property
    def in_use(self) -> QueueTree | None:
        """The tree, if any Queue exists."""
        return self.tree if self.tree is not None and self.tree.is_in_use else None

    def copy(self) -> "QueueAccounts":
        """Return a copy, which later changes do not reach, and in which only claims may change."""
        twin = QueueAccounts(self)
        twin.shares, twin.totals = dict(self.shares), dict(self.totals)
        return twin

    def lists(self, namespace: str, label: str) -> bool:
        """Return whether a pod of the namespace may have this label."""
        return not label or label in self.members.get(namespace, ())

    def path(self, namespace: str, label: str) -> Path:
        """Return the queue of a pod, or () if no Queue exists. A label that it may not have is ignored."""
        if (tree := self.in_use) is None:
            return ()
        listed = self.members.get(namespace, (IMPLICIT,))
        return (tree.queues.get(label if label in listed else listed[0]) or tree.queues[IMPLICIT]).path

    def queues_of(self, namespace: str) -> set[str]:
        """Return the queues that a namespace's pods can be in, with their ancestors."""
        labels = self.members.get(namespace, ("",))
        return {queue for label in labels for queue in self.path(namespace, label)}

    def node(self, path: Path) -> QueueNode | None:
        """Return the queue at the end of a path, if there is one."""
        return self.tree.queues.get(path[-1]) if self.tree and path else None

    def path_of(self, claim: Claim) -> Path:
        """Return the queue that a claim counts in."""
        return self.path(claim.namespace, claim.queue)

    def used(self, queue: str, tally: str = ALL) -> Fractions:
        """Return one tally of a queue, with its descendants."""
        return self.totals.get((queue, tally), _NOTHING)

    def share(self, queue: str) -> Share:
        """Return a queue's share."""
        return self.shares.get(queue, _NO_SHARE)

    def held(self, queue: str, parts: Sequence[str]) -> int:
        """Return a queue's use of some parts, without the room that is only kept for it."""
        return total(self.used(queue), parts) - total(self.used(queue, KEPT), parts)

    def unused_reserve(self, queue: str, key: str) -> int:
        """Return how much that a queue itself has reserved stands unused. `key` is a dimension and a pool."""
        return self.used(queue, _UNUSED).get(key, 0) - self.unused_reserves_below(queue).get(key, 0)

    def unused_reserves_below(self, queue: str) -> Fractions:
        """Return the sum of `unused_reserve` over a queue's descendants."""
        return self.used(queue, _UNUSED_BELOW)

    def guarantee(self, queue: str) -> Amounts:
        """Return a queue's guarantee, on the pools where it now is."""
        if (placed := self.share(queue).guarantee) is not None:
            return placed
        return node.guarantee if (node := self.node((queue,))) else {}

    def entitlement(self, queue: str) -> Amounts:
        """Return a queue's share, or its guarantee where that is more.

        A share is no more than the queue wanted when it was last worked out, and a new pod need not wait for
        that to have its guarantee.
        """
        return _combined(max, self.guarantee(queue), self.share(queue).amounts)

    def may_reclaim_up_to(self, queue: str) -> Amounts:
        """Return the lesser of a queue's `entitlement` with past use and without."""
        return _combined(min, self.entitlement(queue), self._entitlement_by_stated_weights(queue))

    def may_keep_up_to(self, queue: str) -> Amounts:
        """Return the greater of a queue's `entitlement` with past use and without."""
        return _combined(max, self.entitlement(queue), self._entitlement_by_stated_weights(queue))

    def _entitlement_by_stated_weights(self, queue: str) -> Amounts:
        share = self.share(queue)
        plain = share.amounts if share.by_stated_weights is None else share.by_stated_weights
        return _combined(max, self.guarantee(queue), plain)

    def charge(self, claim: Claim) -> None:
        """Add a claim to the totals."""
        self._count(claim, add=True)

    def refund(self, claim: Claim) -> None:
        """Take a claim out of the totals."""
        self._count(claim, add=False)

    def set_tree(self, tree: QueueTree | None) -> QueueTree | None:
        """Replace the tree, and return the one that there was."""
        earlier, self.tree = self.tree, tree
        self.totals = {}
        for queue in tree.queues.values() if tree else ():
            if queue.reserved:
                self._count_reserves(queue.path)
        for namespace in self._by_namespace or ():
            self._count_namespace(namespace, add=True)
        return earlier

    def set_members(self, namespace: str, leaves: tuple[str, ...]) -> tuple[str, ...]:
        """Replace the leaves that list a namespace, and return those that did."""
        if (earlier := self.members.get(namespace, ())) != leaves:
            self._count_namespace(namespace, add=False)
            self.members = self.members | {namespace: leaves}
            if not leaves:
                del self.members[namespace]
            self._count_namespace(namespace, add=True)
        return earlier

    def _count(self, claim: Claim, *, add: bool) -> None:
        path = self.path_of(claim)
        for tally in _tallies(claim):
            self._count_in(path, tally, claim.fractions, add=add)
            if self._by_namespace is not None:
                own = self._by_namespace.setdefault(claim.namespace, {})
                _change(own, (claim.queue, tally), claim.fractions, add=add)
                if not own:
                    del self._by_namespace[claim.namespace]

    def _count_namespace(self, namespace: str, *, add: bool) -> None:
        for (label, tally), fractions in (self._by_namespace or {}).get(namespace, {}).items():
            self._count_in(self.path(namespace, label), tally, fractions, add=add)

    def _count_in(self, path: Path, tally: str, fractions: Fractions, *, add: bool) -> None:
        for queue in (WHOLE_FLEET, *path) if path else ():
            _change(self.totals, (queue, tally), fractions, add=add)
        if tally in (ALL, KEPT):
            self._count_reserves(path)

    def _count_reserves(self, path: Path) -> None:
        """Bring the unused reserved cards up to date, from the end of a path to the top."""
        if (tree := self.tree) is None or not tree.reserving:
            return
        for queue, parent in reversed(list(zip(path, (WHOLE_FLEET, *path), strict=False))):
            unused = dict(self.unused_reserves_below(queue))
            for pool, amount in tree.queues[queue].reserved.items():
                for dimension in DIMENSIONS:
                    left, key = amount - self.held(queue, tree.parts[pool, dimension]), part(dimension, pool)
                    if left > unused.get(key, 0):
                        unused[key] = left
            if unused != (before := self.used(queue, _UNUSED)):
                for fractions, add in (before, False), (unused, True):
                    _change(self.totals, (queue, _UNUSED), fractions, add=add)
                    _change(self.totals, (parent, _UNUSED_BELOW), fractions, add=add)


def _combined(either: Callable[[int, int], int], one: Amounts, other: Amounts) -> Amounts:
    return {pool: either(one.get(pool, 0), other.get(pool, 0)) for pool in one | other}


def _tallies(claim: Claim) -> Iterator[str]:
    yield ALL
    # A pod in doubt is also counted as running or as waiting, and twice would put its queue above its share.
    if not claim.leaving and claim.kind is not ClaimKind.IN_DOUBT:
        yield STAYING
        if claim.has_evicted or not claim.preemptible:
            yield PROTECTED
    if not claim.preemptible:
        yield UNEVICTABLE
    if claim.kept:
        yield KEPT


def _change(
    totals: MutableMapping[tuple[str, str], dict[str, int]],
    key: tuple[str, str],
    fractions: Fractions,
    *,
    add: bool,
) -> None:
    before = totals.pop(key, None) or {}
    if after := with_charge(before, fractions, 0) if add else without_charges(before, [fractions], 0):
        totals[key] = after
