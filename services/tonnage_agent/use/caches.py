"""The cache folders of all the node's containers, reached so that none can hold up another."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from tonnage_agent.cards.blocking_calls import BlockingCalls
from tonnage_agent.container.hami_core import cache_folders
from tonnage_agent.use.cache_folder import CacheFolder
from tonnage_agent.use.cache_format import Cache, Untrusted
from tonnage_agent.use.feedback import Feedback
from tonnage_agent.use.holders import Holder

# A container can stall access to its own file, by keeping it locked with large writes.
_SECONDS = 2


class Caches:
    """Gives each folder a thread of its own for each call, and a deadline."""

    def __init__(self, hook_path: Path, seconds: float = _SECONDS) -> None:
        self._hook_path = hook_path
        self._calls = BlockingCalls(seconds)
        self._folders: dict[str, CacheFolder] = {}

    async def refresh(self) -> None:
        """Find the folders that there are now. After a failure, those that were known stay."""
        with suppress(OSError):
            found = await self._calls.call("the cache folders", partial(cache_folders, self._hook_path))
            self._folders = {
                folder.name: self._folders.get(folder.name) or CacheFolder(folder, variables)
                for folder, variables in found
            }

    async def read(self, holder: Holder) -> Cache | Untrusted | None:
        """Return what the container's file says, or why it cannot be believed, or None if it has none."""
        if (folder := self._folders.get(holder.key)) is None:
            return None
        try:
            return await self._calls.call(f"the read of {holder.key}", partial(folder.read, holder.cards))
        except (Untrusted, TimeoutError) as error:
            return Untrusted(str(error))

    async def tell(self, feedback: Mapping[str, Feedback], ended_pods: Collection[str]) -> None:
        """Give each container its feedback, by its folder's name, and release all others that may run."""
        async with asyncio.TaskGroup() as writes:
            for name, folder in self._folders.items():
                if name in feedback:
                    writes.create_task(self._write(name, partial(folder.tell, feedback[name])))
                elif name.partition("_")[0] not in ended_pods:
                    writes.create_task(self._write(name, folder.release))

    async def release_all(self, *, close: bool = False) -> None:
        """Leave no container paused or bursting. After `close`, no write that was under way undoes that."""
        await self.refresh()
        async with asyncio.TaskGroup() as writes:
            for name, folder in self._folders.items():
                writes.create_task(
                    self._write(f"{name}, to release it", partial(folder.release, close=close))
                )

    async def _write(self, name: str, write: Callable[[], None]) -> None:
        with suppress(TimeoutError):
            await self._calls.call(f"the write of {name}", write)
