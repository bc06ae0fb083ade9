"""A rule explains a difference only where its cause is present."""

from dataclasses import replace

import pytest

from tests.comparison.allocation import read_slices
from tests.comparison.cases.workloads import pod_of
from tests.comparison.judge.accounts import adoption
from tests.comparison.judge.differences import differences
from tests.comparison.model import Card, Case, Load, Node, Outcome, Placement, Step
from tests.comparison.rules.catalogue import explain

CARDS = tuple(
    Card(name, "NVIDIA", index, Load(10, 10000, 100), "NVIDIA L4") for index, name in enumerate("ab")
)
CASE = Case("case", "nvidia", (Node("node", CARDS),), ())


def pod(shape="A", memory=6000):
    wants = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": memory}
    made = pod_of(shape, [wants if letter.isupper() else {} for letter in shape])
    return made | {"metadata": {"name": "pod", "namespace": "ml"}}


def placed(manifest, cards, memory=6000):
    """`cards` has a letter for each segment, or a dash for an empty one."""
    text = "".join(";" if card == "-" else f"{card},NVIDIA,{memory},0:;" for card in cards)
    written = {"hami.io/vgpu-devices-allocated": text}
    return Placement(manifest, "node", read_slices(manifest, written), written)


def fits(manifest, cards, memory=6000):
    return Outcome(pod=manifest, choice="node", placement=placed(manifest, cards, memory))


def refused(manifest, reason):
    return Outcome(pod=manifest, refusals={"node": reason})


def verdicts(manifest, peer, ours, case=CASE, tenants=(), **evidence):
    step = Step(case, manifest, tenants, peer, ours, **evidence)
    return [(found.kind, (rule := explain(step, found)) and rule.name) for found in differences(step)]


def test_equal_cards_tie_and_unequal_ones_do_not():
    small = pod(memory=1000)
    peer, ours = fits(small, "a", 1000), fits(small, "b", 1000)
    assert verdicts(small, peer, ours) == []
    assert verdicts(small, peer, ours, tenants=(placed(pod(), "b"),)) == [("cards", None)]


def test_another_amount_is_a_difference_even_on_a_tied_card():
    assert verdicts(pod(), fits(pod(), "a"), fits(pod(), "b", 7000)) == [("slice", None)]


def test_only_the_peer_may_leave_out_an_empty_segment():
    both = pod("iA")
    assert verdicts(both, fits(both, "a"), fits(both, "-a")) == [("annotation", "empty-segments")]
    assert verdicts(both, fits(both, "-a"), fits(both, "a")) == [("unsound", None), ("annotation", None)]


@pytest.mark.parametrize(("limit", "rule"), [(5999, "quota-gate"), (6000, None)])
def test_a_refusal_for_quota_needs_a_quota_that_is_short(limit, rule):
    case = replace(CASE, quota={"nvidia.com/gpumem": limit})
    found = verdicts(pod(), fits(pod(), "a"), refused(pod(), "ResourceQuotaNotFit on 2 of 2 cards"), case)
    assert found == [("only the peer fits", rule)]


@pytest.mark.parametrize(
    ("shape", "memory", "rule"), [("SA", 6000, "sidecars-run"), ("SA", 5000, None), ("IA", 6000, None)]
)
def test_a_refusal_for_a_sidecar_needs_one_that_overbooks_the_card(shape, memory, rule):
    both = pod(shape, memory)
    found = verdicts(both, fits(both, "aa", memory), refused(both, "CardInsufficientMemory"))
    assert found == [("only the peer fits", rule)]


def test_backtracking_excuses_neither_overbooking_nor_an_overlooked_rule():
    both = pod("AA")
    peer = refused(both, "CardInsufficientMemory")
    assert verdicts(both, peer, fits(both, "ab"), confirmed=True) == [("only we fit", "backtracking")]
    assert verdicts(both, peer, fits(both, "ab")) == [("only we fit", None)]
    assert ("unsound", None) in verdicts(both, peer, fits(both, "aa"), confirmed=True)


@pytest.mark.parametrize(("memory", "rule"), [("16Gi", "out-of-range"), (16000, None)])
def test_a_denial_needs_an_amount_that_is_out_of_range(memory, rule):
    asking = pod(memory=memory)
    denied = Outcome(denial="nvidia.com/gpumem is out of range")
    assert verdicts(asking, Outcome(pod=asking), denied) == [("admission", rule)]


@pytest.mark.parametrize(("memory", "wrong"), [(12000, []), (6000, ["a"])])
def test_the_ledger_must_charge_a_sidecar_beside_its_app(memory, wrong):
    grants = [{"container": 0, "card": "a"}, {"container": 1, "card": "a"}]
    claim = {"node": "node", "grants": grants, "cards": {"a": {"slots": 2, "memory": memory}}}
    assert [found.subject for found in adoption(placed(pod("SA"), "aa"), claim)] == wrong
