"""Moving one container of a bound pod. GPU-a and GPU-b have 16000 MiB each."""

import pytest

from tests.builders import MEMORY, card, container, exited, gpu, node, quota
from tests.support.ledger_driver import running
from tonnage.api.accounting import Move
from tonnage.ledger.observations import Gone, PodInDoubt
from tonnage.model.devices import Selector

ON_A, ON_B = "GPU-a,NVIDIA,4000,0:;", "GPU-b,NVIDIA,4000,0:;"


def devices(*slices):
    return "".join(f"GPU-{name},NVIDIA,{memory},0:;" for name, memory in slices)


def move(ledger, container=0, to="b", version=2, on="n1", **rest):
    return ledger.apply(
        Move("p", on, version, container, "NVIDIA", tuple(f"GPU-{name}" for name in to), **rest)
    )


def used(ledger):
    return ledger.accounts.used["ml"][MEMORY]


@pytest.fixture
def moving(ledger):
    ledger.see(running(ON_A))
    assert move(ledger).refused is None
    return ledger


def test_both_cards_are_charged_and_the_quota_once(moving):
    assert (moving.claims, moving.events) == ({"p": ("moving", "n1")}, ["claim.moving"])
    assert (moving.memory, used(moving)) == ({"GPU-a": 4000, "GPU-b": 4000}, 4000)


def test_neither_time_nor_a_release_nor_the_same_view_ends_a_move(moving):
    before = moving.state
    assert moving.overdue == []

    moving.release()
    assert moving.overdue == ["p"]
    moving.wait(3600)
    moving.see(running(ON_A))

    assert (moving.state, moving.reserve().refused) == (before, "bound")


def test_a_move_that_nobody_reports_on_falls_due(moving):
    moving.wait(10)

    assert moving.overdue == ["p"]


@pytest.mark.parametrize(
    ("stated", "memory", "event"),
    [(ON_B, {"GPU-b": 4000}, "claim.moved"), (ON_A, {"GPU-a": 4000}, "claim.bound")],
)
def test_a_newer_view_says_which_way_it_went(moving, stated, memory, event):
    moving.see(running(stated, version=3))

    assert (moving.claims, moving.memory, moving.events) == ({"p": ("bound", "n1")}, memory, [event])
    moving.wait(60)
    assert moving.overdue == []


def test_an_unreadable_view_leaves_both_charged_until_it_is_repaired(moving):
    moving.see(running("GPU-", version=3))
    assert moving.memory == {"GPU-a": 4000, "GPU-b": 4000}

    moving.see(running(ON_B, version=4))

    assert moving.memory == {"GPU-b": 4000}


def test_a_deletion_frees_both(moving):
    moving.apply(Gone(running(ON_A)))
    moving.wait(60)

    assert (moving.memory, moving.accounts.used, moving.overdue) == ({}, {}, [])
    assert move(moving).refused == "gone"


def test_a_repeat_gets_the_same_target_and_a_different_move_waits(moving):
    before = moving.state

    assert [grant.card for grant in move(moving).claim.target] == ["GPU-b"]
    assert (move(moving, to="a").refused, moving.overdue, moving.state) == ("unsettled", ["p"], before)


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        ({"to": "ab"}, None),
        ({"version": 1}, "stale"),
        ({"version": 3}, "unseen"),
        ({"on": "n2"}, "unmovable"),
        ({"container": 1}, "unmovable"),
        ({"to": "c"}, "no-fit"),
        ({"selector": Selector(not_ids=("GPU-b",))}, "no-fit"),
    ],
)
def test_a_move_that_is_needless_or_refused_changes_nothing(ledger, options, refused):
    ledger.see(running(ON_A))
    before = ledger.state

    assert (move(ledger, **options).refused, ledger.state) == (refused, before)


@pytest.mark.parametrize("views", [("GPU-", "GPU-"), (ON_A, ON_B)], ids=["unreadable", "edited"])
def test_a_pod_whose_allocation_is_in_question_does_not_move(ledger, views):
    ledger.see(running(views[0]), running(views[1], version=3))

    assert move(ledger, version=3).refused == "unmovable"


def test_a_card_that_others_hold_is_not_taken(ledger):
    ledger.see(running(ON_A))
    ledger.reserve("rival", 12_001, card="GPU-b")

    assert "CardInsufficientMemory" in move(ledger).message


@pytest.mark.parametrize(("sidecar", "memory"), [(False, {"GPU-b": 12_000}), (True, None)])
@pytest.mark.field("HAMi#2856")
def test_an_init_container_shares_the_apps_room_and_a_sidecar_does_not(ledger, sidecar, memory):
    def view(init_card, version):
        inits = [gpu(12_000, "init", sidecar=sidecar)]
        return running(devices((init_card, 12_000), ("b", 8000)), gpu(8000), inits=inits, version=version)

    ledger.see(view("a", 2))

    assert move(ledger).refused == (None if memory else "no-fit")
    if memory:
        ledger.see(view("b", 3))
        assert (ledger.memory, used(ledger)) == (memory, 12_000)


def test_a_sidecar_needs_room_beside_the_init_containers_that_follow_it(ledger):
    inits = [gpu(6000, "side", sidecar=True), gpu(11_000, "init")]
    ledger.see(running(devices(("a", 6000), ("b", 11_000), ("a", 1)), gpu(1), inits=inits))

    assert move(ledger).refused == "no-fit"


@pytest.mark.parametrize(("limit", "refused", "charge"), [(14_999, "no-fit", 10_000), (15_000, None, 15_000)])
def test_the_quota_is_checked_on_the_result(ledger, limit, refused, charge):
    apps = gpu(5000, "one"), gpu(5000, "two")
    ledger.see(quota(gpumem=limit), running(devices(*[("a", 5000)] * 3), *apps, inits=[gpu(5000, "init")]))

    assert (move(ledger).refused, used(ledger)) == (refused, charge)


def test_a_quota_lowered_since_does_not_stop_a_move_that_costs_no_more(ledger):
    ledger.see(running(ON_A), quota(gpumem=1000))

    assert move(ledger).refused is None


def test_usage_that_has_shrunk_does_not_grow_back(ledger):
    def view(app_card, version):
        listed = devices(("a", 15_000), (app_card, 2000))
        return running(listed, gpu(2000), inits=[gpu(15_000, "init")], status=exited("init"), version=version)

    ledger.see(quota(gpumem=2000), view("a", 2))

    assert move(ledger).refused == "unmovable"
    assert (move(ledger, 1).refused, ledger.memory, used(ledger)) == (
        None,
        {"GPU-a": 2000, "GPU-b": 2000},
        2000,
    )
    ledger.see(view("b", 3))
    assert (ledger.memory, used(ledger)) == ({"GPU-b": 2000}, 2000)


def test_an_earlier_writers_move_is_allowed_for_until_the_pod_is_settled(ledger):
    ledger.see(running(ON_A))

    ledger.apply(PodInDoubt("p", "n1"))

    assert (ledger.memory["GPU-b"], ledger.overdue, move(ledger).refused) == (4000, ["p"], "unsettled")
    ledger.see(running(ON_B, version=3))
    assert (ledger.memory, ledger.events) == ({"GPU-b": 4000}, ["claim.recounted"])


def test_what_is_withheld_for_a_pod_in_doubt_is_not_reported_as_an_excess(ledger):
    whole = devices(("a", 16_000)), gpu(16_000)
    ledger.see(quota(gpumem=16_000), running(*whole))

    ledger.apply(PodInDoubt("p", "n1"))
    assert (ledger.memory["GPU-a"], ledger.events) == (32_000, [])

    ledger.see(quota(gpumem=100), running(*whole, version=3))
    assert ledger.events == ["quota.exceeded"]


def test_it_reads_no_other_node(ledger):
    class OneNode(dict):
        def get(self, name, default=None):
            assert name == "n1"
            return super().get(name, default)

        __iter__ = items = values = keys = None

    ledger.see(running(ON_A), *(node(card(f"GPU-{n}"), name=f"other{n}") for n in range(50)))
    ledger.accounts.nodes = OneNode(ledger.accounts.nodes)

    assert move(ledger).refused is None


def test_a_pod_that_has_started_does_not_move(ledger):
    ledger.see(running(ON_A, status={"startTime": "2026-01-01T00:00:00Z"}))

    assert move(ledger).refused == "unmovable"


def test_a_move_is_seen_to_land_beside_a_share_that_is_stated_too_low(ledger):
    apps = [container(name, gpu=1, gpumem_percentage=25) for name in ("one", "two")]
    ledger.see(running(devices(("a", 3990), ("a", 3990)), *apps))
    move(ledger)

    ledger.see(running(devices(("b", 4000), ("a", 3990)), *apps, version=3))

    assert ledger.memory == {"GPU-a": 4000, "GPU-b": 4000}
