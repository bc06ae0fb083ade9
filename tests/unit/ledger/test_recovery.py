"""A new writer takes up earmarks from the annotations on their pods. Node n1 has GPU-a and GPU-b."""

import pytest

from tests.builders import gpu, pod, quota
from tests.support.earmarks import DELETING, earmark, ranked, victim
from tests.support.ledger_driver import stopped, takeover
from tonnage.deviceplugin.hold_annotations import write_earmark
from tonnage.ledger.observations import PodInDoubt, RestoreHolds, TakeoverPage
from tonnage.model import keys

RECORDED = "n2,0:GPU-c;v,w"


def preemptor(recorded=RECORDED, priority=10, policy=None, memory=14_000, annotations=None, **fields):
    made = pod(gpu(memory), annotations={keys.EARMARK: recorded} | (annotations or {}), **fields)
    return ranked(made, priority, policy)


def test_the_new_writer_has_the_very_earmark_that_was_recorded(ledger):
    victims = [victim(name, 6000, on=("n1", "GPU-b")) for name in "vw"]
    ledger.see(*victims, victim("x", 16_000, on=("n1", "GPU-a")), preemptor(""))
    before = earmark(ledger, "v", "w", on="n1").claim

    # GPU-a has come free meanwhile.
    assert takeover(preemptor(write_earmark(before)), *victims).accounts.claims["p"] == before


def test_what_a_victim_has_already_left_is_kept():
    ledger = takeover(preemptor(), victim("w", **DELETING))

    assert (ledger.accounts.victims, ledger.reserve("thief", 2001, "n2").refused) == ({"w": "p"}, "no-fit")
    ledger.apply(stopped(victim("w")))
    assert ledger.commit(on="n2").refused is None


def test_with_no_victim_left_it_is_a_hold_that_expires():
    ledger = takeover(preemptor())

    ledger.wait(29)
    assert ledger.claims == {"p": ("held", "n2")}
    ledger.wait(1)
    assert ledger.claims == {}


def test_it_outlasts_a_failed_bind():
    ledger = takeover(preemptor(), victim("w"))

    ledger.release(on="n2")

    assert ledger.accounts.victims == {"w": "p"}


def test_it_waits_for_a_pod_in_doubt(ledger):
    ledger.apply(TakeoverPage([preemptor(), victim("w"), pod(gpu(8000), name="other")]))
    ledger.apply(PodInDoubt("other", "n2"))
    ledger.apply(RestoreHolds(60, 30))
    assert "p" not in ledger.claims

    ledger.see(pod(gpu(8000), name="other", version=2))

    assert ledger.accounts.victims == {"w": "p"}


@pytest.mark.parametrize("cards", ["ab", "ba"])
def test_each_container_gets_its_own_cards_back(ledger, cards):
    containers = gpu(2000, "small"), gpu(9000, "large")
    recorded = f"n1,0:GPU-{cards[0]},1:GPU-{cards[1]};gone"

    claim = takeover(pod(*containers, annotations={keys.EARMARK: recorded})).accounts.claims["p"]

    assert {g.memory: g.card for g in claim.grants} == {2000: f"GPU-{cards[0]}", 9000: f"GPU-{cards[1]}"}


@pytest.mark.parametrize(("victims", "priority"), [("long-gone", 99), ("w", 5)])
def test_a_stale_recorded_earmark_does_not_beat_a_live_one(victims, priority):
    stale = preemptor(f"n2,0:GPU-c;{victims}", priority, memory=6000, name="old")

    assert set(takeover(stale, preemptor(), victim("w", **DELETING)).claims) == {"p", "w"}


@pytest.mark.parametrize("older", ["", ",@1000", ",@soon", ",@" + "9" * 5000])
@pytest.mark.parametrize(("stale", "live"), ["ab", "ba"])
def test_of_two_earmarks_whose_victims_have_gone_the_newer_gets_the_room(older, stale, live):
    claim = takeover(preemptor("n2,0:GPU-c;gone")).accounts.claims["p"]
    records = {stale: f"n2,0:GPU-c{older};long-gone", live: write_earmark(claim, 1010.5)}

    ledger = takeover(*(preemptor(records[name], name=name) for name in "ab"))

    assert set(ledger.claims) == {live}


def test_a_recorded_earmark_that_waited_does_not_take_what_a_victim_leaves(ledger):
    waiting = preemptor("n2,0:GPU-c;gone", memory=8000, name="q")
    ledger.apply(TakeoverPage([preemptor("n2,0:GPU-c;v", memory=12_000), waiting, victim("v", 4000)]))
    ledger.apply(PodInDoubt("v", "n2"))
    ledger.apply(RestoreHolds(60, 30))
    assert set(ledger.accounts.victims) == {"v"}

    ledger.apply(stopped(victim("v", 4000)))

    assert (ledger.memory, list(ledger.claims)) == ({"GPU-c": 12_000}, ["p"])


@pytest.mark.parametrize(
    "items",
    [
        [preemptor(recorded)]
        for recorded in ("", ";", ";w", "n2;w", "n2,0:GPU-a;w", "nowhere,0:GPU-c;w", "n2,0:GPU-c")
    ]
    + [[preemptor("n2,0:GPU-c;" + "x," * 5000 + "w")], [preemptor(priority=0)], [preemptor(policy="Never")]]
    + [[preemptor(), quota(gpumem=13_999)], [preemptor(status={"phase": "Failed"})]],
)
def test_a_recorded_earmark_gets_nothing_that_a_request_would_not(items):
    ledger = takeover(*items, victim("w"))

    assert (list(ledger.claims), ledger.accounts.victims) == (["w"], {})


def test_a_replacement_keeps_the_room_that_was_made_though_its_gang_has_stopped_since():
    member = preemptor(annotations={keys.GANG_SIZE: "2"}, labels={keys.POD_GROUP: "stopped"})

    assert takeover(member, victim("w", **DELETING)).accounts.victims == {"w": "p"}
