"""One earmark's seats and victims, and what each seat is charged as the victims end.

The charges are always those that `less_victims` would give. A victim's end changes only a few of them, so
that the end of thousands does not cost the writer millions of steps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from zlib import crc32

from msgspec.structs import replace

from tonnage.accounts.charging import less_victims
from tonnage.model.claims import Claim

# A longer list of victims is written again only once half have ended, since the journal carries all of it.
_SHORT_LIST = 64


class Earmarked:
    """The seats that wait for one set of victims: a lone pod's one seat, or all of a gang's."""

    def __init__(self, holds: Sequence[Claim], victims: Mapping[str, Claim | None]) -> None:
        """`holds` have their whole charge. `victims` are by UID, with None for a pod that has no claim."""
        self.holds = {hold.uid: hold for hold in holds}
        self.victims = dict(victims)
        self._seats = sorted(self.holds)
        self._shares: dict[str, dict[str, None]] = {uid: {} for uid in self.holds}  # the victims of each seat
        for uid in victims:
            self._shares[self._seat_of(uid)][uid] = None
        claims = [victim for victim in victims.values() if victim]
        waits = bool(victims) and len(holds) > 1
        # By UID: what each seat is charged now.
        self.claims = {
            seat.uid: replace(seat, victims=tuple(self._shares[seat.uid]), waits=waits)
            for seat in less_victims(holds, claims)
        }

        self.holds_on: defaultdict[str, list[Claim]] = defaultdict(list)  # by node
        self._victims_on: defaultdict[str, dict[str, Claim]] = defaultdict(dict)  # by node, then by UID
        # By account: the victims' quota that covers no seat, and the seats that the rest of it covers.
        self._unused: Counter[str] = Counter()
        self._covered: defaultdict[str, list[str]] = defaultdict(list)
        self.namespace = holds[0].namespace
        for victim in claims:
            self._victims_on[victim.node][victim.uid] = victim
            if victim.namespace == self.namespace:
                self._unused.update(victim.quota)
        for hold in holds:
            self.holds_on[hold.node].append(hold)
            for account, amount in hold.quota.items():
                if covered := amount - self.claims[hold.uid].quota[account]:
                    self._unused[account] -= covered
                    self._covered[account].append(hold.uid)

    def victim_ended(self, uid: str) -> list[Claim]:
        """Give the seats what a victim held, and return the claims that may have changed."""
        victim, seat = self.victims.pop(uid), self._seat_of(uid)
        if not self.victims:
            self.claims = dict(self.holds)
            return list(self.holds.values())
        share = self._shares[seat]
        del share[uid]
        if (listed := len(self.claims[seat].victims)) <= _SHORT_LIST or len(share) <= listed // 2:
            self.claims[seat] = replace(self.claims[seat], victims=tuple(share))
        changed = {seat, *(self._grow(victim) if victim else ())}
        return [self.claims[uid] for uid in sorted(changed)]

    def _seat_of(self, victim: str) -> str:
        """Return the seat that lists a victim. It is the same in every request for these seats."""
        return self._seats[crc32(victim.encode()) % len(self._seats)]

    def _grow(self, victim: Claim) -> Iterator[str]:
        """Charge the seats for the room that an ended victim had covered, and yield their UIDs."""
        neighbours = self._victims_on[victim.node]
        del neighbours[victim.uid]
        for seat in less_victims(self.holds_on.get(victim.node, ()), list(neighbours.values())):
            self.claims[seat.uid] = replace(self.claims[seat.uid], cards=seat.cards)
            yield seat.uid
        if victim.namespace == self.namespace:
            for account, amount in victim.quota.items():
                self._unused[account] -= amount
                yield from self._uncover(account)

    def _uncover(self, account: str) -> Iterator[str]:
        """Charge the last of the covered seats, until no more is covered than the victims still hold."""
        while self._unused[account] < 0:
            seat = self.claims[self._covered[account][-1]]
            whole = self.holds[seat.uid].quota[account]
            charge = min(whole, seat.quota[account] - self._unused[account])
            self._unused[account] += charge - seat.quota[account]
            self.claims[seat.uid] = replace(seat, quota=seat.quota | {account: charge})
            if charge == whole:
                self._covered[account].pop()
            yield seat.uid
