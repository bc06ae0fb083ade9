"""Finds the pods that were deleted by force while no writer could record the deletion.

A list shows no trace of such pods, but the API server keeps some minutes of history for watches. So each
writer records on its lease how far its deletion records go, and the next writer reads the history from there.
"""

import asyncio
from collections.abc import MutableMapping
from contextlib import aclosing

import msgspec
import structlog

from tonnage.kube.client import Kube, KubeError
from tonnage.kube.watch import Deleted, changes_since
from tonnage.ledger.observations import Gone, Seen
from tonnage.model import keys
from tonnage.model.objects import Pod
from tonnage_accounting.writer import Writer

log = structlog.get_logger()

_FORMAT_PREFIX = "v1:"
_RECORD_SECONDS = 0.5


class MissedDeletions:
    """Replays the deletions that the last writer did not record, and records this writer's own progress."""

    def __init__(self, kube: Kube, writer: Writer, lease_annotations: MutableMapping[str, str]) -> None:
        self._kube = kube
        self._writer = writer
        self._lease_annotations = lease_annotations
        self._listed_at = 0
        self._seen_up_to = 0

    def pods_seen(self, version: int) -> None:
        """Note that the ledger has had every change to a pod from its first list up to `version`."""
        self._listed_at = self._listed_at or version
        self._seen_up_to = version

    async def run(self, nodes_loaded: asyncio.Event) -> None:
        """Read the history once the nodes are loaded, and then keep the lease's annotation up to date."""
        await nodes_loaded.wait()
        if (
            since := self._lease_annotations.get(keys.RECORDED_UP_TO, "").removeprefix(_FORMAT_PREFIX)
        ).isdecimal():
            try:
                await self._read_history(since)
            except (KubeError, msgspec.DecodeError) as error:
                log.warning("cannot look for pods deleted by force before the takeover", error=str(error))
        while True:
            if self._seen_up_to and self._all_deletions_recorded():
                self._lease_annotations[keys.RECORDED_UP_TO] = f"{_FORMAT_PREFIX}{self._seen_up_to}"
            await asyncio.sleep(_RECORD_SECONDS)

    def _all_deletions_recorded(self) -> bool:
        """Return whether every deleted pod that the ledger charges for has its record on its node."""
        corrections = self._writer.ledger.deletions.corrections(asyncio.get_running_loop().time())
        return not any(any(records.values()) for records in corrections.values())

    async def _read_history(self, since: str) -> None:
        """Replay deletions until a change newer than the takeover's list arrives, or the watch ends."""
        async with aclosing(changes_since(self._kube, "/api/v1/pods", Pod, since)) as changes:
            async for change in changes:
                if 0 < self._listed_at < change.item.metadata.version:
                    return
                if isinstance(change, Deleted):
                    self._deleted(change.item)

    def _deleted(self, pod: Pod) -> None:
        if pod.spec.node_name and not pod.ended and pod.metadata.uid not in self._writer.ledger.deletions:
            self._writer.learn(Seen(pod))
            self._writer.learn(Gone(pod))
