"""Preemption by a gang, and who may be its victims. Node n1 has GPU-a and GPU-b, and n2 has GPU-c."""

from random import Random

import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, demand, gpu, pod, quota
from tests.support.earmarks import earmark, ranked, victim
from tests.support.gang_pods import edited, member, request_for, start, succeeded, terminating
from tests.support.ledger_driver import stopped, takeover
from tonnage.accounts import eviction
from tonnage.accounts.changes import HostChange
from tonnage.accounts.charging import less_victims
from tonnage.api.accounting import Check, Earmark, Release, ReserveGang
from tonnage.deviceplugin.hold_annotations import write_gang_earmark
from tonnage.ledger.earmarked import Earmarked
from tonnage.ledger.observations import Gone
from tonnage.model import keys
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Load
from tonnage.model.host import HostResources
from tonnage.model.pod_info import seating_digest

URGENT = [member(name, "job", 3, 7000, priority=10) for name in "abc"]
SEATS = tuple(map(request_for, URGENT, ("n2", "n2", "n1")))
# The first holds the room of two seats. The second holds only quota that they need.
SHARED, ELSEWHERE = victim("v", 12_000), victim("w", 16_000, on=("n1", "GPU-a"))
LIMIT = quota(gpumem=28_000)


@pytest.fixture
def crowded(ledger):
    ledger.see(SHARED, ELSEWHERE, LIMIT, *URGENT)
    return ledger


@pytest.fixture
def earmarked(crowded):
    assert crowded.apply(ReserveGang(SEATS, ("v", "w"))).refused is None
    return crowded


def waiting(ledger):
    return sorted(uid for uid, claim in ledger.accounts.claims.items() if claim.kind == "earmark")


@pytest.mark.parametrize("victims", [("v",), ("w",), ()])
def test_too_few_victims_earmark_nothing(crowded, victims):
    before = crowded.state

    assert (crowded.apply(ReserveGang(SEATS, victims)).refused, crowded.state) == ("no-fit", before)


@pytest.mark.parametrize("order", [(SHARED, ELSEWHERE), (ELSEWHERE, SHARED)])
def test_nothing_is_free_or_over_its_limit_as_the_victims_end(earmarked, order):
    used = [earmarked.accounts.used["ml"][MEMORY]]
    for ending in order:
        assert (waiting(earmarked), earmarked.memory["GPU-c"]) == (["a", "b", "c"], 14_000)
        for seat in SEATS:
            replies = earmarked.commit(seat.uid, seat.node), *map(earmarked.apply, (seat, Earmark(seat, ())))
            assert [reply.refused for reply in replies] == ["no-fit"] * 3
        earmarked.apply(stopped(ending))
        used.append(earmarked.accounts.used["ml"][MEMORY])

    assert (used, waiting(earmarked)) == ([28_000, 21_000, 21_000], [])
    assert earmarked.commit("a", "n2").refused is None


@pytest.mark.parametrize("loss", [Gone(URGENT[1]), Release("c", "n1", "one")])
def test_all_seats_go_if_one_does(earmarked, loss):
    earmarked.apply(loss)

    assert (sorted(earmarked.claims), earmarked.accounts.victims) == (["v", "w"], {})


def test_a_renewal_changes_nothing_but_the_deadline(earmarked):
    earmarked.wait(20)
    assert (earmarked.apply(ReserveGang(SEATS, ("v", "w"))).refused, earmarked.last.changes) == (None, [])

    earmarked.wait(29)
    assert len(waiting(earmarked)) == 3
    earmarked.wait(1)
    assert sorted(earmarked.claims) == ["v", "w"]


def test_a_takeover_restores_all_seats_or_none(earmarked):
    claims, seating = earmarked.accounts.claims, seating_digest("abc")
    noted = [
        edited(made, {keys.GANG_EARMARK: write_gang_earmark(claims[made.metadata.uid], seating)})
        for made in URGENT
    ]

    assert takeover(SHARED, ELSEWHERE, LIMIT, *noted).accounts.claims == claims
    assert sorted(takeover(SHARED, ELSEWHERE, LIMIT, *noted[1:], URGENT[0]).claims) == ["v", "w"]


def test_every_member_must_outrank_the_victims(crowded):
    crowded.see(edited(URGENT[2], spec={"priority": 0}))

    assert crowded.apply(ReserveGang(SEATS, ("v", "w"))).refused == "protected"


def test_a_victim_without_cards_frees_its_cpu_and_is_waited_for(ledger):
    hog = pod({"name": "app", "resources": {"requests": {"cpu": "4"}}}, name="hog", node="n1")
    ledger.see(hog, *URGENT)
    ledger.accounts.apply(HostChange("n1", HostResources(0, 1)))
    seats = tuple(
        replace(seat, node="n1", demand=replace(seat.demand, host=HostResources(1000, 0))) for seat in SEATS
    )
    assert ledger.apply(ReserveGang(seats)).refused == "no-fit"

    assert ledger.apply(ReserveGang(seats, ("hog",))).refused is None
    ledger.see(terminating(hog))
    assert (ledger.events, len(waiting(ledger))) == (["pod.preempted", "pod.preempting"], 3)
    ledger.apply(stopped(hog))
    assert ledger.commit("a").refused is None


def test_the_history_names_victim_and_preemptor_once(ledger):
    ledger.see(SHARED, ranked(pod(gpu(14_000)), 10))
    earmark(ledger, "v")

    ledger.see(terminating(SHARED))
    assert [(event.pod, event.message) for event in ledger.last.events] == [
        (name, "ml/v is evicted for ml/p") for name in "vp"
    ]
    ledger.apply(stopped(SHARED))
    assert "pod.preempted" not in ledger.events


def test_a_surplus_goes_singly_but_only_once(ledger):
    running = start(ledger, *(member(name, "job", 2, 4000) for name in "wxyz"), on="n2")
    ledger.see(*(ranked(pod(gpu(4000), name=name), 10) for name in "pq"))
    assert eviction.surplus(ledger.accounts, ledger.accounts.claims["w"]) == 2
    assert earmark(ledger, *"wxy", memory=4000).refused == "protected"

    assert [earmark(ledger, *"wx", memory=8000).refused for _ in range(2)] == [None, None]
    assert earmark(ledger, "y", uid="q", memory=4000).refused == "protected"
    ledger.see(succeeded(running[3]))
    assert eviction.surplus(ledger.accounts, ledger.accounts.claims["y"]) == 0


def test_a_replacement_may_not_evict_its_own_gang(ledger):
    start(ledger, member("a", "job", 1, 16_000), on="n2")
    ledger.see(late := member("b", "job", 1, priority=10))

    assert ledger.apply(Earmark(request_for(late, "n2"), ("a",))).refused == "protected"


@pytest.mark.parametrize(
    ("change", "since", "allowed"),
    [
        ({"notes": {keys.PREEMPTIBLE: "true"}}, 0, True),
        ({"notes": {keys.PREEMPTIBLE: "false"}}, 0, False),
        ({"metadata": {"labels": {keys.PREEMPTIBLE: "false"}}}, 0, False),
        ({"spec": {"priority": 10}}, 0, False),
        ({"status": {"start_time": "1970-01-01T00:01:40Z"}}, 99, False),
        ({"status": {"start_time": "1970-01-01T00:01:40Z"}}, 100, True),
        ({"notes": {keys.BIND_TIME: "100"}}, 99, False),
    ],
)
def test_admission_counts_on_the_victims_that_the_writer_allows_or_will_once_they_are_older(
    ledger, change, since, allowed
):
    urgent = ranked(pod(gpu(14_000)), 10)
    ledger.see(edited(SHARED, **change), quota(gpumem=14_000), urgent)
    wanted = demand(gpu(14_000))
    requests = Check("ml", wanted), Check("ml", wanted, 10), Earmark(request_for(urgent, "n2"), ("v",))

    granted = [ledger.ledger.apply(request, 0, None, since).reply.refused is None for request in requests]

    assert granted == [False, allowed or since > 0, allowed]


@pytest.mark.parametrize("seed", range(30))
def test_the_charges_are_always_those_of_the_plain_arithmetic(seed):
    random = Random(seed)

    def claim(uid, namespace):
        memory = random.randrange(1, 9)
        cards, charge = {random.choice("xy"): Load(1, memory, 0)}, {"gpu": 1, "memory": memory}
        return Claim(uid, namespace, uid, random.choice("mn"), State.HELD, (), cards, charge)

    holds = [claim(f"h{n}", "ml") for n in range(random.choice((1, 2, 40)))]
    victims = {f"v{n}": claim(f"v{n}", random.choice(("ml", "web"))) for n in range(random.choice((3, 80)))}
    earmarked = Earmarked(holds, victims)
    stored = dict(earmarked.claims)
    for uid in random.sample(sorted(victims), len(victims)):
        del victims[uid]
        stored |= {seat.uid: seat for seat in earmarked.victim_ended(uid)}

        assert [replace(seat, victims=(), waits=False) for seat in stored.values()] == less_victims(
            holds, list(victims.values())
        )
        assert victims.keys() <= {each for seat in stored.values() for each in seat.victims}
        assert {seat.kind for seat in stored.values()} == {"earmark" if victims else "pod"}


@pytest.mark.parametrize(("marked_for", "shown"), [("ml/p", "ml/p"), ("web/p", "a pod of another namespace")])
def test_a_mark_of_an_earlier_release_shows_a_tenant_no_other_namespace(ledger, marked_for, shown):
    ledger.see(marked := edited(victim("v", gang="job"), {keys.GANG_EVICTION: f"v1;first;{marked_for}"}))

    ledger.see(terminating(marked))

    [event] = ledger.last.events
    assert event.message == f"ml/v is evicted for {marked_for}"
    assert event.tenant_message == f"ml/v is evicted for {shown}"
