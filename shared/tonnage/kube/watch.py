"""List, then watch: the one way that Tonnage keeps up with a kind of object."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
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

T = TypeVar("T")
log = structlog.get_logger()

_PAGE = 500
_PAGES_AHEAD = 8
# Few, because the next page is asked for and received only between them.
_ITEMS_AT_ONCE = 10
# The server ends each watch after this long, so a stream that stays silent for longer is dead.
_WATCH_SECONDS = 45
_MAX_PAUSE = 2.0
_PATIENCE = 3


class Rewound(KubeError):
    """The cluster was restored from a backup, so the reader must forget all that it has seen."""


@dataclass(frozen=True, slots=True)
class Listed(Generic[T]):
    """Everything that existed at `version`. What the reader knew and is missing here was deleted."""

    items: list[T]
    version: str


@dataclass(frozen=True, slots=True)
class Changed(Generic[T]):
    item: T


@dataclass(frozen=True, slots=True)
class Deleted(Generic[T]):
    item: T


class _Position(msgspec.Struct, rename={"version": "resourceVersion", "more": "continue"}):
    version: str = ""
    more: str = ""


class _Positioned(msgspec.Struct):
    metadata: _Position


class _Page(_Positioned, Generic[T]):
    items: list[T] | None = None


class _Notice(msgspec.Struct):
    type: str
    object: msgspec.Raw


async def list_all(
    kube: Kube,
    path: str,
    kind: type[T],
    params: Params | None = None,
    *,
    metadata_only: bool = False,
    take: Callable[[list[T]], object] | None = None,
) -> Listed[T]:
    """A consistent read: it names no version, so it reflects every write that ended before it began.

    With `take`, items go there a few at a time as they come, and none is kept.
    """
    query = {**(params or {}), "limit": str(_PAGE)}
    page_type: type[_Page[T]] = _Page[kind]  # type: ignore[valid-type]
    fetch = partial(kube.get, path, page_type, accept=METADATA_LIST if metadata_only else JSON)
    items: list[T] = []

    async def read(page: _Page[T]) -> None:
        for start in range(0, len(found := page.items or []), _ITEMS_AT_ONCE):
            (take or items.extend)(found[start : start + _ITEMS_AT_ONCE])
            await asyncio.sleep(0)

    async def fetch_rest(page: _Page[T]) -> None:
        try:
            while page.metadata.more:
                await coming.put(page := await fetch(query | {"continue": page.metadata.more}))
        except Exception as error:
            await coming.put(error)

    # The server makes the next pages while this one is read.
    coming: asyncio.Queue[_Page[T] | Exception] = asyncio.Queue(_PAGES_AHEAD)
    page = await fetch(query)
    fetcher = asyncio.create_task(fetch_rest(page))
    try:
        await read(page)
        while page.metadata.more:
            if isinstance(next_ := await coming.get(), Exception):
                raise next_
            await read(page := next_)
    finally:
        fetcher.cancel()
    return Listed(items, page.metadata.version)


async def follow(
    kube: Kube,
    path: str,
    kind: type[T],
    params: Params | None = None,
    *,
    version: str = "",
    metadata_only: bool = False,
) -> AsyncGenerator[Listed[T] | Changed[T] | Deleted[T], None]:
    """Lists first unless given a version, and again when that expires. Only `Rewound` ends it."""
    failures, relist, interrupted = 0, False, False
    try:
        while True:
            began = asyncio.get_running_loop().time()
            try:
                if relist or not version or (interrupted and await _behind(kube, path, params, version)):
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
                interrupted = True
                log.warning("watch interrupted", path=path, error=str(error))
                # A watch that keeps being refused must not leave its reader blind, if lists still work.
                relist |= not isinstance(error, Unanswered) and (failures >= _PATIENCE or _expired(error))
                if failures >= _PATIENCE:
                    kube.broken_watches[path] = str(error)
            failures = failures + 1 if asyncio.get_running_loop().time() < began + _WATCH_SECONDS else 0
            await asyncio.sleep(min(0.05 * 2 ** min(failures, 8), _MAX_PAUSE))
    finally:
        kube.broken_watches.pop(path, None)


async def changes_since(
    kube: Kube, path: str, kind: type[T], version: str
) -> AsyncGenerator[Changed[T] | Deleted[T], None]:
    """One watch, which ends within a minute. Raises `Rejected` if that version has expired."""
    async with aclosing(_watch(kube, path, kind, None, version, metadata_only=False)) as changes:
        async for _, change in changes:
            if change is not None:
                yield change


async def _behind(kube: Kube, path: str, params: Params | None, version: str) -> bool:
    """A server that was restored to before `version` would accept the watch, and leave it silent."""
    page = await kube.get(path, _Positioned, {**(params or {}), "limit": "1"}, accept=METADATA_LIST)
    return int(page.metadata.version) < int(version)


def _expired(error: Exception) -> bool:
    return isinstance(error, Rejected) and error.status == 410


async def _watch(
    kube: Kube, path: str, kind: type[T], params: Params | None, version: str, metadata_only: bool
) -> AsyncGenerator[tuple[str, Changed[T] | Deleted[T] | None], None]:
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
            notice = decode(line, _Notice)
            if notice.type == "ERROR":
                status = msgspec.json.decode(notice.object, type=Status)
                raise Rejected(status.code, status.message)
            reached = decode(notice.object, _Positioned).metadata.version
            if notice.type == "BOOKMARK":
                yield reached, None
            else:
                item = decode(notice.object, kind)
                yield reached, Deleted(item) if notice.type == "DELETED" else Changed(item)
            # Lines that have already arrived are read without waiting, so a burst would hold the event loop.
            await asyncio.sleep(0)
