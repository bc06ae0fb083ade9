"""The writer takes the cards that a request proposes, if they fit."""

import pytest
from msgspec.structs import replace

from tests.builders import card, node
from tests.support.gang_pods import member, request_for
from tonnage.api.accounting import ReserveGang

ARRANGEMENT = {"x": (11_000, 7000, 6000), "y": (10_000, 9000, 5000), "z": (8200, 8000, 7800)}


def cards(ledger):
    return {uid: "".join(claim.cards) for uid, claim in ledger.accounts.claims.items()}


def test_the_only_arrangement_is_taken_and_then_kept(ledger):
    ledger.see(node(*(card(id_, devmem=24_000) for id_ in ARRANGEMENT)))
    wanted = {f"m{memory}": id_ for id_, sizes in ARRANGEMENT.items() for memory in sizes}
    proposed = [
        request_for(member(uid, size=9, memory=int(uid[1:])), cards=((0, id_),))
        for uid, id_ in wanted.items()
    ]
    plain = [replace(request, cards=()) for request in proposed]
    assert ledger.apply(ReserveGang(tuple(plain))).refused == "no-fit"

    for request in (ReserveGang(tuple(proposed)), ReserveGang(tuple(plain)), *plain):
        assert (ledger.apply(request).refused, cards(ledger)) == (None, wanted)


def test_a_member_whose_cards_are_taken_gets_others_but_not_a_fellows(ledger):
    for proposal in ({"a": "gone", "b": "GPU-a"}, {"a": "gone", "b": "GPU-b"}):
        ledger.wait(60)
        members = (
            request_for(member(uid, memory=16_000), "n1", ((0, id_),)) for uid, id_ in proposal.items()
        )

        assert (ledger.apply(ReserveGang(tuple(members))).refused, cards(ledger)["b"]) == (
            None,
            proposal["b"],
        )


@pytest.mark.parametrize(
    "forbids", [{"nvidia.com/use-gpuuuid": "GPU-b"}, {"nvidia.com/nouse-gpuuuid": "GPU-a"}]
)
def test_a_proposal_cannot_widen_the_pods_own_choice(ledger, forbids):
    ledger.apply(ReserveGang((request_for(member("a", size=1, notes=forbids), cards=((0, "GPU-a"),)),)))

    assert cards(ledger) == {"a": "GPU-b"}


def test_a_lone_pod_moves_only_for_a_new_proposal(ledger):
    request = request_for(member("p"))
    request = replace(request, demand=replace(request.demand, gang=None))

    for proposal, expected in (("GPU-b", "GPU-b"), ("", "GPU-b"), ("GPU-a", "GPU-a")):
        ledger.apply(replace(request, cards=((0, proposal),) if proposal else ()))
        assert cards(ledger) == {"p": expected}
