"""Leader election, for the services of which only one replica works at a time.

A replica stands by until it gets the lease, and leads for one term. If the term fails, it stands by again.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import structlog
from nats.aio.client import Client

from tonnage.bus.connection import ConnectNats, connect, until_connected
from tonnage.bus.fence import Fenced
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Kube, KubeError
from tonnage.kube.lease import Lease, LeaseLost
from tonnage.runtime.errors import leaf_errors
from tonnage.runtime.settings import AccountingSettings, NatsSettings, TopologySettings, ViewSettings

log = structlog.get_logger()

# Given the term's connection, and a function to call once it is serving.
Lead = Callable[[Client, Callable[[], object]], Awaitable[None]]


class Candidate:
    """One replica's part in the election. `client` is the current term's connection to NATS."""

    def __init__(
        self,
        service: str,
        settings: AccountingSettings | TopologySettings | ViewSettings,
        nats: NatsSettings,
        kube: Kube,
        connect_nats: ConnectNats = connect,
    ) -> None:
        # No two live processes share a host and a port, so a restarted leader need not wait out its lease.
        identity = f"{socket.gethostname()}_{settings.listen}"
        self.client = Client()
        self._service = service
        self._nats = nats
        self._connect_nats = connect_nats
        self._kube = kube
        self._lease = Lease(
            kube, settings.lease_namespace, settings.lease_name, identity, settings.lease_seconds
        )
        self._serving = asyncio.Event()

    def waiting_for(self) -> str | None:
        """Return what keeps the replica from being ready, or None.

        A standby is ready while it could take over and does not need to.
        """
        if not self.client.is_connected:
            return "NATS"
        if self._serving.is_set():
            return self._kube.waiting_for()
        return None if self._lease.held_by_other else "the lease and the takeover"

    @property
    def lease_annotations(self) -> dict[str, str]:
        """The annotations that the last leader left on the lease. Changes to them are stored for the next."""
        return self._lease.annotations

    def holds_lease(self) -> bool:
        """Return whether this replica's lease is certain not to have expired."""
        return self._lease.unexpired

    async def run(self, lead: Lead) -> None:
        """Call `lead` for one term after another until cancelled, and then release the lease."""
        try:
            while True:
                try:
                    await self._one_term(lead)
                except* (Fenced, LeaseLost, KubeError, Unavailable) as errors:
                    log.warning("starting again", reason=str(next(leaf_errors(errors))))
                pause = 0.1 if self._serving.is_set() else 0.5
                self._serving.clear()
                await asyncio.sleep(pause)
        finally:
            await self._lease.release()

    async def _one_term(self, lead: Lead) -> None:
        # A connection of its own, so that nothing of a term that has ended can still send or answer.
        async with self._connect_nats(self._nats, self._service) as self.client:
            await until_connected(self.client)
            await self._lease.acquire()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._lease.keep(), name="lease")
                await lead(self.client, self._serving.set)
