"""One run: faults under load, one after another, and then the verdict."""

import asyncio
import itertools
import json
import math
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import nats

from tests.chaos.cluster import NODES, SERVICES, replicas, running_cluster
from tests.chaos.judge import LIMITS, QUEUE_LIMIT, Judge
from tests.chaos.sharing import Sharing
from tests.chaos.training import Training
from tests.chaos.workload import Workload
from tests.support.waiting import until

_PATIENCE = 90


@dataclass
class Outage:
    fault: str
    target: float
    began: float
    # Of a pod that was created after the fault.
    next_bind: float
    # Between any two binds of probes, until all was whole again.
    longest_gap: float = math.nan


class Trial:
    def __init__(self, cluster, workload, pools):
        self.cluster, self.workload, self.history = cluster, workload, cluster.history
        self.lease = cluster.settings.accounting.lease_seconds
        self.outages = []
        self._pools = pools
        loads = workload.churn(), workload.probe(), *(pool.run() for pool in pools)
        self._load = list(map(cluster.spawn, loads))

    async def next_bind(self, fault, began, target):
        """Call it once the fault has taken hold, so that no pod which slipped through before it counts."""
        now = time.monotonic()
        self._close(began)
        first = (await until(lambda: self.workload.binds_of_probes(now), _PATIENCE))[0]
        self.outages.append(Outage(fault, target, began, first - began))

    async def recover(self):
        """Until every process is back, no probe is left behind, and the pods that compete are bound again."""
        await self.cluster.whole()
        before, now = self._contested_binds(), time.monotonic()
        await until(lambda: self._contested_binds() >= before + 2, _PATIENCE)
        await until(lambda: not self.workload.probes_waiting(now), _PATIENCE)
        await until(lambda: len(self.workload.binds_of_probes(now)) >= 2, _PATIENCE)
        self._close(time.monotonic())

    async def verdict(self):
        """Stops the load, and returns the judge if it finds nothing wrong."""
        began = time.monotonic()

        def all_was_tried():
            judge = self._judge()
            starving = [name for pool in self._pools for name, at in pool.unstarted.items() if at < began]
            assert starving == [], starving
            assert all(judge.reached[limit] for limit in LIMITS), judge.reached
            assert all(judge.tally[what] for what in ("gangs", "evictions")), judge.tally
            if self.cluster.settings.queues.enabled:
                assert judge.reached[QUEUE_LIMIT], judge.reached
                assert judge.tally["reclaims"], judge.tally
            return True

        await self._slowly(all_was_tried)
        for task in self._load:
            task.cancel()
        async with self.cluster.bus.client("scheduler") as client:
            judge = await self._slowly(lambda: self._at_rest(client))
        assert self.cluster.crashed == []
        assert [
            n for service in SERVICES for n in replicas(service) if "Traceback" in self.cluster.log(n)
        ] == []
        return judge

    def _judge(self):
        judge = Judge(self.history.writes)
        if judge.faults:
            raise Broken(judge.faults)
        return judge

    async def _slowly(self, check):
        """Each look replays the whole history."""

        async def paced():
            await asyncio.sleep(0.5)
            return await until(check, 0)

        return await until(paced, _PATIENCE)

    async def _at_rest(self, client):
        latest = await self.history.latest()
        await until(lambda: self.history.revision >= latest)
        judge, page = self._judge(), {}
        with suppress(nats.errors.Error):
            page = json.loads((await client.request("tonnage.accounting.query", b"{}", 5)).data)
        assert page.get("cursor") == ""
        assert sorted(node["name"] for node in page["nodes"]) == NODES
        ledger = {
            (card, column): load[name]
            for node in page["nodes"]
            for card, load in node["used"].items()
            for column, name in enumerate(("slots", "memory", "cores"))
        } | {
            (quota["namespace"], column): amount
            for quota in page["quotas"]
            for column, name in ((1, "nvidia.com/gpumem"), (2, "nvidia.com/gpucores"))
            if (amount := quota["used"].get(name))
        }
        # The ledger does not count a namespace's slots.
        recount = {
            key: amount for key, amount in (+judge.used).items() if key[1] or key[0].startswith("GPU-")
        }
        assert ledger == recount != {}, (ledger, recount)
        assert {claim["state"] for claim in page["claims"]} == {"bound"}
        assert judge.locks() == [], judge.locks()
        assert judge.broken_gangs() == [], judge.broken_gangs()
        assert judge.left_waiting() == [], judge.left_waiting()
        return judge

    def _contested_binds(self):
        return len(self.history.bound_at.keys() - self.workload.probes.keys())

    def _close(self, end):
        if self.outages and math.isnan((last := self.outages[-1]).longest_gap):
            times = [
                last.began,
                *(at for at in self.workload.binds_of_probes(0) if last.began < at < end),
                end,
            ]
            last.longest_gap = max(later - earlier for earlier, later in itertools.pairwise(times))


class Broken(Exception):
    """A promise was not kept, which no waiting mends."""


@asynccontextmanager
async def trial_in(folder, seed, **options):
    async with running_cluster(folder, **options) as cluster:
        workload = Workload(cluster, seed)
        await workload.start()
        pools = [Training(workload, cluster.history, seed)]
        if cluster.settings.queues.enabled:
            pools.append(sharing := Sharing(workload, cluster.history, seed))
            await sharing.define_queues(cluster.kube)
        trial = Trial(cluster, workload, pools)
        await trial.recover()
        yield trial
