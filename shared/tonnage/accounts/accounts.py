"""The accounts: nodes, quota limits and claims, and the totals that are derived from the claims.

The writer and every replica change their accounts only through `Accounts.apply`, so all add up alike. To ask
what would happen if claims came or went, use `what_if`, which leaves the real accounts alone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Set
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from tonnage.accounts.changes import (
    Change,
    ClaimChange,
    HostChange,
    MembersChange,
    NodeChange,
    QueueChange,
    QuotaChange,
    SampleChange,
    ShareChange,
    SucceededChange,
    TreeChange,
)
from tonnage.accounts.gang_rolls import Roll, Rolls
from tonnage.accounts.overlay import Overlay
from tonnage.accounts.queues.headroom import QueueHeadroom
from tonnage.accounts.queues.use import QueueAccounts
from tonnage.accounts.totals import with_charge, without_charges
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Card, Inventory, Load, PodShape
from tonnage.model.gang import Gang, Succeeded
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.quota import Headroom, Limit, QuotaHeadroom
from tonnage.model.scopes import Traits
from tonnage.placement.search import NodeUsage

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
# All of a claim that `_charge` reads, but for a gang's member.
_counted = attrgetter(
    *("node", "namespace", "cards", "quota", "host", "victims", "gang", "kind"),
    *("queue", "fractions", "leaving", "has_evicted", "preemptible", "kept"),
)


class AccountsView:
    """What can be read from accounts, whether they are the real `Accounts` or a `WhatIfAccounts`.

    The values in these mappings are replaced and never edited. So a shallow copy is a snapshot, and an
    overlay can share them.
    """

    nodes: Mapping[str, Inventory]
    limits: Mapping[str, dict[str, Limit]]  # by namespace, then by account
    narrowed: Set[str]  # the namespaces with a limit on only some cards or pods
    spare: Mapping[str, HostResources]  # by node: its CPU and memory, less those of pods without a claim
    claims: MutableMapping[str, Claim]  # by pod UID
    succeeded: Mapping[str, Succeeded]  # by pod UID: the members of gangs that have finished their work

    # The rest is derived from those.
    loads: MutableMapping[str, dict[str, Load]]  # by node, then by card
    used: MutableMapping[str, dict[str, int]]  # by namespace, then by account
    victims: MutableMapping[str, str]  # by a victim's UID: the UID of the pod that preempts it
    gangs: Rolls  # unlike the rest, edited in place
    queues: QueueAccounts
    _host_requests: MutableMapping[str, HostResources]  # by node

    revision: int  # rises at every change
    _on_node_changed: Callable[[str], object]

    def what_if(self, *, without: Iterable[str] = ()) -> "WhatIfAccounts":
        """Return these accounts as they would be if the pods with the UIDs `without` held nothing."""
        imagined = WhatIfAccounts(self)
        for uid in without:
            imagined.forget(uid)
        return imagined

    def headroom(self, namespace: str, traits: Traits) -> QuotaHeadroom:
        """Return what is left of each limit that counts such a pod: those of quotas, then its queue's."""
        return self.quota_headroom(namespace, traits) + self.queue_headroom(namespace, traits)

    def queue_headroom(self, namespace: str, traits: Traits, *, lasting: bool = False) -> QuotaHeadroom:
        """Return what is left of each limit that a pod's queue sets. The namespace "" has none.

        The `lasting` limits are those that more nodes would not raise, so that no autoscaler should buy any.
        """
        if (tree := self.queues.in_use) is None or not namespace:
            return ()
        return tuple(
            QueueHeadroom(self.queues, tree, self.earmarks).for_pod(namespace, traits, lasting=lasting)
        )

    def quota_headroom(self, namespace: str, traits: Traits | None = None) -> QuotaHeadroom:
        """Return what is left of each quota's limit that counts such a pod; by default, of all."""
        if namespace not in self.limits:
            return ()
        used = self.used.get(namespace, {})
        return tuple(
            Headroom(account, limit.amount - used.get(account, 0), limit)
            for account, limit in self.limits[namespace].items()
            if traits is None or limit.covers(traits)
        )

    def cards(self, node: str) -> Mapping[str, Card]:
        """Return the cards that a node registers, by id."""
        return self.nodes[node].by_id if node in self.nodes else {}

    def node_usage(self, node: str, headroom: QuotaHeadroom) -> NodeUsage:
        """Return what a pod with this quota headroom would be fitted into on `node`."""
        return NodeUsage(self.nodes.get(node), self.loads.get(node, {}), headroom)

    def free_host(self, node: str) -> HostResources | None:
        """Return the CPU and memory that no pod has requested on `node`, or None if they are unknown."""
        spare = self.spare.get(node)
        return spare and spare - self._host_requests.get(node, NO_HOST_RESOURCES)

    def members(self, namespace: str, gang: str) -> list[Claim]:
        """Return the claims of all gangs that have this name, whoever owns them, in order of UID."""
        rolls = self.gangs.named(namespace, gang).values()
        return sorted((claim for roll in rolls for claim in roll.claims()), key=attrgetter("uid"))

    def fellows(self, claim: Claim) -> list[Claim]:
        """Return the claims of this claim's own gang, itself included, in order of UID; or none."""
        return sorted(self.gangs.of(claim).claims(), key=attrgetter("uid"))

    def begun(self, namespace: str, gang: str) -> bool:
        """Return whether any gang of this name has a member that `stays`, whoever owns it."""
        return any(any(self.staying(roll)) for roll in self.gangs.named(namespace, gang).values())

    def joins(self, namespace: str, gang: Gang) -> bool:
        """Return whether the gang of a pod that declares `gang` has begun, so the pod is placed alone."""
        return self.joined(namespace, gang) is not None

    def joined(self, namespace: str, gang: Gang) -> Roll | None:
        """Return the gang that such a pod joins: its owner's, if a member stays or has succeeded."""
        rolls = self.gangs.named(namespace, gang.name)
        own = [rolls[owners] for owners in sorted(rolls, reverse=True) if rolls[owners].admits(gang.owner)]
        running = (roll for roll in own if any(self.staying(roll)))
        return next(chain(running, (roll for roll in own if roll.goes_on_for(gang))), None)

    def anchors(self, namespace: str, gang: Gang) -> list[str]:
        """Return the nodes whose domain a pod that declares `gang` must join, in order."""
        return sorted(set(self.each_anchor(namespace, gang)))

    def each_anchor(self, namespace: str, gang: Gang) -> Iterator[str]:
        """Yield the node of each member that decides the gang's domain, for a caller that may stop early.

        Those are the bound members; or else those whose Binding was allowed; or else those that succeeded.
        """
        if (roll := self.joined(namespace, gang)) is None:
            return iter(())
        for claims in (roll.bound.values(), roll.binding.values()):
            if any(map(self.stays, claims)):
                return (claim.node for claim in claims if self.stays(claim))
        return (member.node for member in roll.succeeded.values())

    def staying(self, roll: Roll) -> Iterator[Claim]:
        """Yield the claims of a gang's members that `stay`."""
        return filter(self.stays, chain(roll.bound.values(), roll.binding.values()))

    def stays(self, claim: Claim) -> bool:
        """Return whether a pod is bound or has had its Binding allowed, and is not on its way out.

        A victim does not stay, or the first replacement would join a gang that is about to be evicted.
        """
        going = claim.leaving or claim.eviction is not None or claim.uid in self.victims
        return claim.state is not State.HELD and not going

    def earmarked_with(self, claim: Claim) -> list[Claim]:
        """Return all seats of the earmark that `claim` is part of. For a lone pod, that is only the claim."""
        return [seat for seat in self.fellows(claim) if seat.waits] if claim.waits else [claim]

    def awaited(self, claim: Claim) -> list[str]:
        """Return the UIDs of the victims that must end before this earmark's pod may be bound."""
        return [victim for seat in self.earmarked_with(claim) for victim in seat.victims]

    def earmarks(self) -> Iterator[tuple[list[Claim], list[Claim]]]:
        """Yield each earmark's seats, with the claims of its victims."""
        seen = set[str]()
        for uid in self.victims.values():
            if uid not in seen and (claim := self.claims.get(uid)) is not None:
                seats = self.earmarked_with(claim)
                seen.update(seat.uid for seat in seats)
                awaited = (victim for seat in seats for victim in seat.victims)
                yield seats, [self.claims[victim] for victim in awaited if victim in self.claims]

    def _set_claim(self, uid: str, claim: Claim | None) -> Claim | None:
        """Replace a pod's claim, bring the totals up to date, and return the claim that it had."""
        previous = _swap(self.claims, uid, claim)
        # From a hold to a bound pod, most changes are of the state alone.
        if previous and claim and not claim.gang and _counted(previous) == _counted(claim):
            return previous
        if previous is not None:
            self._refund(previous)
        if claim is not None:
            self._charge(claim)
        return previous

    def _charge(self, claim: Claim) -> None:
        node, namespace = claim.node, claim.namespace
        _swap(self.loads, node, with_charge(self.loads.get(node, {}), claim.cards, NO_LOAD))
        _swap(self.used, namespace, with_charge(self.used.get(namespace, {}), claim.quota, 0))
        if claim.host != NO_HOST_RESOURCES:
            self._add_host_request(node, claim.host)
        for victim in claim.victims:
            _swap(self.victims, victim, claim.uid)
        if claim.gang:
            self.gangs.add(claim)
        if claim.fractions:
            self.queues.charge(claim)
        self._on_node_changed(node)

    def _refund(self, claim: Claim) -> None:
        node, namespace = claim.node, claim.namespace
        _swap(self.loads, node, without_charges(self.loads.get(node, {}), [claim.cards], NO_LOAD))
        _swap(self.used, namespace, without_charges(self.used.get(namespace, {}), [claim.quota], 0))
        if claim.host != NO_HOST_RESOURCES:
            self._add_host_request(node, NO_HOST_RESOURCES - claim.host)
        for victim in claim.victims:
            # Replies and the journal can bring a replica two earmarks of one victim for a moment.
            if self.victims.get(victim) == claim.uid:
                del self.victims[victim]
        if claim.gang:
            self.gangs.remove(claim)
        if claim.fractions:
            self.queues.refund(claim)
        self._on_node_changed(node)

    def _add_host_request(self, node: str, request: HostResources) -> None:
        total = self._host_requests.get(node, NO_HOST_RESOURCES) + request
        _swap(self._host_requests, node, None if total == NO_HOST_RESOURCES else total)


def _ignore(node: str) -> None:
    pass


class Accounts(AccountsView):
    """The real accounts of the writer or of a replica.

    `on_node_changed` is called with a node's name whenever what would fit that node may have changed.
    """

    def __init__(self, on_node_changed: Callable[[str], object] = _ignore) -> None:
        self.nodes: dict[str, Inventory] = {}
        self.limits: dict[str, dict[str, Limit]] = {}
        self.narrowed: set[str] = set()
        self.spare: dict[str, HostResources] = {}
        self.claims: dict[str, Claim] = {}
        self.loads: dict[str, dict[str, Load]] = {}
        self.used: dict[str, dict[str, int]] = {}
        self.victims: dict[str, str] = {}
        self.succeeded: dict[str, Succeeded] = {}
        self.gangs = Rolls()
        self.queues = QueueAccounts()
        self._host_requests = {}
        self.sample: dict[int, PodShape] = {}  # by slot: recent pods, which stand for the workload
        self.samples_taken = 0
        self.revision = 0
        self._on_node_changed = on_node_changed

    def copy(self, on_node_changed: Callable[[str], object]) -> "Accounts":
        """Return accounts that later changes to these do not reach. The two share their values."""
        twin = Accounts(on_node_changed)
        vars(twin).update(
            {name: each.copy() for name, each in vars(self).items() if isinstance(each, dict | set)}
        )
        twin.samples_taken, twin.queues = self.samples_taken, self.queues.copy()
        for claim in filter(attrgetter("gang"), self.claims.values()):
            twin.gangs.add(claim)
        for uid, member in self.succeeded.items():
            twin.gangs.add_succeeded(uid, member)
        return twin

    def apply(self, change: Change) -> Change:
        """Make one change, and return the change that would undo it."""
        self.revision += 1
        match change:
            case ClaimChange():
                return ClaimChange(change.uid, self._set_claim(change.uid, change.claim))
            case NodeChange(name, inventory):
                self._on_node_changed(name)
                return NodeChange(name, _swap(self.nodes, name, inventory))
            case QuotaChange(namespace, limits):
                self.narrowed.discard(namespace)
                if any(limit.of for limit in limits.values()):
                    self.narrowed.add(namespace)
                return QuotaChange(namespace, _swap(self.limits, namespace, limits) or {})
            case HostChange(name, spare):
                if (previous := _swap(self.spare, name, spare)) != spare:
                    self._on_node_changed(name)
                return HostChange(name, previous)
            case SampleChange(slot, shape):
                self.samples_taken += 1
                return SampleChange(slot, _swap(self.sample, slot, shape))
            case SucceededChange(uid, member):
                if earlier := _swap(self.succeeded, uid, member):
                    self.gangs.remove_succeeded(uid, earlier)
                if member:
                    self.gangs.add_succeeded(uid, member)
                return SucceededChange(uid, earlier)
            case _:
                return self._apply_to_queues(change)

    def _apply_to_queues(self, change: QueueChange) -> QueueChange:
        match change:
            case TreeChange(tree):
                return TreeChange(self.queues.set_tree(tree))
            case MembersChange(namespace, queues):
                return MembersChange(namespace, self.queues.set_members(namespace, queues))
            case ShareChange(queue, share):
                return ShareChange(queue, _swap(self.queues.shares, queue, share))


class WhatIfAccounts(AccountsView):
    """Accounts as they would be with some claims added or taken away.

    Every write goes to an overlay, so nothing that is imagined here reaches the accounts beneath, and there
    is nothing to undo. A total that has been imagined does not follow later changes to the accounts beneath.
    """

    def __init__(self, base: AccountsView, on_node_changed: Callable[[str], object] = _ignore) -> None:
        self.nodes, self.limits, self.narrowed, self.spare = (
            base.nodes,
            base.limits,
            base.narrowed,
            base.spare,
        )
        self.claims = Overlay(base.claims)
        self.loads = Overlay(base.loads)
        self.used = Overlay(base.used)
        self.victims = Overlay(base.victims)
        self.succeeded = base.succeeded
        self.gangs = Rolls(base.gangs)
        self.queues = QueueAccounts(base.queues)
        self._host_requests = Overlay(base._host_requests)
        self.revision = 0
        self._on_node_changed = on_node_changed

    def assume(self, claim: Claim) -> None:
        """Imagine that a pod has this claim, in place of any other."""
        self.revision += 1
        self._set_claim(claim.uid, claim)

    def forget(self, uid: str) -> None:
        """Imagine that a pod holds nothing."""
        self.revision += 1
        self._set_claim(uid, None)


def _swap(entries: MutableMapping[_Key, _Value], key: _Key, value: _Value | None) -> _Value | None:
    """Set an entry, or remove it if `value` is None or empty, and return the value that it had."""
    previous = entries.pop(key, None)
    if value:
        entries[key] = value
    return previous
