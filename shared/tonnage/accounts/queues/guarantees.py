"""Turns the guarantees that queues state into amounts by pool which the fleet can honour.

Children never have more than their parent, and the queues at the top never have more than the fleet.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from tonnage.accounts.queues.specs import Entry
from tonnage.accounts.queues.tree import Amounts, Movable, Path, Problem, in_proportion
from tonnage.model.queue import CARD, cards_text

# A guarantee that is spread over several pools is rounded, which is not worth a report.
_ROUNDING = CARD // 1000


@dataclass
class Guarantees:
    """Works out every queue's guarantee. `work_out` fills in the results, which are by queue."""

    capacity: Amounts
    # By queue, and under "" for the top. Where they do not all fit, the later ones are cut first.
    children: Mapping[str, Sequence[str]]
    entries: Mapping[str, Sequence[tuple[Entry, tuple[str, ...]]]]  # by queue, each with its pools
    # The queues that are at the top only because their parent is at fault. They get what the others leave.
    orphans: Set[str]
    amounts: dict[str, Counter[str]] = field(default_factory=dict)
    problems: dict[str, Problem] = field(default_factory=dict)
    scaled_from: dict[str, int] = field(default_factory=dict)
    _named: dict[str, Counter[str]] = field(default_factory=dict)

    def work_out(self) -> None:
        """Fit each queue's children into its guarantee, and then the top of the tree into the fleet."""
        self._state_children("", self.capacity)
        stated = {name: amounts.total() for name, amounts in self.amounts.items()}
        for pool, cards in self.capacity.items():
            self._fit_fleet(pool, cards)
        for name, amounts in self.amounts.items():
            absent = sum(entry.guarantee or 0 for entry, pools in self.entries[name] if not pools)
            if (wanted := stated[name] + absent) > amounts.total() + _ROUNDING:
                self.scaled_from[name] = wanted
                cut = f"{cards_text(wanted)} is scaled down to {cards_text(amounts.total())}"
                message = f"the fleet has too few healthy cards, so its guarantee of {cut}"
                self.problems.setdefault(name, Problem("GuaranteeScaledDown", message))

    def movable(self, path: Path) -> tuple[Movable, ...]:
        """Return the parts of a queue's guarantee that are for several pools, less what its children have."""
        name, parts = path[-1], []
        for pools in (pools for pools in self._stated_pools(name) if len(pools) > 1):
            below = [self.amounts[child] for child in self.children.get(name, ())]
            own = {pool: self.amounts[name][pool] - sum(each[pool] for each in below) for pool in pools}
            fixed = (
                ancestor
                for ancestor in reversed(path[:-1])
                if any(each != pools and set(each) & set(pools) for each in self._stated_pools(ancestor))
            )
            if any(own.values()):
                parts.append(Movable(own, next(fixed, "")))
        return tuple(parts)

    def _stated_pools(self, name: str) -> list[tuple[str, ...]]:
        return [pools for entry, pools in self.entries[name] if entry.guarantee is not None]

    def _state_children(self, parent: str, available: Mapping[str, int]) -> None:
        """Give each child its stated guarantee by pool, within which its own children have been fitted."""
        children, unclaimed = self.children.get(parent, ()), Counter(available)
        for name in children:
            unclaimed -= self._by_name(name)
        for name in children:
            stated: Amounts = {}
            for entry, pools in self.entries[name]:
                if entry.guarantee is not None and pools:
                    stated |= self._spread(entry.guarantee, pools, self._below(name), unclaimed, available)
            self._state_children(name, {**available, **stated})
            self.amounts[name] = Counter(stated)
            for pool in self.capacity:
                if pool in stated:
                    self._fit_children(name, pool, stated[pool])
                else:
                    # A queue that only groups others has what they have.
                    below = self.children.get(name, ())
                    self.amounts[name][pool] = sum(self.amounts[child][pool] for child in below)

    def _by_name(self, name: str) -> Counter[str]:
        """Return what a queue, or else its children, must have of particular pools."""
        if name not in self._named:
            own = {
                pools[0]: entry.guarantee
                for entry, pools in self.entries[name]
                if len(pools) == 1 and entry.guarantee is not None
            }
            self._named[name] = Counter({**self._below(name), **own})
        return self._named[name]

    def _below(self, name: str) -> Counter[str]:
        return sum(map(self._by_name, self.children.get(name, ())), Counter())

    @staticmethod
    def _spread(
        amount: int, pools: Sequence[str], first: Counter[str], *weights: Mapping[str, int]
    ) -> Amounts:
        """Divide one entry's guarantee among its pools: `first` comes first, and the rest by weight.

        The first of `weights` that has any of the pools is used, and failing that the rest is divided evenly.
        """
        needed = {pool: first[pool] for pool in pools}
        spread = in_proportion(min(amount, sum(needed.values())), needed)
        for by_pool in (*weights, dict.fromkeys(pools, 1)):
            if any(by_pool.get(pool) for pool in pools):
                rest = in_proportion(amount - sum(spread.values()), {p: by_pool.get(p, 0) for p in pools})
                return {pool: spread[pool] + rest[pool] for pool in pools}
        return spread

    def _fit_children(self, parent: str, pool: str, left: int) -> None:
        for name in self.children.get(parent, ()):
            if (amount := self.amounts[name][pool]) > left + _ROUNDING:
                cut = f"{cards_text(amount)} is cut to {cards_text(left)}"
                message = f"the children of {parent} are guaranteed more than it is, so this one's {cut}"
                self.problems[name] = Problem("GuaranteeExceedsParent", message)
            self._cut(name, pool, min(amount, left))
            left -= self.amounts[name][pool]

    def _fit_fleet(self, pool: str, cards: int) -> None:
        top = self.children.get("", ())
        for group in [name for name in top if name not in self.orphans], sorted(self.orphans):
            # One absurd guarantee must not squeeze all the others to nothing.
            wanted = {name: min(self.amounts[name][pool], cards) for name in group}
            for name, amount in in_proportion(min(cards, sum(wanted.values())), wanted).items():
                self._cut(name, pool, amount)
                cards -= amount

    def _cut(self, name: str, pool: str, amount: int) -> None:
        """Lower a guarantee, and its children's as far as they no longer fit."""
        if amount < self.amounts[name][pool]:
            self.amounts[name][pool] = amount
            wanted = {child: self.amounts[child][pool] for child in self.children.get(name, ())}
            for child, part in in_proportion(min(amount, sum(wanted.values())), wanted).items():
                self._cut(child, pool, part)
