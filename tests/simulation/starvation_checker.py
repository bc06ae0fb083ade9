"""Tests promise 6 against starvation: large work starts although smaller, later pods keep coming.

In a calm cluster where nothing else waits, one large workload comes. The running pods then end one by one,
and a small pod comes for each. No small pod ever ends, so the large workload starts only if room was kept.
"""

import asyncio

from tests.simulation.broken import Broken
from tests.simulation.evictions import GUARDED
from tests.simulation.gang_controllers import as_gang
from tests.simulation.store import has_ended, merged, node_of, uid_of

_SMALL = {"cards": 1, "memory": 2000, "cores": 30, "cpu": 4}
_STEP_SECONDS = 1
# Evicting backfill can take a preemptor several rounds, each of which waits for a grace period.
_START_SECONDS = 120


class StarvationChecker:
    def __init__(self, world):
        self._world, self._random, self._users = world, world.random, world.users

    async def check(self):
        world, users = self._world, self._users
        running = [pod for pod in world.store.objects["pods"].values() if node_of(pod) and not has_ended(pod)]
        priority = self._random.choice((0, 20))
        large = [world.store.create("pods", pod, "user") for pod in self._large_workload(priority)]
        if not world.checker.fit(large, users.nodes, without=[uid_of(pod) for pod in running]):
            return
        world.weather.tally["large workload"] += 1
        # Against lower priorities, room is kept at once.
        await asyncio.sleep(_STEP_SECONDS + (0 if priority else world.settings.reservations.after_seconds))
        for number, pod in enumerate(running):
            world.store.create("pods", self._small_pod(f"small-{number}"), "user")
            users.finish(pod)
            await asyncio.sleep(_STEP_SECONDS)
        deadline = world.loop.now + _START_SECONDS
        while waiting := [pod for pod in map(world.store.current, large) if not node_of(pod)]:
            if world.loop.now > deadline:
                raise Broken("promise 6", f"later pods have taken the room of pod {uid_of(waiting[0])}")
            await asyncio.sleep(_STEP_SECONDS)

    def _large_workload(self, priority):
        random, size = self._random, self._random.choice((1, 1, 2))
        amounts = {
            "cards": 2,
            "memory": 8000,
            "cores": random.choice((30, 90)),
            "cpu": random.choice((1, 14)),
        }
        return as_gang(self._users.plain_pod("large", priority, **amounts), size)

    def _small_pod(self, name):
        """One with a deadline would still outlast every pod that runs."""
        deadline = {"activeDeadlineSeconds": self._random.choice((None, 7200))}
        labels = {"labels": self._random.choice(({}, GUARDED))}
        return merged(self._users.plain_pod(name, 0, **_SMALL), {"metadata": labels, "spec": deadline})
