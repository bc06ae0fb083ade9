"""A ledger with queues and the scheduling cycle on its replica, joined with no I/O.

Every proposal goes through the writer, which must grant it. An evicted pod is made again, as by a controller.
"""

from collections import Counter
from itertools import count

from msgspec import convert
from msgspec.structs import replace

from tests.builders import VENDORS, card, gpu, node_json, pod_json
from tonnage.accounts.queues.reports import report_tree
from tonnage.api.accounting import Commit, Earmark, Reserve, ReserveGang, cards_of
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Divide, Gone, Seen
from tonnage.ledger.queues import QueueRules
from tonnage.model import keys
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.model.objects import Node
from tonnage.model.policy import Policy
from tonnage.model.queue import Queue
from tonnage.model.steps import complete
from tonnage.scheduling.cycle import Memory, run_cycle
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.cluster import Cluster
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage.scheduling.kubernetes.residents import resident
from tonnage.scheduling.planner import Planner
from tonnage.scheduling.snapshot import CycleRules, Snapshot
from tonnage.scheduling.workload import Member, Workload, as_gang

WHOLE, START, SCHEDULER = 16000, 1_700_000_000, "tonnage-scheduler"
_IGNORED, _MOST_CYCLES = VENDORS.resource_names, 500


def queue_json(name, *entries, **spec):
    """A queue for the namespace of its name. `guarantee`, `reserved` and `limit` are for any model."""
    amounts = {key: spec.pop(key) for key in ("guarantee", "reserved", "limit") if key in spec}
    spec = {"namespaces": [name], "cards": [*entries, *([amounts] if amounts else [])]} | spec
    return {"apiVersion": "tonnage.io/v1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


class QueuedCluster:
    def __init__(self, *nodes, **rules):
        """Each of `nodes` is a number of A100s, or a list of models. `rules` are `CycleRules`."""
        self.ledger = Ledger(VENDORS, DevicePluginAdapter(VENDORS), 10, QueueRules((SCHEDULER,), 3600))
        self.accounts, self.planner, self.kubernetes = self.ledger.accounts, Planner(VENDORS), Cluster()
        self.rules, self.memory = CycleRules(**{"preemption": True} | rules), Memory()
        self.now, self._numbers, self.labels = START, count(1), {}
        self.pods, self.queues, self.nodes = {}, {}, {}  # the JSON of each, by UID or name
        self.evicted, self.events, self.searches = [], [], 0
        for number, cards in enumerate(nodes):
            self.add_node(f"n{number}", cards)

    def apply(self, command):
        result = self.ledger.apply(command, self.now, unix_time=self.now)
        assert not result.unlisted
        self._follow(result)
        return result.reply

    def _follow(self, result):
        self.events += result.events
        for change in result.changes:
            self.planner.accounts.apply(change)

    def add_node(self, name, cards, **fields):
        models = ["A100"] * cards if isinstance(cards, int) else cards
        made = (card(f"{name}-{n}", type=f"NVIDIA {model}", **fields) for n, model in enumerate(models))
        written = self.nodes[name] = node_json(*made, name=name)
        written["status"]["allocatable"] |= {"cpu": "64", "pods": "110"}
        self.labels[name] = {}
        self.apply(Seen(convert(written, Node)))
        self.kubernetes.put_node(convert(written, FullNode))

    def queue(self, name, *entries, **spec):
        """Create or edit a queue."""
        written, before = queue_json(name, *entries, **spec), self.queues.get(name)
        created = {"creationTimestamp": f"2026-01-01T{len(self.queues):08}", "generation": 1}
        written["metadata"] |= before["metadata"] | {"generation": 2} if before else created
        self.queues[name] = written | {"status": {"observedGeneration": 1}}
        self.apply(Seen(convert(self.queues[name], Queue)))

    def submit(self, namespace, pods=1, cards=1, *, gang=False, priority=0, label="", model="", **more):
        """Create pods, each of so many cards or of a part of one. Return their UIDs."""
        uids = [f"{namespace}-{next(self._numbers)}" for _ in range(pods)]
        labels = ({keys.QUEUE: label} if label else {}) | ({keys.POD_GROUP: uids[0]} if gang else {})
        notes = ({keys.GANG_SIZE: str(pods)} if gang else {}) | more.pop("annotations", {})
        notes |= {"nvidia.com/use-gputype": model} if model else {}
        app = gpu(int(WHOLE * min(cards, 1)), gpu=max(int(cards), 1), **more)
        for uid in uids:
            fields = {"namespace": namespace, "labels": labels, "annotations": notes}
            written = pod_json(
                app, {"name": "cpu", "resources": {"requests": {"cpu": "1"}}}, name=uid, **fields
            )
            written["spec"] |= {"schedulerName": SCHEDULER, "priority": priority}
            self._create(written)
        return uids

    def run(self, namespace, *args, **fields):
        """Create pods, all of which must start."""
        uids = self.submit(namespace, *args, **fields)
        self.settle()
        assert all(self.pods[uid]["spec"]["nodeName"] for uid in uids)
        return uids

    def annotate(self, uid, annotations):
        """Change a pod that has yet to be bound."""
        meta = self.pods[uid]["metadata"]
        self._create(self.pods[uid] | {"metadata": meta | {"annotations": meta["annotations"] | annotations}})

    def end(self, *uids):
        for uid in uids:
            self.apply(Gone(convert(self.pods.pop(uid) | {"status": {"phase": "Succeeded"}}, FullPod)))
            self.kubernetes.remove(uid)

    @property
    def reports(self):
        self.apply(Divide())
        return {each.name: each for each in report_tree(self.planner.accounts.queues)}

    def column(self, field):
        """One field of the report of each queue."""
        return {name: getattr(each, field) for name, each in self.reports.items()}

    @property
    def evictions(self):
        """By namespace."""
        return dict(Counter(uid.rpartition("-")[0] for uid in self.evicted))

    def request(self, uid, node, cards=()):
        pod = convert(self.pods[uid], FullPod)
        return Reserve(uid, pod.metadata.namespace, uid, node, VENDORS.demand(pod, Policy()), 30, "a", cards)

    def workloads(self):
        alone, gangs = [], {}
        for written in self.pods.values():
            if not written["spec"]["nodeName"]:
                workload = self._workload(written)
                (gangs.setdefault(workload.gang.name, []) if workload.gang else alone).append(workload)
        return sorted([*alone, *(as_gang(*each) for each in gangs.items())], key=lambda each: each.turn)

    def cycle(self):
        self.apply(Divide())
        snapshot = Snapshot(self.planner.copy(), self.kubernetes, Topology(self.labels), self.rules)
        workloads = self.workloads()
        memory = self.memory.of_waiting({each.key for each in workloads}.__contains__)
        outcome = complete(run_cycle(snapshot, workloads, memory, self.now))
        self.memory, self.searches = outcome.memory, self.searches + outcome.searches
        return outcome

    def settle(self, after=0):
        """Let `after` seconds pass, and run cycles until nothing more starts. Return the keys that did."""
        self.now, started = self.now + after, []
        for _ in range(_MOST_CYCLES):
            outcome = self.cycle()
            # A start changes the shares, for which the writer may refuse a reclaim that was planned with it.
            for proposal in [each for each in outcome.proposals if not each.victims] or outcome.proposals:
                self._carry_out(proposal)
                started.append(proposal.workload.key)
            if outcome.complete and not outcome.proposals and outcome.again_at > self.now:
                return started
        raise AssertionError(f"the cluster does not come to rest: {self.evictions}")

    def _create(self, written):
        written["metadata"] |= {"resourceVersion": str(next(self._numbers))}
        self.pods[written["metadata"]["uid"]] = written | {"since": self.now}
        self.apply(Seen(convert(written, FullPod)))

    def _workload(self, written):
        pod = convert(written, FullPod)
        meta, demand = pod.metadata, VENDORS.demand(pod, Policy())
        member = Member(
            meta.uid, meta.name, demand, requirements_of_pod(pod, _IGNORED), resident(pod, _IGNORED)
        )
        queue = self.planner.accounts.queues.path(meta.namespace, meta.labels.get(keys.QUEUE, ""))
        turn = -pod.spec.priority, "", meta.version
        return Workload(meta.uid, meta.namespace, (member,), turn, written["since"], demand.gang, queue=queue)

    def _carry_out(self, proposal):
        seats = [each.claim for each in proposal.placements]
        requests = tuple(self.request(seat.uid, seat.node, cards_of(seat)) for seat in seats)
        victims = tuple(victim.uid for victim in proposal.victims)
        if proposal.workload.is_whole_gang:
            reply = self.apply(ReserveGang(requests, victims))
        else:
            reply = self.apply(Earmark(requests[0], victims) if victims else requests[0])
        assert reply.refused is None, reply.message
        for uid in victims:
            self._make_again(uid)
        for seat in seats:
            self._bind(seat.uid, seat.node, {keys.EARMARK: seat.node} if victims else {})

    def _make_again(self, uid):
        written, name = self.pods[uid], f"{uid.rpartition('-')[0]}-{next(self._numbers)}"
        self.evicted.append(uid)
        self.end(uid)
        meta = written["metadata"] | {"uid": name, "name": name}
        self._create({"metadata": meta, "spec": written["spec"] | {"nodeName": ""}})

    def _bind(self, uid, node, records):
        pod = convert(self.pods[uid], FullPod)
        reply = self.apply(Commit(uid, node, pod.metadata.version))
        assert reply.refused is None, reply.message
        notes = encode_allocation(VENDORS, pod, node, reply.claim.grants, reply.cards, int(self.now))
        notes = pod.metadata.annotations | records | notes | {keys.BIND_TIME: str(int(self.now))}
        meta = replace(pod.metadata, annotations=notes, resource_version=str(next(self._numbers)))
        self.pods[uid]["spec"]["nodeName"] = node
        self.pods[uid]["bound"] = bound = replace(pod, metadata=meta, spec=replace(pod.spec, node_name=node))
        self.apply(Seen(bound))
        self.kubernetes.put(uid, node, resident(bound, _IGNORED))
