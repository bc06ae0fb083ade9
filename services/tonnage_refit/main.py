"""The refit service. It keeps no state, so any number of replicas can answer."""

import asyncio

from aiohttp import web

from tonnage.kube.events import Recorder
from tonnage.network import REAL_NETWORK, Network
from tonnage.runtime.settings import Settings
from tonnage.runtime.tls import Certificate
from tonnage_refit.authentication import Authenticator
from tonnage_refit.handler import MAX_BODY, RefitHandler
from tonnage_refit.mover import Mover
from tonnage_refit.possible_cards import PossibleCardsRecorder


async def serve(settings: Settings, network: Network = REAL_NETWORK) -> None:
    """Run the refit service until cancelled."""
    config = settings.refit
    certificate = Certificate(config.cert_file, config.key_file, "refit")
    async with (
        network.connect_kube(settings.kube_client, qps=200, burst=400) as kube,
        network.connect_nats(settings.nats, "refit") as client,
    ):
        mover, recorder = Mover(settings, kube, client), Recorder(kube, "tonnage-refit")
        authenticator, possible_cards = (
            Authenticator(kube, config.service_accounts),
            PossibleCardsRecorder(kube),
        )
        routes = [web.post("/refit", RefitHandler(authenticator, mover, possible_cards, recorder).handle)]

        def waiting_for() -> str | None:
            return None if client.is_connected else "NATS"

        async with (
            asyncio.TaskGroup() as tasks,
            network.listen(
                config.listen,
                settings.telemetry,
                waiting_for,
                routes,
                max_body=MAX_BODY,
                tls=certificate.context,
            ),
        ):
            tasks.create_task(mover.run(), name="releases")
            tasks.create_task(possible_cards.run(), name="possible cards")
            tasks.create_task(recorder.run(), name="events")
            await certificate.run()
