"""Answers "why does this pod wait?" over NATS. It holds nothing, and lets every filter go first."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

import structlog
from msgspec import Struct, field
from msgspec.structs import replace

from tonnage.accounts.accounts import Accounts, Claim, State
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import SerialQueue, Unavailable
from tonnage.explain.diagnosis import NAMED, ClusterSnapshot, Diagnosis, Group, Miss, Steps, survey
from tonnage.explain.kube_scheduler_message import Objection, objections
from tonnage.explain.suggestions import Adviser, Suggestion, Tenant
from tonnage.model.devices import Ask, Demand
from tonnage.model.errors import Invalid
from tonnage.model.gang import gang_name
from tonnage.model.message import Message
from tonnage.model.objects import Pod, PodStatus
from tonnage.model.quota import shortfall
from tonnage.model.reasons import Reason
from tonnage.placement.refusal import Refusal
from tonnage.runtime.settings import Settings
from tonnage.vendors.quota_charges import enlarge
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.questions.related_pods import GangReport, gang_report, preemption_note, victim_names
from tonnage_scheduler.questions.remarks import (
    Remark,
    on_closed_nodes,
    on_deleted_pods,
    on_failed_cards,
    on_paused_nodes,
    on_quota,
)
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.steps import finish

T = TypeVar("T")
log = structlog.get_logger()

SECONDS = 25
NO_OFFER = "this replica was not offered the pod"
_AT_ONCE = 4
_GROUPS = 50
_CLAIMS_A_STEP = 2000

Standing = Literal[
    "refused",
    "ruled-out",
    "fits",
    "held",
    "bound",
    "ended",
    "gated",
    "no-device",
    "invalid",
    "other-scheduler",
    "gang",
    "preempting",
]


class Condition(Struct, frozen=True):
    type: str = ""
    status: str = ""
    message: str = ""


class _Status(PodStatus, frozen=True):
    conditions: tuple[Condition, ...] = ()


class JudgedPod(Pod, frozen=True):
    status: _Status = field(default_factory=_Status)

    @property
    def verdict(self) -> str:
        """kube-scheduler's last word on why it has no node."""
        found = (c.message for c in self.status.conditions if (c.type, c.status) == ("PodScheduled", "False"))
        return next(found, "")[:16_384]


class Explain(Message, frozen=True):
    pod: JudgedPod
    # Only the replica that kube-scheduler calls knows which nodes it offered. Others then answer 503.
    need_offer: bool = False


class QuotaGap(Struct, frozen=True):
    resource: str
    needed: int
    free: int
    limit: int
    source: str


class Explanation(Message, frozen=True):
    state: Standing
    message: str
    asks: tuple[Ask, ...] = ()
    claim: Claim | None = None
    verdict: str = ""
    objections: list[Objection] = []
    offered: int | None = None  # None if it is not known, and every node with cards was tried
    ruled_out: list[str] = []  # the first few nodes with cards that were not offered
    fitting: list[str] = []
    groups: list[Group] = []
    quota: list[QuotaGap] = []
    nearest: Miss | None = None
    suggestions: list[Suggestion] = []
    gang: GangReport | None = None
    victims: list[str] = []  # the first few pods whose end it waits for
    preemption: str = ""  # why it preempts nobody
    remarks: list[Remark] = []


class Explainer:
    def __init__(
        self,
        vendors: Vendors,
        settings: Settings,
        replica: Replica,
        locks: NodeLocks,
        pending: PendingPods,
        gangs: GangFilter,
    ) -> None:
        self._vendors, self._names = vendors, settings.scheduler_names
        self._gangs, self._preempts = gangs, settings.preemption.enabled
        self._replica, self._locks, self._pending = replica, locks, pending
        self._file = SerialQueue(_AT_ONCE, f"the scheduler is already explaining {_AT_ONCE} pods")

    async def answer(self, request: Explain) -> Explanation:
        await self._replica.wait_until_synced(1)
        told, pod = await self._answer(request), request.pod
        accounts = self._replica.planner.accounts
        if told.state in ("bound", "gang"):
            told = replace(told, remarks=await _finish(_unsurveyed(told, pod, accounts)))
        meta = pod.metadata
        failures = on_failed_cards(accounts, meta.uid, meta.namespace, gang_name(meta))
        return replace(
            told,
            remarks=failures + self._on_pauses(told) + told.remarks,
            gang=gang_report(self._gangs, pod),
            victims=victim_names(accounts, told.claim),
            preemption=preemption_note(pod, accounts, enabled=self._preempts)
            if told.state == "refused"
            else "",
        )

    def _on_pauses(self, told: Explanation) -> list[Remark]:
        """A pod that holds cards waits only for their node."""
        paused = self._locks.paused_nodes
        if told.claim is not None:
            node, waits = told.claim.node, told.claim.state is State.HELD
            return on_paused_nodes([node] if waits and node in paused else [])
        return on_paused_nodes(paused if told.state in ("refused", "gang") else [])

    async def _answer(self, request: Explain) -> Explanation:
        pod, accounts = request.pod, self._replica.planner.accounts
        try:
            demand, problem = self._pending.demand(pod), ""
        except Invalid as error:
            demand, problem = None, str(error)
        claim = accounts.claims.get(pod.metadata.uid)
        asks = demand.asks if demand else self._vendors.asks(pod, running=True)
        if plain := standing(pod, claim, problem, bool(asks), self._names):
            return Explanation(*plain, asks, claim, pod.verdict)
        if demand is None:
            raise Invalid("the pod asks for no device")
        if demand.gang and not accounts.begun(pod.metadata.namespace, demand.gang.name):
            return self._member(request, demand, demand.gang.name)
        entry = self._pending.waiting.get(pod.metadata.uid)
        offered = entry.offered if entry else None
        if not objections(pod.verdict)[1]:
            # It has since ruled out every node itself, and had no need to call us.
            offered = frozenset()
        if offered is None and request.need_offer:
            raise Unavailable(NO_OFFER)
        return await self._work(
            Case(pod, demand, offered, self._locks.stuck(demand)).explain(self._vendors, accounts)
        )

    def _member(self, request: Explain, demand: Demand, gang: str) -> Explanation:
        pod = request.pod
        band = self._pending.roster.bands.get((pod.metadata.namespace, gang))
        if request.need_offer and not (
            band and any(each.offered or each.parked for each in band.recruits.values())
        ):
            raise Unavailable(NO_OFFER)
        why = self._gangs.waits_for(band) if band else "has no member that the scheduler has seen"
        message = f"It starts only with its gang {gang}, which {why}."
        return Explanation("gang", message, demand.asks, None, pod.verdict, objections(pod.verdict)[0])

    async def _work(self, steps: Steps[T]) -> T:
        try:
            async with asyncio.timeout(SECONDS), self._file.turn():
                return await _finish(steps)
        except TimeoutError:
            raise Unavailable(f"the scheduler was too busy to explain the pod in {SECONDS} s") from None


async def _finish(steps: Steps[T]) -> T:
    try:
        return await finish(steps)
    except Exception as error:
        # It has changed nothing, so a fault here is no reason to stop scheduling.
        log.exception("explain failed")
        raise Unavailable(f"the scheduler failed to explain the pod: {error!r}") from error


def _unsurveyed(told: Explanation, pod: Pod, accounts: Accounts) -> Steps[list[Remark]]:
    """The remarks for a pod that has its node, or that waits with its gang."""
    if told.state == "bound":
        own = {name: accounts.nodes[name] for name in (pod.spec.node_name,) if name in accounts.nodes}
        return (yield from on_closed_nodes(own, told.asks, own))
    nodes, claims = dict(accounts.nodes), list(accounts.claims.values())
    closed = yield from on_closed_nodes(nodes, told.asks, ())
    return closed + (yield from on_deleted_pods(claims, nodes, pod.metadata.namespace))


def standing(
    pod: JudgedPod, claim: Claim | None, problem: str, wants_cards: bool, schedulers: Sequence[str]
) -> tuple[Standing, str] | None:
    """The answer for a pod that is not waiting for cards."""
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
        return _holding(claim)
    if spec.scheduler_name and spec.scheduler_name not in schedulers:
        return "other-scheduler", f"It is for the scheduler {spec.scheduler_name}, not for {schedulers[0]}."
    if problem:
        return "invalid", f"Its request is invalid: {problem}."
    if spec.scheduling_gates:
        return (
            "gated",
            f"It waits for its scheduling gates: {', '.join(g.name for g in spec.scheduling_gates)}.",
        )
    return None


def _holding(claim: Claim) -> tuple[Standing, str]:
    if claim.victims:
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
class Case:
    pod: JudgedPod
    demand: Demand
    offered: Collection[str] | None
    stuck: Collection[str]

    def explain(self, vendors: Vendors, accounts: Accounts) -> Steps[Explanation]:
        """The books are copied in the first step, so they may change between steps."""
        pod, namespace = self.pod, self.pod.metadata.namespace
        fleet = ClusterSnapshot(
            vendors, dict(accounts.nodes), dict(accounts.loads), accounts.room(namespace, self.demand.traits)
        )
        claims = list(accounts.claims.values())
        tenants = partial(_tenants, claims, namespace)
        nodes = sorted(fleet.nodes if self.offered is None else self.offered)
        ruled_out = sorted(fleet.nodes.keys() - set(nodes))
        found = yield from survey(fleet, self.demand, nodes)
        fitting = [node for node in found.fitting if node not in self.stuck]
        locked = [node for node in found.fitting if node in self.stuck]
        suggestions: list[Suggestion] = []
        if not fitting:
            adviser = Adviser(fleet, pod, self.demand, found, tenants)
            # An objection to the pod itself, such as a missing volume, is no fault of any node's.
            about_pod = any(not each.count for each in objections(pod.verdict)[0])
            suggestions = yield from adviser.advise(locked, [] if about_pod else ruled_out)
        for node in locked:
            found.add(node, Refusal(Reason.LOCKED.value))
        gaps = self._gaps(fleet, found)
        remarks = [] if fitting else (yield from self._remarks(fleet, claims, gaps))
        return Explanation(
            *self._headline(len(fitting), len(nodes)),
            self.demand.asks,
            verdict=pod.verdict,
            objections=objections(pod.verdict)[0],
            offered=None if self.offered is None else len(nodes),
            ruled_out=ruled_out[:NAMED],
            fitting=fitting[:NAMED],
            groups=found.groups()[:_GROUPS],
            quota=gaps,
            nearest=found.nearest(),
            suggestions=suggestions,
            remarks=remarks,
        )

    def _remarks(
        self, fleet: ClusterSnapshot, claims: list[Claim], gaps: list[QuotaGap]
    ) -> Steps[list[Remark]]:
        accounts, asks = {gap.resource for gap in gaps}, self.demand.asks
        lacking = {each.limit.of or each.resource for each in fleet.room if each.resource in accounts}
        tried = fleet.nodes if self.offered is None else self.offered
        return [
            *(yield from on_closed_nodes(fleet.nodes, asks, self.offered or ())),
            *on_quota(fleet.vendors, asks, lacking),
            *(yield from on_deleted_pods(claims, tried, self.pod.metadata.namespace if gaps else None)),
        ]

    def _headline(self, fitting: int, tried: int) -> tuple[Standing, str]:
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
        if self.offered is None:
            return "refused", "No node has registered any cards."
        return "ruled-out", "kube-scheduler ruled out every node before it came to cards."

    def _gaps(self, fleet: ClusterSnapshot, found: Diagnosis) -> list[QuotaGap]:
        if found.fitting:
            return []
        largest = enlarge({}, (card for node in fleet.nodes.values() for card in node.cards))
        least = fleet.vendors.quota_charges.least_on(self.demand.asks, largest)
        cost = min(found.costs.values(), key=lambda each: sum(each.values()), default=least)
        return [
            QuotaGap(each.resource, short.asked, each.free, each.limit.amount, each.limit.source)
            for each in fleet.room
            if (short := shortfall(cost, (each,)))
        ]


def _tenants(claims: list[Claim], namespace: str, nodes: Sequence[str]) -> Steps[Mapping[str, list[Tenant]]]:
    found: dict[str, list[Tenant]] = {node: [] for node in nodes}
    for count, claim in enumerate(claims):
        if claim.node in found:
            quota = claim.quota if claim.namespace == namespace else {}
            name = f"{claim.namespace}/{claim.name}{' (deleted)' * claim.deleted}"
            found[claim.node].append(Tenant(name, claim.cards, quota))
        if count % _CLAIMS_A_STEP == 0:
            yield
    return found
