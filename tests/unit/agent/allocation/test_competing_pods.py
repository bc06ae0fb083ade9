"""How long a deleted pod stays a competitor. tests/e2e/agent/test_competing_pods.py has more."""

from tests.unit.agent.builders import pod
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors
from tonnage_agent.allocation.competing_pods import DELETED_SECONDS, CompetingPods

LOCKED = pod("", name="locked", uid="locked")


def after_deleting(*names):
    competitors = CompetingPods(Vendors(DeviceConfig()))
    for name in names:
        competitors.on_update(pod("", name=name, uid=name))
        competitors.on_delete(name, now=0)
    return competitors


def found(competitors, called_at, kubelet=None):
    return [each.metadata.name for each in competitors.find(LOCKED, 1, [LOCKED], kubelet, called_at)]


def test_a_deleted_pod_is_a_competitor_for_a_while_unless_the_kubelet_does_not_list_it():
    competitors = after_deleting("a")

    assert found(competitors, DELETED_SECONDS - 1) == ["a"]
    assert found(competitors, DELETED_SECONDS) == []
    assert found(competitors, 1, kubelet={("ml", "locked"): frozenset()}) == []


def test_each_refusal_accounts_for_one_deleted_pod_of_its_count():
    competitors = after_deleting("a", "b")

    competitors.on_refusal(2, now=1)
    assert found(competitors, 1) == ["a", "b"]
    competitors.on_refusal(1, now=1)
    assert found(competitors, 1) == ["b"]
