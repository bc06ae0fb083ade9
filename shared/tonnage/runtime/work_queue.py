"""Work that no request waits for, behind a bounded queue."""

import asyncio
from collections.abc import Awaitable, Callable
from types import TracebackType

import structlog

from tonnage.model.bounded_dict import BoundedDict

log = structlog.get_logger()

Job = Callable[[], Awaitable[object]]


class WorkQueue:
    def __init__(self, name: str, *, limit: int, workers: int, expected: type[Exception]) -> None:
        """A chore that raises `expected` is logged and dropped; any other error is a bug, and ends `run`."""
        self._name = name
        self._workers = workers
        self._expected = expected
        self._queue: asyncio.Queue[Job] = asyncio.Queue(limit)
        self._dropped = 0

    def add(self, chore: Job) -> None:
        if self._queue.full():
            self._dropped += 1
        else:
            self._queue.put_nowait(chore)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work(), name=self._name)

    async def _work(self) -> None:
        while True:
            chore = await self._queue.get()
            try:
                await chore()
            except self._expected as error:
                log.warning("background work failed", queue=self._name, error=str(error))
            if self._dropped and self._queue.empty():
                log.warning("background work was dropped", queue=self._name, count=self._dropped)
                self._dropped = 0


class KeyedTasks:
    """For a loop that keeps finding the same work until it is done: runs one job per key, and few in all."""

    def __init__(self, name: str, *, limit: int, expected: type[Exception]) -> None:
        self._name = name
        self._limit = limit
        self._expected = expected
        self._running: set[str] = set()
        self._resting: BoundedDict[str, float] = BoundedDict(4096)
        self._group = asyncio.TaskGroup()

    async def __aenter__(self) -> None:
        await self._group.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._group.__aexit__(kind, error, traceback)

    def start(self, key: str, job: Job) -> None:
        """Does nothing if that key is running or has just failed, or if too many are running."""
        resting = asyncio.get_running_loop().time() < self._resting.get(key, 0)
        if not resting and key not in self._running and len(self._running) < self._limit:
            self._running.add(key)
            self._group.create_task(self._run(key, job), name=self._name)

    async def _run(self, key: str, job: Job) -> None:
        try:
            await job()
        except self._expected as error:
            log.warning("background work failed", queue=self._name, key=key, error=str(error))
            self._resting[key] = asyncio.get_running_loop().time() + 1
        finally:
            self._running.discard(key)
