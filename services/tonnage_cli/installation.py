"""Finds the Tonnage or HAMi that is installed in a cluster: its namespace, its settings and its NATS."""

import ssl
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from msgspec import Struct
from nats.aio.client import Client

from tonnage.api.explain import JudgedPod
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, segment
from tonnage.kube.configmap import ConfigMap
from tonnage.kube.forward import forwarded
from tonnage.kube.listing import list_all
from tonnage.model.objects import KubeObject
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import Settings, load_settings
from tonnage.runtime.yaml_reader import parse_yaml
from tonnage.vendors.config import DeviceConfig
from tonnage_cli.errors import CommandError
from tonnage_cli.nats_connection import Address, connected

_WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tonnage"
_NAMESPACE = "tonnage.io/namespace"
_SETTINGS, _DEVICES = "settings.yaml", "device-config.yaml"
_PORT = 4222
_PODS_TRIED = 3


class _Secret(Struct):
    data: dict[str, bytes] = {}


async def find_namespace(kube: Kube) -> str | None:
    """Return the namespace in which Tonnage is installed, or None if it is not installed."""
    try:
        webhook = await kube.get(_WEBHOOK, KubeObject, accept=METADATA)
    except Absent:
        return None
    if not (namespace := webhook.metadata.annotations.get(_NAMESPACE)):
        raise CommandError(f"the MutatingWebhookConfiguration tonnage lacks its annotation {_NAMESPACE}")
    return namespace


async def tonnage_settings(kube: Kube, namespace: str) -> tuple[Settings, str]:
    """Return the device settings in Tonnage's ConfigMap, and the name of that source."""
    source = f"ConfigMap {namespace}/tonnage-settings"
    if _SETTINGS not in (data := await ConfigMap(kube, namespace, "tonnage-settings").read()):
        raise CommandError(f"there is no {source} with {_SETTINGS}")
    return device_settings(data, source), source


async def hami_settings(kube: Kube) -> tuple[Settings, str]:
    """Return the device settings in HAMi's ConfigMap, or else the defaults, and the name of that source.

    All ConfigMaps are listed, because HAMi's chart names its own after the release, in any namespace.
    """
    by_source: dict[str, str] = {}
    for config_map in (await list_all(kube, "/api/v1/configmaps", KubeObject, metadata_only=True)).items:
        if (meta := config_map.metadata).name.endswith("scheduler-device"):
            data = await ConfigMap(kube, meta.namespace, meta.name).read()
            if _DEVICES in data:
                by_source[f"ConfigMap {meta.namespace}/{meta.name}"] = data[_DEVICES]
    if len(set(by_source.values())) > 1:
        raise CommandError(f"{' and '.join(by_source)} differ; give the right one's {_DEVICES} with --config")
    for source, content in by_source.items():
        return device_settings({_DEVICES: content}, source), source
    return Settings(), "the defaults"


def device_settings(files: Mapping[str, str], source: str) -> Settings:
    """Return the device settings in a ConfigMap's files.

    Other sections are left unread, so that a newer installation's settings do no harm.
    """
    return known_settings(files, source, {})


def known_settings(files: Mapping[str, str], source: str, wanted: Mapping[str, Collection[str]]) -> Settings:
    """Return the device settings in a ConfigMap's files and, of other sections, only the `wanted` keys."""
    kept = given = parse_yaml(files.get(_SETTINGS, ""), source) or {}
    if isinstance(given, dict):
        kept = {name: section for name, section in given.items() if name in DeviceConfig.__struct_fields__}
        for name, keys in wanted.items():
            if isinstance(section := given.get(name), dict):
                kept[name] = {key: section[key] for key in keys if key in section}
        # That path is the pod's, and means nothing here.
        if isinstance(devices := kept.get("devices") or {}, dict):
            kept["devices"] = devices | {"configFile": _DEVICES if _DEVICES in files else ""}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _SETTINGS).write_text(yaml.safe_dump(kept), "utf-8")
        Path(folder, _DEVICES).write_text(files.get(_DEVICES, ""), "utf-8")
        try:
            return load_settings(Path(folder, _SETTINGS), {})
        except SettingsError as error:
            raise CommandError(f"{source}: {str(error).replace(folder + '/', '')}") from error


@asynccontextmanager
async def connect_to_bus(kube: Kube, namespace: str, role: str) -> AsyncIterator[Client]:
    """Yield a NATS client, logged in with the Secret of `role`.

    If the Secret has a selector for NATS's pods, the connection goes through a port-forward to one of them.
    """
    name = f"tonnage-nats-{role}"
    secret = await kube.get(f"/api/v1/namespaces/{segment(namespace)}/secrets/{name}", _Secret)
    try:
        data = {key: value.decode() for key, value in secret.data.items()}
        url = urlsplit(data.get("url", "").strip())
        if url.scheme not in ("nats", "tls") or not url.hostname:
            raise ValueError("its url is not a nats:// or tls:// address")
        tls = ssl.create_default_context(cadata=data["ca.crt"]) if data.get("ca.crt") else None
    except (ValueError, TypeError, ssl.SSLError) as error:
        raise CommandError(f"Secret {namespace}/{name}: {error}") from error
    address = Address(url.geturl(), data.get("user", ""), data.get("password", ""), tls)
    async with AsyncExitStack() as exits:
        if not (selector := data.get("pods", "").strip()):
            yield await exits.enter_async_context(connected(address))
            return
        for pod in (pods := await _ready_pods(kube, namespace, selector)):
            try:
                tunnel = await exits.enter_async_context(forwarded(kube, namespace, pod, _PORT))
                break
            except KubeError as error:
                if pod == pods[-1]:
                    raise CommandError(f"cannot port-forward to pod {namespace}/{pod}: {error}") from error
        login = "".join(url.netloc.rpartition("@")[:2])
        near_end = f"{url.scheme}://{login}127.0.0.1:{tunnel.port}"
        address = replace(address, url=near_end, host=url.hostname, label=f"pod {namespace}/{pod}")
        yield await exits.enter_async_context(connected(address, lambda: tunnel.error))


async def _ready_pods(kube: Kube, namespace: str, selector: str) -> list[str]:
    path = f"/api/v1/namespaces/{segment(namespace)}/pods"
    listed = await list_all(kube, path, JudgedPod, {"labelSelector": selector})
    ready = [
        pod.metadata.name
        for pod in listed.items
        if not pod.metadata.deletion_timestamp
        and any(
            (condition.type, condition.status) == ("Ready", "True") for condition in pod.status.conditions
        )
    ]
    if not ready:
        raise CommandError(f"cannot reach NATS: no pod with {selector} is ready in namespace {namespace}")
    return ready[:_PODS_TRIED]
