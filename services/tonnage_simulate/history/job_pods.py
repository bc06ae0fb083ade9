"""Makes the pods of a job. They say how many cards it needs, and nothing of how long it will run."""

from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from tonnage.accounts.queues.tree import Path
from tonnage.model.full_objects import FullContainer, FullPod, FullPodSpec
from tonnage.model.gang import Gang
from tonnage.model.objects import Metadata, Resources
from tonnage.model.policy import Policy, parse_gpu_policy
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage.scheduling.kubernetes.residents import resident
from tonnage.scheduling.workload import Member, Workload, as_gang
from tonnage.vendors.registry import Vendors
from tonnage_simulate.gangs import as_member
from tonnage_simulate.history.fleet import Fleet
from tonnage_simulate.nodes import NVIDIA


@dataclass(frozen=True, eq=False, slots=True)
class Submitted:
    """A job's pods by UID, and the workload that they are to the scheduler."""

    pods: dict[str, FullPod]
    workload: Workload
    gpus: int


class PodMaker:
    """Gives every pod a new UID, and every version of a pod a higher number."""

    def __init__(self, settings: Settings, vendors: Vendors, fleet: Fleet) -> None:
        self._vendors, self._fleet, self._scheduler = vendors, fleet, settings.scheduler.name
        self._policy = Policy(settings.scheduler.node_policy, parse_gpu_policy(settings.scheduler.gpu_policy))
        self._numbers = count(1)
        # By namespace and cards: a lone pod and what the scheduler reads from it, which like pods share.
        self._lone: dict[tuple[str, int], tuple[FullPod, Member]] = {}

    def submit(self, namespace: str, queue: Path, gpus: int, now: float) -> Submitted:
        """Return a new job of whole cards. One that is larger than a node is a gang."""
        sizes, number = self._fleet.pods_for(gpus), next(self._numbers)
        gang = Gang(f"job-{number}", len(sizes)) if len(sizes) > 1 else None
        pods, alone = {}, []
        for position, cards in enumerate(sizes):
            uid, (pod, like) = f"job-{number}-{position}", self._pod(namespace, cards, gang)
            meta = replace(pod.metadata, name=uid, uid=uid, resource_version=str(number))
            pods[uid] = FullPod(meta, pod.spec)
            member = Member(uid, uid, like.demand, like.requirements, like.resident)
            alone.append(
                Workload(uid, namespace, (member,), (0, "", number), now, like.demand.gang, queue=queue)
            )
        return Submitted(pods, as_gang(gang.name, alone) if gang else alone[0], gpus)

    def bound(self, pod: FullPod, node: str, annotations: dict[str, str]) -> FullPod:
        """Return a pod as it is after its Binding."""
        meta = replace(
            pod.metadata,
            annotations=pod.metadata.annotations | annotations,
            resource_version=str(next(self._numbers)),
        )
        return FullPod(meta, replace(pod.spec, node_name=node))

    def _pod(self, namespace: str, cards: int, gang: Gang | None) -> tuple[FullPod, Member]:
        if (namespace, cards) not in self._lone:
            spec = self._vendors[NVIDIA].spec
            limits = Resources(
                {spec.count_resource: cards, spec.percent_resource: 100, spec.cores_resource: 100}
            )
            pod_spec = FullPodSpec((FullContainer("app", limits),), scheduler_name=self._scheduler)
            self._lone[namespace, cards] = self._read(FullPod(Metadata("", namespace), pod_spec))
        lone = self._lone[namespace, cards]
        return self._read(as_member(lone[0], gang)) if gang else lone

    def _read(self, pod: FullPod) -> tuple[FullPod, Member]:
        demand, ignored = self._vendors.demand(pod, self._policy), self._vendors.resource_names
        assert demand is not None
        return pod, Member("", "", demand, requirements_of_pod(pod, ignored), resident(pod, ignored))
