"""Kubeflow's MPIJob, whose gang is its workers and its launcher."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import field
from msgspec.structs import replace

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import gang_size_in, owner_digest
from tonnage.workloads import keys
from tonnage.workloads.controllers.base import Controller, LaterPod, imagined_pod
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.objects import CustomObject, Spec
from tonnage.workloads.pods import gang_name_of


class _Replicas(Spec, frozen=True):
    replicas: int = 0
    template: FullPod = field(default_factory=FullPod)


class _Spec(Spec, frozen=True):
    launcher_creation_policy: str = "AtStartup"
    mpi_replica_specs: dict[str, _Replicas] = {}


@dataclass(frozen=True)
class MpiJobController(Controller):
    """An MPIJob."""

    job: CustomObject

    def declaration(self) -> Declaration:
        """Return a gang of the workers and the launcher."""
        workers = self.job.read(_Spec, "MPIJob").mpi_replica_specs.get("Worker", _Replicas()).replicas
        where = f"MPIJob {self.job.metadata.name}'s spec.mpiReplicaSpecs.Worker.replicas, with the launcher,"
        size = gang_size_in(workers + 1, where)
        return Declaration(gang_name_of(self.group), owner_digest(self.job.metadata.uid), size, self.group)

    def later_pods(self, gang: Group) -> Iterator[LaterPod]:
        """Yield the launcher, if it is made only once the workers are ready."""
        spec = self.job.read(_Spec, "MPIJob")
        launcher = spec.mpi_replica_specs.get("Launcher")
        if launcher and spec.launcher_creation_policy == "WaitForWorkersReady":
            name, labels = f"{self.job.metadata.name}-launcher", {keys.KUBEFLOW_ROLE: "launcher"}
            pod = imagined_pod(launcher.template, self.pod, name, labels, {})
            yield LaterPod(replace(pod, metadata=replace(pod.metadata, owner_references=())), "launcher")
