"""The ConfigMaps that hold the daily records."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Literal

import structlog
from msgspec import Struct

from tonnage.api.view import USAGE_CONFIG_MAPS
from tonnage.kube.client import METADATA, Absent, Kube, segment
from tonnage.kube.listing import list_all
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime.threads import in_thread
from tonnage.views.card_hours import KEPT_DAYS
from tonnage_view.usage.core.progress import Mark, Write
from tonnage_view.usage.core.record import VERSION, Record, decode_record, with_write
from tonnage_view.usage.days import day_of, day_text

log = structlog.get_logger()

Unreadable = Literal["damaged", "newer"]

_LABEL = "tonnage.io/usage"
# Every version of the format has these, so that any release can go on from where another stopped.
_VERSION, _SEQUENCE, _UNTIL = (f"tonnage.io/usage-{name}" for name in ("version", "sequence", "until"))
_KEY = "usage.json.gz"
# A day has a further part only if those before cannot be read.
_PARTS = ("", *(f"-{number}" for number in range(2, 10)))
_NAME = re.compile(USAGE_CONFIG_MAPS + r"(\d{4}-\d\d-\d\d)(?:-[2-9])?", re.ASCII)
_NUMBER = re.compile(r"\d{1,13}", re.ASCII)
_CACHE_BYTES = 64 << 20
_READS_AT_ONCE = 8
_DELETIONS_AT_ONCE = 5


class NotStored(Exception):
    """A write was not tried."""


@dataclass(frozen=True)
class Listed:
    """What a record's metadata says."""

    name: str
    day: int
    resource_version: str
    mark: Mark | None
    unreadable: Unreadable | None


class _ConfigMap(Struct, rename="camel"):
    binary_data: dict[str, bytes] = {}


class Store:
    """Lists, reads and writes records. It keeps those that it has read, since past days do not change."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._collection = f"/api/v1/namespaces/{segment(namespace)}/configmaps"
        self._cache: dict[str, tuple[str, bytes]] = {}  # by name, with the resourceVersion that was listed

    async def list(self) -> Sequence[Listed]:
        """Return all records in order of day."""
        found = await list_all(self._kube, self._collection, KubeObject, metadata_only=True)
        records = {each.name: each for item in found.items if (each := _listed(item.metadata))}
        self._cache = {name: entry for name, entry in self._cache.items() if name in records}
        return sorted(records.values(), key=lambda record: record.name)

    async def read(self, records: Sequence[Listed]) -> AsyncIterator[tuple[Listed, Record | Unreadable]]:
        """Yield each record's content, as it was listed or later, or why it cannot be read."""
        for start in range(0, len(records), _READS_AT_ONCE):
            batch = records[start : start + _READS_AT_ONCE]
            contents = await asyncio.gather(*map(self._content, batch), return_exceptions=True)
            for listed, content in zip(batch, contents, strict=True):
                if isinstance(content, Absent):
                    continue
                if isinstance(content, BaseException):
                    raise content
                yield listed, listed.unreadable or _decoded(content)
                await asyncio.sleep(0)

    async def add(self, write: Write, records: Sequence[Listed]) -> None:
        """Add a write to its day's record, unless that has changed since `records` were listed."""
        listed, name, record = await self._writable_part(write.day, records)
        content = await in_thread(partial(with_write, record, write), "usage record")
        body = config_map(name, write.mark, content, listed.resource_version if listed else None)
        if listed is None:
            stored = await self._kube.post(self._collection, body, KubeObject)
        else:
            stored = await self._kube.patch(f"{self._collection}/{name}", body, KubeObject, accept=METADATA)
        self._keep(name, stored.metadata.resource_version, content)

    async def delete_expired(self, records: Sequence[Listed], today: int) -> None:
        """Delete a few records that are too old, but none of the latest days, since a clock may be wrong."""
        latest = set(sorted({record.day for record in records})[-KEPT_DAYS:])
        expired = [each for each in records if each.day < today - KEPT_DAYS and each.day not in latest]
        for record in expired[:_DELETIONS_AT_ONCE]:
            await self._kube.delete(f"{self._collection}/{record.name}")

    async def _writable_part(
        self, day: int, records: Sequence[Listed]
    ) -> tuple[Listed | None, str, Record | None]:
        """Return the day's first part that can be read, or else the name of a new one."""
        parts = {record.name: record for record in records if record.day == day}
        for name in (f"{USAGE_CONFIG_MAPS}{day_text(day)}{part}" for part in _PARTS):
            if (listed := parts.get(name)) is None:
                if parts:
                    log.warning("a usage record cannot be read, and is left as it is", continuing_in=name)
                return None, name, None
            if isinstance(record := listed.unreadable or _decoded(await self._content(listed)), Record):
                return listed, name, record
        raise NotStored(f"none of the {len(_PARTS)} records of {day_text(day)} can be read")

    async def _content(self, listed: Listed) -> bytes:
        if listed.unreadable:
            return b""
        version, content = self._cache.get(listed.name, ("", b""))
        if version != listed.resource_version:
            # If it has changed since the list, a write on the listed version will be refused.
            found = await self._kube.get(f"{self._collection}/{listed.name}", _ConfigMap)
            self._keep(listed.name, listed.resource_version, content := found.binary_data.get(_KEY, b""))
        return content

    def _keep(self, name: str, version: str, content: bytes) -> None:
        self._cache.pop(name, None)
        if len(content) + sum(len(kept) for _, kept in self._cache.values()) <= _CACHE_BYTES:
            self._cache[name] = version, content


def latest_mark(records: Sequence[Listed]) -> Mark | None:
    """Return the mark of the last write."""
    return max((record.mark for record in records if record.mark), default=None)


def config_map(name: str, mark: Mark, content: bytes, resource_version: str | None = None) -> object:
    """Return a record's ConfigMap. As a patch, it applies only to `resource_version`."""
    annotations = {_VERSION: str(VERSION), _SEQUENCE: str(mark.sequence), _UNTIL: str(mark.until)}
    metadata = {"name": name, "labels": {_LABEL: "true"}, "annotations": annotations}
    return {
        "metadata": metadata | ({"resourceVersion": resource_version} if resource_version else {}),
        "binaryData": {_KEY: base64.b64encode(content).decode()},
    }


def _listed(metadata: Metadata) -> Listed | None:
    if (match := _NAME.fullmatch(metadata.name)) is None:
        return None
    try:
        day = day_of(date.fromisoformat(match[1]))
    except ValueError:
        return None
    texts = (metadata.annotations.get(key, "") for key in (_VERSION, _SEQUENCE, _UNTIL))
    version, sequence, until = (int(text) if _NUMBER.fullmatch(text) else 0 for text in texts)
    mark = Mark(sequence, until) if sequence and until else None
    unreadable: Unreadable | None = "newer" if version > VERSION else None if version and mark else "damaged"
    return Listed(metadata.name, day, metadata.resource_version, mark, unreadable)


def _decoded(content: bytes) -> Record | Unreadable:
    try:
        return decode_record(content)
    except Invalid:
        return "damaged"
