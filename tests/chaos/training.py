"""A pool that small pods keep full, so that a gang starts only on room that is kept or taken for it."""

import asyncio
import itertools
import random
import time
from typing import NamedTuple

from tests.chaos.judge import is_evicted
from tests.support.gangs import member_of
from tests.support.world import container

NAMESPACE, POOL = "training", "train"
PRIORITIES = 500, 1000
# The pool has four cards, and so room for eight.
_FILLERS = [f"{NAMESPACE}/filler-{index}" for index in range(10)]
_FILLER_SECONDS = 0.5
_RUN_SECONDS = 1.5
_POLL_SECONDS = 0.2
_HALF, _WHOLE = 4000, 8000


class Job(NamedTuple):
    name: str
    # A job of one pod is no gang.
    size: int
    memory: int
    priority: int
    # Between one run's end and the next.
    pause_seconds: float


JOBS = (
    Job("small", 2, _HALF, 0, 1),
    Job("large", 4, _WHOLE, 0, 8),
    Job("urgent", 3, _WHOLE, 500, 7),
    Job("critical", 1, _WHOLE, 1000, 5),
)


class Training:
    def __init__(self, workload, history, seed):
        # By the name of a job's run: when it was asked for, until all of its pods have been bound.
        self.unstarted = {}
        self._workload, self._history, self._pods = workload, history, history.current["Pod"]
        self._random = random.Random(seed)

    async def run(self):
        await asyncio.gather(self._fill(), *map(self._repeat, JOBS))

    async def _fill(self):
        """Ends one small pod at a time, while others wait for its room."""
        while True:
            await self._create(_FILLERS, _HALF, 0, {})
            if running := self._bound(_FILLERS):
                await self._workload.delete(self._random.choice(running), force=False)
            await asyncio.sleep(_FILLER_SECONDS)

    async def _repeat(self, job):
        for number in itertools.count():
            await asyncio.sleep(job.pause_seconds if number else job.pause_seconds / 2)
            name = f"{job.name}-{number}"
            keys = [f"{NAMESPACE}/{name}-{index}" for index in range(job.size)]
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
        missing = [key for key in keys if key not in self._pods]
        await asyncio.gather(*(self._workload.add(key, POOL, containers, metadata, spec) for key in missing))

    def _bound(self, keys):
        return [key for key in keys if key in self._pods and "nodeName" in self._pods[key]["spec"]]
