"""The words for refusals, and how they fare inside kube-scheduler's own message."""

import pytest

from tests.builders import demand, gpu
from tonnage.api.explain import Objection
from tonnage.explain.kube_scheduler_message import objections
from tonnage.model.devices import Load
from tonnage.model.quota import Headroom, Limit, Shortfall
from tonnage.model.reasons import Reason
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe, describe_shortfall


@pytest.mark.parametrize(
    ("free", "limit", "expected"),
    [
        (800, 2400, "has only 800 of its 2400 left"),
        (0, 2400, "has none of its 2400 left"),
        (-5, 2400, "has none of its 2400 left"),
        (2400, 2400, "allows only 2400 in total"),
        (0, 0, "allows none"),
    ],
)
def test_a_shortfall_says_whether_the_quota_is_used_up_or_too_small(free, limit, expected):
    shortfall = Shortfall(3200, Headroom("nvidia.com/gpumem", free, Limit(limit, "gpu")))

    assert (
        describe_shortfall(shortfall) == f"the pod needs 3200 of nvidia.com/gpumem, but quota gpu {expected}"
    )


@pytest.mark.parametrize("reason", Reason)
def test_our_part_of_kube_schedulers_message_is_told_from_its_own(reason):
    [ask] = demand(gpu(3200, gpu=2)).asks
    shortfall = Shortfall(6400, Headroom("nvidia.com/gpumem", 800, Limit(2400, "gpu")))
    ours = describe([Refusal.of_cards({Reason.UNHEALTHY: 10, reason: 54}, 64, ask, Load(1, 2, 3), shortfall)])

    message = f"0/11 nodes are available: 1 Insufficient cpu, 8 {ours}, 2 Too many pods."

    assert objections(message) == ([Objection("Insufficient cpu", 1), Objection("Too many pods", 2)], True)
