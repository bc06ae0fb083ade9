"""Lists all objects of one kind, page by page."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import msgspec

from tonnage.kube.client import JSON, METADATA_LIST, Kube, Params

T = TypeVar("T")

_PAGE = 500
_PAGES_AHEAD = 8
# Few, because the next page is requested and received only between batches.
_ITEMS_AT_ONCE = 10


@dataclass(frozen=True, slots=True)
class Listed(Generic[T]):
    """All the objects that existed at the resourceVersion `version`."""

    items: list[T]
    version: str


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "continue_token": "continue"}):
    version: str = ""
    continue_token: str = ""


class Versioned(msgspec.Struct):
    """A list, an object or a bookmark, of which only the resourceVersion and continue token are read."""

    metadata: _ListMetadata


class _Page(Versioned, Generic[T]):
    items: list[T] | None = None


async def list_all(
    kube: Kube,
    path: str,
    kind: type[T],
    params: Params | None = None,
    *,
    metadata_only: bool = False,
    take: Callable[[list[T]], object] | None = None,
) -> Listed[T]:
    """Return every object under `path` that `params` selects.

    The read is consistent: it names no version, so it reflects every write that ended before it began.
    With `take`, the objects are passed to that function a few at a time as they arrive, and none is kept.
    """
    query = {**(params or {}), "limit": str(_PAGE)}
    page_type: type[_Page[T]] = _Page[kind]  # type: ignore[valid-type]
    fetch = partial(kube.get, path, page_type, accept=METADATA_LIST if metadata_only else JSON)
    items: list[T] = []

    async def read(page: _Page[T]) -> None:
        page_items = page.items or []
        for start in range(0, len(page_items), _ITEMS_AT_ONCE):
            (take or items.extend)(page_items[start : start + _ITEMS_AT_ONCE])
            await asyncio.sleep(0)

    async def fetch_rest(page: _Page[T]) -> None:
        try:
            while page.metadata.continue_token:
                page = await fetch(query | {"continue": page.metadata.continue_token})
                await prefetched.put(page)
        except Exception as error:
            await prefetched.put(error)

    # The server makes the next pages while this one is read.
    prefetched: asyncio.Queue[_Page[T] | Exception] = asyncio.Queue(_PAGES_AHEAD)
    page = await fetch(query)
    fetcher = asyncio.create_task(fetch_rest(page))
    try:
        await read(page)
        while page.metadata.continue_token:
            page_or_error = await prefetched.get()
            if isinstance(page_or_error, Exception):
                raise page_or_error
            page = page_or_error
            await read(page)
    finally:
        fetcher.cancel()
    return Listed(items, page.metadata.version)
