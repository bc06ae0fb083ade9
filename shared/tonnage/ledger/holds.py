"""The claim that a set of grants comes to, for the writer and for those who plan on a replica."""

from msgspec.structs import replace

from tonnage.ledger.books import Books, Claim, State
from tonnage.ledger.commands import Reserve
from tonnage.model.charge import peak
from tonnage.model.devices import Grant
from tonnage.model.host import NOTHING
from tonnage.model.scopes import Traits
from tonnage.vendors.tariff import Tariff


def hold(books: Books, tariff: Tariff, request: Reserve, grants: tuple[Grant, ...]) -> Claim:
    cards, demand = peak(grants), request.demand
    claim = Claim(
        request.uid,
        request.namespace,
        request.name,
        request.node,
        State.HELD,
        grants,
        cards,
        tariff.charge(grants, cards),
        host=demand.host or NOTHING,
        gang=demand.gang.name if demand.gang else "",
    )
    return priced(books, tariff, claim, demand.traits) if request.namespace in books.narrowed else claim


def priced(books: Books, tariff: Tariff, claim: Claim, traits: Traits) -> Claim:
    """With its share of each limit that counts only some cards or pods, as the limits and cards now are."""
    cards = books.nodes[claim.node].by_id if claim.node in books.nodes else {}
    plain = {name: amount for name, amount in claim.quota.items() if name in tariff}
    room = books.room(claim.namespace, traits)
    if claim.state is not State.MOVING:
        return replace(claim, quota=tariff.shares(plain, claim.cards, cards, room))
    # It holds both sets of cards, but will use only one.
    old, new = (
        tariff.shares(plain, peak(grants, init_done=claim.shrunk), cards, room)
        for grants in (claim.grants, claim.target)
    )
    return replace(claim, quota={name: max(old.get(name, 0), new.get(name, 0)) for name in old | new})
