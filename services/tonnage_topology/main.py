"""The topology service. The replica with the lease does all the work, and the others pass requests to it."""

import asyncio
from collections.abc import Callable
from functools import partial

from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.topology import MAX_PAYLOAD_BYTES
from tonnage.bus import rpc
from tonnage.election import Candidate
from tonnage.kube.client import Kube, connect_as_configured
from tonnage.kube.configmap import ConfigMap
from tonnage.model.errors import Invalid
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings, TopologySettings
from tonnage_topology.engines.base import Context
from tonnage_topology.events import announce
from tonnage_topology.handlers import Answer, Call, RequestHandlers
from tonnage_topology.nodes import NodeCache
from tonnage_topology.passes import Pass, configured_request
from tonnage_topology.reconciler import Reconciler
from tonnage_topology.routes import routes
from tonnage_topology.store import RequestStore

QPS, BURST = 5, 10
_RELAY_SECONDS = 5.0


async def serve(settings: Settings) -> None:
    """Run the topology service until cancelled."""
    topology = settings.topology
    async with connect_as_configured(settings.kube_client, qps=QPS, burst=BURST) as kube:
        _check_configured_request(topology, kube)
        service = _TopologyService(topology, kube, Candidate("topology", topology, settings.nats, kube))
        async with listen(
            topology.listen,
            settings.telemetry,
            service.candidate.waiting_for,
            routes(service.ask),
            max_body=MAX_PAYLOAD_BYTES,
        ):
            await service.candidate.run(service.lead)


def _check_configured_request(settings: TopologySettings, kube: Kube) -> None:
    """Raise `SettingsError` at start-up if the request in the settings could never run."""
    try:
        if (request := configured_request(settings)).provider.name:
            Pass(request, Context(kube, NodeCache(kube), settings))
    except Invalid as error:
        problem = (
            str(error).replace("provider.params", "providerParams").replace("engine.params", "engineParams")
        )
        raise SettingsError(f"topology: {problem}") from error


class _TopologyService:
    def __init__(self, settings: TopologySettings, kube: Kube, candidate: Candidate) -> None:
        self.candidate = candidate
        self._settings = settings
        self._kube = kube
        self._handlers: RequestHandlers | None = None

    async def ask(self, call: Call) -> Answer:
        """Answer an HTTP request here if this replica leads, or else relay it to the leader."""
        if self._handlers is not None:
            return await self._handlers.answer(call)
        return await rpc.call(self.candidate.client, subjects.TOPOLOGY_RELAY, call, Answer, _RELAY_SECONDS)

    async def lead(self, client: Client, on_serving: Callable[[], object]) -> None:
        """Run passes and answer requests for one term."""
        settings, cache = self._settings, NodeCache(self._kube)
        store = RequestStore(
            ConfigMap(self._kube, settings.lease_namespace, settings.lease_name), configured_request(settings)
        )
        reconciler = Reconciler(Context(self._kube, cache, settings), store, partial(announce, client))
        await reconciler.load()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(reconciler.run(), name="reconciler")
                await cache.synced.wait()
                self._handlers = handlers = RequestHandlers(reconciler, settings)
                group.create_task(handlers.run(), name="requests")
                await rpc.serve(client, "tonnage-topology", handlers.endpoints(), on_serving)
        finally:
            self._handlers = None
