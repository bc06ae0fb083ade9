import pytest

from tests.unit.agent.builders import READER, TO_ALLOCATE, UID, container, pod
from tonnage.deviceplugin.node_lock import Lock
from tonnage.vendors.config import DeviceConfig, NvidiaSettings
from tonnage.vendors.registry import Vendors
from tonnage_agent.allocation.container_allocation import AllocationReader, check_pod
from tonnage_agent.errors import Refused, Unservable

A, B = "a,NVIDIA,100,10:", "b,NVIDIA,200,20:"
LOCK = Lock("", "", "ml", "a", UID)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"uid": "another"}, "replaced"),
        ({"node": ""}, "not bound to this node"),
        ({"node": "elsewhere"}, "not bound to this node"),
        ({"phase": "Running"}, "Running, not Pending"),
        ({"deletionTimestamp": "now"}, "being deleted"),
        ({"annotations": {"hami.io/bind-phase": "failed"}}, "already failed"),
    ],
)
def test_a_pod_that_the_kubelet_cannot_be_admitting_is_refused(change, reason):
    check_pod(pod(A), LOCK, "n")

    with pytest.raises(Refused, match=reason) as caught:
        check_pod(pod(A, **change), LOCK, "n")
    assert not isinstance(caught.value, Unservable)
    assert ("ml/a" in str(caught.value), caught.value.detail) == (False, "ml/a")


@pytest.mark.parametrize("devices", [f";{A};;{B};", f"{A};{B};", f";{A};;{B};;;;"])
def test_containers_are_served_in_order_with_or_without_empty_segments(devices):
    def view(left):
        inits = [container("plain", 0), container("init")]
        return pod(devices, container("idle", 0), container("app"), inits=inits, left=left)

    first = READER.next_container(view(devices), 1)
    assert (first.ask.name, first.cards, first.last) == ("init", ["a"], False)
    assert READER.served_annotations(first) == {TO_ALLOCATE: devices.replace(A, "")}

    later = view(devices.replace(A, ""))
    second = READER.next_container(later, 1)
    assert READER.for_container(later, first.ask).served
    assert (second.ask.container, second.cards, second.served) == (3, ["b"], False)
    assert READER.served_annotations(second) == {
        TO_ALLOCATE: ";" * devices.count(";"),
        "hami.io/bind-phase": "success",
    }


def test_a_pod_with_one_list_edited_is_not_served():
    with pytest.raises(Unservable, match="lists disagree"):
        READER.next_container(pod(f"{A};", left=f"{B};"), 1)


def test_the_agents_own_defaults_do_not_raise_a_slice():
    reader = AllocationReader(
        Vendors(
            DeviceConfig(nvidia=NvidiaSettings(memory_factor=1024, default_memory=9000, default_cores=50))
        )
    )

    assert [(grant.memory, grant.cores) for grant in reader.next_container(pod(f"{A};"), 1).grants] == [
        (100, 10)
    ]


@pytest.mark.parametrize(
    ("devices", "left", "count", "error", "reason"),
    [
        (A, A, 2, Refused, "kubelet asks for 2"),
        (A, ";;", 1, Refused, "no container left"),
        (A, f"{A};{A};", 1, Unservable, "devices for 2 containers"),
        ("a,NVIDIA,0,0:", A, 1, Unservable, "no memory limit"),
        ("a,NVIDIA,10", A, 1, Unservable, "cut short"),
    ],
)
def test_lists_that_do_not_match_the_call(devices, left, count, error, reason):
    with pytest.raises(Refused, match=reason) as caught:
        READER.next_container(pod(devices, left=left), count)
    assert type(caught.value) is error
