"""What is kept of a pod on a node."""

import pytest
from msgspec import convert

from tonnage.model.full_objects import FullPod
from tonnage.scheduling.kubernetes.residents import resident


def minute(number):
    return f"1970-01-01T00:{number:02}:00Z"


@pytest.mark.parametrize(
    ("meta", "spec", "status", "times"),
    [
        ({}, {"activeDeadlineSeconds": 100}, {}, (60, None)),
        ({}, {}, {"startTime": minute(2)}, (120, None)),
        ({}, {"activeDeadlineSeconds": 100}, {"startTime": minute(2)}, (120, 250)),
        (
            {"deletionTimestamp": minute(3)},
            {"activeDeadlineSeconds": 100},
            {"startTime": minute(2)},
            (120, 180),
        ),
    ],
)
def test_its_start_and_its_latest_end(meta, spec, status, times):
    pod = {"metadata": meta | {"creationTimestamp": minute(1)}, "spec": spec, "status": status}

    kept = resident(convert(pod, FullPod), ())

    assert (kept.started, kept.ends_by) == times


@pytest.mark.parametrize(
    ("meta", "preemptible"),
    [
        ({"ownerReferences": [{"kind": "Job"}], "labels": {"tonnage.io/preemptible": "true"}}, True),
        ({"labels": {"tonnage.io/preemptible": "false"}}, False),
        ({"annotations": {"tonnage.io/preemptible": "false"}}, False),
        ({"annotations": {"kubernetes.io/config.mirror": "abc"}}, False),
        ({"ownerReferences": [{"kind": "DaemonSet"}]}, False),
    ],
)
def test_who_may_be_evicted(meta, preemptible):
    assert resident(convert({"metadata": meta}, FullPod), ()).preemptible == preemptible
