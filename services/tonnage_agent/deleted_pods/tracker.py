"""Keeps a pod that was deleted by force charged for exactly as long as its containers run.

The charge is a record on the node, in the format of `tonnage.deviceplugin.deleted_pod`.
"""

import asyncio
from pathlib import Path

import structlog
from msgspec.structs import replace

from tonnage.deviceplugin.deleted_pod import annotation_key, read_deleted_pods, write_deleted_pod
from tonnage.kube.client import KubeError, Rejected
from tonnage.kube.events import Recorder
from tonnage.model.deleted_pod import LEAST_SECONDS, RENEWAL_SECONDS, DeletedPod
from tonnage.model.objects import Metadata
from tonnage.runtime.clock import timestamp
from tonnage_agent.deleted_pods.cgroups import CgroupsUnreadable, running_pods
from tonnage_agent.deleted_pods.charge_store import ChargeStore
from tonnage_agent.kubelet.pod_resources import PodResourcesClient
from tonnage_agent.node.client import NodeClient
from tonnage_agent.node.node_watch import NodeWatch
from tonnage_agent.node.pod_watch import PodWatch

log = structlog.get_logger()

_TICK_SECONDS = 0.25
_RETRY_SECONDS = 1
_KUBELET_SECONDS = 5
# Two renewals in a row may fail before the charge ends.
_RENEW_SECONDS = RENEWAL_SECONDS / 3
# Accounting's record has exactly what the ledger charged, so it is given time to write first.
_WRITER_SECONDS = 0.5


class DeletedPodTracker:
    """Renews a deleted pod's record on the node while the pod may run, and removes the record afterwards.

    A pod may run while its cgroup has a process, or while the kubelet still lists it.
    """

    def __init__(
        self,
        client: NodeClient,
        node_watch: NodeWatch,
        pod_watch: PodWatch,
        charges: ChargeStore,
        kubelet: PodResourcesClient,
        cgroup_dir: Path,
        recorder: Recorder,
    ) -> None:
        self._client = client
        self._node_watch = node_watch
        self._pod_watch = pod_watch
        self._charges = charges
        self._kubelet = kubelet
        self._cgroup_dir = cgroup_dir
        self._recorder = recorder
        # By UID: when the pod was first found missing from Kubernetes, and when its record was last renewed.
        self._missing_since: dict[str, float] = {}
        self._renewed_at: dict[str, float] = {}
        # By UID, where that is known: whether the kubelet still lists the pod, and so may yet start it.
        self._listed_by_kubelet: dict[str, bool] = {}
        self._problem: str | None = None

    async def run(self) -> None:
        """Keep the records and the saved charges up to date until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_kubelet())
            while True:
                try:
                    await self._check()
                except KubeError as error:
                    log.info("cannot update the records of deleted pods yet", error=str(error))
                    if not (isinstance(error, Rejected) and error.status == 409):
                        await asyncio.sleep(_RETRY_SECONDS)
                await self._charges.save()
                await asyncio.sleep(_TICK_SECONDS)

    async def _follow_kubelet(self) -> None:
        """Keep asking the kubelet which of the missing pods it still lists.

        It is a task of its own, so that a kubelet that hangs delays no renewal.
        """
        while True:
            if missing := set(self._missing_since):
                listed = set(await self._kubelet.list_pods(_KUBELET_SECONDS) or ())
                # The kubelet gives only names, which newer pods may have taken.
                listed -= {
                    (p.metadata.namespace, p.metadata.name) for p in (self._pod_watch.pods or {}).values()
                }
                names = {uid: (charge.namespace, charge.name) for uid, charge in self._charges.by_uid.items()}
                # A kubelet that is down relists the pods when it starts. One that hangs may yet start any.
                self._listed_by_kubelet = (
                    {} if self._kubelet.hangs else {u: names.get(u) in listed for u in missing}
                )
            await asyncio.sleep(_TICK_SECONDS)

    async def _check(self) -> None:
        if not self._find_missing():
            return
        # Take the kubelet's list before reading the cgroups, so that a pod which the kubelet starts and then
        # drops is found in one or the other.
        listed_by_kubelet = self._listed_by_kubelet
        try:
            populated = await asyncio.to_thread(running_pods, self._cgroup_dir)
        except CgroupsUnreadable as error:
            self._report(f"pods that are deleted by force are charged only for their grace period: {error}")
            self._forget_lapsed()
            return
        self._problem = None
        # Again, so that the write below is made from the newest version of the node.
        if (missing := self._find_missing()) and (node := self._node_watch.node) is not None:
            running = {uid for uid in missing if uid in populated or listed_by_kubelet.get(uid)}
            await self._write(node, running, stopped=(missing & listed_by_kubelet.keys()) - running)

    def _find_missing(self) -> set[str]:
        """Return the UIDs of the pods that have a record or a charge, and are no longer in Kubernetes."""
        if (node := self._node_watch.node) is None or (present := self._pod_watch.pods) is None:
            return set()
        records, charges = read_deleted_pods(node.annotations), self._charges.by_uid
        # A record that lapses while the agent is cut off is written again from this copy.
        charges |= {uid: record for uid, record in records.items() if record and uid not in present}
        missing = (records.keys() | charges.keys()) - present.keys()
        self._missing_since = {uid: self._missing_since.get(uid, _now()) for uid in missing}
        self._renewed_at = {uid: at for uid, at in self._renewed_at.items() if uid in missing}
        return missing

    async def _write(self, node: Metadata, running: set[str], stopped: set[str]) -> None:
        """Renew the due records of `running` pods and remove those of `stopped` ones, in one write."""
        now, records = _now(), read_deleted_pods(node.annotations)
        # A kubelet that has just admitted a pod may not have made its cgroup yet.
        gone = [uid for uid in stopped if now >= self._missing_since[uid] + LEAST_SECONDS]
        due = [uid for uid in running if self._due(uid, records.get(uid), now)]
        changes: dict[str, str | None] = {annotation_key(uid): None for uid in gone if uid in records}
        for uid in due:
            renewed = replace(self._charges.by_uid[uid], seen_running=timestamp())
            changes[annotation_key(uid)] = write_deleted_pod(renewed)
        if changes:
            await self._client.annotate_node(changes, version=node.resource_version)
            log.info("updated the records of deleted pods", running=due, gone=gone)
        self._renewed_at |= dict.fromkeys(due, now)
        for uid in gone:
            self._charges.by_uid.pop(uid, None)

    def _due(self, uid: str, record: DeletedPod | None, now: float) -> bool:
        """Return whether a running pod's record must be written or renewed now."""
        if record is None:
            return uid in self._charges.by_uid and now >= self._missing_since[uid] + _WRITER_SECONDS
        renewed_at = self._renewed_at.get(uid)
        return not record.seen_running or renewed_at is None or now >= renewed_at + _RENEW_SECONDS

    def _forget_lapsed(self) -> None:
        """Drop the charges whose grace period has passed, for when the cgroups cannot be read."""
        for uid, missing_since in self._missing_since.items():
            charge = self._charges.by_uid.get(uid)
            if charge and _now() >= missing_since + charge.seconds + RENEWAL_SECONDS:
                del self._charges.by_uid[uid]

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.error("cannot see which pods run", reason=problem)
            node = Metadata(name=self._client.node)
            self._recorder.record("Node", node, "CgroupsUnreadable", problem, warning=True)
        self._problem = problem


def _now() -> float:
    return asyncio.get_running_loop().time()
