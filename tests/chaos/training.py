"""A pool that small pods keep full, so that a gang starts only on room that is kept or taken for it."""

import asyncio
import itertools
import random
import time
from typing import NamedTuple

from tests.chaos.judge import is_evicted
from tests.support.gangs import member_of
from tests.support.world import container

NAMESPACE = "training"
PRIORITIES = 500, 1000
_RUN_SECONDS = 1.5
_POLL_SECONDS = 0.2
HALF, _WHOLE = 4000, 8000


class Job(NamedTuple):
    name: str
    # A job of one pod is no gang.
    size: int
    memory: int
    priority: int
    # Between one run's end and the next.
    pause_seconds: float


class Training:
    pool, namespace, filler_namespace, model = "train", NAMESPACE, NAMESPACE, None
    jobs = (
        Job("small", 2, HALF, 0, 1),
        Job("large", 4, _WHOLE, 0, 8),
        Job("urgent", 3, _WHOLE, 500, 7),
        Job("critical", 1, _WHOLE, 1000, 5),
    )
    # The pool has four cards, and so room for eight.
    fillers, filler_priority, filler_seconds = 10, 0, 0.5

    def __init__(self, workload, history, seed):
        # By the name of a job's run: when it was asked for, until all of its pods have been bound.
        self.unstarted = {}
        self._workload, self._history, self._pods = workload, history, history.current["Pod"]
        self._random = random.Random(seed)

    async def run(self):
        await asyncio.gather(self._fill(), *map(self._repeat, self.jobs))

    async def _fill(self):
        """Ends one small pod at a time, while others wait for its room."""
        fillers = [f"{self.filler_namespace}/filler-{index}" for index in range(self.fillers)]
        while True:
            await self._create(fillers, HALF, self.filler_priority, {})
            if running := self._bound(fillers):
                await self._workload.delete(self._random.choice(running), force=False)
            await asyncio.sleep(self.filler_seconds)

    async def _repeat(self, job):
        for number in itertools.count():
            await asyncio.sleep(job.pause_seconds if number else job.pause_seconds / 2)
            name = f"{job.name}-{number}"
            keys = [f"{self.namespace}/{name}-{index}" for index in range(job.size)]
            await self._start(job, name, keys)
            await asyncio.sleep(_RUN_SECONDS)
            await self._end(keys)

    async def _start(self, job, name, keys):
        self.unstarted[name], since = time.monotonic(), len(self._history.writes)
        marks = member_of(name, job.size) if job.size > 1 else {}
        absent, unbound = set(keys), set(keys)
        while unbound:
            await self._create(sorted(absent), job.memory, job.priority, marks)
            await asyncio.sleep(_POLL_SECONDS)
            for write in self._history.writes[since:]:
                absent.discard(write.key)
                if write.body and write.kind == "Pod" and "nodeName" in write.body["spec"]:
                    unbound.discard(write.key)
            since = len(self._history.writes)
        del self.unstarted[name]

    async def _end(self, keys):
        """A gang that has lost a member is left to Tonnage, or the judge could not see it half evicted."""
        evicted = any(key not in self._pods or is_evicted(self._pods[key]) for key in keys)
        while self._bound(keys):
            if not evicted:
                await asyncio.gather(*(self._workload.delete(key, force=False) for key in keys))
            await asyncio.sleep(_POLL_SECONDS)

    async def _create(self, keys, memory, priority, metadata):
        containers = [container(mem=memory, cores=30)]
        spec = {"priorityClassName": f"p{priority}"} if priority else {}
        if self.model:
            notes = metadata.get("annotations", {}) | {"nvidia.com/use-gputype": self.model}
            metadata = metadata | {"annotations": notes}
        missing, add = [key for key in keys if key not in self._pods], self._workload.add
        await asyncio.gather(*(add(key, self.pool, containers, metadata, spec) for key in missing))

    def _bound(self, keys):
        return [key for key in keys if key in self._pods and "nodeName" in self._pods[key]["spec"]]
