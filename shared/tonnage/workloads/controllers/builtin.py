"""Kubernetes' own Job and StatefulSet."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.gang import MAX_GANG, controller_digest, gang_size_in
from tonnage.workloads import keys
from tonnage.workloads.controllers.base import Controller, LaterPod, imagined_pod
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.objects import Job, StatefulSet
from tonnage.workloads.pods import gang_name_of


@dataclass(frozen=True)
class JobController(Controller):
    """A Job, whose gang is the pods that it runs at once."""

    job: Job

    def declaration(self) -> Declaration:
        """Return a gang of the Job's parallelism, or of its remaining completions if those are fewer."""
        pods = max(self.job.spec.pods_at_once(self.job.status.finished), 1)
        size = gang_size_in(pods, f"Job {self.job.metadata.name}'s spec.parallelism")
        return Declaration(gang_name_of(self.group), controller_digest(self.pod.metadata), size, self.group)


@dataclass(frozen=True)
class StatefulSetController(Controller):
    """A StatefulSet, whose gang is all of its replicas."""

    stateful_set: StatefulSet

    def declaration(self) -> Declaration:
        """Return a gang of the StatefulSet's replicas."""
        where = f"StatefulSet {self.stateful_set.metadata.name}'s spec.replicas"
        size = gang_size_in(max(self.stateful_set.spec.replicas, 1), where)
        return Declaration(gang_name_of(self.group), controller_digest(self.pod.metadata), size, self.group)

    def later_pods(self, gang: Group) -> Iterator[LaterPod]:
        """Yield all pods but the first, if each is made only once the one before it is ready."""
        spec, pod = self.stateful_set.spec, self.pod
        if spec.pod_management_policy != "OrderedReady":
            return
        shared_volumes = tuple(
            volume
            for volume in pod.spec.volumes or ()
            if not (claim := volume.persistent_volume_claim)
            or claim.claim_name != f"{volume.name}-{pod.metadata.name}"
        )
        template = replace(pod, spec=replace(pod.spec, volumes=shared_volumes))
        for ordinal in range(spec.ordinals.start + 1, spec.ordinals.start + min(spec.replicas, MAX_GANG)):
            name = f"{self.stateful_set.metadata.name}-{ordinal}"
            yield LaterPod(imagined_pod(template, pod, name, {keys.POD_INDEX: str(ordinal)}, {}), ordinal)
