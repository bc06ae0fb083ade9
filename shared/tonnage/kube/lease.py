"""Leader election on a Kubernetes Lease.

The lease only keeps replicas from fighting over the work. The ledger's safety rests on the journal's fence.
"""

import asyncio
from contextlib import suppress
from math import inf

import structlog
from msgspec import Struct, field

from tonnage.kube.client import Absent, Kube, KubeError, segment
from tonnage.model.objects import KubeObject
from tonnage.runtime.clock import timestamp

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_ANNOTATION_PREFIX = "tonnage.io/"


class LeaseLost(Exception):
    """Another replica holds the lease, or may take it at any moment."""


class _Spec(Struct, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0


class _Lease(KubeObject, frozen=True):
    spec: _Spec = field(default_factory=_Spec)


class Lease:
    """One replica's attempt to hold a Lease, under the name `identity`."""

    def __init__(self, kube: Kube, namespace: str, name: str, identity: str, seconds: int) -> None:
        # Whether the last read showed that another replica holds the lease.
        self.held_by_other = False
        # What the holder passes on to its successor: read with the lease, and stored with each renewal.
        self.annotations: dict[str, str] = {}
        self._kube = kube
        self._name = name
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{segment(namespace)}/leases"
        self._path = f"{self._collection}/{segment(name)}"
        self._identity = identity
        self._seconds = seconds
        self._version = ""
        self._changed_at = 0.0
        self._written_at = -inf

    @property
    def unexpired(self) -> bool:
        """Whether the last renewal is so recent that no other replica can have seen it expire."""
        return asyncio.get_running_loop().time() < self._written_at + self._seconds

    async def acquire(self) -> None:
        """Wait until the lease is free or has expired, and take it."""
        last_error = ""
        while True:
            try:
                if await self._try_to_acquire():
                    return
                last_error = ""
            except KubeError as error:
                self.held_by_other = False
                if str(error) != last_error:
                    last_error = str(error)
                    log.warning("cannot take the lease", error=last_error)
            await asyncio.sleep(_POLL_SECONDS)

    async def keep(self) -> None:
        """Renew the lease, and raise `LeaseLost` once another replica has it or might think it expired."""
        while True:
            await asyncio.sleep(self._seconds / 4)
            try:
                async with asyncio.timeout(self._seconds * 3 / 4):
                    await self._renew()
            except TimeoutError:
                raise LeaseLost("the lease could not be renewed in time") from None

    async def release(self) -> None:
        """Give up the lease if this replica holds it, so that a standby can take over at once."""
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(1):
                lease = await self._kube.get(self._path, _Lease)
                if lease.spec.holder_identity == self._identity:
                    await self._write(lease.metadata.resource_version, {"holderIdentity": None})

    async def _renew(self) -> None:
        with suppress(KubeError):
            await self._write(self._version, self._held_spec())
            return
        while True:
            with suppress(KubeError):
                lease = await self._kube.get(self._path, _Lease)
                # Even if it is free again: whoever had it meanwhile may have written.
                if lease.spec.holder_identity != self._identity:
                    raise LeaseLost("another replica has taken the lease")
                await self._write(lease.metadata.resource_version, self._held_spec())
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _try_to_acquire(self) -> bool:
        try:
            lease = await self._kube.get(self._path, _Lease)
        except Absent:
            lease = await self._kube.post(self._collection, {"metadata": {"name": self._name}}, _Lease)
        # Expiry is measured from when we saw it change, so the replicas' clocks need not agree.
        now = asyncio.get_running_loop().time()
        if lease.metadata.resource_version != self._version:
            self._version, self._changed_at = lease.metadata.resource_version, now
        taken = lease.spec.holder_identity not in (None, "", self._identity)
        self.held_by_other = taken and now - self._changed_at < lease.spec.lease_duration_seconds
        if not self.held_by_other:
            self.annotations = {
                key: text
                for key, text in lease.metadata.annotations.items()
                if key.startswith(_ANNOTATION_PREFIX)
            }
            await self._write(self._version, self._held_spec())
        return not self.held_by_other

    def _held_spec(self) -> dict[str, object]:
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": timestamp("microseconds"),
        }

    async def _write(self, version: str, spec: dict[str, object]) -> None:
        began = asyncio.get_running_loop().time()
        lease = await self._kube.patch(
            self._path,
            {"metadata": {"resourceVersion": version, "annotations": self.annotations}, "spec": spec},
            _Lease,
        )
        self._version, self._written_at = lease.metadata.resource_version, began
