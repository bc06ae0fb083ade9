"""Keeps stored node's records of pods that were deleted by force in step with the ledger."""

import asyncio
from collections.abc import Mapping
from functools import partial

from tonnage.deviceplugin.deleted_pod import annotation_key, write_deleted_pod
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, node_path
from tonnage.ledger.deletions import Deletions
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.deleted_pod import DeletedPod
from tonnage.model.objects import KubeObject
from tonnage.runtime.work_queue import KeyedTasks

_TICK_SECONDS = 0.1
# A write is repeated if the watch has not shown it by then.
_REPEAT_SECONDS = 5.0
# A node's annotations may take 256 KiB in all, and its lock and registration must always fit.
_MOST_BYTES = 64 << 10


class DeletionRecords:
    """Writes the ledger's corrections to the records on nodes: new records, countdowns and removals."""

    def __init__(self, kube: Kube, deletions: Deletions) -> None:
        self._kube = kube
        self._deletions = deletions
        # By node, pod UID, and whether the write was a removal: when it was made.
        self._written_at: BoundedDict[tuple[str, str, bool], float] = BoundedDict(16_384)
        self._tasks = KeyedTasks("record deletions", limit=16, expected=KubeError)

    async def run(self) -> None:
        """On each tick, start a write to every node that has corrections which were not just written."""
        async with self._tasks:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                now = asyncio.get_running_loop().time()
                repeat_before = now - _REPEAT_SECONDS
                for node, corrections in self._deletions.corrections(now).items():
                    due = {
                        uid: record
                        for uid, record in corrections.items()
                        if self._written_at.get((node, uid, record is None), repeat_before) <= repeat_before
                    }
                    if due:
                        self._start_write(node, due)

    def _start_write(self, node: str, due: Mapping[str, DeletedPod | None]) -> None:
        """Start to write the node's new records if there are any, or else the changes to its stored ones.

        A change names the node's version, so that it cannot overwrite what the agent says of a record.
        """
        new = {uid: record for uid, record in due.items() if uid not in self._deletions.stored(node)}
        version = None if new else self._deletions.node_versions[node]
        self._tasks.start(node, partial(self._write, node, new or due, version))

    async def _write(
        self, node: str, corrections: Mapping[str, DeletedPod | None], version: str | None
    ) -> None:
        """Patch the node. A record that does not fit is left out, though this writer still charges for it."""
        others = (stored for uid, stored in self._deletions.stored(node).items() if uid not in corrections)
        size = sum(len(write_deleted_pod(stored)) for stored in others if stored)
        annotations: dict[str, str | None] = {}
        for uid, record in corrections.items():
            text = write_deleted_pod(record) if record else None
            size += len(text or "")
            if text is None or size <= _MOST_BYTES:
                annotations[annotation_key(uid)] = text
        if annotations:
            meta = {"annotations": annotations, **({"resourceVersion": version} if version else {})}
            try:
                await self._kube.patch(node_path(node), {"metadata": meta}, KubeObject, accept=METADATA)
            except Rejected as error:
                if error.status == 409:
                    return
                if not isinstance(error, Absent):
                    raise
        for uid, record in corrections.items():
            self._written_at[node, uid, record is None] = asyncio.get_running_loop().time()
