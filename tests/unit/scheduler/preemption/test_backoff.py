"""How long a preemptor that does not start is kept from evicting again."""

import pytest

from tests.unit.scheduler.parts import entry_of, single
from tonnage.kube.client import Absent, Rejected, Unanswered
from tonnage.model import keys
from tonnage.model.objects import Metadata
from tonnage_scheduler.preemption import backoff

NOW = 1_000_000


class Api:
    def __init__(self, *, answers=True):
        self.annotations, self._answers = [], answers

    async def patch(self, path, patch, *_, **__):
        self.annotations.append(patch["metadata"]["annotations"])
        if not self._answers:
            raise Unanswered("no answer")


@pytest.fixture
def entry(monkeypatch):
    """Of a pod for which there has been one round of evictions."""
    monkeypatch.setattr(backoff, "unix_time", lambda: NOW)
    made = entry_of(single("urgent"))
    backoff.after_evictions(made)
    return made


def test_the_delay_doubles_with_each_round_up_to_six_hours(entry, monkeypatch):
    delays = []
    for _ in range(100):
        delays.append(entry.preempt_after - backoff.unix_time())
        monkeypatch.setattr(backoff, "unix_time", lambda now=entry.preempt_after: now)
        backoff.after_evictions(entry)

    assert (delays[:3], delays[-1]) == ([15, 30, 60], 6 * 3600)


def test_a_round_that_is_resumed_many_times_counts_once(entry):
    for _ in range(100):
        backoff.after_evictions(entry)

    assert entry.preempt_after == NOW + 15


@pytest.mark.parametrize("status", [400, 403, 404, 422])
def test_a_policy_may_reject_with_any_status(status):
    assert backoff.is_policy_rejection(Rejected(status, "denied"))


@pytest.mark.parametrize(
    "error",
    [Absent("node not found"), Unanswered("no answer"), *(Rejected(code, "no") for code in (401, 409, 429))],
)
def test_a_failure_that_says_nothing_about_the_pod_is_not_a_policy_rejection(error):
    assert not backoff.is_policy_rejection(error)


async def test_a_rejected_binding_is_recorded_once_for_other_replicas_to_read(entry):
    api = Api()
    for _ in range(3):
        await backoff.after_rejected_binding(api, entry)

    [annotations] = api.annotations
    assert backoff.recorded_preempt_after(Metadata(annotations=annotations)) == NOW + 900


async def test_the_long_delay_outlasts_a_failed_patch_and_a_late_count(entry, monkeypatch):
    await backoff.after_rejected_binding(Api(answers=False), entry)
    monkeypatch.setattr(backoff, "unix_time", lambda: NOW + 20)
    backoff.after_evictions(entry)

    assert entry.preempt_after == NOW + 900


@pytest.mark.parametrize("text", ["", "900", "v2,900", "v1,-1", "v1,1e9", "v1,900\n", "v1," + "9" * 5000])
def test_a_record_that_cannot_be_read_delays_nothing(text):
    assert backoff.recorded_preempt_after(Metadata(annotations={keys.PREEMPT_AFTER: text})) == 0
