"""The node lock's format, and the evidence on which it may be cleared."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import VENDORS, gpu, pod
from tonnage.deviceplugin.node_lock import Lock, read_lock, why_spent, write_lock
from tonnage.deviceplugin.pods import read_pod

KEY, STAMP = "hami.io/mutex.lock", "tonnage.io/lock-stamp"
TIME = "2026-03-01T09:30:00Z"
VALUE = f"{TIME},ml,p"
OURS, FOREIGN = Lock(VALUE, TIME, "ml", "p", "p", 5), Lock(VALUE, TIME, "ml", "p")


def test_our_lock_has_the_stock_plugins_format_and_reads_back():
    annotations = write_lock(TIME, "ml", "p", "p", 5)
    assert (annotations[KEY], read_lock(annotations)) == (VALUE, OURS)


@pytest.mark.parametrize(
    ("annotations", "lock"),
    [
        ({}, None),
        ({STAMP: f"5,p,{VALUE}"}, None),
        ({KEY: VALUE}, FOREIGN),
        ({KEY: VALUE, STAMP: f"5,p,{TIME},ml,earlier"}, FOREIGN),
        ({KEY: VALUE, STAMP: f"five,p,{VALUE}"}, FOREIGN),
        ({KEY: TIME}, Lock(TIME, TIME)),
        ({KEY: "2026-03-01T17:30:00+08:00"}, Lock("2026-03-01T17:30:00+08:00", "2026-03-01T17:30:00+08:00")),
    ],
)
def test_reading(annotations, lock):
    assert read_lock(annotations) == lock


@pytest.mark.parametrize(
    "value", ["", "2026-03-01T09:30:00,ml,p", f"{TIME},ml", f"{VALUE},extra", f"{TIME},ml,a/b", f"{VALUE}\n"]
)
def test_a_malformed_lock_still_locks_but_names_no_pod(value):
    assert read_lock({KEY: value}) == Lock(value)


@given(st.text(), st.text())
def test_any_text_reads_as_a_lock(value, stamp):
    assert read_lock({KEY: value, STAMP: stamp}).value == value


@pytest.mark.parametrize(
    ("lock", "fields", "verdict"),
    [
        (OURS, {"version": 4}, None),
        (OURS, {"version": 5}, None),
        (OURS, {"version": 6}, "its Binding can no longer land"),
        (FOREIGN, {"version": 6}, None),
        (OURS, {"annotations": {"hami.io/bind-phase": "success"}}, None),
        (OURS, {"uid": "namesake"}, "its pod is gone"),
        (OURS, {"deletionTimestamp": TIME}, "its pod has ended"),
        (OURS, {"node": "n1", "deletionTimestamp": TIME}, None),
        (OURS, {"node": "n1", "status": {"phase": "Failed"}}, "its pod has ended"),
        (OURS, {"node": "n2"}, "its pod is on another node"),
        (OURS, {"node": "n1", "version": 6, "annotations": {"hami.io/bind-phase": "allocating"}}, None),
        (
            OURS,
            {"node": "n1", "annotations": {"hami.io/bind-phase": "success"}},
            "its pod is past allocation",
        ),
        (OURS, {"node": "n1", "annotations": {"hami.io/bind-phase": "failed"}}, "its pod is past allocation"),
        (FOREIGN, {"node": "n1", "status": {"startTime": TIME}}, "its pod is past allocation"),
    ],
)
def test_when_a_lock_on_n1_is_spent(lock, fields, verdict):
    assert why_spent(lock, "n1", read_pod(VENDORS, pod(gpu(4000), **fields))) == verdict
