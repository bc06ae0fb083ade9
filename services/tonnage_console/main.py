"""The console as a service, behind an authenticating proxy in the same pod."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

from kubernetes_asyncio.client import Configuration
from msgspec.structs import replace

from tonnage.kube.kubeconfig import Login
from tonnage.kube.transport import opened
from tonnage.runtime import http
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.section import split_address
from tonnage.runtime.settings import ConsoleSettings, Settings
from tonnage_console.access import ProxyAccess
from tonnage_console.relay import Relay
from tonnage_console.site import Session, Site, listening


async def serve(settings: Settings) -> None:
    """Run the console until cancelled. Probes and metrics are served only at `telemetry.listen`."""
    config, telemetry = settings.console, settings.telemetry
    async with AsyncExitStack() as stack:
        transport = await stack.enter_async_context(opened(partial(_without_credentials, config)))
        site = Site(ProxyAccess(config.token_header), Relay(transport), Session())
        await stack.enter_async_context(listening(site.application(), *split_address(config.listen)))
        if telemetry.listen:
            probes = http.listen(telemetry.listen, replace(telemetry, listen=""), lambda: None)
            await stack.enter_async_context(probes)
        await asyncio.Event().wait()


async def _without_credentials(config: ConsoleSettings) -> Login:
    """Return a login that says where the API server is and how to recognise it, and identifies nobody."""
    configuration = Configuration(host=config.api_server.rstrip("/"))
    configuration.ssl_ca_cert = config.ca_file or None
    try:
        return Login(configuration)
    except OSError as error:
        raise SettingsError(f"console.caFile: cannot read {config.ca_file}: {error.strerror}") from error
