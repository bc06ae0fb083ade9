"""The table of node policies."""

from typing import get_args

from tonnage.model.policy import NodePolicy
from tonnage.scheduling.node_policies import NODE_POLICIES


def test_every_policy_that_a_pod_may_name_has_a_score_function():
    assert set(NODE_POLICIES) == set(get_args(NodePolicy))
