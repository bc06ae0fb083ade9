"""The scenarios' own checks notice what they are there for. These need no cluster."""

import pytest

from tests.cluster.harness.node import CARD_MEMORY
from tests.cluster.harness.traffic import QUOTA, Traffic
from tests.cluster.harness.workloads import bare_pod
from tests.support.recount import ALLOCATED


def bound(name, memory, phase="Running", namespace="ours"):
    pod = bare_pod(
        namespace, name, memory, annotations={ALLOCATED: f"GPU-0,NVIDIA,{memory},0:;"}, nodeName="n"
    )
    return pod | {"status": {"phase": phase}}


def problems_after(*pods):
    traffic = Traffic(None, "ours")
    for pod in pods:
        traffic.see(pod)
    return "\n".join(traffic.problems)


def test_a_full_quota_that_is_handed_on_is_no_problem():
    assert problems_after(bound("a", QUOTA), bound("a", QUOTA, "Succeeded"), bound("b", QUOTA)) == ""


@pytest.mark.parametrize(
    ("pods", "problem"),
    [
        ([bound("a", QUOTA), bound("b", 1, "Pending"), bound("a", QUOTA, "Succeeded")], "under a quota"),
        ([bound("a", CARD_MEMORY, namespace="theirs"), bound("b", 1)], "MiB of GPU-0"),
        ([bound("a", 1, "Failed", namespace="theirs")], "a on n is Failed"),
    ],
)
def test_a_moment_over_a_limit_or_a_failed_pod_is_a_problem(pods, problem):
    assert problem in problems_after(*pods)
