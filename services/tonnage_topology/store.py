"""Keeps each engine's last request in a ConfigMap, so that the next leader carries on with it."""

from typing import Literal

import msgspec
import structlog

from tonnage.api.topology import Payload
from tonnage.kube.configmap import ConfigMap
from tonnage_topology.core.payload import check_payload, request_id

log = structlog.get_logger()


class _Record(msgspec.Struct):
    v: Literal[1]
    # The id of the request in the settings at the time. Newer settings override this record.
    configured: str
    payload: Payload

    def __post_init__(self) -> None:
        check_payload(self.payload)


class RequestStore:
    """The stored requests. `configured` is the request in the settings."""

    def __init__(self, target: ConfigMap, configured: Payload) -> None:
        self._target = target
        self._configured = configured
        self._saved: dict[str, str] = {}

    async def load(self) -> dict[str, Payload]:
        """Return the stored requests by engine, except any that is unreadable or overridden by settings."""
        self._saved = await self._target.read()
        requests = {}
        for engine, text in self._saved.items():
            try:
                record = msgspec.json.decode(text, type=_Record)
            except (msgspec.DecodeError, RecursionError) as error:
                log.warning("a stored request was ignored", engine=engine, error=str(error))
                continue
            if record.configured == request_id(self._configured) or engine != self._configured.engine.name:
                requests[engine] = record.payload
        return requests

    async def save(self, engine: str, payload: Payload) -> None:
        """Store an engine's request, unless it is stored already."""
        text = msgspec.json.encode(_Record(1, request_id(self._configured), payload)).decode()
        if self._saved.get(engine) != text:
            await self._target.write({engine: text})
            self._saved[engine] = text
