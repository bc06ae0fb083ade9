"""The objects that a new cluster needs before Tonnage can schedule on it."""

from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from tonnage.bus import rpc, subjects
from tonnage.kube.client import Kube, Rejected
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.cluster import create, wait_for
from tonnage_cli.errors import CommandError
from tonnage_cli.manifests import NAMESPACE, Manifest, rbac, webhook
from tonnage_cli.operate.bus import Address, connected
from tonnage_cli.services import SERVICES
from tonnage_cli.simulation.fabric import simulated_model
from tonnage_cli.simulation.nodes import simulated_node
from tonnage_cli.stack import installation
from tonnage_cli.stack.layout import Stack

_LABELLING_SECONDS = 5


async def ensure(kube: Kube, manifest: Manifest) -> None:
    """Creates the object, or patches the one that a cluster which outlives its processes still has."""
    try:
        await create(kube, manifest)
    except Rejected as rejected:
        if rejected.status != HTTPStatus.CONFLICT:
            raise
        await kube.patch(_path(manifest), manifest, Manifest)


def _path(manifest: Manifest) -> str:
    version, metadata = manifest["apiVersion"], manifest["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    root = "apis" if "/" in version else "api"
    return f"/{root}/{version}{scope}/{manifest['kind'].lower()}s/{metadata['name']}"


async def create_identities(kube: Kube, settings: Settings) -> None:
    await ensure(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    for service in SERVICES:
        for manifest in rbac.identity(service, settings):
            await ensure(kube, manifest)


async def announce(kube: Kube, stack: Stack, settings: Settings, nats_url: str) -> None:
    for manifest in installation.manifests(stack.settings_file, settings, nats_url):
        # A patch would keep a file that the settings no longer name.
        with suppress(Rejected):
            await kube.delete(_path(manifest))
        await create(kube, manifest)


def node_names(count: int) -> list[str]:
    return [f"gpu-node-{index}" for index in range(count)]


async def create_nodes(kube: Kube, settings: Settings, names: Sequence[str]) -> None:
    for name in names:
        node = simulated_node(name, count_resource=settings.nvidia.resource_count_name or "nvidia.com/gpu")
        await ensure(kube, node)


async def label_nodes(stack: Stack, settings: Settings, names: Sequence[str], nats_url: str) -> None:
    """Has the topology service label them from a model, unless the settings give it other work."""
    own = settings.topology
    if not names or own.provider or own.models_dir or "k8s" not in own.engines:
        return
    model = stack.models / "simulated-nodes.yaml"
    model.write_text(simulated_model(names))
    request = {
        "provider": {"name": "test", "params": {"modelFileName": model.name}},
        "engine": {"name": "k8s"},
    }
    # Many nodes take long at its rate limit. The pass goes on without us.
    with suppress(CommandError):
        async with connected(Address(nats_url)) as bus:
            await rpc.call(bus, subjects.TOPOLOGY_RECONCILE, request, dict, _LABELLING_SECONDS)


async def register_webhook(kube: Kube, settings: Settings, admission_url: str, ca_bundle: str) -> None:
    """Returns once the API server calls it."""
    vendors = Vendors(settings)
    manifest = webhook.configuration(
        {"url": f"{admission_url}/webhook", "caBundle": ca_bundle},
        vendors.resource_names,
        ignore_namespaces=settings.admission.ignore_namespaces,
        every_pod=any(vendor.spec.sets_env_everywhere for vendor in vendors),
    )
    await ensure(kube, manifest)
    for namespace in ("default", NAMESPACE):
        await wait_for_namespace(kube, namespace)
        if namespace not in settings.admission.ignore_namespaces:
            await _wait_for_webhook(kube, namespace, vendors.resource_names[0])
            return


async def wait_for_namespace(kube: Kube, namespace: str) -> None:
    """Pods are refused until the controller manager has made the namespace's service account."""

    async def account() -> Manifest | None:
        found = await kube.get(f"/api/v1/namespaces/{namespace}/serviceaccounts", Manifest)
        return next((item for item in found["items"] if item["metadata"]["name"] == "default"), None)

    await wait_for(f"the default service account of namespace {namespace}", account)


async def _wait_for_webhook(kube: Kube, namespace: str, resource_name: str) -> None:
    # The webhook denies a device pod that names its node, whatever the settings; nothing else does.
    container = {"name": "probe", "image": "probe", "resources": {"limits": {resource_name: 1}}}
    pod = {"metadata": {"name": "probe"}, "spec": {"nodeName": "probe", "containers": [container]}}

    async def denial() -> Rejected | None:
        try:
            await kube.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod, Manifest)
        except Rejected as rejected:
            return rejected if "admission webhook" in rejected.message else None
        return None

    await wait_for("the API server to call the admission webhook", denial)
