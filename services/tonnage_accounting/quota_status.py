"""Writes each quota's use into its status, so that `kubectl describe quota` shows what the ledger counts."""

import asyncio
from collections.abc import Iterator, Mapping

import structlog

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, segment
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.quota_use import stale_use
from tonnage.model.objects import KubeObject, Metadata

log = structlog.get_logger()

# Kubernetes updates the same object to admit each pod, and gives up after a few conflicts. So a quota is
# written at most once in this time.
_PAUSE_SECONDS = 1.0
_AT_ONCE = 4


class QuotaStatus:
    """Patches `status.used` of the ResourceQuotas whose use or whose stored status has changed."""

    def __init__(self, kube: Kube, ledger: Ledger) -> None:
        self._kube = kube
        self._ledger = ledger
        # The namespaces whose use or quotas have changed since they were last compared.
        self._changed: set[str] = set()
        # By namespace: its use when it was last compared.
        self._compared: dict[str, Mapping[str, int] | None] = {}

    def quota_seen(self, quota: Metadata) -> None:
        """Have the quotas of this quota's namespace compared with the ledger in the next round."""
        self._changed.add(quota.namespace)

    async def run(self) -> None:
        """Write the statuses that are out of date, in rounds with a pause between them, until cancelled."""
        self._changed.update(self._ledger.quotas)
        while True:
            waiting = iter(self._due())
            async with asyncio.TaskGroup() as group:
                for _ in range(_AT_ONCE):
                    group.create_task(self._write_all(waiting), name="quota status")
            await asyncio.sleep(_PAUSE_SECONDS)

    def _due(self) -> list[tuple[str, str]]:
        """Return the namespace and name of each quota whose status may be out of date."""
        quotas, used = self._ledger.quotas, self._ledger.accounts.used
        due = [name for name in quotas if name in self._changed or used.get(name) != self._compared.get(name)]
        self._changed, self._compared = set(), {name: used.get(name) for name in quotas}
        return [(namespace, name) for namespace in due for name in quotas[namespace]]

    async def _write_all(self, waiting: Iterator[tuple[str, str]]) -> None:
        for namespace, name in waiting:
            try:
                await self._write(namespace, name)
            except Absent:
                pass
            except KubeError as error:
                log.warning("quota status not written", namespace=namespace, quota=name, error=str(error))
                self._changed.add(namespace)
            await asyncio.sleep(0)

    async def _write(self, namespace: str, name: str) -> None:
        stored = self._ledger.quotas.get(namespace, {}).get(name)
        if stored is None or not (used := stale_use(stored, self._ledger.accounts, self._ledger.vendors)):
            return
        path = f"/api/v1/namespaces/{segment(namespace)}/resourcequotas/{segment(name)}/status"
        await self._kube.patch(path, {"status": {"used": used}}, KubeObject, accept=METADATA, background=True)
