"""Reads the core's `State` from Kubernetes, and writes what has to change."""

from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Literal

import msgspec
import structlog

from tonnage.kube.client import Kube, KubeError
from tonnage_credentials.core.model import AUTHORITY, Progress, Secret, Spec, State, Webhook
from tonnage_credentials.objects import (
    API_SERVICE,
    MUTATING,
    VALIDATING,
    Address,
    Manifest,
    missing_metadata,
    owner_address,
    read,
    secret_address,
    trust_address,
    update,
)

log = structlog.get_logger()

_PROGRESS = "tonnage.io/renewal"
_LABELS = {"app.kubernetes.io/name": "tonnage", "app.kubernetes.io/managed-by": "tonnage-credentials"}


class _Versioned(msgspec.Struct):
    version: Literal[1]


def addresses(spec: Spec, *, webhooks: bool = True) -> list[Address]:
    """Return the address of each object that holds credentials. `webhooks` covers the APIService too."""
    registrations = [MUTATING, VALIDATING] if "admission" in spec.servers else [VALIDATING]
    if "view" in spec.servers:
        registrations.append(API_SERVICE)
    stored = [*(secret_address(spec, name) for name in spec.secrets), trust_address(spec)]
    return [*stored, *registrations] if webhooks else stored


class Snapshot:
    """The objects that hold credentials, as they were read.

    A write to an object that has changed since then is refused.
    """

    def __init__(self, kube: Kube, spec: Spec, owner: Manifest, objects: dict[Address, Manifest]) -> None:
        self._kube, self._spec, self._owner, self._objects = kube, spec, owner, objects
        self.state = State(
            secrets={name: _secret(objects[secret_address(spec, name)]) for name in spec.secrets},
            trust=objects[trust_address(spec)].get("data", {}),
            mutating=_webhooks(objects.get(MUTATING, {})),
            validating=_webhooks(objects.get(VALIDATING, {})),
            view_bundle=_view_bundle(objects.get(API_SERVICE, {})),
        )

    @classmethod
    async def take(cls, kube: Kube, spec: Spec, *, webhooks: bool = True) -> "Snapshot":
        """Read every object that holds credentials.

        Raises `Absent` once the chart is uninstalled, so that nothing is created again.
        """
        owner = await kube.get(owner_address(spec).path, Manifest)
        objects = {}
        for address in addresses(spec, webhooks=webhooks):
            objects[address] = await read(kube, address)
        return cls(kube, spec, owner, objects)

    async def write(self, wanted: State) -> None:
        """Write each object that differs from `wanted`.

        An object that cannot be written holds up no other, unless it is the CA. The first failure is raised
        at the end.
        """
        secrets = dict(wanted.secrets)
        if AUTHORITY in secrets:
            # Nothing may be signed by a CA that has not been stored.
            await self._write_secret(AUTHORITY, secrets.pop(AUTHORITY))
        writes: list[Callable[[], Awaitable[None]]] = [
            partial(self._write_webhooks, MUTATING, self.state.mutating, wanted.mutating),
            partial(self._write_view_bundle, wanted.view_bundle),
            partial(self._write_trust, wanted.trust),
            *(partial(self._write_secret, name, secret) for name, secret in secrets.items()),
            partial(self._write_webhooks, VALIDATING, self.state.validating, wanted.validating),
        ]
        failures = []
        for write in writes:
            try:
                await write()
            except KubeError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def _write_secret(self, name: str, wanted: Secret) -> None:
        old, annotations = self.state.secrets[name], {}
        changes = _changes(old.data, wanted.data)
        data = {key: None if text is None else _encoded(text) for key, text in changes.items()}
        if wanted.progress != old.progress:
            record = {"version": 1} | msgspec.to_builtins(wanted.progress)
            annotations[_PROGRESS] = msgspec.json.encode(record).decode()
        kind = "kubernetes.io/tls" if "tls.crt" in wanted.data else "Opaque"
        await self._write(secret_address(self._spec, name), data, annotations, {"type": kind})

    async def _write_trust(self, wanted: Mapping[str, str]) -> None:
        if wanted:
            await self._write(trust_address(self._spec), _changes(self.state.trust, wanted), {}, {})

    async def _write_view_bundle(self, wanted: str | None) -> None:
        if wanted is not None and wanted != self.state.view_bundle:
            changes = {"spec": {"caBundle": _encoded(wanted)}}
            await update(self._kube, API_SERVICE, self._objects[API_SERVICE], changes)
            log.info("updated", name=API_SERVICE.name)

    async def _write(
        self, address: Address, data: Mapping[str, str | None], annotations: Manifest, on_create: Manifest
    ) -> None:
        current = self._objects[address]
        metadata = missing_metadata(current, self._owner)
        if annotations:
            metadata["annotations"] = metadata.get("annotations", {}) | annotations
        if not current:
            metadata |= {"name": address.name, "labels": _LABELS}
            await self._kube.post(
                address.collection, on_create | {"metadata": metadata, "data": data}, Manifest
            )
            log.info("created", name=address.name)
        elif data or metadata:
            await update(self._kube, address, current, {"metadata": metadata, "data": data})
            if data:
                log.info("updated", name=address.name, keys=sorted(data))

    async def _write_webhooks(
        self, address: Address, old: Mapping[str, Webhook], wanted: Mapping[str, Webhook]
    ) -> None:
        if wanted == old:
            return
        current = self._objects[address]
        entries = deepcopy(current["webhooks"])
        for entry in (entry for entry in entries if entry["name"] in wanted):
            name, client = entry["name"], entry["clientConfig"]
            if wanted[name].ca_bundle != old[name].ca_bundle:
                client["caBundle"] = _encoded(wanted[name].ca_bundle)
            if wanted[name].path != old[name].path:
                client["service"]["path"] = wanted[name].path
        await update(self._kube, address, current, {"webhooks": entries})
        log.info("updated", name=address.path.removeprefix("/apis/"))


def _secret(current: Manifest) -> Secret:
    data = {key: _decoded(value) for key, value in current.get("data", {}).items()}
    record = current.get("metadata", {}).get("annotations", {}).get(_PROGRESS, "")
    try:
        msgspec.json.decode(record, type=_Versioned)
        return Secret(data, msgspec.json.decode(record, type=Progress))
    except msgspec.DecodeError:
        # Without the record each wait starts again, which is always safe.
        return Secret(data)


def _webhooks(current: Manifest) -> dict[str, Webhook]:
    clients = {entry["name"]: entry["clientConfig"] for entry in current.get("webhooks", [])}
    return {
        name: Webhook(_decoded(client.get("caBundle", "")), client["service"].get("path", ""))
        for name, client in clients.items()
        # An entry that leads elsewhere must not be given the token.
        if client.get("service", {}).get("name") == "tonnage-admission"
    }


def _view_bundle(api_service: Manifest) -> str | None:
    return _decoded(api_service["spec"].get("caBundle", "")) if api_service else None


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    """Return the merge patch from `old` to `new`, in which None removes a key."""
    return {key: new.get(key) for key in {*old, *new} if old.get(key) != new.get(key)}


def _decoded(value: str) -> str:
    return b64decode(value).decode(errors="replace")


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()
