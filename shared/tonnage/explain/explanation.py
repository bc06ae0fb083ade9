"""Puts together the explanation of why a pod waits, from the pod and the accounts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.explain import (
    Explanation,
    JudgedPod,
    PodState,
    QuotaGap,
    Remark,
    Suggestion,
)
from tonnage.explain.diagnosis import NAMED, Diagnosis, diagnose
from tonnage.explain.host_rules import HostRules
from tonnage.explain.kube_scheduler_message import objections
from tonnage.explain.remarks import (
    on_closed_nodes,
    on_deleted_pods,
    on_quota,
)
from tonnage.explain.suggestions import Adviser
from tonnage.model.claims import Claim, ClaimKind, State
from tonnage.model.devices import Demand
from tonnage.model.naming import Naming
from tonnage.model.queue import has_queue_gate
from tonnage.model.quota import shortfall
from tonnage.model.reasons import Reason
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.vendors.quota_charges import update_largest_cards
from tonnage.vendors.registry import Vendors

_GROUPS = 50


def state_unless_waiting(
    pod: JudgedPod, claim: Claim | None, problem: str, wants_cards: bool, schedulers: Sequence[str]
) -> tuple[PodState, str] | None:
    """Return the state and message of a pod that is not waiting for cards, or None for a pod that is.

    `problem` is why the pod's request is invalid, if it is.
    """
    spec = pod.spec
    if pod.ended:
        why = pod.status.phase if pod.status.phase in ("Succeeded", "Failed") else "deleted"
        return "ended", f"It has ended ({why}), and needs no cards."
    if not wants_cards and not problem:
        where = f" It is on {spec.node_name}." if spec.node_name else ""
        return "no-device", f"It asks for no device that Tonnage manages.{where}"
    if node := spec.node_name or (claim.node if claim and claim.state in (State.BOUND, State.MOVING) else ""):
        unknown = (
            " Its cards are unknown, since its allocation cannot be read." if claim and claim.withheld else ""
        )
        return "bound", f"It is on {node}, in phase {pod.status.phase or 'Pending'}.{unknown}"
    if claim is not None:
        return _state_of_holder(claim)
    if spec.scheduler_name and spec.scheduler_name not in schedulers:
        return "other-scheduler", f"It is for the scheduler {spec.scheduler_name}, not for {schedulers[0]}."
    if problem:
        return "invalid", f"Its request is invalid: {problem}."
    if spec.scheduling_gates and not has_queue_gate(spec):
        return (
            "gated",
            f"It waits for its scheduling gates: {', '.join(gate.name for gate in spec.scheduling_gates)}.",
        )
    return None


def _state_of_holder(claim: Claim) -> tuple[PodState, str]:
    if claim.kind is ClaimKind.EARMARK:
        return (
            "preempting",
            f"Cards are earmarked for it on {claim.node}, once the pods that it preempts end.",
        )
    waits = (
        "it waits for its gang, and its turn at the node" if claim.gang else "it waits its turn at the node"
    )
    next_step = waits if claim.state is State.HELD else "its Binding is on its way"
    return "held", f"Cards are held for it on {claim.node}, and {next_step}."


@dataclass(frozen=True)
class WaitingPod:
    """A pod that waits for cards, with what the scheduler knows of its nodes."""

    pod: JudgedPod
    demand: Demand
    offered: Collection[str] | None  # the nodes that kube-scheduler offered, or None if that is not known
    stuck: Collection[str]  # the nodes whose lock has stood too long
    naming: Naming
    rules: HostRules | None = None  # None for a pod that the scheduler's own watch has not shown waiting

    def explain(self, vendors: Vendors, accounts: Accounts) -> Steps[Explanation]:
        """Try the pod on every offered node, and return why it does not fit and what would help.

        The accounts are copied in the first step, so they may change between steps.
        """
        pod, namespace = self.pod, self.pod.metadata.namespace
        snapshot = ClusterSnapshot.of(accounts, vendors, namespace, self.demand.traits)
        nodes = sorted(snapshot.nodes if self.offered is None else self.offered)
        if self.offered is None and self.rules is not None:
            nodes = yield from self.rules.passing(nodes)
        ruled_out = sorted(snapshot.nodes.keys() - set(nodes))
        diagnosis = yield from diagnose(snapshot, self.demand, nodes)
        fitting = [node for node in diagnosis.fitting if node not in self.stuck]
        locked = [node for node in diagnosis.fitting if node in self.stuck]
        suggestions: list[Suggestion] = []
        if not fitting:
            adviser = Adviser(snapshot, pod, self.demand, diagnosis, self.rules, self.naming)
            # An objection to the pod itself, such as a missing volume, is no fault of any node's.
            about_pod = any(not objection.count for objection in objections(pod.verdict)[0])
            suggestions = yield from adviser.advise(locked, [] if about_pod else ruled_out)
        for node in locked:
            diagnosis.add(node, Refusal.of_node(Reason.LOCKED))
        gaps = self._quota_gaps(snapshot, diagnosis)
        remarks = [] if fitting else (yield from self._remarks(snapshot, gaps))
        return Explanation(
            *self._headline(len(fitting), len(nodes), len(ruled_out)),
            self.demand.asks,
            verdict=pod.verdict,
            objections=objections(pod.verdict)[0],
            offered=None if self.offered is None else len(nodes),
            ruled_out=ruled_out[:NAMED],
            fitting=fitting[:NAMED],
            groups=diagnosis.groups()[:_GROUPS],
            quota=gaps,
            nearest=diagnosis.nearest(),
            suggestions=suggestions,
            remarks=remarks,
        )

    def _remarks(self, snapshot: ClusterSnapshot, gaps: list[QuotaGap]) -> Steps[list[Remark]]:
        short_of, asks = {gap.resource for gap in gaps}, self.demand.asks
        lacking = {left.limit.of or left.resource for left in snapshot.headroom if left.resource in short_of}
        tried = snapshot.nodes if self.offered is None else self.offered
        return [
            *(yield from on_closed_nodes(snapshot.nodes, asks, self.offered or ())),
            *on_quota(snapshot.vendors, asks, lacking),
            *(
                yield from on_deleted_pods(
                    snapshot.claims, tried, self.pod.metadata.namespace if gaps else None, self.naming
                )
            ),
        ]

    def _headline(self, fitting: int, tried: int, ruled_out: int) -> tuple[PodState, str]:
        which = "with cards" if self.offered is None else "that kube-scheduler offered"
        if fitting and self.offered is None and not self.pod.verdict:
            return (
                "fits",
                f"It fits {fitting} of the {tried} nodes {which}, but kube-scheduler has not tried it.",
            )
        if fitting:
            rest = "if its other needs allow" if self.offered is None else "when it next tries"
            return (
                "fits",
                f"It fits {fitting} of the {tried} nodes {which}, so kube-scheduler can place it {rest}.",
            )
        if tried:
            return "refused", f"It fits no node, of {tried} {which}."
        if self.offered is None and not ruled_out:
            return "refused", "No node has registered any cards."
        return "ruled-out", "kube-scheduler ruled out every node before it came to cards."

    def _quota_gaps(self, snapshot: ClusterSnapshot, diagnosis: Diagnosis) -> list[QuotaGap]:
        """Return the quota limits that the pod would pass even on the node where it costs least."""
        if diagnosis.fitting:
            return []
        largest = update_largest_cards({}, (card for node in snapshot.nodes.values() for card in node.cards))
        least = snapshot.vendors.quota_charges.min_charge_on(self.demand.asks, largest)
        cost = min(diagnosis.costs.values(), key=lambda charge: sum(charge.values()), default=least)
        return [
            QuotaGap(left.resource, short.asked, left.free, left.limit.amount, left.limit.source)
            for left in snapshot.headroom
            if (short := shortfall(cost, (left,)))
        ]


def victim_names(accounts: Accounts, claim: Claim | None, naming: Naming) -> list[str]:
    """Return the first few pods whose end an earmark waits for, as NAMESPACE/POD."""
    victims = (accounts.claims.get(uid) for uid in (accounts.awaited(claim) if claim else ()))
    return naming.pods((victim.namespace, victim.name) for victim in victims if victim)[:NAMED]
