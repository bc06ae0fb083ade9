"""How long a deleted pod stays a rival. tests/e2e/agent/test_rivals.py has the other cases."""

from tests.unit.agent.builders import pod
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors
from tonnage_agent.rivals import DELETED_SECONDS, Rivals

LOCKED = pod("", name="locked", uid="locked")


def after_deleting(*names):
    rivals = Rivals(Vendors(DeviceConfig()))
    for name in names:
        rivals.seen(pod("", name=name, uid=name))
        rivals.deleted(name, now=0)
    return rivals


def found(rivals, called_at, kubelet=None):
    return [each.metadata.name for each in rivals.of(LOCKED, 1, [LOCKED], kubelet, called_at)]


def test_a_deleted_pod_is_a_rival_for_a_while_unless_the_kubelet_does_not_list_it():
    rivals = after_deleting("a")

    assert found(rivals, DELETED_SECONDS - 1) == ["a"]
    assert found(rivals, DELETED_SECONDS) == []
    assert found(rivals, 1, kubelet={("ml", "locked"): frozenset()}) == []


def test_each_refusal_accounts_for_one_deleted_pod_of_its_count():
    rivals = after_deleting("a", "b")

    rivals.refused(2, now=1)
    assert found(rivals, 1) == ["a", "b"]
    rivals.refused(1, now=1)
    assert found(rivals, 1) == ["b"]
