"""The claim that a set of grants comes to, for the writer and for those who plan on a replica."""

from msgspec.structs import replace

from tonnage.ledger.books import Books, Claim, State
from tonnage.ledger.commands import Reserve
from tonnage.model.charge import covering, peak
from tonnage.model.devices import Grant
from tonnage.model.host import NOTHING
from tonnage.model.scopes import Traits
from tonnage.vendors.tariff import Tariff


def hold(books: Books, tariff: Tariff, request: Reserve, grants: tuple[Grant, ...]) -> Claim:
    demand = request.demand
    claim = Claim(
        request.uid,
        request.namespace,
        request.name,
        request.node,
        State.HELD,
        grants,
        peak(grants),
        tariff.cost(grants, books.cards(request.node)),
        host=demand.host or NOTHING,
        gang=demand.gang.name if demand.gang else "",
    )
    return priced(books, tariff, claim, demand.traits) if request.namespace in books.narrowed else claim


def priced(books: Books, tariff: Tariff, claim: Claim, traits: Traits) -> Claim:
    """With its share of each limit that counts only some cards or pods, as the limits and cards now are."""
    cards, room = books.cards(claim.node), books.room(claim.namespace, traits)
    if claim.state in (State.HELD, State.BINDING) and claim.grants:
        return replace(claim, quota=tariff.cost(claim.grants, cards, room))
    plain = {name: amount for name, amount in claim.quota.items() if name in tariff.resources}
    billed = tariff.billed(claim.grants, cards, init_done=claim.shrunk)
    if claim.state is not State.MOVING:
        return replace(claim, quota=tariff.shares(plain, covering(claim.cards, billed), cards, room))
    # It holds both sets of cards, but will use only one.
    old = tariff.shares(plain, billed, cards, room)
    new = tariff.shares(plain, tariff.billed(claim.target, cards, init_done=claim.shrunk), cards, room)
    return replace(claim, quota={name: max(old.get(name, 0), new.get(name, 0)) for name in old | new})
