"""The admission service: webhooks for pods, Bindings, quotas and queues."""

from aiohttp import web

from tonnage.bus.connection import connect
from tonnage.kube.client import connect_as_configured
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings
from tonnage.runtime.tls import Certificate
from tonnage.vendors.registry import Vendors
from tonnage_admission.admission_review import MAX_BODY
from tonnage_admission.mutating import MutatingWebhook
from tonnage_admission.validating import ValidatingWebhook


async def serve(settings: Settings) -> None:
    """Run the admission service until cancelled."""
    config, vendors = settings.admission, Vendors(settings)
    certificate = Certificate(config.cert_file, config.key_file, "admission")
    async with (
        connect_as_configured(settings.kube_client, qps=1000, burst=1000) as kube,
        connect(settings.nats, "admission") as client,
    ):
        webhook = MutatingWebhook(settings, vendors, kube)
        routes = [
            web.post("/webhook", webhook.handle),
            web.post("/webhook/attempt-{number:[1-9]}", webhook.handle_attempt),
            web.post(
                "/validate/{token}" if config.token_file else "/validate",
                ValidatingWebhook(settings, vendors, kube, client).handle,
            ),
        ]
        # Admission works without NATS too, so it is ready as soon as it listens.
        async with listen(
            config.listen,
            settings.telemetry,
            lambda: None,
            routes,
            max_body=MAX_BODY,
            tls=certificate.context,
        ):
            await certificate.run()
