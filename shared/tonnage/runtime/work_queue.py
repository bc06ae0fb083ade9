"""Runs background work that no request waits for, within fixed bounds."""

import asyncio
from collections.abc import Awaitable, Callable
from types import TracebackType

import structlog

from tonnage.model.bounded_dict import BoundedDict

log = structlog.get_logger()

Job = Callable[[], Awaitable[object]]


class WorkQueue:
    """A bounded queue of jobs, and the workers that run them.

    A job that raises `expected` is logged and dropped. Any other error is a bug, and ends `run`.
    """

    def __init__(self, name: str, *, limit: int, workers: int, expected: type[Exception]) -> None:
        self._name = name
        self._workers = workers
        self._expected = expected
        self._queue: asyncio.Queue[Job] = asyncio.Queue(limit)
        self._dropped = 0

    def add(self, job: Job) -> None:
        """Queue a job. If the queue is full, the job is dropped, and counted in a later warning."""
        if self._queue.full():
            self._dropped += 1
        else:
            self._queue.put_nowait(job)

    async def run(self) -> None:
        """Run the workers until cancelled."""
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work(), name=self._name)

    async def _work(self) -> None:
        while True:
            job = await self._queue.get()
            try:
                await job()
            except self._expected as error:
                log.warning("background work failed", queue=self._name, error=str(error))
            if self._dropped and self._queue.empty():
                log.warning("background work was dropped", queue=self._name, count=self._dropped)
                self._dropped = 0


class KeyedTasks:
    """A task group that runs at most one job for each key, and at most `limit` jobs in all.

    It suits a loop that keeps finding the same work until that work is done. A job that raises `expected` is
    logged, and its key is not started again for a second.
    """

    def __init__(self, name: str, *, limit: int, expected: type[Exception]) -> None:
        self._name = name
        self._limit = limit
        self._expected = expected
        self._running: set[str] = set()
        self._retry_at: BoundedDict[str, float] = BoundedDict(4096)
        self._group = asyncio.TaskGroup()

    async def __aenter__(self) -> None:
        await self._group.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._group.__aexit__(kind, error, traceback)

    def start(self, key: str, job: Job) -> None:
        """Start `job`, unless its key is running or has just failed, or too many jobs are running."""
        backing_off = asyncio.get_running_loop().time() < self._retry_at.get(key, 0)
        if not backing_off and key not in self._running and len(self._running) < self._limit:
            self._running.add(key)
            self._group.create_task(self._run(key, job), name=self._name)

    async def _run(self, key: str, job: Job) -> None:
        try:
            await job()
        except self._expected as error:
            log.warning("background work failed", queue=self._name, key=key, error=str(error))
            self._retry_at[key] = asyncio.get_running_loop().time() + 1
        finally:
            self._running.discard(key)
