"""Choosing a node on a replica of the accounts."""

from copy import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import MEMORY, NODE_POLICY, VENDORS, card, container, demand, gpu, inventory
from tests.support.ledger_driver import state
from tonnage.accounts.changes import ClaimChange, NodeChange, QuotaChange
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Load
from tonnage.model.quota import Limit
from tonnage.model.refusal import Refusal
from tonnage.placement.fit import fit
from tonnage.scheduling.planner import Planner

NODES = ["n1", "n2", "n3"]


def claim(uid, node, memory, state=State.BOUND):
    cards = {"GPU-a": Load(1, memory, 0)}
    return ClaimChange(uid, Claim(uid, "ml", uid, node, state, (), cards, {MEMORY: memory}))


def planner_with(*changes):
    planner = Planner(VENDORS)
    for change in [*(NodeChange(name, inventory(card("GPU-a"))) for name in NODES), *changes]:
        planner.accounts.apply(change)
    return planner


@pytest.mark.parametrize(
    ("policy", "memory", "offered", "avoid", "chosen"),
    [
        ("binpack", 1000, NODES, [], "n2"),
        ("spread", 1000, NODES, [], "n3"),
        ("binpack", 9000, NODES, [], "n1"),
        ("binpack", 1000, ["n3", "n1", "unknown"], [], "n1"),
        ("binpack", 1000, NODES, ["n2"], "n1"),
        ("binpack", 16_001, NODES, [], None),
        ("binpack", 1000, [], [], None),
    ],
)
def test_the_best_offered_node_that_fits_is_chosen(policy, memory, offered, avoid, chosen):
    planner = planner_with(claim("a", "n1", 4000), claim("b", "n2", 8000))
    plan = planner.plan("p", "ml", demand(gpu(memory), annotations={NODE_POLICY: policy}), offered, avoid)
    assert (plan and plan.node) == chosen


def test_the_next_node_is_tried_when_the_best_fails_the_exact_fit():
    planner = planner_with(claim("a", "n1", 4000), claim("b", "n2", 8000))
    assert planner.plan("p", "ml", demand(gpu(5000), gpu(5000, "second")), NODES).node == "n1"


def test_a_pod_is_not_kept_out_by_its_own_hold_and_stays_where_it_is():
    limit = QuotaChange("ml", {MEMORY: Limit(17_000, "q")})
    planner = planner_with(limit, claim("a", "n1", 1000), claim("p", "n3", 15_000, State.HELD))
    before = state(planner.accounts)
    assert planner.plan("p", "ml", demand(gpu(15_000)), NODES).node == "n3"
    assert planner.plan("p", "ml", demand(gpu(15_000)), ["n1", "n2"]).node == "n1"
    assert state(planner.accounts) == before


@pytest.mark.parametrize(("victims", "fits"), [([], False), (["small", "cpu-only"], False), (["big"], True)])
def test_whether_evictions_would_free_a_fitting_slice(victims, fits):
    planner = planner_with(claim("small", "n1", 1000), claim("big", "n1", 12_000))
    before = state(planner.accounts)
    assert planner.fits_without("p", "ml", demand(gpu(8000)), "n1", victims) is fits
    assert state(planner.accounts) == before


nodes, uids = st.sampled_from(NODES), st.sampled_from("pqr")
sizes = st.sampled_from([2000, 9000, 16_000, 40_000])
changes = st.one_of(
    st.builds(claim, uids, nodes, sizes, st.sampled_from(State)),
    st.builds(ClaimChange, uids, st.none()),
    st.builds(NodeChange, nodes, st.none() | sizes.map(lambda size: inventory(card("GPU-a", size)))),
    (sizes | st.just(0)).map(lambda limit: QuotaChange("ml", {MEMORY: Limit(limit, "q")})),
    st.just(QuotaChange("ml", {})),
)
DEMANDS = [
    demand(gpu(8000)),
    demand(container(gpu=1)),
    demand(container(gpu=1, gpumem_percentage=30), gpu(6000, "second"), inits=[gpu(9000, "init")]),
]


@settings(max_examples=150)
@given(st.lists(st.tuples(changes, uids), min_size=4, max_size=12))
def test_cached_answers_equal_a_fresh_fit_after_any_changes(steps):
    planner = planner_with()
    for change, uid in steps:
        planner.accounts.apply(change)
        accounts = planner_with(
            *(NodeChange(name, planner.accounts.nodes.get(name)) for name in NODES)
        ).accounts
        accounts.limits = copy(planner.accounts.limits)
        for other in planner.accounts.claims.values():
            if other.uid != uid or other.state in (State.BOUND, State.MOVING):
                accounts.apply(ClaimChange(other.uid, other))
        for wanted in DEMANDS:
            fresh = {
                name: fit(wanted, accounts.node_usage(name, accounts.quota_headroom("ml")), VENDORS)
                for name in NODES
            }
            refused = {name: found for name, found in fresh.items() if isinstance(found, Refusal)}
            plan = planner.plan(uid, "ml", wanted, NODES)
            assert planner.refusals(uid, "ml", wanted, NODES) == refused
            assert plan.grants == fresh[plan.node] if plan else refused == fresh
