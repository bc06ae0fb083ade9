"""Creates the objects that a new cluster needs before Tonnage can schedule on it."""

import asyncio
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from urllib.parse import urlsplit

from tonnage.api import subjects, view
from tonnage.bus import rpc
from tonnage.kube.client import Kube, KubeError, Rejected
from tonnage.model.queue import QUEUES_PATH
from tonnage.runtime.settings import Settings, load_settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.cluster import administer, collection_path, create, wait_for, wait_for_namespace
from tonnage_cli.errors import CommandError
from tonnage_cli.manifests import NAMESPACE, Manifest, api_service, policies, queue_crd, rbac, webhook
from tonnage_cli.nats_connection import Address, connected
from tonnage_cli.services import SERVICES
from tonnage_cli.simulation.fleet import Fleet
from tonnage_cli.simulation.topology_model import fleet_model
from tonnage_cli.stack import credentials, installation
from tonnage_cli.stack.layout import Stack

_LABELLING_SECONDS = 5
_MUTATING = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tonnage"


async def ensure(kube: Kube, manifest: Manifest) -> None:
    """Create the object, or patch it if it exists.

    It may exist because a Compose cluster's data outlives its processes.
    """
    try:
        await create(kube, manifest)
    except Rejected as rejected:
        if rejected.status != HTTPStatus.CONFLICT:
            raise
        await kube.patch(_path(manifest), manifest, Manifest)


def _path(manifest: Manifest) -> str:
    return f"{collection_path(manifest)}/{manifest['metadata']['name']}"


async def create_identities(kube: Kube, settings: Settings) -> None:
    """Create Tonnage's namespace, the services' accounts and roles, and the admission policies."""
    await ensure(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    for service in SERVICES:
        for manifest in rbac.identity(service, settings):
            await ensure(kube, manifest)
    await ensure(kube, api_service.viewer_role())
    await ensure(kube, api_service.viewer_binding())
    # The agent's kubeconfig has a fixed token, whose UID is its user's name.
    for manifest in policies.manifests(
        settings, credentials.STAND_IN_USERS, unbound_agents=[rbac.user_name("agent")]
    ):
        await ensure(kube, manifest)


async def define_queues(kube: Kube, settings: Settings) -> None:
    """If queues are on, define the Queue resource, and wait until the API server serves it."""

    async def served() -> Manifest | None:
        with suppress(Rejected):
            return await kube.get(f"{QUEUES_PATH}?limit=1", Manifest)
        return None

    if settings.queues.enabled:
        await ensure(kube, queue_crd.manifest())
        await wait_for("the API server to serve Queues", served)


async def publish_installation(kube: Kube, stack: Stack, settings: Settings, nats_url: str) -> None:
    """Create the ConfigMap and Secrets that give the operator's commands the settings and NATS's login."""
    for manifest in installation.manifests(stack.settings_file, settings, nats_url):
        # A patch would keep a file that the settings no longer name.
        with suppress(Rejected):
            await kube.delete(_path(manifest))
        await create(kube, manifest)


async def create_nodes(kube: Kube, settings: Settings, fleet: Fleet) -> None:
    """Create the fleet's simulated nodes."""
    for node in fleet:
        await ensure(kube, node.manifest(settings.nvidia.resource_count_name or "nvidia.com/gpu"))


async def label_nodes(stack: Stack, settings: Settings, fleet: Fleet, nats_url: str) -> None:
    """Have the topology service label the nodes from a simulated fabric.

    This does nothing if the settings give that service a provider or models of their own, or no `k8s` engine.
    """
    topology = settings.topology
    if not fleet or topology.provider or topology.models_dir or "k8s" not in topology.engines:
        return
    model = stack.models / "simulated-nodes.yaml"
    model.write_text(fleet_model(fleet))
    request = {
        "provider": {"name": "test", "params": {"modelFileName": model.name}},
        "engine": {"name": "k8s"},
    }
    # At its rate limit the service takes long over many nodes. It finishes even if this call times out.
    with suppress(CommandError):
        async with connected(Address(nats_url)) as bus:
            await rpc.call(bus, subjects.TOPOLOGY_RECONCILE, request, dict, _LABELLING_SECONDS)


async def register_view(kube: Kube, view_url: str, ca_bundle: str) -> None:
    """Register the running view as an aggregated API, and wait until the API server passes requests to it.

    The Service is an ExternalName, since no kube-proxy is there to serve a cluster address.
    """
    url = urlsplit(view_url)
    metadata = {"name": api_service.SERVICE, "namespace": NAMESPACE}
    spec = {"type": "ExternalName", "externalName": url.hostname}
    await ensure(kube, {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    registration = api_service.manifest(NAMESPACE, url.port or 443)
    registration["spec"]["caBundle"] = ca_bundle
    await ensure(kube, registration)

    async def served() -> Manifest | None:
        with suppress(KubeError):
            return await kube.get(view.ROOT, Manifest)
        return None

    await wait_for("the API server to reach the view", served)


async def register_webhook(
    kube: Kube, settings: Settings, admission_url: str, ca_bundle: str, token: str = ""
) -> None:
    """Register the admission webhooks, and wait until the API server enforces them and the policies.

    `token` is the content of `admission.tokenFile`.
    """
    secret_url = f"{admission_url}/validate/{token}".rstrip("/")
    await ensure(kube, webhook.validating({"url": secret_url, "caBundle": ca_bundle}, settings))
    await ensure(kube, webhook.mutating({"url": f"{admission_url}/webhook", "caBundle": ca_bundle}, settings))
    resource_name = Vendors(settings).resource_names[0]
    namespace = await _reviewed_namespace(kube, settings)
    # Whatever the settings, the webhooks deny these, and nothing else does.
    pod = _probe(resource_name, {"nodeName": "probe"})
    quota = {"metadata": {"name": "probe"}, "spec": {"hard": {resource_name: 1}}}
    await _wait_for_denial(kube, f"/api/v1/namespaces/{namespace}/resourcequotas", quota, "admission webhook")
    if namespace not in settings.admission.ignore_namespaces:
        await _wait_for_denial(kube, f"/api/v1/namespaces/{namespace}/pods", pod, "admission webhook")
    if namespace not in (*settings.admission.ignore_namespaces, *settings.admission.system_namespaces):
        # This policy is created last, so once it is enforced the others are too.
        pod = _probe("cpu", {})
        pod["metadata"]["annotations"] = {"cdi.k8s.io/probe": ""}
        await _wait_for_denial(kube, f"/api/v1/namespaces/{namespace}/pods", pod, "tonnage-cdi")


@contextmanager
def trusted_scheduler(stack: Stack, profile: str) -> Iterator[None]:
    """Have the webhook skip the pods of another scheduler profile, for as long as the block lasts.

    The webhook would otherwise keep those pods off the nodes that Tonnage serves.
    """
    condition = {
        "name": f"not-{profile}",
        "expression": f"object.spec.schedulerName != {json.dumps(profile)}",
    }

    async def trust(trusted: bool) -> None:
        settings = load_settings(stack.settings_file, os.environ)
        async with administer(stack.kubeconfig) as kube:
            devices, *rest = (await kube.get(_MUTATING, Manifest))["webhooks"]
            others = [entry for entry in devices["matchConditions"] if entry != condition]
            devices["matchConditions"] = [*others, condition] if trusted else others
            await kube.patch(_MUTATING, {"webhooks": [devices, *rest]}, Manifest)
            path = f"/api/v1/namespaces/{await _reviewed_namespace(kube, settings)}/pods?dryRun=All"
            pod = _probe(Vendors(settings).resource_names[0], {"schedulerName": profile})

            async def passed_over() -> bool | None:
                return "affinity" not in (await kube.post(path, pod, Manifest))["spec"] or None

            if trusted:
                await wait_for(f"the webhook to pass over the pods of {profile}", passed_over)

    # In a thread, since the caller may be in an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, trust(True)).result()
        try:
            yield
        finally:
            thread.submit(asyncio.run, trust(False)).result()


async def _reviewed_namespace(kube: Kube, settings: Settings) -> str:
    """Return a namespace that the webhook reviews, unless the settings exempt `default` and Tonnage's."""
    namespace = NAMESPACE if "default" in settings.admission.ignore_namespaces else "default"
    await wait_for_namespace(kube, namespace)
    return namespace


def _probe(resource_name: str, spec: Manifest) -> Manifest:
    container = {"name": "probe", "image": "probe", "resources": {"limits": {resource_name: 1}}}
    return {"metadata": {"name": "probe"}, "spec": spec | {"containers": [container]}}


async def _wait_for_denial(kube: Kube, path: str, manifest: Manifest, by: str) -> None:
    """Repeat a dry-run create until the API server refuses it with a message that names `by`."""

    async def denial() -> Rejected | None:
        try:
            await kube.post(f"{path}?dryRun=All", manifest, Manifest)
        except Rejected as rejected:
            return rejected if by in rejected.message else None
        return None

    await wait_for(f"a denial by {by}", denial)
