"""Takes the agents' reports of use, and passes each on to the view's other replicas."""

import asyncio
import time

import msgspec
import structlog
from aiohttp import web
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from tonnage.api import subjects
from tonnage.bus.connection import until_connected
from tonnage.bus.replica import LEDGER_UNAVAILABLE
from tonnage.bus.rpc import Unavailable
from tonnage.model.errors import quoted
from tonnage.model.patterns import describe_decode_error
from tonnage.model.use import UseReport
from tonnage.runtime.http import read_body
from tonnage_view.access.callers import Caller
from tonnage_view.routing import Failure
from tonnage_view.sources import Sources

log = structlog.get_logger()

# Below the megabyte that NATS carries.
MAX_BODY = 1_000_000
_NODE_NAME = "authentication.kubernetes.io/node-name"
_SWEEP_SECONDS = 1
_MAX_PENDING_BYTES = 32 << 20


class UseReports:
    """Keeps `Sources.use` current. A report reaches one replica, which relays it over NATS."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        config = sources.settings.view
        self._agents = {f"system:serviceaccount:{name.replace('/', ':')}" for name in config.agent_accounts}
        self._for_any_node = set(config.any_node_reporters)

    async def run(self) -> None:
        """Take the reports that replicas relay, and drop the stale ones, until cancelled."""
        client = self._sources.nats
        await until_connected(client)
        await client.subscribe(subjects.USE_RELAY, cb=self._relayed, pending_bytes_limit=_MAX_PENDING_BYTES)
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._sources.use.drop_stale(time.monotonic())

    async def take(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        """Accept a report from the agent of its own node."""
        own_nodes = caller.extra_values(_NODE_NAME) if caller.name in self._agents else []
        if not own_nodes and caller.name not in self._for_any_node:
            raise Failure(403, "only an agent whose token is bound to a pod on a node may report use")
        body = await read_body(request)
        try:
            report = msgspec.json.decode(body, type=UseReport)
        except (ValueError, RecursionError) as error:
            raise Failure(400, f"invalid report: {describe_decode_error(error)}") from error
        if own_nodes and report.node not in own_nodes:
            raise Failure(403, "an agent may report only on the node that its token names")
        self._check_known(report.node)
        self._sources.use.add(report, time.monotonic())
        try:
            await self._sources.nats.publish(subjects.USE_RELAY, body)
        except NatsError as error:
            raise Unavailable("the report could not be passed on to the other replicas") from error
        return web.json_response({"apiVersion": "v1", "kind": "Status", "status": "Success"}, status=201)

    def _check_known(self, node: str) -> None:
        """Raise unless the last copy of the ledger has the node.

        It does not wait for a current copy. Every node reports, and each waiting report would take a place
        in the API server from the services that are bringing the ledger back.
        """
        replica = self._sources.replica
        if node not in replica.accounts.nodes:
            if not replica.synced.is_set():
                raise Unavailable(LEDGER_UNAVAILABLE)
            raise Failure(409, f"the ledger has no node {quoted(node)}")

    async def _relayed(self, message: Msg) -> None:
        try:
            report = msgspec.json.decode(message.data, type=UseReport)
        except (ValueError, RecursionError) as error:
            log.warning("a relayed report cannot be read", error=describe_decode_error(error))
        else:
            self._sources.use.add(report, time.monotonic())
