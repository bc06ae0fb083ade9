"""Works out what a pod on a node is charged, from the pod's record of its cards and from what it was granted.

A pod's owner may be able to edit or damage that record, so nothing in it ever lowers a charge.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from tonnage.ledger.state import WriterState
from tonnage.model.charge import covering_loads, held_loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import MAX_SLICES, Ask, Card, Grant, Load, Role
from tonnage.model.errors import Invalid
from tonnage.model.pod_info import PodInfo
from tonnage.vendors.quota_charges import Cards, update_largest_cards
from tonnage.vendors.registry import Vendors

_Grants = tuple[Grant, ...]


class Remedy(Enum):
    """What the ledger does about a faulty allocation. Each value is how the pod's owner is told."""

    WITHHOLD = "until that is repaired, its request is withheld on each card it might have"
    KEEP_GRANTED = "it stays charged for the cards that it was granted"
    CHARGE_BOTH = "it is charged for both the granted and the stated cards"


class AllocationProblem(Struct, frozen=True):
    """What is wrong with a bound pod's record of its cards, and what the ledger does about that."""

    fault: str
    remedy: Remedy

    @property
    def message(self) -> str:
        """The problem as the pod's owner is told of it."""
        return f"{self.fault}; {self.remedy.value}"


_EDITED = AllocationProblem("its allocation was edited", Remedy.CHARGE_BOTH)


def recount(
    state: WriterState, pod: PodInfo, earlier: Claim | None, *, as_before: bool = False
) -> tuple[Claim, AllocationProblem | None]:
    """Return the claim of a bound pod, and what is wrong with its allocation, if anything.

    `as_before` says that the allocation has not changed since it was found to state the earlier claim.
    """
    vendors, cards = state.vendors, state.accounts.cards(pod.node)
    shrunk = _has_shrunk(state, pod)
    # A hold is only a plan: nothing says that the pod was bound by way of it.
    known = earlier.grants if earlier and earlier.state is not State.HELD and earlier.node == pod.node else ()
    try:
        stated, problem = known if as_before else _read_grants(state, pod, cards), None
    except Invalid as error:
        if not known:
            claim = withhold(state, pod, pod.node, shrunk=shrunk)
            return claim, AllocationProblem(str(error), Remedy.WITHHOLD)
        stated, problem = known, AllocationProblem(str(error), Remedy.KEEP_GRANTED)

    target = earlier.target if earlier and known else ()
    raised = _at_least_asked(stated, pod.asks, cards, vendors)
    # An allocation that is unreadable, or states neither set of cards, does not show which way a move went.
    if known and not problem and (landed := [side for side in (known, target) if side in (stated, raised)]):
        known, target = landed[0], ()
    grants = _trusted_grants(known, stated, raised)
    alternatives = [grants, target] if target else [grants]
    if stated != grants:
        alternatives.append(raised)
        problem = _EDITED
    loads = reduce(
        covering_loads, (held_loads(alternative, init_done=shrunk) for alternative in alternatives)
    )
    if possible := state.adapter.possible_grants(pod, grants, cards):
        # The pod has only one set of these cards, so they cost its quota nothing more.
        loads = covering_loads(loads, held_loads(possible, init_done=shrunk))
    bills = (
        vendors.quota_charges.billed_loads(alternative, cards, init_done=shrunk)
        for alternative in alternatives
    )
    quota = vendors.quota_charges.charge_by_resource(grants + stated + target, reduce(covering_loads, bills))
    claim = Claim(
        pod.uid,
        pod.namespace,
        pod.name,
        pod.node,
        State.BOUND,
        grants,
        loads,
        quota,
        shrunk=shrunk,
        target=target,
        host=pod.host,
        gang=pod.gang,
        priority=pod.priority,
        leaving=pod.leaving,
        gang_size=pod.gang_size,
        owners=pod.owners,
        preemptible=pod.preemptible,
        started=pod.started_at,
        eviction=pod.eviction,
        has_evicted=pod.has_evicted,
    )
    return claim, problem


def withhold(state: WriterState, pod: PodInfo, node: str, *, shrunk: bool) -> Claim:
    """Return a claim that charges the pod's request to each card it might have, and to its quota once."""
    vendors, cards = state.vendors, state.accounts.cards(node)
    suspected: dict[str, list[Card]] = {}
    for vendor in dict.fromkeys(ask.vendor for ask in pod.asks):
        vendor_cards = [card for card in cards.values() if card.vendor == vendor]
        suspected[vendor] = state.adapter.suspected_cards(pod, vendor, vendor_cards)
    largest = update_largest_cards({}, [card for vendor_cards in suspected.values() for card in vendor_cards])
    quota = vendors.quota_charges.max_charge(pod.asks, largest)
    if shrunk:
        # The pod keeps its init containers' slots, as in `held_loads`.
        counts = {vendor.spec.count_resource for vendor in vendors.of(pod.asks)}
        lasting = (ask for ask in pod.asks if ask.role is not Role.INIT)
        quota = vendors.quota_charges.max_charge(lasting, largest) | {name: quota[name] for name in counts}
    return Claim(
        pod.uid,
        pod.namespace,
        pod.name,
        node,
        State.BOUND,
        (),
        _withheld_loads(pod.asks, suspected, vendors, shrunk=shrunk),
        quota,
        shrunk=shrunk,
        withheld=True,
        host=pod.host,
        gang=pod.gang,
        priority=pod.priority,
        leaving=pod.leaving,
        gang_size=pod.gang_size,
        owners=pod.owners,
        preemptible=pod.preemptible,
        started=pod.started_at,
        eviction=pod.eviction,
        has_evicted=pod.has_evicted,
    )


def _withheld_loads(
    asks: Sequence[Ask], suspected: Mapping[str, Sequence[Card]], vendors: Vendors, *, shrunk: bool
) -> dict[str, Load]:
    """Return the loads of having every ask on every suspected card of its vendor."""
    if len(asks) > MAX_SLICES:
        # Adding up thousands of slices would stall the writer, and their marks would not fit in a message.
        cards = (card for vendor_cards in suspected.values() for card in vendor_cards)
        return {card.id: Load(card.slots, card.memory, card.cores) for card in cards}
    slices = [_least_slice(ask, card, vendors) for ask in asks for card in suspected[ask.vendor]]
    return held_loads(slices, init_done=shrunk)


def _trusted_grants(known: _Grants, stated: _Grants, raised: _Grants) -> _Grants:
    """Return the grants that count as the pod's own, so that no edit of `stated` can lower its charge.

    They are the grants that the ledger already knew, or else the stated ones, raised to the pod's request.
    """
    return known or raised


def _has_shrunk(state: WriterState, pod: PodInfo) -> bool:
    """Return whether the pod's init containers are no longer charged.

    That the pod's claim had once shrunk proves nothing, since init containers can run again. And where the
    kubelet meters a card, it keeps the init containers' memory and cores until the pod ends.
    """
    if not pod.shrunk:
        return False
    init_vendors = {ask.vendor for ask in pod.asks if ask.role is Role.INIT}
    cards = state.accounts.cards(pod.node).values()
    return not any(card.metered and card.vendor in init_vendors for card in cards)


def _read_grants(state: WriterState, pod: PodInfo, cards: Cards) -> _Grants:
    if sum(ask.count for ask in pod.asks) > MAX_SLICES:
        raise Invalid(f"it asks for more than {MAX_SLICES} cards in all")
    return state.adapter.stated_grants(pod, cards)


def _at_least_asked(grants: Sequence[Grant], asks: Sequence[Ask], cards: Cards, vendors: Vendors) -> _Grants:
    """Return the grants, each raised to what its ask comes to, which is known only with the card at hand."""
    by_container = {(ask.container, ask.vendor): ask for ask in asks}
    raised = []
    for grant in grants:
        ask, card = by_container[grant.container, grant.vendor], cards.get(grant.card)
        if card and card.vendor == grant.vendor and (least := _least_slice(ask, card, vendors)) != grant:
            load = grant.load | least.load
            grant = replace(grant, slots=load.slots, memory=load.memory, cores=load.cores)
        raised.append(grant)
    return tuple(raised)


def _least_slice(ask: Ask, card: Card, vendors: Vendors) -> Grant:
    sized = vendors[ask.vendor].smallest_slice(ask, card)
    return sized if isinstance(sized, Grant) else ask.grant(card.id, ask.memory_on(card), ask.cores)
