"""The two steps that set the cluster up: one before the services start, and one after."""

import ssl

import aiohttp

from tonnage_cli.cluster import administer, wait_for
from tonnage_cli.compose import containers
from tonnage_cli.services import STARTED
from tonnage_cli.simulation.fleet import uniform_fleet
from tonnage_cli.stack import bootstrap, credentials
from tonnage_cli.stack.child import READY_SECONDS
from tonnage_cli.stack.layout import Stack

_PROBE_SECONDS = 2


async def seed(stack: Stack, nodes: int, host_nats_url: str) -> None:
    """Create the services' identities, the installation's ConfigMap and Secrets, and the simulated nodes."""
    settings = containers.read_settings(stack)
    await _until_ready(stack, "kube-apiserver")
    async with administer(stack.kubeconfig) as kube:
        await bootstrap.define_queues(kube, settings)
        await bootstrap.create_identities(kube, settings)
        await bootstrap.publish_installation(
            kube, stack, settings, credentials.with_nats_login(stack, host_nats_url)
        )
        await bootstrap.create_nodes(kube, settings, uniform_fleet(nodes))


async def register(stack: Stack, nodes: int) -> None:
    """Register the view and the webhooks, and have the nodes labelled. Pods can then be scheduled."""
    settings, configuration = containers.read_settings(stack), containers.configuration(stack)
    for name in containers.KUBE_SCHEDULERS:
        await _until_ready(stack, name)
    async with administer(stack.kubeconfig) as kube:
        view = configuration.service_url(STARTED["view"])
        await bootstrap.register_view(kube, view, credentials.ca_bundle(stack))
        admission = configuration.service_url(STARTED["admission"])
        await bootstrap.register_webhook(
            kube, settings, admission, credentials.ca_bundle(stack), credentials.admission_token(stack)
        )
    nats_url = credentials.with_nats_login(stack, configuration.nats_url)
    await bootstrap.label_nodes(stack, settings, uniform_fleet(nodes), nats_url)


async def _until_ready(stack: Stack, name: str) -> None:
    """Wait until the Kubernetes program with that name answers on /readyz.

    Compose cannot do this, because Kubernetes' images hold no tool with which to check their own health.
    """
    url = f"{containers.NETWORK.url(name, 'https')}/readyz"
    trust = ssl.create_default_context(cafile=stack.ca_file)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)) as http:

        async def ready() -> bool | None:
            try:
                async with http.get(url, ssl=trust) as response:
                    return response.ok or None
            except (aiohttp.ClientError, TimeoutError):
                return None

        await wait_for(f"{name} to be ready; see `docker compose logs {name}`", ready, READY_SECONDS)
