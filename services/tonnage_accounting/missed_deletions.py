"""Finds the pods that were deleted by force while no writer could record it.

A list shows no trace of them, but the API server keeps some minutes of history for watches. So each writer
notes on its lease how far its records go, and the next one reads the history from there.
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

_VERSION = "v1:"
_NOTE_SECONDS = 0.5


class MissedDeletions:
    def __init__(self, kube: Kube, writer: Writer, lease_notes: MutableMapping[str, str]) -> None:
        self._kube = kube
        self._writer = writer
        self._notes = lease_notes
        self._listed_at = 0
        self._seen_up_to = 0

    def pods_seen(self, version: int) -> None:
        """The ledger has had every change to a pod up to that resourceVersion, since its first list."""
        self._listed_at = self._listed_at or version
        self._seen_up_to = version

    async def run(self, nodes_loaded: asyncio.Event) -> None:
        await nodes_loaded.wait()
        if (since := self._notes.get(keys.RECORDED_UP_TO, "").removeprefix(_VERSION)).isdecimal():
            try:
                await self._read_history(since)
            except (KubeError, msgspec.DecodeError) as error:
                log.warning("cannot look for pods deleted by force before the takeover", error=str(error))
        while True:
            now = asyncio.get_running_loop().time()
            corrections = self._writer.ledger.deletions.corrections(now).values()
            if self._seen_up_to and not any(any(records.values()) for records in corrections):
                self._notes[keys.RECORDED_UP_TO] = f"{_VERSION}{self._seen_up_to}"
            await asyncio.sleep(_NOTE_SECONDS)

    async def _read_history(self, since: str) -> None:
        """Up to the takeover's list of pods. If nothing has changed since that, until the watch ends."""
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
