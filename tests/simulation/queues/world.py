"""A run with queues. After the storm, demand is steady, and a few changes are each followed to their end."""

import asyncio

from tests.simulation.broken import Broken
from tests.simulation.queues import standing
from tests.simulation.queues.checker import QueueChecker
from tests.simulation.queues.teams import Teams
from tests.simulation.store import is_gated, key_of, node_of, uid_of
from tests.simulation.world import World

# Longer than most minimum runtimes, with a victim's end and its replacement's start.
_QUIET_SECONDS = 12
_MOST_EVICTIONS = 40
# One scheduler that ran cycles without a pause would take more.
_MOST_STEPS_AT_REST = 2000
_REACTION_SECONDS = 5
_LEADERLESS_SECONDS = 12


class QueueWorld(World):
    _users, _checker = Teams, QueueChecker

    async def _epilogue(self):
        # A stalled watch is a failure that is not over, even if the accounts are right.
        await asyncio.sleep(max(self.weather.stalled_until - self.loop.now, 0))
        await self._until_evictions_stop()
        self.store.listeners.append(self._check_past_use)
        if self.random.random() < 0.8:
            self.users.withdraw_waiting_pods()
            await self._rest()
        first, second = self.random.sample(self.users.namespaces, 2)
        await self._burst(first)
        self.store.listeners.append(self._interrupt_reclaim)
        self.users.submit(second, self.random.choice((1, 2, 3)), gang=self.random.random() < 0.3)
        await self._until_evictions_stop()

    async def _until_evictions_stop(self):
        """Controllers make every evicted pod again, and nothing else changes."""
        tally = self.weather.tally
        first, last, quiet_since = tally["eviction"], tally["eviction"], self.loop.now
        while self.loop.now < quiet_since + _QUIET_SECONDS:
            await asyncio.sleep(1)
            if tally["eviction"] > last:
                last, quiet_since = tally["eviction"], self.loop.now
            if last > first + _MOST_EVICTIONS:
                raise Broken("queue", "demand is steady, and evictions do not stop")
        await self._rest()
        steps = self.loop.steps
        await asyncio.sleep(2)
        if self.loop.steps > steps + _MOST_STEPS_AT_REST and tally["eviction"] == last:
            raise Broken("queue", f"nothing changes, and 2 s take {self.loop.steps - steps} steps")

    async def _burst(self, namespace):
        """Many like pods come at once, perhaps to a new process. Only those within the limits are ungated."""
        if victim := self.random.choice((None, self.faults._writer(), self.faults.running["scheduler", 0])):
            self.faults._do("kill", victim)
        outage = self.random.choice((0, 0, _LEADERLESS_SECONDS))
        self.weather.leaderless_until, before = self.loop.now + outage, set(self.checker.charges)
        pods = self.users.submit(namespace, 6, preemptionPolicy="Never")
        await asyncio.sleep(outage + _REACTION_SECONDS)
        await self._rest()
        if self.checker.charges.keys() - set(map(uid_of, pods)) != before:
            return
        pods, tree = list(map(self.store.current, pods)), self.checker.tree
        # By the room before the burst: no gate can be put back when a pod lands on a dearer kind of card.
        use = self.checker.use({uid: self.checker.charges[uid] for uid in before})
        let_in = [pod for pod in pods if not is_gated(pod)]
        some_wait = tree.is_in_use and not all(map(node_of, let_in))
        self.weather.tally["pod left gated"] += sum(map(is_gated, pods))
        if some_wait and len(let_in) > (most := standing.most_allowed(self, let_in[0], use)):
            raise Broken(
                "queue", f"{len(let_in)} pods like {uid_of(let_in[0])} are ungated, for room for {most}"
            )

    def _interrupt_reclaim(self, write):
        """At the next eviction the writer dies, or the schedulers do, or all of them."""
        if write.actor == "eviction":
            self.store.listeners.remove(self._interrupt_reclaim)
            writer, schedulers = (
                [self.faults._writer()],
                [self.faults.running["scheduler", n] for n in (0, 1)],
            )
            for victim in self.random.choice((writer, schedulers, writer + schedulers)):
                self.loop.later(0, self.faults._do, "kill", victim)

    def _check_past_use(self, write):
        """It falls no faster than its half-life says, whichever writer has stored it."""
        if write.kind == "queues":
            old, new = (each["status"]["pastUse"] for each in (write.old, write.new))
            kept = 0.5 ** ((new["at"] - old["at"] + 2) / self.settings.queues.half_life_seconds)
            if new["cards"] < old["cards"] * kept - 1e-5:
                name = key_of(write.new)[1]
                raise Broken("queue", f"the past use of queue {name} falls from {old} to {new}")
