"""A cluster that is filled by hand, and on which scheduling cycles are run and carried out with no I/O."""

from dataclasses import replace as copy_with

from msgspec import convert
from msgspec.structs import replace

from tests.builders import VENDORS, card, gpu, inventory, pod_json
from tonnage.accounts.changes import ClaimChange, HostChange, NodeChange, QuotaChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.claims import State
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.model.gang import Gang
from tonnage.model.host import HostResources
from tonnage.model.policy import Policy
from tonnage.model.quota import Limit
from tonnage.model.steps import complete
from tonnage.scheduling.cycle import Memory, run_cycle
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.cluster import Cluster
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage.scheduling.kubernetes.residents import resident
from tonnage.scheduling.planner import Planner
from tonnage.scheduling.snapshot import CycleRules, Snapshot
from tonnage.scheduling.workload import Member, Workload

WHOLE = 16000
HOST, LEAF, SPINE = "kubernetes.io/hostname", "fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"
START = 1_000_000
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def member(uid, *apps, cards=1, memory=WHOLE, cpu=0, namespace="ml", labels=None, annotations=None, **spec):
    """A pod that asks for `memory` of each of `cards`, unless `apps` are given."""
    fields = {"name": uid, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    written = pod_json(*(apps or [gpu(memory, gpu=cards)]), **fields)
    written["spec"] |= spec
    written["spec"]["containers"].append({"name": "cpu", "resources": {"requests": {"cpu": str(cpu)}}})
    pod, ignored = convert(written, FullPod), VENDORS.resource_names
    demand = VENDORS.demand(pod, Policy())
    return Member(uid, uid, demand, requirements_of_pod(pod, ignored), resident(pod, ignored))


def near(key, **labels):
    """An affinity to the pods with these labels."""
    return {"podAffinity": {_REQUIRED: [{"labelSelector": {"matchLabels": labels}, "topologyKey": key}]}}


def apart(key, **labels):
    return {"podAntiAffinity": near(key, **labels)["podAffinity"]}


_PLAIN = member("plain")


class PlannedCluster:
    """The cards of node `a` are `a-0`, `a-1` and so on, of 16000 MiB each. `rules` are `CycleRules`."""

    def __init__(self, **rules):
        self.planner, self.kubernetes = Planner(VENDORS), Cluster()
        self.accounts, self.labels = self.planner.accounts, {}
        self.topology, self.rules = Topology(self.labels), CycleRules(**rules)
        self.now, self.memory, self.waiting = START, Memory(), {}
        self.resting = set()  # the keys of the waiting workloads that miss the cycles
        self.remainders = []  # what running gangs lack
        self.searches, self.evicted, self._arrivals = 0, [], 0

    def add(self, name, cards, labels=None, *, cpu=64, size=WHOLE, **spec):
        """`cards` is a number of A100s, or a list of models."""
        models = ["A100"] * cards if isinstance(cards, int) else cards
        made = (card(f"{name}-{number}", size, type=f"NVIDIA {model}") for number, model in enumerate(models))
        self.accounts.apply(NodeChange(name, inventory(*made)))
        self.accounts.apply(HostChange(name, HostResources(1000 * cpu, 0)))
        self.labels[name] = {HOST: name} | (labels or {})
        meta, status = {"name": name, "labels": self.labels[name]}, {"allocatable": {"cpu": cpu, "pods": 110}}
        self.kubernetes.put_node(convert({"metadata": meta, "spec": spec, "status": status}, FullNode))

    def limit(self, resource, amount, model="", namespace="ml"):
        """Set a limit on a model before any pod runs."""
        account = f"{resource}[{model}]" if model else resource
        limit = Limit(amount, "q", resource, (model,)) if model else Limit(amount, "q")
        self.accounts.apply(
            QuotaChange(namespace, self.accounts.limits.get(namespace, {}) | {account: limit})
        )

    def run(self, uid, on, memory=WHOLE, namespace="ml", *, pod=_PLAIN, ends_by=None, grace=30, **fields):
        """A bound pod, like the member `pod`, on the card or cards `on`. `fields` are of its claim."""
        cards = [on] if isinstance(on, str) else on
        request = Reserve(uid, namespace, uid, cards[0].rpartition("-")[0], pod.cards)
        grants = tuple(pod.demand.asks[0].grant(id_, memory, 0) for id_ in cards)
        claim = build_hold(self.accounts, VENDORS.quota_charges, request, grants)
        self._put(
            replace(claim, **{"state": State.BOUND} | fields), pod, ends_by=ends_by, grace_seconds=grace
        )

    def run_without_cards(self, uid, node, cpu, **fields):
        self.kubernetes.put(uid, node, replace(member(uid, cpu=cpu).resident, **fields))
        self.accounts.apply(HostChange(node, self.accounts.spare[node] - HostResources(1000 * cpu, 0)))

    def fill(self, node, **fields):
        """Run a pod on each card of a node, with the card's name."""
        for id_ in self.accounts.cards(node):
            self.run(id_, id_, **fields)

    def end(self, *uids):
        for uid in uids:
            self.accounts.apply(ClaimChange(uid, None))
            self.kubernetes.remove(uid)

    def free(self, on):
        load = self.accounts.loads.get(on.rpartition("-")[0], {}).get(on)
        return WHOLE - (load.memory if load else 0)

    def node_of(self, uid):
        return self.accounts.claims[uid].node

    def submit(self, uid, *apps, priority=0, may_preempt=True, max_seconds=None, **pod):
        """Have a lone pod wait."""
        members = (member(uid, *apps, **pod),)
        return self._wait(uid, members, priority, may_preempt=may_preempt, max_seconds=max_seconds)

    def submit_gang(self, name, members, *, priority=0, required="", preferred="", anchors=None, **pod):
        """Have a gang wait. `members` may be a number of like pods: for gang `g`, `g0`, `g1` and so on."""
        if isinstance(members, int):
            members = [member(f"{name}{number}", **pod) for number in range(members)]
        gang, joined = Gang(name, len(members), required, preferred), []
        for each in members:
            host = HostResources(each.resident.footprint.resources.get("cpu", 0), 0)
            joined.append(copy_with(each, demand=replace(each.demand, gang=gang, host=host)))
        return self._wait(name, tuple(joined), priority, gang=gang, anchors=anchors)

    def steps(self, **snapshot):
        """The steps of one cycle."""
        listed = (workload for key, workload in self.waiting.items() if key not in self.resting)
        workloads = sorted(listed, key=lambda workload: workload.turn)
        seen = Snapshot(self.planner.copy(), self.kubernetes, self.topology, self.rules, **snapshot)
        return run_cycle(
            seen, workloads, self.memory.of_waiting(self.waiting.__contains__), self.now, self.remainders
        )

    def cycle(self, **snapshot):
        """Run one cycle, and carry out nothing."""
        outcome = complete(self.steps(**snapshot))
        self.memory, self.searches = outcome.memory, self.searches + outcome.searches
        return outcome

    def victims(self, **snapshot):
        """The sorted victims of one cycle's first proposal, or None if it has none."""
        proposals = self.cycle(**snapshot).proposals
        return sorted(victim.uid for victim in proposals[0].victims) if proposals else None

    def settle(self, after=0, **snapshot):
        """Let `after` seconds pass, and run cycles until nothing more starts. Return the keys that did."""
        self.now, started = self.now + after, []
        while True:
            outcome = self.cycle(**snapshot)
            for proposal in outcome.proposals:
                self.carry_out(proposal)
                started.append(proposal.workload.key)
            if outcome.complete and not outcome.proposals and outcome.again_at > self.now:
                return started

    def carry_out(self, proposal):
        """End the victims at once, and bind the members."""
        workload, victims = proposal.workload, [victim.uid for victim in proposal.victims]
        self.end(*victims)
        self.evicted += victims
        del self.waiting[workload.key]
        for placement in proposal.placements:
            pod = placement.member
            assert self.kubernetes.objection(pod.requirements, placement.claim.node, [pod.uid]) is None
            bound = {"priority": workload.priority, "preemptible": pod.resident.preemptible}
            claim = replace(placement.claim, state=State.BOUND, started=int(self.now), **bound)
            self._put(claim, pod, ends_by=workload.max_seconds and self.now + workload.max_seconds)
            cards = self.accounts.cards(claim.node)
            assert not any(self.accounts.loads[claim.node][id_].exceeds(cards[id_]) for id_ in claim.cards)

    def _wait(self, key, members, priority, **fields):
        self._arrivals += 1
        members = tuple(copy_with(m, resident=replace(m.resident, priority=priority)) for m in members)
        namespace, turn = members[0].resident.namespace, (-priority, "", self._arrivals)
        self.waiting[key] = Workload(key, namespace, members, turn, self.now, **fields)
        return self.waiting[key]

    def _put(self, claim, pod, **fields):
        shared = ("namespace", "name", "priority", "leaving", "preemptible", "started")
        fields |= {name: getattr(claim, name) for name in shared}
        self.accounts.apply(ClaimChange(claim.uid, claim))
        self.kubernetes.put(claim.uid, claim.node, replace(pod.resident, **fields))
