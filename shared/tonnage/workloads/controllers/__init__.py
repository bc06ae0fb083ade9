"""One module for each kind of controller: the gang that its pods form, and which of them it makes late."""

from collections.abc import Iterator, Mapping

from tonnage.model.full_objects import FullPod
from tonnage.workloads import keys, objects
from tonnage.workloads.controllers.base import Controller
from tonnage.workloads.controllers.builtin import JobController, StatefulSetController
from tonnage.workloads.controllers.job_set import JobSetController
from tonnage.workloads.controllers.leader_worker_set import LeaderWorkerSetController
from tonnage.workloads.controllers.mpi_job import MpiJobController
from tonnage.workloads.declaration import Group
from tonnage.workloads.objects import Lookup


def controllers_of(pod: FullPod, groups: Mapping[str, Group], lookup: Lookup) -> Iterator[Controller]:
    """Yield the controllers above a pod that still exist, from the top down."""
    if group := groups.get("lws"):
        # Its StatefulSets say nothing more, and its pods say enough even if it cannot be read.
        found = lookup.get(objects.LEADER_WORKER_SET, pod.metadata.labels[keys.LWS_NAME])
        notes, leader = (found.metadata.annotations, _leader_uid(pod, lookup)) if found else ({}, "")
        yield LeaderWorkerSetController(pod, group, notes, found, leader)
        return
    if (group := groups.get("jobset")) and (
        found := lookup.get(objects.JOB_SET, group.name, group.details[0])
    ):
        yield JobSetController(pod, group, found.metadata.annotations, found)
    if (group := groups.get("mpi")) and (found := lookup.get(objects.MPI_JOB, group.name)):
        yield MpiJobController(pod, group, found.metadata.annotations, found)
    if (group := groups.get("controller")) and (owner := pod.metadata.controller):
        if owner.kind == "Job":
            if job := lookup.get(objects.JOB, owner.name, owner.uid):
                yield JobController(pod, group, job.metadata.annotations, job)
        elif stateful_set := lookup.get(objects.STATEFUL_SET, owner.name, owner.uid):
            yield StatefulSetController(pod, group, stateful_set.metadata.annotations, stateful_set)


def _leader_uid(pod: FullPod, lookup: Lookup) -> str:
    """Return the UID of the leader of a LeaderWorkerSet's pod. It owns the StatefulSet of its workers."""
    meta, owner = pod.metadata, pod.metadata.controller
    if meta.labels.get(keys.LWS_WORKER_INDEX) == "0":
        return meta.uid
    workers = owner and lookup.get(objects.STATEFUL_SET, owner.name, owner.uid)
    return next((each.uid for each in workers.metadata.owner_references), "") if workers else ""
