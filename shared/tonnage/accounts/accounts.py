"""The accounts themselves: nodes, limits and claims, and the totals derived from the claims.

The writer and every replica change them only through `Books.apply`, so they add up alike.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from tonnage.accounts.changes import Change, ClaimChange, HostChange, NodeChange, QuotaChange, SampleChange
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Card, Inventory, Load, PodShape
from tonnage.model.host import NO_HOST_RESOURCES, HostResources, add_to_node_total
from tonnage.model.quota import Headroom, Limit, QuotaHeadroom
from tonnage.model.scopes import Traits
from tonnage.placement.search import NodeUsage

_Amount = TypeVar("_Amount", int, Load)
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Accounts:
    def __init__(self, on_node_touched: Callable[[str], object] = lambda node: None) -> None:
        self.nodes: dict[str, Inventory] = {}
        self.limits: dict[str, dict[str, Limit]] = {}
        self.claims: dict[str, Claim] = {}
        # The inner mappings are replaced and never edited, so a shallow copy is a snapshot.
        self.loads: dict[str, dict[str, Load]] = {}
        self.used: dict[str, dict[str, int]] = {}
        self.spare: dict[str, HostResources] = {}
        self.sample: dict[int, PodShape] = {}
        self.samples_taken = 0
        self.narrowed: set[str] = set()  # the namespaces with a limit on only some cards or pods
        self.victims: dict[str, str] = {}  # with whom each gives way to
        self._gangs: dict[tuple[str, str], set[str]] = {}
        self._hosted: dict[str, HostResources] = {}
        self._touched = on_node_touched

    def apply(self, change: Change) -> Change:
        """Returns the change that undoes it."""
        match change:
            case ClaimChange():
                old = _swap(self.claims, change.uid, change.claim)
                if old is not None:
                    self._charge(old, refund=True)
                if change.claim is not None:
                    self._charge(change.claim, refund=False)
                return ClaimChange(change.uid, old)
            case NodeChange(name, inventory):
                self._touched(name)
                return NodeChange(name, _swap(self.nodes, name, inventory))
            case QuotaChange(namespace, limits):
                self.narrowed.discard(namespace)
                if any(limit.of for limit in limits.values()):
                    self.narrowed.add(namespace)
                return QuotaChange(namespace, _swap(self.limits, namespace, limits) or {})
            case HostChange(name, spare):
                if (before := _swap(self.spare, name, spare)) != spare:
                    self._touched(name)
                return HostChange(name, before)
            case SampleChange(slot, shape):
                self.samples_taken += 1
                return SampleChange(slot, _swap(self.sample, slot, shape))

    @contextmanager
    def what_if(self, changes: Iterable[Change] = ()) -> Iterator[Callable[[Change], None]]:
        """Applies the changes, and any passed to the function that it yields, until the block ends."""
        undo = [self.apply(change) for change in changes]
        try:
            yield lambda change: undo.append(self.apply(change))
        finally:
            for change in reversed(undo):
                self.apply(change)

    def without(self, uids: Iterable[str]) -> list[Change]:
        return [ClaimChange(uid, None) for uid in uids if uid in self.claims]

    def headroom(self, namespace: str, traits: Traits | None = None) -> QuotaHeadroom:
        """Under the limits that count a pod with these traits; by default, under all."""
        if namespace not in self.limits:
            return ()
        used = self.used.get(namespace, {})
        return tuple(
            Headroom(resource, limit.amount - used.get(resource, 0), limit)
            for resource, limit in self.limits[namespace].items()
            if traits is None or limit.covers(traits)
        )

    def cards(self, node: str) -> Mapping[str, Card]:
        """The cards that a node registers, by id."""
        return self.nodes[node].by_id if node in self.nodes else {}

    def node_usage(self, node: str, headroom: QuotaHeadroom) -> NodeUsage:
        return NodeUsage(self.nodes.get(node), self.loads.get(node, {}), headroom)

    def free_host(self, node: str) -> HostResources | None:
        spare = self.spare.get(node)
        return spare and spare - self._hosted.get(node, NO_HOST_RESOURCES)

    def can_host(self, node: str, wanted: HostResources) -> bool:
        free = self.free_host(node)
        return free is None or (wanted.cpu <= max(free.cpu, 0) and wanted.memory <= max(free.memory, 0))

    def members(self, namespace: str, gang: str) -> list[Claim]:
        return [self.claims[uid] for uid in sorted(self._gangs.get((namespace, gang), ()))]

    def begun(self, namespace: str, gang: str, besides: str = "") -> bool:
        """Whether a member is bound and staying, or its Binding has been allowed."""
        members = map(self.claims.__getitem__, self._gangs.get((namespace, gang), ()))
        return any(self.stays(claim) and claim.uid != besides for claim in members)

    def stays(self, claim: Claim) -> bool:
        """A victim does not count, or the first replacement would join a gang that is about to go."""
        return claim.state is not State.HELD and not claim.leaving and claim.uid not in self.victims

    def _index(self, claim: Claim, *, refund: bool) -> None:
        for victim in claim.victims:
            # Replies and the journal can bring a replica two earmarks for a moment.
            if not refund or self.victims.get(victim) == claim.uid:
                _swap(self.victims, victim, None if refund else claim.uid)
        if claim.gang:
            members = self._gangs.setdefault((claim.namespace, claim.gang), set())
            (members.discard if refund else members.add)(claim.uid)
            if not members:
                del self._gangs[claim.namespace, claim.gang]

    def _charge(self, claim: Claim, *, refund: bool) -> None:
        _add(self.loads, claim.node, claim.cards, NO_LOAD, refund)
        _add(self.used, claim.namespace, claim.quota, 0, refund)
        if claim.host != NO_HOST_RESOURCES:
            add_to_node_total(
                self._hosted, claim.node, NO_HOST_RESOURCES - claim.host if refund else claim.host
            )
        if claim.gang or claim.victims:
            self._index(claim, refund=refund)
        self._touched(claim.node)


def _swap(entries: dict[_Key, _Value], key: _Key, value: _Value | None) -> _Value | None:
    old = entries.pop(key, None)
    if value:
        entries[key] = value
    return old


def _add(
    totals: dict[str, dict[str, _Amount]], key: str, amounts: dict[str, _Amount], zero: _Amount, refund: bool
) -> None:
    updated = totals[key].copy() if key in totals else {}
    for name, amount in amounts.items():
        before = updated.pop(name, zero)
        if (after := before - amount if refund else before + amount) != zero:
            updated[name] = after
    _swap(totals, key, updated)
