"""A `QueuedCluster` in which pods are moved. A moved pod stays, terminating, until the test ends it."""

from dataclasses import replace
from math import inf

from msgspec import convert
from msgspec.structs import replace as replace_struct

from tests.builders import VENDORS
from tests.support.queued_cluster import QueuedCluster
from tonnage.api.accounting import Earmark, ReserveGang, cards_of
from tonnage.ledger.observations import Divide, Seen
from tonnage.model.claims import ClaimKind
from tonnage.model.full_objects import FullPod
from tonnage.model.steps import complete
from tonnage.scheduling.cycle import run_cycle
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.residents import resident
from tonnage.scheduling.moves.book import MoveBook
from tonnage.scheduling.moves.movable import Movable, Moves
from tonnage.scheduling.moves.preview import preview
from tonnage.scheduling.snapshot import Snapshot


class MovingCluster(QueuedCluster):
    def __init__(self, *nodes, **rules):
        self.book, self.unasked, self.allowance = MoveBook(), True, inf
        self.moved, self._earmarked, self._next, self._movable, self._templates = [], [], {}, {}, {}
        super().__init__(*nodes, **rules)

    def submit(self, namespace, *args, kind="ReplicaSet", owner="", spec=None, labels=None, **fields):
        """As in `QueuedCluster`. Each call's pods have a new controller, unless `owner` names one."""
        owner = owner or f"owner-{next(self._numbers)}"
        owners = [{"kind": kind, "name": owner, "uid": owner, "controller": True}] if kind else []
        self._next = {"owners": owners, "spec": spec or {}, "labels": labels or {}}
        uids, self._next = super().submit(namespace, *args, **fields), {}
        return uids

    def put(self, namespace, cards, card, **fields):
        """Run a pod on a card such as `n0-1`, or from that card on, and return its UID."""
        [uid], (node, _, first) = self.submit(namespace, 1, cards, **fields), card.rpartition("-")
        ids = tuple(f"{node}-{int(first) + number}" for number in range(max(int(cards), 1)))
        assert self.apply(self.request(uid, node, tuple((0, id_) for id_ in ids))).refused is None
        self._bind(uid, node, {})
        assert self.cards_of(uid) == list(ids)
        return uid

    def cards_of(self, uid):
        claim = self.accounts.claims.get(uid)
        return sorted(claim.cards) if claim and self.pods[uid]["spec"]["nodeName"] else []

    def end(self, *uids):
        self._earmarked = [each for each in self._earmarked if each.workload.key not in uids]
        super().end(*uids)

    def replace(self, uid, **metadata):
        """Make a moved pod again, and return the new pod's UID."""
        written, new = self._templates[uid], f"{uid}-again"
        meta = written["metadata"] | {"uid": new, "name": new} | metadata
        self._create({"metadata": meta, "spec": written["spec"] | {"nodeName": ""}})
        return new

    def finish_moves(self):
        """Have the moved pods end and be made again, and return the cards of each replacement."""
        leaving = [uid for uid in self.moved if uid in self.pods]
        self.end(*leaving)
        again = {uid: self.replace(uid) for uid in leaving}
        self.settle()
        return {uid: self.cards_of(new) for uid, new in again.items()}

    def snapshot(self):
        self.apply(Divide())
        pods = (convert(pod, FullPod) for pod in self.pods.values() if not pod["spec"]["nodeName"])
        self.book.update(self.kubernetes, (pod.metadata for pod in pods), self.now)
        moves = Moves(self.book.copy(), self._movable.get, lambda *_: self.allowance, self.unasked)
        planner, victims = self.planner.copy(), set(self.accounts.victims)
        earmarks = {m.uid: m.demand for each in self._earmarked for m in each.workload.members}
        return Snapshot(
            planner, self.kubernetes, Topology(self.labels), self.rules, 0, victims, set(), earmarks, moves
        )

    def preview(self):
        """By the key of each workload, the pods that would be moved for it."""
        found = []
        complete(preview(self.snapshot(), self.workloads(), self.memory, self.now, (), found.append))
        return {each.workload.key: [place.uid for place in each.places] for each in found}

    def workloads(self):
        return [each for each in super().workloads() if each.members[0].uid not in self.accounts.claims]

    def cycle(self):
        for proposal in list(self._earmarked):
            if self.accounts.claims[proposal.placements[0].claim.uid].kind is not ClaimKind.EARMARK:
                self._earmarked.remove(proposal)
                for each in proposal.placements:
                    self._bind(each.claim.uid, each.claim.node, {})
        snapshot, workloads = self.snapshot(), self.workloads()
        memory = self.memory.of_waiting({each.key for each in workloads}.__contains__)
        outcome = complete(run_cycle(snapshot, workloads, memory, self.now))
        self.memory, self.searches = outcome.memory, self.searches + outcome.searches
        return outcome

    def _create(self, written):
        if self._next:
            written["metadata"]["ownerReferences"] = self._next["owners"]
            written["metadata"]["labels"] = written["metadata"]["labels"] | self._next["labels"]
            written["spec"] |= self._next["spec"]
        self._templates[written["metadata"]["uid"]] = written
        super()._create(written)

    def _workload(self, written):
        workload, owner = super()._workload(written), convert(written, FullPod).metadata.controller
        return replace(
            workload, members=(replace(workload.members[0], controller=owner.uid if owner else ""),)
        )

    def _bind(self, uid, node, records):
        [member] = self._workload(self.pods[uid]).members
        super()._bind(uid, node, records)
        self._movable[uid] = Movable.of(
            self.pods[uid]["bound"].metadata, member.demand, member.requirements.shape
        )

    def _carry_out(self, proposal):
        if not proposal.places:
            super()._carry_out(proposal)
            return
        seats, victims = (
            [each.claim for each in proposal.placements],
            tuple(pod.uid for pod in proposal.victims),
        )
        requests = tuple(self.request(seat.uid, seat.node, cards_of(seat)) for seat in seats)
        whole = proposal.workload.is_whole_gang
        reply = self.apply(
            ReserveGang(requests, victims, True) if whole else Earmark(requests[0], victims, True)
        )
        assert reply.refused is None, reply.message
        self._earmarked.append(proposal)
        for place in proposal.places:
            self.book.keep(place)
            self.moved.append(place.uid)
            bound = self.pods[place.uid]["bound"]
            version = str(next(self._numbers))
            meta = replace_struct(
                bound.metadata, deletion_timestamp="2099-01-01T00:00:00Z", resource_version=version
            )
            self.apply(Seen(leaving := replace_struct(bound, metadata=meta)))
            self.kubernetes.put(place.uid, bound.spec.node_name, resident(leaving, VENDORS.resource_names))
