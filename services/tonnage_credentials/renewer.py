"""Keeps the credentials as they should be, for as long as the chart is installed.

It needs no election. Every write names the version that it read, so a second replica can only repeat work.
"""

import asyncio
import time
from contextlib import suppress

import structlog

from tonnage.kube.client import Kube, KubeError, Rejected
from tonnage.kube.informer import Handlers, Informer
from tonnage.model.objects import KubeObject
from tonnage_credentials.core.model import Spec
from tonnage_credentials.core.plan import plan
from tonnage_credentials.generator import RandomGenerator
from tonnage_credentials.objects import Address
from tonnage_credentials.store import Snapshot, addresses

log = structlog.get_logger()

# Between passes while no object changes, since a renewal's next step falls due with time alone.
_IDLE_SECONDS = 60
_RETRY_SECONDS = 2
# At least this long between passes, in case another controller keeps undoing our writes.
_PAUSE_SECONDS = 0.5


class Renewer:
    """The controller that creates missing credentials, repairs wrong ones and renews those that are due."""

    def __init__(self, kube: Kube, spec: Spec) -> None:
        self._kube, self._spec = kube, spec
        self._changed = asyncio.Event()
        self._problem: str | None = "the first pass over the credentials"

    def waiting_for(self) -> str | None:
        """Return why the pod is not ready, or None if it is."""
        return self._problem

    async def run(self) -> None:
        """Reconcile the credentials at every change to one, and at intervals, until cancelled."""
        async with asyncio.TaskGroup() as group:
            for address in addresses(self._spec):
                group.create_task(self._watch(address), name=f"watch {address.name}")
            while True:
                self._changed.clear()
                succeeded = await self._reconcile()
                await asyncio.sleep(_PAUSE_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_SECONDS if succeeded else _RETRY_SECONDS):
                        await self._changed.wait()

    async def _reconcile(self) -> bool:
        """Read, plan and write the credentials once, and return whether that succeeded."""
        try:
            snapshot = await Snapshot.take(self._kube, self._spec)
            await snapshot.write(plan(self._spec, snapshot.state, int(time.time()), RandomGenerator()))
        except KubeError as error:
            lost_a_race = isinstance(error, Rejected) and error.status == 409
            if not lost_a_race:
                log.warning("the credentials could not be brought up to date", error=str(error))
                self._problem = f"the API server: {error}"
            return False
        self._problem = None
        return True

    async def _watch(self, address: Address) -> None:
        """Ask for a reconciliation at every change to the object.

        Each object has a watch of its own, because RBAC can limit a watch to names only in that way.
        """
        only = {"fieldSelector": f"metadata.name={address.name}"}
        informer = Informer(
            self._kube, address.collection, KubeObject, only, metadata_only=True, survive_restore=True
        )

        def changed(*_: object) -> None:
            self._changed.set()

        await informer.run(Handlers(on_update=changed, on_delete=changed, after_list=changed))
