"""Answers "why does this pod wait?" over NATS. It holds nothing, and lets every filter go first."""

from contextlib import suppress

from msgspec.structs import replace

from tonnage.accounts.accounts import Accounts
from tonnage.api.explain import (
    TIMEOUT_SECONDS,
    Explain,
    Explanation,
    GangReport,
    JudgedPod,
    Remark,
)
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import SerialQueue, WrongReplica
from tonnage.explain.diagnosis import NAMED
from tonnage.explain.explanation import WaitingPod, state_unless_waiting, victim_names
from tonnage.explain.host_rules import HostRules
from tonnage.explain.kube_scheduler_message import objections
from tonnage.explain.preemption import NO_DEVICE
from tonnage.explain.remarks import (
    on_closed_nodes,
    on_deleted_pods,
    on_failed_cards,
    on_paused_nodes,
)
from tonnage.explain.tenant_form import tenant_form
from tonnage.model.claims import State
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.gang import Gang, gang_name, read_gang
from tonnage.model.naming import Naming
from tonnage.model.objects import Pod
from tonnage.model.queue import has_queue_gate
from tonnage.model.steps import Steps
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage.workloads.objects import Undecided
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.questions.answering import run_in_turn, run_safely
from tonnage_scheduler.questions.turn import TurnExplainer
from tonnage_scheduler.queue.pods import PendingPods

_NO_OFFER = "this replica was not offered the pod"
_TASK = "explain the pod"
_AT_ONCE = 4


class Explainer:
    """Explains pods from the replica and from what the scheduler remembers of them."""

    def __init__(
        self,
        vendors: Vendors,
        settings: Settings,
        replica: Replica,
        nodes: NodeWatch,
        pending: PendingPods,
        runner: CycleRunner,
    ) -> None:
        self._vendors, self._names = vendors, settings.scheduler_names
        self._runner, self._preempts = runner, settings.evicts
        self._replica, self._nodes, self._pending = replica, nodes, pending
        self._serial = SerialQueue(_AT_ONCE, f"the scheduler is already explaining {_AT_ONCE} pods")

    async def answer(self, request: Explain) -> Explanation:
        """Return the pod's explanation, with remarks on its cards, its gang and its preemption."""
        pod, naming = request.pod, Naming(request.tenant)
        if not naming.shows(pod.metadata.namespace):
            raise Invalid("the pod is not in the tenant's namespace")
        await self._replica.wait_until_synced(1)
        explanation = await self._explain(request, naming)
        accounts = self._replica.accounts
        if explanation.state in ("bound", "gang"):
            explanation = replace(
                explanation,
                remarks=await run_safely(
                    _remarks_without_diagnosis(explanation, pod, accounts, naming), _TASK
                ),
            )
        meta = pod.metadata
        if explanation.state == "no-device" and self._cannot_preempt(pod):
            explanation = replace(explanation, preemption=NO_DEVICE)
        failures = on_failed_cards(accounts, meta.uid, meta.namespace, gang_name(meta))
        explanation = replace(
            explanation,
            remarks=failures + self._on_pauses(explanation) + explanation.remarks,
            gang=self._gang_report(pod),
            victims=victim_names(accounts, explanation.claim, naming),
        )
        return tenant_form(explanation, naming.tenant, accounts) if naming.tenant else explanation

    def _cannot_preempt(self, pod: Pod) -> bool:
        """Return whether a pod with no card waits in a profile whose own preemption is off."""
        return self._preempts and not pod.spec.node_name and pod.spec.scheduler_name in self._names

    def _on_pauses(self, explanation: Explanation) -> list[Remark]:
        """Return a remark on the paused nodes. For a pod that holds cards, only their node matters."""
        paused = self._nodes.paused
        if explanation.claim is not None:
            node, waits = explanation.claim.node, explanation.claim.state is State.HELD
            return on_paused_nodes([node] if waits and node in paused else [])
        return on_paused_nodes(paused if explanation.state in ("refused", "gang") else [])

    async def _explain(self, request: Explain, naming: Naming) -> Explanation:
        pod, accounts = request.pod, self._replica.accounts
        try:
            demand, problem = self._demand(pod), ""
        except Undecided as error:
            message = f"It may be in a gang, and {error}."
            return Explanation("gang", message, self._vendors.asks(pod, running=True), None, pod.verdict)
        except Invalid as error:
            demand, problem = None, str(error)
        claim = accounts.claims.get(pod.metadata.uid)
        asks = demand.asks if demand else self._vendors.asks(pod, running=True)
        if state := state_unless_waiting(pod, claim, problem, bool(asks), self._names):
            explanation = Explanation(*state, asks, claim, pod.verdict)
            if explanation.state != "preempting":
                return explanation
            return await self._run_in_turn(self._with_turn(explanation, pod, naming))
        if demand is None:
            raise Invalid("the pod asks for no device")
        if request.need_offer and not self._pending.is_called:
            raise WrongReplica(_NO_OFFER)
        if demand.gang and not accounts.joins(pod.metadata.namespace, demand.gang):
            explanation = self._explain_member(pod, demand, demand.gang)
            return await self._run_in_turn(self._with_turn(explanation, pod, naming))
        queued = self._pending.all.get(pod.metadata.uid)
        offered = queued.offered if queued else None
        if has_queue_gate(pod.spec):
            # Its verdict is only the API server's note of the gate.
            untried = replace(pod, status=replace(pod.status, conditions=()))
            return await self._run_in_turn(self._diagnose(untried, demand, None, naming))
        if not objections(pod.verdict)[1]:
            # kube-scheduler has since ruled out every node itself, and had no need to call us.
            offered = frozenset()
        if offered is None and request.need_offer:
            raise WrongReplica(_NO_OFFER)
        return await self._run_in_turn(self._diagnose(pod, demand, offered, naming))

    def _demand(self, pod: Pod) -> Demand | None:
        entry = self._pending.all.get(pod.metadata.uid)
        is_declared = entry is not None and entry.reading is not None and not pod.spec.node_name
        return self._pending.demand_of(entry) if entry and is_declared else self._pending.demand(pod)

    def _diagnose(
        self, pod: JudgedPod, demand: Demand, offered: frozenset[str] | None, naming: Naming
    ) -> Steps[Explanation]:
        """Explain a pod that is placed by itself."""
        rules, entry = None, self._pending.waiting.get(pod.metadata.uid)
        if entry is not None and (workload := self._runner.workloads.of_pod(entry)):
            rules = HostRules(self._runner.watch.cluster, workload.members[0].requirements)
        waiting = WaitingPod(pod, demand, offered, self._nodes.stuck(demand), naming, rules)
        explanation = yield from waiting.explain(self._vendors, self._replica.accounts)
        return (yield from self._with_turn(explanation, pod, naming))

    def _with_turn(self, explanation: Explanation, pod: Pod, naming: Naming) -> Steps[Explanation]:
        if pod.metadata.uid not in self._pending.waiting:
            return explanation
        return (yield from TurnExplainer(self._runner, naming).extend(explanation, pod.metadata.uid))

    async def _run_in_turn(self, steps: Steps[Explanation]) -> Explanation:
        return await run_in_turn(steps, self._serial, TIMEOUT_SECONDS, _TASK)

    def _explain_member(self, pod: JudgedPod, demand: Demand, gang: Gang) -> Explanation:
        """Explain a member of a gang that has not begun."""
        group = self._runner.workloads.groups.of(pod.metadata.namespace, gang)
        why = group.current_wait().message if group else "has no member that the scheduler has seen"
        message = f"It starts only with its gang {gang.name}, which {why}."
        return Explanation("gang", message, demand.asks, None, pod.verdict, objections(pod.verdict)[0])

    def _gang_report(self, pod: Pod) -> GangReport | None:
        """Return how far the pod's gang has come, or None if the pod is in no valid gang."""
        entry = self._pending.all.get(pod.metadata.uid)
        gang = entry.membership.gang if entry and entry.membership else None
        with suppress(Invalid):
            gang = gang or read_gang(pod.metadata)
        if gang is None:
            return None
        namespace, topology = pod.metadata.namespace, self._runner.topology
        claims = [
            claim for claim in self._replica.accounts.members(namespace, gang.name) if not claim.leaving
        ]
        group = self._runner.workloads.groups.of(namespace, gang)
        domains = {
            label: sorted({topology.value(claim.node, label) for claim in claims} - {""})[:NAMED]
            for label in filter(None, (gang.required, gang.preferred))
        }
        bound = sum(claim.state in (State.BOUND, State.MOVING) for claim in claims)
        return GangReport(gang.name, gang.size, len(group.members) if group else 0, bound, domains)


def _remarks_without_diagnosis(
    explanation: Explanation, pod: Pod, accounts: Accounts, naming: Naming
) -> Steps[list[Remark]]:
    """Return the remarks for a pod that has its node, or that waits with its gang."""
    if explanation.state == "bound":
        its_node = {name: accounts.nodes[name] for name in (pod.spec.node_name,) if name in accounts.nodes}
        return (yield from on_closed_nodes(its_node, explanation.asks, its_node))
    nodes, claims = dict(accounts.nodes), list(accounts.claims.values())
    closed = yield from on_closed_nodes(nodes, explanation.asks, ())
    return closed + (yield from on_deleted_pods(claims, nodes, pod.metadata.namespace, naming))
