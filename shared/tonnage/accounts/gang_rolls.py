"""Each gang's members, sorted by how far they have come, so that no question need look at all of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from itertools import chain

from tonnage.accounts.overlay import Overlay
from tonnage.model.claims import Claim, State
from tonnage.model.gang import NO_OWNER, Gang, Owners, Succeeded

_Name = tuple[str, str]  # a namespace, and a gang's name


@dataclass(slots=True)
class Roll:
    """The members of one gang, by UID. Only `Rolls` changes it, so do not keep it across a pause."""

    owners: Owners
    held: dict[str, Claim] = field(default_factory=dict)
    binding: dict[str, Claim] = field(default_factory=dict)
    bound: dict[str, Claim] = field(default_factory=dict)
    going: dict[str, Claim] = field(default_factory=dict)  # being deleted, or marked for eviction
    succeeded: dict[str, Succeeded] = field(default_factory=dict)
    succeeded_by_owner: Counter[str] = field(default_factory=Counter)

    @property
    def present(self) -> int:
        """How many members hold cards and are not going, or have succeeded."""
        return len(self.held) + len(self.binding) + len(self.bound) + len(self.succeeded)

    def claims(self) -> Iterator[Claim]:
        """Yield the claim of each member that has one."""
        return chain(self.bound.values(), self.binding.values(), self.held.values(), self.going.values())

    def admits(self, owner: str) -> bool:
        """Return whether this owner's pods belong to the gang."""
        return not self.owners or owner in self.owners

    def goes_on_for(self, gang: Gang) -> bool:
        """Return whether the members that have succeeded are of the same run as a pod that declares `gang`.

        Bare pods have nothing to tell one run from the next, so theirs is over once a whole gang has
        succeeded.
        """
        if gang.owner == NO_OWNER and len(self.succeeded) >= gang.size:
            return False
        return bool(self.succeeded) and (gang.owner in self.owners or gang.owner in self.succeeded_by_owner)

    def _part_for(self, claim: Claim) -> dict[str, Claim]:
        if claim.leaving or claim.eviction:
            return self.going
        if claim.state is State.HELD:
            return self.held
        return self.binding if claim.state is State.BINDING else self.bound

    def _copy(self) -> "Roll":
        claims = self.held.copy(), self.binding.copy(), self.bound.copy(), self.going.copy()
        # Only the real accounts change who has succeeded.
        return Roll(self.owners, *claims, self.succeeded, self.succeeded_by_owner)


class Rolls:
    """The roll of every gang. With a `base`, it starts as that, and copies a roll before changing it."""

    def __init__(self, base: "Rolls | None" = None) -> None:
        self._by_name: MutableMapping[_Name, dict[Owners, Roll]] = Overlay(base._by_name) if base else {}
        self._copied: set[_Name] | None = set() if base else None

    def __iter__(self) -> Iterator[Roll]:
        return (roll for rolls in self._by_name.values() for roll in rolls.values())

    def named(self, namespace: str, name: str) -> Mapping[Owners, Roll]:
        """Return the rolls of the gangs that have this name, by their owners."""
        return self._by_name.get((namespace, name), {})

    def of(self, claim: Claim) -> Roll:
        """Return the roll of a claim's gang, which is empty if the claim is in none."""
        return self.named(claim.namespace, claim.gang).get(claim.owners) or Roll(claim.owners)

    def add(self, claim: Claim) -> None:
        """Enter a member's claim."""
        self._open(claim)._part_for(claim)[claim.uid] = claim

    def remove(self, claim: Claim) -> None:
        """Strike out a member's claim."""
        roll = self._open(claim)
        roll._part_for(claim).pop(claim.uid, None)
        self._drop_if_empty(claim, roll)

    def add_succeeded(self, uid: str, member: Succeeded) -> None:
        """Enter a member that has succeeded."""
        roll = self._open(member)
        roll.succeeded[uid] = member
        roll.succeeded_by_owner[member.owner] += 1

    def remove_succeeded(self, uid: str, member: Succeeded) -> None:
        """Strike out a member that had succeeded."""
        roll = self._open(member)
        del roll.succeeded[uid]
        roll.succeeded_by_owner -= Counter((member.owner,))
        self._drop_if_empty(member, roll)

    def _open(self, member: Claim | Succeeded) -> Roll:
        """Return the member's roll, ready to be changed."""
        name = member.namespace, member.gang
        rolls = self._by_name.get(name, {})
        if self._copied is not None and name not in self._copied:
            self._copied.add(name)
            rolls = {owners: roll._copy() for owners, roll in rolls.items()}
        if member.owners not in rolls:
            rolls[member.owners] = Roll(member.owners)
        self._by_name[name] = rolls
        return rolls[member.owners]

    def _drop_if_empty(self, member: Claim | Succeeded, roll: Roll) -> None:
        if roll.held or roll.binding or roll.bound or roll.going or roll.succeeded:
            return
        name = member.namespace, member.gang
        del self._by_name[name][member.owners]
        if not self._by_name[name]:
            del self._by_name[name]
            if self._copied is not None:
                self._copied.discard(name)
