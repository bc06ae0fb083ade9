"""Reserve, commit, release, check and expiry."""

import pytest
from msgspec.structs import replace

from tests.builders import CORES, COUNT, MEMORY, card, container, demand, gpu, node, pod, quota
from tests.support.ledger_driver import running
from tonnage.api.accounting import Check, Refused, Reserve
from tonnage.ledger.observations import Gone
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand, Grant, Load, Role
from tonnage.model.errors import Invalid


def test_reserve_holds_cards_and_quota_in_one_step(ledger):
    reply = ledger.reserve(on="n2", gpucores=30)
    grant = Grant(0, Role.APP, "NVIDIA", "GPU-c", 4000, 30)
    cards, charge = {"GPU-c": Load(1, 4000, 30)}, {COUNT: 1, MEMORY: 4000, CORES: 30}
    assert reply.claim == Claim("p", "ml", "p", "n2", State.HELD, (grant,), cards, charge)
    assert (ledger.accounts.loads, ledger.accounts.used) == ({"n2": cards}, {"ml": charge})
    assert ledger.events == ["claim.held"]


def test_a_burst_gets_exactly_the_quota(ledger):
    ledger.see(quota(gpumem=10_000))
    refusals = [ledger.reserve(f"p{i}", 1000, on=f"n{i % 2 + 1}").refused for i in range(40)]
    assert refusals == [None] * 10 + [Refused.NO_FIT] * 30
    assert ledger.reserve("other", 1000, namespace="web").refused is None


def test_a_second_reserve_replaces_the_hold_without_paying_for_both(ledger):
    ledger.see(quota(gpumem=4000))
    ledger.reserve()
    ledger.reserve(on="n2")
    assert (ledger.claims, ledger.memory) == ({"p": ("held", "n2")}, {"GPU-c": 4000})


def test_a_second_reserve_that_fails_keeps_the_hold(ledger):
    held = ledger.reserve().claim
    before = ledger.state
    reply = ledger.reserve(on="nowhere")
    assert (reply.refused, reply.message, reply.claim) == (Refused.NO_FIT, "node unregistered", held)
    assert ledger.state == before


def test_a_repeated_reserve_keeps_cards_that_no_longer_score_best(ledger):
    ledger.reserve()
    ledger.reserve("neighbour", card="GPU-b")
    ledger.reserve()
    assert (ledger.last.changes, ledger.memory) == ([], {"GPU-b": 8000})


def test_a_second_reserve_is_fitted_afresh_if_anything_differs(ledger):
    ledger.reserve()
    ledger.reserve(memory=5000)
    assert ledger.memory == {"GPU-b": 5000}
    ledger.see(node(card("GPU-a"), card("GPU-b", health=False)))
    ledger.reserve(memory=5000)
    assert ledger.memory == {"GPU-a": 5000}
    ledger.see(quota(namespace="web", gpumem=0))
    assert ledger.reserve(memory=5000, namespace="web").refused is Refused.NO_FIT


@pytest.mark.parametrize(
    ("evidence", "reserve", "commit"),
    [
        ([], Refused.UNSETTLED, Refused.UNSETTLED),
        ([running("GPU-a,NVIDIA,4000,0:;", version=6)], Refused.BOUND, Refused.BOUND),
        ([pod(gpu(4000), version=6, status={"phase": "Failed"})], Refused.GONE, Refused.GONE),
        ([pod(gpu(4000), version=6)], None, Refused.NO_HOLD),
    ],
)
def test_only_a_hold_can_be_taken_to_another_node(binding, evidence, reserve, commit):
    binding.see(*evidence)
    assert binding.commit(on="n2", version=7).refused is commit
    assert binding.reserve(on="n2").refused is reserve


def test_commit_needs_a_hold(ledger):
    assert (ledger.commit().refused, ledger.claims) == (Refused.NO_HOLD, {})


def test_commit_keeps_the_highest_version(binding):
    assert [binding.commit(version=version).claim.version for version in (5, 8, 6)] == [5, 8, 8]


def test_commit_refuses_a_version_that_the_pod_has_passed(ledger):
    ledger.see(pod(gpu(4000), version=5))
    ledger.reserve()
    assert (ledger.commit(version=4).refused, ledger.claims) == (Refused.STALE, {"p": ("held", "n1")})
    assert (ledger.commit(version=5).refused, ledger.events) == (None, ["claim.binding"])


@pytest.mark.parametrize(
    "change",
    [
        quota(gpumem=3999),
        node(card("GPU-a", health=False)),
        node(card("GPU-a"), annotations={"hami.io/device-cordon": "GPU-a"}),
        node(card("GPU-a", 3999)),
        node(card("GPU-b")),
        node(),
        running("GPU-a,NVIDIA,12001,0:;", name="bound-by-another-scheduler"),
    ],
    ids=["quota", "unhealthy", "cordoned", "smaller", "card gone", "node gone", "taken"],
)
def test_commit_refuses_a_hold_that_no_longer_fits(ledger, change):
    ledger.reserve(card="GPU-a")
    ledger.see(change)
    before = ledger.state
    assert (ledger.commit().refused, ledger.state) == (Refused.NO_FIT, before)


def test_release_ends_a_hold_on_that_node_only(ledger):
    empty = ledger.state
    ledger.reserve(attempt="a")
    ledger.release(on="n2")
    assert ledger.claims == {"p": ("held", "n1")}
    ledger.release()
    assert (ledger.state, ledger.events) == (empty, ["claim.released"])
    assert (ledger.release().refused, ledger.events) == (None, [])


def test_a_hold_expires_unless_it_is_renewed(ledger):
    ledger.reserve("renewed")
    ledger.reserve("left")
    ledger.wait(29)
    ledger.reserve("renewed")
    ledger.wait(1)
    assert (ledger.claims, ledger.events) == ({"renewed": ("held", "n1")}, ["claim.released"])


def test_time_makes_a_binding_overdue_but_never_ends_it(binding):
    before = binding.state
    binding.wait(9)
    assert binding.overdue == []
    binding.wait(1)
    assert binding.overdue == ["p"]
    binding.wait(100_000)
    assert binding.state == before


@pytest.mark.parametrize("attempt", ["", "first"])
def test_release_makes_a_binding_overdue_but_never_ends_it(binding, attempt):
    before = binding.state
    binding.release(attempt=attempt)
    assert (binding.state, binding.overdue) == (before, ["p"])


def test_release_leaves_a_bound_pod_alone(binding):
    binding.see(running("GPU-a,NVIDIA,4000,0:;", version=6))
    binding.release()
    binding.wait(100_000)
    assert (binding.claims, binding.overdue) == ({"p": ("bound", "n1")}, [])


@pytest.mark.parametrize("deliveries", [1, 2])
def test_undoing_an_attempt_restores_the_hold_that_it_replaced(ledger, deliveries):
    ledger.reserve(attempt="a")
    before = ledger.state
    for _ in range(deliveries):
        ledger.reserve(on="n2", attempt="b")
    for _ in range(deliveries):
        ledger.release(on="n2", attempt="b")
    assert ledger.state == before


def test_a_restored_hold_gives_each_container_its_own_card_back(ledger):
    wanted = demand(gpu(4000), gpu(2000, "second"))
    held = ledger.apply(Reserve("p", "ml", "p", "n1", wanted, 30, "a")).claim
    ledger.apply(Reserve("p", "ml", "p", "n2", wanted, 30, "b"))
    ledger.reserve("neighbour", card=held.grants[0].card)
    assert ledger.release(on="n2", attempt="b").claim == held


def test_a_plain_release_restores_nothing(ledger):
    ledger.reserve()
    ledger.reserve(on="n2")
    ledger.release(on="n2")
    assert ledger.claims == {}


def test_a_hold_that_was_never_let_go_is_restored_whoever_joined_it(ledger):
    ledger.see(node(card("GPU-a")))
    wanted = demand(gpu(4000), annotations={"hami.io/gpu-scheduler-policy": "mutex"})
    for attempt in "ab":
        ledger.apply(Reserve("p", "ml", "p", "n1", wanted, 30, attempt))
        ledger.reserve("later")
    before = ledger.state
    ledger.release(attempt="b")
    assert ledger.state == before


@pytest.mark.parametrize(("own", "rival"), [({}, {"memory": 13_000}), ({"gpucores": 100}, {"memory": 1})])
def test_an_undone_attempt_does_not_restore_cards_that_a_rival_took(ledger, own, rival):
    ledger.reserve(attempt="a", card="GPU-a", **own)
    ledger.reserve(on="n2", attempt="b", **own)
    ledger.reserve("rival", card="GPU-a", **rival)
    ledger.release(on="n2", attempt="b")
    assert ledger.claims == {"rival": ("held", "n1")}


def test_an_undone_attempt_does_not_restore_a_share_of_a_card_that_has_shrunk(ledger):
    ledger.reserve(memory=0, attempt="a")
    ledger.reserve(memory=0, on="n2", attempt="b")
    ledger.see(node(card("GPU-a", 8000), card("GPU-b", 8000)))
    ledger.release(on="n2", attempt="b")
    assert ledger.claims == {}


def test_an_attempt_undone_past_its_commit_gives_the_earlier_hold_back_once_settled(ledger):
    ledger.reserve(attempt="a")
    ledger.reserve(on="n2", attempt="b")
    ledger.commit(on="n2")
    ledger.see(pod(gpu(4000), version=2))
    ledger.release(on="n2", attempt="b")
    assert ledger.claims == {"p": ("held", "n1")}


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_two_failed_attempts_leave_nothing_in_whichever_order_they_are_undone(ledger, order):
    ledger.reserve(attempt="a")
    ledger.reserve(attempt="b")
    for attempt in order:
        ledger.release(attempt=attempt)
    assert ledger.claims == {}


def test_undoing_an_old_attempt_leaves_a_newer_hold(ledger):
    ledger.reserve(attempt="a")
    ledger.reserve(attempt="b")
    ledger.release(attempt="a")
    assert ledger.claims == {"p": ("held", "n1")}


def test_a_reserve_that_arrives_after_its_undo_is_refused(ledger):
    ledger.release(attempt="a")
    ledger.release()
    assert (ledger.reserve(attempt="a").refused, ledger.claims) == (Refused.CANCELLED, {})
    assert ledger.reserve().refused is None


def test_a_reserve_that_arrives_after_the_pod_was_deleted_is_refused(ledger):
    ledger.apply(Gone(pod(gpu(4000))))
    assert (ledger.reserve().refused, ledger.claims) == (Refused.GONE, {})


@pytest.mark.parametrize(
    ("wanted", "refused"),
    [
        (demand(gpu(3000, gpu=2)), None),
        (demand(gpu(3001, gpu=2)), Refused.NO_FIT),
        (demand(gpu(3000), gpu(3001, "second")), Refused.NO_FIT),
        (demand(gpu(6000), inits=[gpu(6000, "init")]), None),
        (demand(container(), inits=[gpu(6001, "init")]), Refused.NO_FIT),
        (demand(gpu(3000), inits=[gpu(3001, "side", sidecar=True)]), Refused.NO_FIT),
        (demand(container(gpu=1)), None),
        (demand(gpu(1, gpu=2, gpucores=51)), Refused.NO_FIT),
    ],
)
def test_check_compares_with_what_is_left_and_holds_nothing(ledger, wanted, refused):
    ledger.see(quota(gpumem=10_000, gpucores=100))
    ledger.reserve()
    before = ledger.state
    assert (ledger.apply(Check("ml", wanted)).refused, ledger.state) == (refused, before)


def test_an_unknown_vendor_is_invalid(ledger):
    wanted = Demand((replace(demand(gpu(1)).asks[0], vendor="ACME"),))
    for request in (Check("ml", wanted), Reserve("p", "ml", "p", "n1", wanted)):
        with pytest.raises(Invalid, match="unknown vendor 'ACME'"):
            ledger.apply(request)
