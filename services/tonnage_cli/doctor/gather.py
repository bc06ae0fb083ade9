"""Reads the facts from the API server. It sends only GETs, and creates with `dryRun=All`."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from tonnage.api.view import ROOT
from tonnage.kube.client import Absent, Kube, KubeError, Rejected, segment
from tonnage.kube.configmap import ConfigMap
from tonnage.kube.listing import list_all
from tonnage.model import keys
from tonnage.model.objects import KubeObject
from tonnage.model.queue import QUEUES_PATH, Queue
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import Settings
from tonnage_cli.doctor import probes
from tonnage_cli.doctor.facts import DryRun, Fact, Facts, Installation, Plugin, Unknown, ViewAnswer
from tonnage_cli.doctor.objects import ClusterPolicy, Node, Pod, Version, WebhookConfiguration, Workload
from tonnage_cli.errors import CommandError
from tonnage_cli.installation import known_settings
from tonnage_cli.manifests import Manifest, api_service

T = TypeVar("T")

_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_TONNAGE_OBJECTS = {"labelSelector": "app.kubernetes.io/name=tonnage"}
SETTINGS_READ = {
    "scheduler": ["name"],
    "admission": ["schedulerAliases", "ignoreNamespaces", "systemNamespaces"],
    "agent": ["hookPath"],
    "queues": ["enabled"],
}
# In a container's name or command: NVIDIA's plugin however it is installed, GKE's, HAMi's and its relatives.
_PLUGIN = re.compile(r"(nvidia|nvidia-gpu|vgpu|gpushare)-device-plugin")
_FORBIDDEN = re.compile(
    r'User "(?P<user>.*)" cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" in API group "(?P<group>[^"]*)"'
    r'(?: in the namespace "(?P<namespace>[^"]+)")?'
)


async def gather(kube: Kube, namespace: str, pod_namespace: str) -> Facts:
    """Read all facts about the cluster.

    It raises if the cluster does not answer at all. Any other failure leaves only that fact unknown.
    """
    version = (await kube.get("/version", Version)).git_version
    installation = await fact(_installation(kube))
    if installation.known and (installed := installation.get()):
        namespace = installed.namespace
    reader = _InstallationReader(kube, installation, namespace)
    settings = await fact(reader.settings())
    async with asyncio.TaskGroup() as tasks:

        def start(reading: Awaitable[T]) -> asyncio.Task[Fact[T]]:
            return tasks.create_task(fact(reading))

        nodes, namespaces = start(_list_items(kube, "/api/v1/nodes", Node)), start(_namespaces(kube))
        classes, policy = start(_runtime_classes(kube)), start(_cluster_policy(kube))
        workloads, pods = start(reader.workloads()), start(reader.pods())
        plugins, schedulers = start(_plugins(kube)), start(_hami_schedulers(kube))
        webhooks = start(_list_items(kube, _WEBHOOKS, WebhookConfiguration))
        queues, view = start(_queues(kube, settings)), start(_view(kube))
        slice_pod = start(reader.probe(pod_namespace, "pods", lambda: probes.slice_pod(settings.get())))
        greedy_pod = start(reader.probe(pod_namespace, "pods", probes.greedy_pod))
        quota = start(reader.probe(pod_namespace, "resourcequotas", lambda: probes.bad_quota(settings.get())))
        # With this label in Tonnage's namespace, it does not wait for Tonnage's webhook.
        host_path_pod = start(
            _dry_run(kube, namespace, "pods", probes.host_path_pod({keys.WEBHOOK: "ignore"}))
        )
    return Facts(
        namespace=namespace,
        pod_namespace=pod_namespace,
        version=version,
        installation=installation,
        settings=settings,
        nodes=nodes.result(),
        namespaces=namespaces.result(),
        runtime_classes=classes.result(),
        cluster_policy=policy.result(),
        workloads=workloads.result(),
        pods=pods.result(),
        plugins=plugins.result(),
        hami_schedulers=schedulers.result(),
        mutating_webhooks=webhooks.result(),
        slice_pod=slice_pod.result(),
        greedy_pod=greedy_pod.result(),
        bad_quota=quota.result(),
        host_path_pod=host_path_pod.result(),
        queues=queues.result(),
        view=view.result(),
    )


async def fact(reading: Awaitable[T]) -> Fact[T]:
    """Await `reading`, and return its value or its failure as a `Fact`."""
    try:
        return Fact(await reading)
    except Unknown as unknown:
        return Fact(unknown)
    except KubeError as error:
        return Fact(as_unknown(error))
    except (CommandError, SettingsError, msgspec.DecodeError) as error:
        return Fact(Unknown(str(error)))


def as_unknown(error: KubeError) -> Unknown:
    """Return a failed request as the reason why a fact is unknown, naming any missing permission."""
    return _missing_permission(error) or Unknown(str(error))


def _missing_permission(error: KubeError) -> Unknown | None:
    """Return the permission that RBAC says is missing.

    Return None for any other refusal, such as a webhook's or a quota's, which has the same status.
    """
    if not isinstance(error, Rejected) or error.status != HTTPStatus.FORBIDDEN:
        return None
    if not (denial := _FORBIDDEN.search(error.message)):
        return None
    resource = ".".join(filter(None, (denial["resource"], denial["group"])))
    where = f"in namespace {denial['namespace']}" if denial["namespace"] else "cluster-wide"
    permission = f"{denial['verb']} {resource} {where}"
    return Unknown(f"{denial['user']} may not {permission}", f"run it as a user who may {permission}")


class _InstallationReader:
    """Reads the facts that depend on whether Tonnage is installed."""

    def __init__(self, kube: Kube, installation: Fact[Installation | None], namespace: str) -> None:
        self._kube, self._installation, self._namespace = kube, installation, namespace

    async def settings(self) -> Settings:
        if self._installation.get() is None:
            return Settings()
        source = f"ConfigMap {self._namespace}/tonnage-settings"
        if not (files := await ConfigMap(self._kube, self._namespace, "tonnage-settings").read()):
            raise Unknown(f"there is no {source}", "run `helm upgrade` to restore it")
        return known_settings(files, source, SETTINGS_READ)

    async def workloads(self) -> Sequence[Workload]:
        if self._installation.get() is None:
            return []
        scope = f"namespaces/{segment(self._namespace)}/"
        workloads = []
        for kind in ("Deployment", "StatefulSet", "DaemonSet"):
            workloads += await _workloads(self._kube, kind, scope, _TONNAGE_OBJECTS)
        return workloads

    async def pods(self) -> Sequence[Pod]:
        if self._installation.get() is None:
            return []
        return await _list_items(
            self._kube, f"/api/v1/namespaces/{segment(self._namespace)}/pods", Pod, _TONNAGE_OBJECTS
        )

    async def probe(self, namespace: str, resource: str, make: Callable[[], Manifest]) -> DryRun | None:
        if self._installation.get() is None:
            return None
        return await _dry_run(self._kube, namespace, resource, make())


async def _dry_run(kube: Kube, namespace: str, resource: str, manifest: Manifest) -> DryRun:
    try:
        path = f"/api/v1/namespaces/{segment(namespace)}/{resource}?dryRun=All"
        return DryRun(stored=await kube.post(path, manifest, Pod))
    except KubeError as error:
        if unknown := _missing_permission(error):
            raise unknown from error
        return DryRun(refusal=error.message)


async def _list_items(
    kube: Kube, path: str, kind: type[T], params: dict[str, str] | None = None
) -> Sequence[T]:
    return (await list_all(kube, path, kind, params)).items


async def _installation(kube: Kube) -> Installation | None:
    try:
        webhooks = await kube.get(f"{_WEBHOOKS}/tonnage", WebhookConfiguration)
    except Absent:
        return None
    if not (namespace := webhooks.metadata.annotations.get("tonnage.io/namespace")):
        reason = "the MutatingWebhookConfiguration tonnage lacks its annotation tonnage.io/namespace"
        raise Unknown(reason, "run `helm upgrade` to restore it")
    return Installation(namespace, webhooks.metadata.labels.get("app.kubernetes.io/instance", ""), webhooks)


async def _namespaces(kube: Kube) -> Sequence[KubeObject]:
    return (await list_all(kube, "/api/v1/namespaces", KubeObject, metadata_only=True)).items


async def _runtime_classes(kube: Kube) -> Sequence[str]:
    classes = await _list_items(kube, "/apis/node.k8s.io/v1/runtimeclasses", KubeObject)
    return [runtime_class.metadata.name for runtime_class in classes]


async def _cluster_policy(kube: Kube) -> ClusterPolicy | None:
    """Return GPU Operator's ClusterPolicy, or None if there is no operator.

    Anyone may ask what an API group serves, so no permission is needed to learn that there is none.
    """
    try:
        served = await kube.get("/apis/nvidia.com/v1", Manifest)
    except Rejected as rejected:
        if rejected.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    if not any(item["name"] == "clusterpolicies" for item in served["resources"]):
        return None
    policies = await _list_items(kube, "/apis/nvidia.com/v1/clusterpolicies", ClusterPolicy)
    # The operator obeys only the first that it sees.
    return min(policies, key=lambda item: item.metadata.creation_timestamp or "", default=None)


async def _queues(kube: Kube, settings: Fact[Settings]) -> Sequence[Queue] | None:
    try:
        return await _list_items(kube, QUEUES_PATH, Queue) if settings.get().queues.enabled else None
    except Rejected as rejected:
        if rejected.status == HTTPStatus.NOT_FOUND:
            return None
        raise


async def _view(kube: Kube) -> ViewAnswer | None:
    """Ask the view itself, because the APIService's status does not notice a wrong `caBundle`."""
    try:
        await kube.get(ROOT, Manifest)
    except KubeError as error:
        if isinstance(error, Rejected) and error.status == HTTPStatus.NOT_FOUND:
            return None
        problem = str(error)
    else:
        return ViewAnswer()
    with suppress(KubeError):
        for condition in (await kube.get(api_service.PATH, Manifest)).get("status", {}).get("conditions", ()):
            if condition["status"] != "True":
                problem = condition.get("message", problem)
    return ViewAnswer(problem)


async def _workloads(kube: Kube, kind: str, scope: str, params: dict[str, str]) -> list[Workload]:
    workloads = await _list_items(kube, f"/apis/apps/v1/{scope}{kind.lower()}s", Workload, params)
    return [replace(workload, kind=kind) for workload in workloads]


async def _hami_schedulers(kube: Kube) -> Sequence[Workload]:
    return await _workloads(
        kube, "Deployment", "", {"labelSelector": "app.kubernetes.io/component=hami-scheduler"}
    )


async def _plugins(kube: Kube) -> Sequence[Plugin]:
    plugins = []
    for daemon_set in filter(offers_nvidia_cards, await _workloads(kube, "DaemonSet", "", {})):
        metadata = daemon_set.metadata
        labels = daemon_set.spec.selector.match_labels or daemon_set.spec.template.metadata.labels
        selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
        pods = await _list_items(
            kube, f"/api/v1/namespaces/{segment(metadata.namespace)}/pods", Pod, selector
        )
        # Several DaemonSets may share a selector, as GKE's plugins for nodes of different sizes do.
        running = (pod for pod in pods if pod.metadata.name.startswith(metadata.name[:57]) and not pod.ended)
        plugins.append(Plugin(daemon_set, frozenset(filter(None, (pod.spec.node_name for pod in running)))))
    return plugins


def offers_nvidia_cards(daemon_set: Workload) -> bool:
    """Return whether the DaemonSet is a device plugin for NVIDIA's cards.

    The mount tells a plugin from GPU Feature Discovery and others, which run from the same image.
    """
    spec = daemon_set.pod_spec
    names = (name for container in spec.containers for name in (container.name, *container.command))
    mounts = (volume.host_path.path for volume in spec.volumes if volume.host_path)
    return any(map(_PLUGIN.search, names)) and any("device-plugins" in path for path in mounts)
