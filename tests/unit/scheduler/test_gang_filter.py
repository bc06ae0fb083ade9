"""What becomes of a member's seat when kube-scheduler does not offer its node."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tonnage_scheduler.gang.filter import GangFilter


@pytest.mark.parametrize(
    ("just_changed", "allowed", "lost"), [(True, {"n1"}, False), (True, set(), True), (False, {"n1"}, True)]
)
async def test_a_seat_stays_only_on_a_node_that_has_just_come_to_allow_it(just_changed, allowed, lost):
    member = SimpleNamespace(uid="p", requirements=SimpleNamespace(has_pod_rules=False))
    seat = SimpleNamespace(member=member, claim=SimpleNamespace(node="n1"))
    attempt = SimpleNamespace(seats={"p": seat}, filtered=set())
    watch = SimpleNamespace(has_just_changed=lambda node: just_changed, allowing=lambda *_: allowed)
    no_other_seat, permit = SimpleNamespace(of_pod=lambda entry: None), Mock()
    filter_ = GangFilter(Mock(), watch, no_other_seat, None, permit, None, None)

    await filter_._reseat(None, attempt, SimpleNamespace(uid="p"))

    assert permit.lose_node.called == lost
