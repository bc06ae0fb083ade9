"""The production ledger and scheduling cycle, joined with no I/O. It is never told how long a job runs."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from tonnage.accounts.changes import ClaimChange
from tonnage.api.accounting import Commit, Earmark, Reply, Request, Reserve, ReserveGang, cards_of
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Divide, Gone, Observation, Seen
from tonnage.ledger.queues import QueueRules
from tonnage.model import keys
from tonnage.model.full_objects import FullPod
from tonnage.model.objects import PodStatus
from tonnage.model.steps import complete
from tonnage.runtime.settings import Settings
from tonnage.scheduling.cycle import Memory, Outcome, Proposal, run_cycle
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.cluster import Cluster
from tonnage.scheduling.planner import Planner
from tonnage.scheduling.snapshot import CycleRules, Snapshot
from tonnage.scheduling.workload import Workload
from tonnage.vendors.registry import Vendors
from tonnage_simulate.errors import InputError
from tonnage_simulate.history.fleet import Fleet
from tonnage_simulate.history.job_pods import PodMaker, Submitted
from tonnage_simulate.history.tenants import Tenants
from tonnage_simulate.nodes import NVIDIA

_ENDED = PodStatus(phase="Succeeded")


class VirtualCluster:
    """A cluster that starts empty. Pods bind and end at once, at the time `now`."""

    def __init__(self, settings: Settings, fleet: Fleet, tenants: Tenants, *, queues: bool) -> None:
        """Without `queues`, nothing is evicted and no room is kept."""
        self.now = self.divided_at = 0.0
        self._gpus = fleet.gpus
        self._vendors = vendors = Vendors(settings)
        if NVIDIA not in vendors:
            raise InputError("the settings must leave NVIDIA cards enabled")
        preemption, reservations = settings.preemption, settings.reservations
        rules = QueueRules(
            settings.scheduler_names, settings.queues.half_life_seconds, preemption.min_runtime_seconds
        )
        self.ledger = Ledger(vendors, DevicePluginAdapter(vendors), 1, rules if queues else None)
        self._planner, self._kubernetes, self._memory = Planner(vendors), Cluster(), Memory()
        # What the planner has yet to take in. Of a claim's several changes, it needs only the last.
        self._claims: dict[str, ClaimChange] = {}
        self._maker, self._pods = PodMaker(settings, vendors, fleet), dict[str, FullPod]()
        nodes = list(fleet.api_objects(vendors, tenants.model))
        self._snapshot = Snapshot(
            self._planner,
            self._kubernetes,
            Topology({node.metadata.name: node.metadata.labels for node in nodes}),
            CycleRules(
                queues,
                preemption.min_runtime_seconds,
                preemption.wait_seconds,
                queues and reservations.enabled,
                reservations.after_seconds,
                reservations.lapse_seconds,
            ),
        )
        for node in nodes:
            self._apply(Seen(node))
            self._kubernetes.put_node(node)
        if queues:
            for seen in chain(map(Seen, tenants.namespaces.values()), map(Seen, tenants.queues)):
                self._apply(seen)

    @property
    def free_gpus(self) -> int:
        """The cards that no pod holds."""
        return self._gpus - sum(map(len, self.ledger.accounts.loads.values()))

    def submit(self, namespace: str, gpus: int) -> Submitted:
        """Create a job's pods."""
        job = self._maker.submit(namespace, self.ledger.accounts.queues.path(namespace, ""), gpus, self.now)
        self._pods |= job.pods
        for pod in job.pods.values():
            self._apply(Seen(pod))
        return job

    def end(self, job: Submitted) -> None:
        """End and delete a job's pods."""
        for uid in job.pods:
            self._apply(Gone(replace(self._pods.pop(uid), status=_ENDED)))
            self._kubernetes.remove(uid)

    def divide(self) -> bool:
        """Have the writer work out the queues' shares, and return whether there are queues."""
        if self.ledger.queues:
            self.divided_at = self.now
            self._apply(Divide())
        return self.ledger.queues is not None

    def cycle(self, workloads: Sequence[Workload]) -> Outcome:
        """Run one scheduling cycle. Nothing changes meanwhile, so it needs no copy of the accounts."""
        for change in self._claims.values():
            self._planner.accounts.apply(change)
        self._claims.clear()
        memory = self._memory.of_waiting({each.key for each in workloads}.__contains__)
        outcome = complete(run_cycle(self._snapshot, workloads, memory, self.now))
        self._memory = outcome.memory
        return outcome

    def reserve(self, proposal: Proposal) -> bool:
        """Ask the writer for a proposal's cards, and return whether it granted them."""
        holds = tuple(
            Reserve(seat.uid, seat.namespace, seat.name, seat.node, member.demand, 1, cards=cards_of(seat))
            for member, seat in ((each.member, each.claim) for each in proposal.placements)
        )
        victims = tuple(victim.uid for victim in proposal.victims)
        if proposal.workload.is_whole_gang:
            return not self._apply(ReserveGang(holds, victims)).refused
        return not self._apply(Earmark(holds[0], victims) if victims else holds[0]).refused

    def bind(self, proposal: Proposal) -> None:
        """Bind the pods of a proposal that was granted, once its victims have ended."""
        for placement in proposal.placements:
            pod, node = self._pods[uid := placement.member.uid], placement.claim.node
            reply = self._apply(Commit(uid, node, pod.metadata.version))
            if reply.refused or reply.claim is None:
                raise RuntimeError(f"the writer took back the cards that it gave {uid}: {reply.message}")
            notes = encode_allocation(self._vendors, pod, node, reply.claim.grants, reply.cards, 0)
            notes[keys.BIND_TIME] = str(int(self.now))
            if proposal.victims:
                notes[keys.EARMARK] = node
            self._pods[uid] = self._maker.bound(pod, node, notes)
            self._apply(Seen(self._pods[uid]))
            self._kubernetes.put(uid, node, placement.member.resident)

    def _apply(self, command: Request | Observation) -> Reply:
        result = self.ledger.apply(command, self.now, unix_time=self.now)
        for change in result.changes:
            if isinstance(change, ClaimChange):
                self._claims[change.uid] = change
            else:
                self._planner.accounts.apply(change)
        return result.reply
