"""The view service. Any number of replicas can answer, and nothing that schedules depends on them."""

import asyncio

from tonnage.bus.connection import connect
from tonnage.bus.replica import Replica
from tonnage.kube.client import connect_as_configured
from tonnage.model.use import LatestUse
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings
from tonnage.runtime.tls import Certificate
from tonnage.vendors.registry import Vendors
from tonnage_view import cards, fleet
from tonnage_view.access.front_proxy import FrontProxy
from tonnage_view.access.reviews import Reviews
from tonnage_view.events import resource as events
from tonnage_view.events.recent import RecentEvents
from tonnage_view.node_labels import follow_node_labels
from tonnage_view.routing import Route
from tonnage_view.server import Server
from tonnage_view.sources import Sources
from tonnage_view.usage.feature import Usage
from tonnage_view.use_reports import MAX_BODY, UseReports
from tonnage_view.work import resources as work

# The API server sends a header for each of a user's groups.
_MAX_HEADERS = 512


def _features(sources: Sources, recent_events: RecentEvents) -> list[Route]:
    """Return the routes of every feature."""
    return [
        *events.routes(recent_events),
        *work.routes(sources),
        *cards.routes(sources),
        *fleet.routes(sources),
    ]


async def serve(settings: Settings) -> None:
    """Run the view service until cancelled."""
    config = settings.view
    certificate = Certificate(config.cert_file, config.key_file, "view")
    proxy = FrontProxy(certificate, serves_probes=not settings.telemetry.listen)
    node_labels: dict[str, dict[str, str]] = {}
    async with (
        connect_as_configured(settings.kube_client, qps=200, burst=400) as kube,
        connect(settings.nats, "view") as client,
    ):
        replica = Replica(client, Vendors(settings), on_capacity_freed=lambda *_: None)
        sources = Sources(settings, kube, client, replica, LatestUse(), node_labels)
        recent_events = RecentEvents(client)
        use_reports, usage = UseReports(sources), Usage(sources)
        features = [*_features(sources, recent_events), *usage.routes]
        routes = Server(proxy, Reviews(kube)).routes(features, use_reports.take)
        # It is ready without NATS and the ledger, because no namespace can finish being deleted while an
        # APIService is unavailable.
        async with (
            asyncio.TaskGroup() as tasks,
            listen(
                config.listen,
                settings.telemetry,
                proxy.waiting_for,
                routes,
                max_body=MAX_BODY,
                max_headers=_MAX_HEADERS,
                tls=lambda: certificate.context,
                own_metrics=usage.recorder.counters.text,
            ),
        ):
            tasks.create_task(proxy.run(kube), name="front proxy")
            tasks.create_task(recent_events.run(), name="events")
            tasks.create_task(replica.run(), name="replica")
            tasks.create_task(use_reports.run(), name="use reports")
            tasks.create_task(follow_node_labels(kube, node_labels), name="node labels")
            tasks.create_task(usage.recorder.run(), name="usage recorder")
            await certificate.run()
