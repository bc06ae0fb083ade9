"""Lists every pod now and then, in case the watch has missed something without failing."""

import asyncio

import structlog

from tonnage.kube.client import Kube, KubeError
from tonnage.kube.listing import list_all
from tonnage.ledger.observations import Gone, Seen
from tonnage.model.objects import Metadata, Pod
from tonnage.vendors.registry import Vendors
from tonnage_accounting.writer import Writer

log = structlog.get_logger()

# A watch that is merely behind the list has caught up by then.
_CATCH_UP_SECONDS = 10.0
_PODS_AT_ONCE = 500


class Resync:
    """Compares the ledger with a fresh list of pods, and repairs it. `drift` counts the last repairs."""

    def __init__(self, kube: Kube, writer: Writer, vendors: Vendors, period: float) -> None:
        self.drift = 0
        self._kube = kube
        self._writer = writer
        self._vendors = vendors
        self._period = period

    async def run(self) -> None:
        """List and repair once in every period, until cancelled."""
        while True:
            await asyncio.sleep(self._period)
            try:
                present, behind, version = await self._list()
            except KubeError as error:
                log.warning("cannot recount", error=str(error))
                continue
            await asyncio.sleep(min(self._period, _CATCH_UP_SECONDS))
            self.drift = await self._repair(present, behind, version)

    async def _list(self) -> tuple[set[str], list[Pod], int]:
        """Return every pod's UID, the pods on which the ledger is behind so far, and the list's version."""
        present: set[str] = set()
        behind: list[Pod] = []

        def take(pods: list[Pod]) -> None:
            present.update(pod.metadata.uid for pod in pods)
            behind.extend(filter(self._is_missed, pods))

        listed = await list_all(self._kube, "/api/v1/pods", Pod, take=take)
        return present, behind, int(listed.version)

    async def _repair(self, present: set[str], pods: list[Pod], version: int) -> int:
        """Tell the ledger of each pod on which it is still behind the list, and return their number."""
        ledger = self._writer.ledger
        lost = [seen for seen in ledger.pod_infos() if seen.uid not in present and seen.version <= version]
        missed = [Metadata(seen.name, seen.namespace, seen.uid) for seen in lost]
        for meta in missed:
            self._writer.learn(Gone(Pod(meta)))
        for count, pod in enumerate(pods):
            if self._is_missed(pod):
                missed.append(pod.metadata)
                self._writer.learn(Seen(pod))
            if count % _PODS_AT_ONCE == 0:
                await asyncio.sleep(0)
        if missed:
            log.error("the ledger had drifted", pods=[f"{m.namespace}/{m.name}" for m in missed[:20]])
        return len(missed)

    def _is_missed(self, pod: Pod) -> bool:
        """Return whether the ledger should know this version of the pod, and does not."""
        ledger, meta = self._writer.ledger, pod.metadata
        if (seen := ledger.pod_info(meta.uid)) is not None:
            return seen.version < meta.version
        return (
            not pod.ended and not ledger.knows_gone(meta.uid) and bool(self._vendors.asks(pod, running=True))
        )
