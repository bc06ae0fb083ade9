"""A what-if answers as the changed cluster would, and leaves no trace on the replica."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import MEMORY, NODE_POLICY, VENDORS, card, demand, gpu, inventory
from tonnage.accounts.changes import ClaimChange, HostChange, NodeChange, QuotaChange, SampleChange
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Load, PodShape
from tonnage.model.host import HostResources
from tonnage.model.quota import Limit
from tonnage.scheduling import planner as planner_module
from tonnage.scheduling.node_policies import NODE_POLICIES
from tonnage.scheduling.planner import Planner

NODES = [f"n{number}" for number in range(20)]
DEMANDS = [demand(gpu(6000), annotations={NODE_POLICY: policy}) for policy in NODE_POLICIES]
WHOLE_CARD = demand(gpu(16_000))


def claim(uid, node, memory, **fields):
    cards, host = {"GPU-a": Load(1, memory, 0)}, HostResources(1000, 1024)
    return Claim(uid, "ml", uid, node, State.BOUND, (), cards, {MEMORY: memory}, host=host, **fields)


def planner_with(claims, nodes=NODES):
    planner = Planner(VENDORS)
    for node in nodes:
        planner.accounts.apply(NodeChange(node, inventory(card("GPU-a"))))
        planner.accounts.apply(HostChange(node, HostResources(8000, 16_384)))
    planner.accounts.apply(QuotaChange("ml", {MEMORY: Limit(60_000, "q")}))
    planner.accounts.apply(SampleChange(0, PodShape(DEMANDS[0].asks[0], HostResources(2000, 2048))))
    for held in claims:
        planner.accounts.apply(ClaimChange(held.uid, held))
    return planner


def answers(planner, nodes=NODES):
    """All that a planner says of some pods."""
    return [
        (
            planner.plan("new", "ml", wanted, nodes),
            planner.plans("new", "ml", wanted, nodes),
            planner.refusals("new", "ml", wanted, nodes),
            planner.max_pods_by_node(wanted, nodes),
        )
        for wanted in DEMANDS
    ]


def contents(accounts):
    """A deep copy of everything in the accounts, with the order of each mapping."""
    state = {name: value for name, value in vars(accounts).items() if not callable(value)}
    state["gangs"], state["queues"] = list(accounts.gangs), vars(accounts.queues)
    return deepcopy({name: list(it.items()) if isinstance(it, dict) else it for name, it in state.items()})


uids = st.sampled_from("pqrstu")
claims = st.builds(
    claim,
    uids,
    st.sampled_from(NODES[:4]),
    st.sampled_from([1000, 5000, 11_000, 16_000]),
    gang=st.sampled_from(["", "g"]),
    victims=st.sampled_from([(), ("p",)]),
)


def imagine(planner, edits):
    """Each edit is a claim to assume, or the UID of one to forget."""
    what_if = planner.what_if()
    for edit in edits:
        what_if.forget(edit) if isinstance(edit, str) else what_if.assume(edit)
        what_if.plan("new", "ml", DEMANDS[-1], NODES)
    return what_if


def really(start, edits):
    planner = planner_with(start)
    for edit in edits:
        planner.accounts.apply(
            ClaimChange(edit, None) if isinstance(edit, str) else ClaimChange(edit.uid, edit)
        )
    return planner


@settings(max_examples=40, deadline=None)
@given(st.lists(claims, max_size=4), *[st.lists(claims | uids, min_size=1, max_size=3)] * 2)
def test_nested_what_ifs_answer_as_the_real_changes_would_and_leave_the_replica_alone(start, outer, inner):
    planner = planner_with(start)
    before = contents(planner.accounts)

    first = imagine(planner, outer)
    second, real = imagine(first, inner), really(start, outer + inner)

    assert answers(second) == answers(real)
    assert second.accounts.members("ml", "g") == real.accounts.members("ml", "g")
    for name in ("claims", "loads", "used", "victims"):
        imagined, expected = getattr(second.accounts, name), getattr(real.accounts, name)
        assert (dict(imagined), len(imagined)) == (expected, len(expected))
    assert answers(first) == answers(really(start, outer))
    # The what-ifs are still alive here, as they would be across an await.
    assert contents(planner.accounts) == before
    assert answers(planner) == answers(planner_with(start))


def test_a_what_if_costs_the_replica_none_of_its_cached_fits(monkeypatch):
    planner = planner_with([claim("p", "n0", 16_000)])
    expected = answers(planner)
    answers(imagine(planner, ["p", claim("q", "n1", 16_000)]))

    monkeypatch.setattr(planner_module, "fit", lambda *_: pytest.fail("a node was fitted again"))

    assert answers(planner) == expected


def test_a_pod_refused_in_a_what_if_still_finds_the_room_that_was_only_imagined_taken():
    planner = planner_with([])

    assert imagine(planner, [claim("q", "n0", 1000)]).plan("w", "other", WHOLE_CARD, ["n0"]) is None
    assert planner.plan("w", "other", WHOLE_CARD, ["n0"])


def test_a_refusal_does_not_hide_room_that_is_imagined_free():
    planner = planner_with([claim("p", "n0", 1000)])

    assert planner.plan("w", "other", WHOLE_CARD, ["n0"]) is None
    assert planner.what_if(without=["p"]).plan("w", "other", WHOLE_CARD, ["n0"])


def test_a_copy_answers_as_the_replica_did_whatever_the_replica_does_next():
    planner = planner_with(start := [claim("p", "n0", 5000, gang="g")])
    twin = planner.copy()

    planner.accounts.apply(ClaimChange("p", None))
    planner.accounts.apply(ClaimChange("q", claim("q", "n1", 16_000)))
    answers(planner)

    assert answers(twin) == answers(planner_with(start))
    assert twin.accounts.members("ml", "g") == start


def test_a_what_if_that_is_kept_while_the_replica_changes_plans_on_the_new_state():
    planner = planner_with([claim("p", "n0", 5000)], NODES[:2])
    what_if = imagine(imagine(planner, [claim("q", "n0", 5000)]), [claim("r", "n1", 1000)])

    planner.accounts.apply(ClaimChange("p", None))
    for node in NODES[2:]:
        planner.accounts.apply(NodeChange(node, inventory(card("GPU-a"))))
        planner.accounts.apply(HostChange(node, HostResources(8000, 16_384)))

    assert answers(what_if) == answers(planner_with([claim("q", "n0", 5000), claim("r", "n1", 1000)]))
    assert planner.accounts.claims == {}
