"""On small clusters that change at random: nothing waits that could start, nothing overtakes, and no victim
is needless. The oracle is arithmetic and exhaustive search, and shares no code with the cycle."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from random import Random

import pytest

from tests.builders import MEMORY
from tests.support.planned_cluster import HOST, LEAF, WHOLE, PlannedCluster, apart, member
from tonnage.model import keys

CPUS = 8


@dataclass(frozen=True)
class Pod:
    uid: str
    job: str  # a gang, or the pod itself
    namespace: str
    priority: int
    memory: int
    count: int
    cpu: int
    preemptible: bool
    keeps_apart: bool  # from the pods of its job
    one_leaf: bool


class Story:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.cluster = PlannedCluster(preemption=True, reservations=False)
        self.quota, self.pods, self.seen = random.choice((2, 3, 99, 99)) * WHOLE, {}, Counter()
        self.cluster.limit(MEMORY, self.quota)
        for name in ("x1", "x2", "y1")[: random.randint(2, 3)]:
            self.cluster.add(name, random.randint(1, 2), {LEAF: name[0]}, cpu=CPUS)

    def submit(self, job):
        choice, size = self.random.choice, self.random.choice((1, 1, 1, 2, 2, 3))
        namespace, priority = choice(("ml", "other")), choice((0, 0, 1, 2))
        rules = self.random.random() > 0.1, choice((False, False, True)), choice((False, True)) and size > 1
        members = []
        for number in range(size):
            sizes = choice((4000, 6000, 10_000, WHOLE)), choice((1, 1, 1, 2)), choice((0, 1, 3, 5))
            pod = self.pods[f"{job}.{number}"] = Pod(
                f"{job}.{number}", job, namespace, priority, *sizes, *rules
            )
            fields = {"memory": pod.memory, "cards": pod.count, "cpu": pod.cpu, "namespace": namespace}
            fields |= {"labels": {"job": job, keys.PREEMPTIBLE: str(pod.preemptible).lower()}}
            members.append(fields | ({"affinity": apart(HOST, job=job)} if pod.keeps_apart else {}))
        if size == 1:
            self.cluster.submit(pod.uid, priority=priority, **members[0])
        else:
            gang = [member(f"{job}.{number}", **fields) for number, fields in enumerate(members)]
            self.cluster.submit_gang(job, gang, priority=priority, required=LEAF * pod.one_leaf)

    def running(self):
        """Each pod with its node and cards."""
        claims = self.cluster.accounts.claims.values()
        return [(self.pods[claim.uid], claim.node, tuple(claim.cards)) for claim in claims]

    def fits(self, pods, running):
        if not pods:
            return True
        pod, *rest = pods
        charged = sum(p.memory * p.count for p in (pod, *(p for p, _, _ in running)) if p.namespace == "ml")
        fellows = [node for other, node, _ in running if other.job == pod.job]
        for node, inventory in self.cluster.accounts.nodes.items():
            if (
                (pod.namespace == "ml" and charged > self.quota)
                or pod.cpu + sum(other.cpu for other, on, _ in running if on == node) > CPUS
                or (pod.keeps_apart and node in fellows)
                or (pod.one_leaf and any(fellow[0] != node[0] for fellow in fellows))
            ):
                continue
            used = {id_: sum(p.memory for p, _, cards in running if id_ in cards) for id_ in inventory.by_id}
            choices = combinations([id_ for id_ in used if used[id_] + pod.memory <= WHOLE], pod.count)
            if any(self.fits(rest, [*running, (pod, node, cards)]) for cards in choices):
                return True
        return False

    def fits_without(self, workload, jobs):
        pods = [self.pods[each.uid] for each in workload.members]
        return self.fits(pods, [each for each in self.running() if each[0].job not in jobs])

    def evictable(self, below):
        return {pod.job for pod, _, _ in self.running() if pod.priority < below and pod.preemptible}

    def could_start(self, workload):
        return self.fits_without(workload, self.evictable(workload.priority))

    def check(self, proposal):
        workload, uids = proposal.workload, {victim.uid for victim in proposal.victims}
        earlier = [other for other in self.cluster.waiting.values() if other.turn < workload.turn]
        assert not any(self.fits_without(other, ()) for other in earlier), "overtook"
        jobs = {self.pods[uid].job for uid in uids}
        assert uids == {pod.uid for pod, _, _ in self.running() if pod.job in jobs}, "broke a gang"
        assert jobs <= self.evictable(workload.priority)
        assert self.fits_without(workload, jobs)
        assert not any(self.fits_without(workload, jobs - {job}) for job in jobs), "a victim was needless"
        if uids:
            highest = max(self.pods[uid].priority for uid in uids)
            assert not self.fits_without(workload, self.evictable(highest)), (
                "a lower priority would have done"
            )
        self.seen["gang" if workload.gang else "pod", bool(uids)] += 1

    def play(self):
        cluster, random = self.cluster, self.random
        for turn in range(12):
            for number in range(random.choice((0, 1, 1, 2))):
                self.submit(f"j{turn}-{number}")
            if (running := self.running()) and random.random() < 0.4:
                job = random.choice(running)[0].job
                cluster.end(*(pod.uid for pod, _, _ in running if pod.job == job))
            if random.random() < 0.2:
                self.quota = random.choice((1, 2, 3, 99)) * WHOLE
                cluster.limit(MEMORY, self.quota)
            while proposals := cluster.cycle().proposals:
                for proposal in proposals:
                    self.check(proposal)
                    cluster.carry_out(proposal)
            assert not any(map(self.could_start, cluster.waiting.values())), "waits though it could start"
        return self.seen


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_the_cycle_agrees_with_brute_force(first):
    seen = Counter()
    for seed in range(first, first + 30):
        print("seed", seed)
        seen += Story(seed).play()

    assert len(seen) == 4
