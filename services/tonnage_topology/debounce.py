"""Lets a burst of triggers for the same work become one run, without putting it off for ever."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

Job = Callable[[], Awaitable[object]]


@dataclass(slots=True)
class _Pending:
    job: Job
    due: float
    latest: float


class Debouncer:
    """Runs the newest job for each key once its triggers have stopped, never two of one key at a time."""

    def __init__(self) -> None:
        self._pending: dict[str, _Pending] = {}
        self._running: set[str] = set()
        self._changed = asyncio.Event()

    def __contains__(self, key: str) -> bool:
        return key in self._pending or key in self._running

    def __len__(self) -> int:
        return len(self._running.union(self._pending))

    def trigger(self, key: str, job: Job, quiet: float, max_wait: float) -> None:
        """Schedule `job` in place of any that waits under this key.

        It runs once `quiet` seconds pass with no other trigger, or `max_wait` seconds after the first
        trigger.
        """
        now = asyncio.get_running_loop().time()
        latest = min(now + max_wait, self._pending[key].latest) if key in self._pending else now + max_wait
        self._pending[key] = _Pending(job, min(now + quiet, latest), latest)
        self._changed.set()

    async def run(self) -> None:
        """Start jobs as they fall due, until cancelled."""
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                now = asyncio.get_running_loop().time()
                free = {key: entry.due for key, entry in self._pending.items() if key not in self._running}
                for key in sorted((key for key in free if free[key] <= now), key=free.__getitem__):
                    self._running.add(key)
                    group.create_task(self._run(key, self._pending.pop(key).job), name=key)
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(
                        min((due for due in free.values() if due > now), default=None)
                    ):
                        await self._changed.wait()

    async def _run(self, key: str, job: Job) -> None:
        try:
            await job()
        finally:
            self._running.discard(key)
            self._changed.set()
