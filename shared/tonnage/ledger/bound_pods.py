"""What a pod on a node is charged, given its annotations and what the ledger granted it."""

from collections.abc import Sequence
from functools import reduce

from msgspec.structs import replace

from tonnage.deviceplugin.possible_cards import with_possible_cards
from tonnage.ledger.pod_info import PodInfo
from tonnage.model import keys
from tonnage.model.charge import covering_loads, held_loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import MAX_SLICES, Ask, Card, Grant, Load, Role
from tonnage.model.errors import Invalid
from tonnage.vendors.formats.device_list import possibly_listed_cards
from tonnage.vendors.quota_charges import Cards, update_largest_cards
from tonnage.vendors.registry import Vendors


def recount(
    pod: PodInfo, earlier: Claim | None, cards: Cards, vendors: Vendors, *, as_before: bool = False
) -> tuple[Claim, str]:
    """The pod's claim, and what is wrong with its annotations if anything.

    `as_before` says that they have not changed since they were found to state the earlier claim.
    """
    shrunk = pod.shrunk and not _is_metered(pod, cards)
    # A hold is only a plan: nothing says that the pod was bound by way of it.
    known = earlier.grants if earlier and earlier.state is not State.HELD and earlier.node == pod.node else ()
    try:
        stated, problem = known if as_before else _read(pod, cards, vendors), ""
    except Invalid as error:
        if not known:
            claim = withhold(pod, pod.node, cards, vendors, shrunk=shrunk)
            return (
                claim,
                f"{error}; until that is repaired, its request is withheld on each card it might have",
            )
        stated, problem = known, f"{error}; it stays charged for the cards that it was granted"

    target = earlier.target if earlier and known else ()
    # An annotation that is unreadable, or states neither, does not show which way a move went.
    raised = _at_least_asked(stated, pod.asks, cards, vendors)
    if known and not problem and (landed := [each for each in (known, target) if each in (stated, raised)]):
        known, target = landed[0], ()
    grants = known or raised
    possible = [grants, target] if target else [grants]
    if stated != grants:
        possible.append(raised)
        problem = "its allocation was edited; it is charged for both the granted and the stated cards"
    loads = reduce(covering_loads, (held_loads(each, init_done=shrunk) for each in possible))
    if note := pod.allocations.get(keys.POSSIBLE_CARDS):
        # It has only one set of these cards, so they cost its quota nothing more.
        loads = covering_loads(loads, held_loads(with_possible_cards(grants, note, cards), init_done=shrunk))
    billed = reduce(
        covering_loads,
        (vendors.quota_charges.billed_loads(each, cards, init_done=shrunk) for each in possible),
    )
    quota = vendors.quota_charges.charge_by_resource(grants + stated + target, billed)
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
    )
    return claim, problem


def withhold(pod: PodInfo, node: str, cards: Cards, vendors: Vendors, *, shrunk: bool) -> Claim:
    """Charges the pod's request to every card that it might have, and to its quota once."""
    by_vendor: dict[str, list[Card]] = {}
    for spec in (vendor.spec for vendor in vendors.of(pod.asks)):
        own = [card for card in cards.values() if card.vendor == spec.name]
        slices = sum(ask.count for ask in pod.asks if ask.vendor == spec.name)
        by_vendor[spec.name] = possibly_listed_cards(pod.allocations.get(spec.allocated_key, ""), own, slices)
    suspected = [card for some in by_vendor.values() for card in some]
    if len(pod.asks) > MAX_SLICES:
        # Adding up thousands of slices would stall the writer, and their marks would not fit in a message.
        loads = {card.id: Load(card.slots, card.memory, card.cores) for card in suspected}
    else:
        possible = [_least(ask, card, vendors) for ask in pod.asks for card in by_vendor[ask.vendor]]
        loads = held_loads(possible, init_done=shrunk)
    largest = update_largest_cards({}, suspected)
    quota = vendors.quota_charges.max_charge(pod.asks, largest)
    if shrunk:
        # Its slots stay with it, as in `held`.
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
        loads,
        quota,
        shrunk=shrunk,
        withheld=True,
        host=pod.host,
        gang=pod.gang,
        priority=pod.priority,
        leaving=pod.leaving,
    )


def _is_metered(pod: PodInfo, cards: Cards) -> bool:
    """Whether the kubelet keeps the memory or cores of its init containers."""
    inits = {ask.vendor for ask in pod.asks if ask.role is Role.INIT}
    return any(card.metered and card.vendor in inits for card in cards.values())


def _read(pod: PodInfo, cards: Cards, vendors: Vendors) -> tuple[Grant, ...]:
    if sum(ask.count for ask in pod.asks) > MAX_SLICES:
        raise Invalid(f"it asks for more than {MAX_SLICES} cards in all")
    return vendors.decode(pod.allocations, pod.asks, cards)


def _at_least_asked(
    grants: Sequence[Grant], asks: Sequence[Ask], cards: Cards, vendors: Vendors
) -> tuple[Grant, ...]:
    """What a share comes to is known only with the card at hand."""
    by_container = {(ask.container, ask.vendor): ask for ask in asks}
    raised = []
    for grant in grants:
        ask, card = by_container[grant.container, grant.vendor], cards.get(grant.card)
        if card and card.vendor == grant.vendor and (least := _least(ask, card, vendors)) != grant:
            load = grant.load | least.load
            grant = replace(grant, slots=load.slots, memory=load.memory, cores=load.cores)
        raised.append(grant)
    return tuple(raised)


def _least(ask: Ask, card: Card, vendors: Vendors) -> Grant:
    sized = vendors[ask.vendor].smallest_slice(ask, card)
    return sized if isinstance(sized, Grant) else ask.grant(card.id, ask.memory_on(card), ask.cores)
