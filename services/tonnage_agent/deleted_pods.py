"""Keeps a pod that was deleted by force charged for exactly as long as its containers run.

The charge is a record on the node, in the format of `tonnage.ledger.deleted_pod`.
"""

import asyncio
from collections.abc import Collection, Mapping
from pathlib import Path

import structlog
from msgspec.structs import replace

from tonnage.kube.client import KubeError, Rejected
from tonnage.kube.events import Recorder
from tonnage.kube.watch import Changed, Listed
from tonnage.ledger.deleted_pod import (
    LEAST_SECONDS,
    RENEWAL_SECONDS,
    DeletedPod,
    annotation_key,
    read_deleted_pods,
    write_deleted_pod,
)
from tonnage.model.objects import Metadata, Pod
from tonnage.runtime.clock import timestamp
from tonnage_agent.cgroups import Unreadable, running_pods
from tonnage_agent.charges import Charges
from tonnage_agent.cluster import Cluster
from tonnage_agent.kubelet_pods import Kubelet
from tonnage_agent.pod_watch import PodWatch

log = structlog.get_logger()

_TICK_SECONDS = 0.25
_RETRY_SECONDS = 1
# A kubelet that hangs must not delay the first renewal past the shortest grace period.
_KUBELET_SECONDS = 1
# Two renewals in a row may fail before the charge ends.
_RENEW_SECONDS = RENEWAL_SECONDS / 3
# Accounting's record has exactly what the ledger charged, so it is given time to write first.
_WRITER_SECONDS = 1


class DeletedPods:
    def __init__(
        self,
        cluster: Cluster,
        watch: PodWatch,
        charges: Charges,
        kubelet: Kubelet,
        cgroup_dir: Path,
        recorder: Recorder,
    ) -> None:
        self._cluster = cluster
        self._watch = watch
        self._charges = charges
        self._kubelet = kubelet
        self._cgroup_dir = cgroup_dir
        self._recorder = recorder
        self._node: Metadata | None = None
        # By UID: when the pod was first missed, and when its record was last renewed.
        self._missed_at: dict[str, float] = {}
        self._renewed_at: dict[str, float] = {}
        self._problem: str | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_node())
            while True:
                try:
                    if self._node is not None and self._watch.pods is not None:
                        await self._check(self._node, dict(self._watch.pods))
                except KubeError as error:
                    log.info("cannot update the records of deleted pods yet", error=str(error))
                    if not (isinstance(error, Rejected) and error.status == 409):
                        await asyncio.sleep(_RETRY_SECONDS)
                await self._charges.save()
                await asyncio.sleep(_TICK_SECONDS)

    async def _follow_node(self) -> None:
        async for change in self._cluster.follow_node():
            if isinstance(change, Listed):
                self._node = change.items[0].metadata if change.items else None
            else:
                self._node = change.item.metadata if isinstance(change, Changed) else None

    async def _check(self, node: Metadata, present: Mapping[str, Pod]) -> None:
        now, records = asyncio.get_running_loop().time(), read_deleted_pods(node.annotations)
        # A record that lapses while the agent is cut off is written again from this copy.
        self._charges.by_uid |= {
            uid: record for uid, record in records.items() if record and uid not in present
        }
        missed = (records.keys() | self._charges.by_uid.keys()) - present.keys()
        self._missed_at = {uid: self._missed_at.get(uid, now) for uid in missed}
        self._renewed_at = {uid: at for uid, at in self._renewed_at.items() if uid in missed}
        if not missed or (running := await self._running(missed, present, now)) is None:
            return
        # A kubelet that has just admitted a pod may not have made its cgroup yet.
        gone = [uid for uid in missed - running if now >= self._missed_at[uid] + LEAST_SECONDS]
        due = [uid for uid in running if self._due(uid, records.get(uid), now)]
        changes: dict[str, str | None] = {annotation_key(uid): None for uid in gone if uid in records}
        for uid in due:
            renewed = replace(self._charges.by_uid[uid], seen_running=timestamp())
            changes[annotation_key(uid)] = write_deleted_pod(renewed)
        if changes:
            # Every Binding changes the node. Only a change to the records outdates this decision.
            if self._node is not None and read_deleted_pods(self._node.annotations) == records:
                node = self._node
            await self._cluster.change_node(changes, version=node.resource_version)
            log.info("updated the records of deleted pods", running=due, gone=gone)
        self._renewed_at |= dict.fromkeys(due, now)
        for uid in gone:
            self._charges.by_uid.pop(uid, None)

    def _due(self, uid: str, record: DeletedPod | None, now: float) -> bool:
        if record is None:
            return uid in self._charges.by_uid and now >= self._missed_at[uid] + _WRITER_SECONDS
        renewed_at = self._renewed_at.get(uid)
        return not record.seen_running or renewed_at is None or now >= renewed_at + _RENEW_SECONDS

    async def _running(self, missed: set[str], present: Mapping[str, Pod], now: float) -> set[str] | None:
        """Those that have a process or may yet get one. None if that is unknown, so that records lapse."""
        # In this order, a pod that the kubelet starts and then drops is found by one or the other.
        wanted = await self._still_wanted(missed, present.values())
        try:
            running = await asyncio.to_thread(running_pods, self._cgroup_dir)
        except Unreadable as error:
            self._report(f"pods that are deleted by force are charged only for their grace period: {error}")
            for uid in missed:
                charge = self._charges.by_uid.get(uid)
                if charge and now >= self._missed_at[uid] + charge.seconds + RENEWAL_SECONDS:
                    del self._charges.by_uid[uid]
            return None
        self._problem = None
        return wanted | (missed & running)

    async def _still_wanted(self, missed: set[str], present: Collection[Pod]) -> set[str]:
        """Those that the kubelet still lists. It gives only names, which newer pods may have taken."""
        listed = set(await self._kubelet.pods(_KUBELET_SECONDS) or ())
        listed -= {(pod.metadata.namespace, pod.metadata.name) for pod in present}
        charges = self._charges.by_uid
        return {
            uid for uid in missed & charges.keys() if (charges[uid].namespace, charges[uid].name) in listed
        }

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.error("cannot see which pods run", reason=problem)
            node = Metadata(name=self._cluster.node)
            self._recorder.record("Node", node, "CgroupsUnreadable", problem, warning=True)
        self._problem = problem
