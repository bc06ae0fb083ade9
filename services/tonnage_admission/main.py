"""The admission service: a mutating webhook for pods."""

from aiohttp import web

from tonnage.bus.connection import connect
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings
from tonnage.runtime.tls import Certificate
from tonnage_admission.webhook import MAX_BODY, Webhook


async def serve(settings: Settings) -> None:
    own = settings.admission
    certificate = Certificate(own.cert_file, own.key_file, "admission")
    async with connect(settings.nats, "admission") as client:
        routes = [web.post("/webhook", Webhook(settings, client).handle)]
        # It admits pods without NATS too, so it is ready as soon as it listens.
        async with listen(
            own.listen, settings.telemetry, lambda: None, routes, max_body=MAX_BODY, tls=certificate.context
        ):
            await certificate.run()
