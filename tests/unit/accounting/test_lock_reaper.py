"""When the reaper acts on what the ledger knows, on a clock of the test's own."""

from types import SimpleNamespace

import pytest

from tests import builders
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.node_lock import read_lock, write_lock
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Gone, Seen
from tonnage.model.objects import Pod
from tonnage_accounting.lock_reaper import LockReaper, _TrackedLock

POD = {"node": "n", "version": 6}


@pytest.mark.parametrize(
    ("observation", "verdicts"),
    [
        (Gone(builders.pod(**POD)), [None, None, "its pod is gone"]),
        # All that a 404 shows.
        (Gone(Pod(builders.pod(**POD).metadata)), [None, None, "its pod is gone"]),
        (Gone(builders.pod(builders.gpu(1), version=6)), ["its pod has ended"] * 3),
        (Seen(builders.pod(builders.gpu(1), status={"phase": "Failed"}, **POD)), ["its pod has ended"] * 3),
    ],
)
def test_the_lock_of_a_pod_that_vanished_outlasts_its_kubelets_allocate(observation, verdicts):
    ledger = Ledger(builders.VENDORS, DevicePluginAdapter(builders.VENDORS), 10)
    reaper = LockReaper(None, SimpleNamespace(ledger=ledger), None, builders.VENDORS)
    locked = _TrackedLock(read_lock(write_lock("2026-01-01T00:00:00Z", "ml", "p", "p", 5)), "1", 0, 3)

    ledger.apply(observation, 100)

    assert [reaper._why_known_spent("n", locked, now) for now in (100, 101.9, 102)] == verdicts


@pytest.mark.parametrize(
    ("status", "waits"), [({}, [True, True, False]), ({"startTime": "2026-01-01T00:00:00Z"}, [False] * 3)]
)
def test_a_plugin_that_reports_success_has_a_second_to_unlock_unless_the_pod_has_started(status, waits):
    ledger = Ledger(builders.VENDORS, DevicePluginAdapter(builders.VENDORS), 10)
    reaper = LockReaper(None, SimpleNamespace(ledger=ledger), None, builders.VENDORS)
    locked = _TrackedLock(read_lock(write_lock("2026-01-01T00:00:00Z", "ml", "p", "p", 5)), "1", 0, 3)
    annotations = {"hami.io/bind-phase": "success"}

    ledger.apply(Seen(builders.pod(builders.gpu(1), annotations=annotations, status=status, **POD)), 100)

    assert [reaper._why_known_spent("n", locked, now) is None for now in (100, 100.9, 101)] == waits
