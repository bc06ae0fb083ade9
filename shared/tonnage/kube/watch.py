"""The watch protocol: lists, watches, resumes after a break, and lists again when a version has expired.

This is what client-go calls the reflector. Services use `tonnage.kube.informer`, which is built on it.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
import structlog

from tonnage.kube.client import (
    JSON,
    METADATA,
    METADATA_LIST,
    Kube,
    KubeError,
    Params,
    Rejected,
    Status,
    Unanswered,
)
from tonnage.kube.decoding import decode
from tonnage.kube.listing import Listed, Versioned, list_all

T = TypeVar("T")
log = structlog.get_logger()

# The server ends each watch after this long, so a stream that stays silent for longer is dead.
_WATCH_SECONDS = 45
_MAX_BACKOFF_SECONDS = 2.0
# After this many failures in a row, the watch counts as broken and the service as not ready.
_FAILURES_TOLERATED = 3


class Rewound(KubeError):
    """The cluster was restored from a backup, so the reader must forget all that it has seen."""


class NotServed(KubeError):
    """The API server does not have this kind of object, as once its CRD has been deleted."""


@dataclass(frozen=True, slots=True)
class Changed(Generic[T]):
    """An object was created or modified."""

    item: T


@dataclass(frozen=True, slots=True)
class Deleted(Generic[T]):
    """An object was deleted, or no longer matches the watch's selector. `item` is its final state."""

    item: T


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


async def follow(
    kube: Kube,
    path: str,
    kind: type[T],
    params: Params | None = None,
    *,
    version: str = "",
    metadata_only: bool = False,
    optional: bool = False,
) -> AsyncGenerator[Listed[T] | Changed[T] | Deleted[T], None]:
    """Yield a list of the objects under `path`, and then every change to them.

    Given a `version`, it starts there without a list. It lists again whenever its version has expired.
    Every failure is retried, and only `Rewound` ends it; or `NotServed`, if the kind is `optional`.
    """
    failures, relist, interrupted = 0, False, False
    try:
        while True:
            began = asyncio.get_running_loop().time()
            try:
                if (
                    relist
                    or not version
                    or (interrupted and await _server_is_behind(kube, path, params, version))
                ):
                    listed = await list_all(kube, path, kind, params, metadata_only=metadata_only)
                    if version and int(listed.version) < int(version):
                        raise Rewound(f"{path} has gone back from version {version} to {listed.version}")
                    version, relist = listed.version, False
                    yield listed
                    del listed
                async with aclosing(_watch(kube, path, kind, params, version, metadata_only)) as changes:
                    async for version, change in changes:  # noqa: B007 (it resumes from there)
                        failures = 0
                        if change is not None:
                            yield change
                interrupted = asyncio.get_running_loop().time() < began + _WATCH_SECONDS
            except (Rejected, Unanswered, msgspec.DecodeError) as error:
                if optional and isinstance(error, Rejected) and error.status == 404:
                    raise NotServed(f"{path} is not served") from error
                interrupted = True
                log.warning("watch interrupted", path=path, error=str(error))
                broken = failures >= _FAILURES_TOLERATED
                # A watch that keeps being refused must not leave its reader blind, if lists still work.
                relist |= not isinstance(error, Unanswered) and (broken or _version_expired(error))
                if broken:
                    kube.broken_watches[path] = str(error)
            failures = failures + 1 if asyncio.get_running_loop().time() < began + _WATCH_SECONDS else 0
            await asyncio.sleep(min(0.05 * 2 ** min(failures, 8), _MAX_BACKOFF_SECONDS))
    finally:
        kube.broken_watches.pop(path, None)


async def changes_since(
    kube: Kube, path: str, kind: type[T], version: str
) -> AsyncGenerator[Changed[T] | Deleted[T], None]:
    """Yield the API server's history of changes after `version`, from one request that ends within a minute.

    Raises `Rejected` if that version has expired.
    """
    async with aclosing(_watch(kube, path, kind, None, version, metadata_only=False)) as changes:
        async for _, change in changes:
            if change is not None:
                yield change


async def _server_is_behind(kube: Kube, path: str, params: Params | None, version: str) -> bool:
    """Return whether the server has been restored to a state older than `version`.

    Such a server would accept the watch, and leave it silent.
    """
    page = await kube.get(path, Versioned, {**(params or {}), "limit": "1"}, accept=METADATA_LIST)
    return int(page.metadata.version) < int(version)


def _version_expired(error: Exception) -> bool:
    return isinstance(error, Rejected) and error.status == 410


async def _watch(
    kube: Kube, path: str, kind: type[T], params: Params | None, version: str, metadata_only: bool
) -> AsyncGenerator[tuple[str, Changed[T] | Deleted[T] | None], None]:
    """Yield the version and the change of each event of one watch request. A bookmark has no change."""
    query = {
        **(params or {}),
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(_WATCH_SECONDS),
    }
    stream = kube.lines(path, query, accept=METADATA if metadata_only else JSON, silence=_WATCH_SECONDS + 10)
    async with aclosing(stream) as lines:
        async for line in lines:
            event = decode(line, _WatchEvent)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise Rejected(status.code, status.message)
            reached = decode(event.object, Versioned).metadata.version
            if event.type == "BOOKMARK":
                yield reached, None
            else:
                item = decode(event.object, kind)
                yield reached, Deleted(item) if event.type == "DELETED" else Changed(item)
            # Lines that have already arrived are read without waiting, so a burst would hold the event loop.
            await asyncio.sleep(0)
