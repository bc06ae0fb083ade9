"""The refit service. It keeps no state, so any number of replicas can answer."""

import asyncio

from aiohttp import web

from tonnage.bus.connection import connect
from tonnage.kube.client import connect_as_configured
from tonnage.kube.events import Recorder
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings
from tonnage.runtime.tls import Certificate
from tonnage_refit.callers import Callers
from tonnage_refit.fallback import Fallback
from tonnage_refit.mover import Mover
from tonnage_refit.route import MAX_BODY, Route


async def serve(settings: Settings) -> None:
    own = settings.refit
    certificate = Certificate(own.cert_file, own.key_file, "refit")
    async with (
        connect_as_configured(settings.kube_client, qps=200, burst=400) as kube,
        connect(settings.nats, "refit") as client,
    ):
        mover, recorder = Mover(settings, kube, client), Recorder(kube, "tonnage-refit")
        callers, fallback = Callers(kube, own.service_accounts), Fallback(kube)
        routes = [web.post("/refit", Route(callers, mover, fallback, recorder).handle)]

        def waiting_for() -> str | None:
            return None if client.is_connected else "NATS"

        async with (
            asyncio.TaskGroup() as group,
            listen(
                own.listen,
                settings.telemetry,
                waiting_for,
                routes,
                max_body=MAX_BODY,
                tls=certificate.context,
            ),
        ):
            group.create_task(mover.run(), name="releases")
            group.create_task(fallback.run(), name="possible cards")
            group.create_task(recorder.run(), name="events")
            await certificate.run()
