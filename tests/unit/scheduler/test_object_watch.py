"""A pod is in no gang only on the API server's word, however far behind the watch is."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest

from tests.support.waiting import until
from tests.unit.workloads.known import made_pod
from tonnage.kube.client import Absent, Rejected, Unanswered
from tonnage.workloads.objects import Undecided
from tonnage_scheduler.gang.reading import Reading
from tonnage_scheduler.object_watch import ObjectWatch

LABELLED = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
LONG_AGO = {"creationTimestamp": "2020-01-01T00:00:00Z"}
NOT_SERVED = Rejected(404, "404 page not found")


class SilentWatches:
    """Gives `answer` to each question about one object, and never finishes a list."""

    def __init__(self, answer):
        self.answer, self.broken_watches = answer, {}

    async def get(self, path, kind, params=None, accept=None):
        if params:
            await asyncio.Event().wait()
        if isinstance(self.answer, Exception):
            raise self.answer
        return msgspec.convert({"metadata": {"uid": self.answer}}, kind)


@asynccontextmanager
async def watching(kube):
    objects = ObjectWatch(kube, lambda *_: None)
    task = asyncio.create_task(objects.run())
    yield objects
    task.cancel()


async def read(objects, pod):
    """The pod's reading, once the API server has answered all that it is asked."""
    reading = Reading(objects, (), pod)

    def is_answered():
        reading.refresh(pod)
        return not objects._asking

    await until(is_answered)
    return reading


@pytest.mark.parametrize(
    ("pod", "answer", "is_decided"),
    [
        (made_pod(owner=("Job", "train")), "train", False),
        (made_pod(owner=("Job", "train")), Unanswered("no answer"), False),
        (made_pod(owner=("Job", "train")), Rejected(403, "forbidden"), False),
        (made_pod(owner=("Job", "train")), "a later Job of that name", True),
        (made_pod(owner=("Job", "train")), Absent("gone"), True),
        (made_pod(**LABELLED), NOT_SERVED, True),
        (made_pod(**LABELLED), Absent("not yet"), False),
        (made_pod(**LABELLED, **LONG_AGO), Absent("never"), True),
        (made_pod(**LABELLED, **LONG_AGO), "g", False),
    ],
)
async def test_a_pod_runs_alone_only_if_its_object_is_known_not_to_exist(pod, answer, is_decided):
    async with watching(SilentWatches(answer)) as objects:
        reading = await read(objects, pod)

    assert (reading.declaration, isinstance(reading.problem, Undecided)) == (None, not is_decided)


async def test_a_new_pod_does_not_rely_on_an_answer_from_before_its_crd_was_installed():
    async with watching(kube := SilentWatches(NOT_SERVED)) as objects:
        assert (await read(objects, made_pod(**LABELLED))).problem is None
        kube.answer = "g"

        assert isinstance((await read(objects, made_pod(**LABELLED))).problem, Undecided)


async def test_filter_does_not_wait_for_a_lookup_that_has_failed():
    async with watching(SilentWatches(Rejected(403, "forbidden"))) as objects:
        reading = await read(objects, made_pod(owner=("Job", "train")))

    assert (reading.is_being_looked_up, "forbidden" in str(reading.problem)) == (False, True)
