"""Keeps a service up to date with one kind of Kubernetes object, as client-go's informer does.

An informer lists the objects and then watches them. When its watch has expired it lists again, and turns the
new list into the deletions and updates that were missed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tonnage.kube.client import Kube, Params
from tonnage.kube.listing import Listed, list_all
from tonnage.kube.watch import Changed, Deleted, Rewound, follow
from tonnage.kube.watch import NotServed as NotServed


class _Metadata(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class KubernetesObject(Protocol):
    """Any struct whose `metadata` has a name, a namespace, a UID and a resourceVersion."""

    @property
    def metadata(self) -> _Metadata:
        """The object's metadata."""


T = TypeVar("T", bound=KubernetesObject)


def by_uid(item: KubernetesObject) -> str:
    """Return the object's UID, the key for pods: a new pod may take the name of an old one."""
    return item.metadata.uid


def by_name(item: KubernetesObject) -> str:
    """Return the object's name, the key for nodes."""
    return item.metadata.name


def by_full_name(item: KubernetesObject) -> str:
    """Return `namespace/name`, the key for objects that others refer to by name."""
    return f"{item.metadata.namespace}/{item.metadata.name}"


def _as_number(version: str) -> int:
    return int(version) if version.isdecimal() else 0


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Handlers(Generic[T]):
    """The functions that an informer calls. All are optional.

    A list is applied in one step, with no `await` in between, in this order: `before_list`, `on_delete` for
    each object that is missing, `on_update` for each object that is listed, and `after_list`.

    By default the informer caches every object in `Informer.items`. An owner that keeps its own store, to
    save memory or because it also learns of objects in other ways, gives `known_keys` or `replace`. The
    informer then caches nothing.
    """

    # An object was created, modified or listed. A list repeats the objects that have not changed.
    on_update: Callable[[T], object] = _ignore
    # Takes the key and the final state of a deleted object. The state is None if only a list showed it gone.
    on_delete: Callable[[str, T | None], object] = _ignore
    before_list: Callable[[list[T]], object] = _ignore
    # During the first list's call, `Informer.synced` is not set yet.
    after_list: Callable[[list[T]], object] = _ignore
    # Returns the keys in the owner's store. Those that a list lacks are passed to `on_delete`.
    known_keys: Callable[[], Iterable[str]] | None = None
    # Applies a whole list to the owner's store, in place of the calls to `on_delete` and `on_update`.
    # It is for stores so large that a list must be applied in slices. The watch waits for it.
    replace: Callable[[list[T]], Awaitable[object]] | None = None

    @property
    def has_own_store(self) -> bool:
        """Whether the owner keeps the objects, so that the informer does not."""
        return self.known_keys is not None or self.replace is not None


class Informer(Generic[T]):
    """Follows the objects of one kind that `params` selects under `path`.

    If the cluster is restored from a backup, `run` raises `Rewound`, because whatever the service derived
    from newer versions is then wrong. With `survive_restore`, it takes the next list as the truth instead.
    For an `optional` kind, `run` raises `NotServed` once the API server no longer has the kind.
    """

    def __init__(
        self,
        kube: Kube,
        path: str,
        kind: type[T],
        params: Params | None = None,
        *,
        key: Callable[[T], str] = by_uid,
        metadata_only: bool = False,
        survive_restore: bool = False,
        optional: bool = False,
    ) -> None:
        # The objects by key. It is updated before each handler is called.
        self.items: dict[str, T] = {}
        # Set once the first list has been applied.
        self.synced = asyncio.Event()
        # The resourceVersion of the latest list or change. It too is updated before the handlers are called.
        self.version = 0
        self._kube = kube
        self._path = path
        self._kind = kind
        self._params = params
        self._key = key
        self._metadata_only = metadata_only
        self._survive_restore = survive_restore
        self._optional = optional
        self._loaded_version = ""

    async def load(self, take: Callable[[list[T]], object]) -> None:
        """Make the first list now, and pass its objects to `take` a few at a time as they arrive.

        This is for an owner with its own store that must order its lists, or act between list and watch.
        A later `run` watches from this list's version. Unlike `run`, it raises `KubeError` if the list fails.
        """
        listed = await list_all(
            self._kube, self._path, self._kind, self._params, metadata_only=self._metadata_only, take=take
        )
        self._loaded_version, self.version = listed.version, _as_number(listed.version)
        self.synced.set()

    async def run(self, handlers: Handlers[T] | None = None) -> None:
        """List and watch until cancelled, retrying every failure."""
        while True:
            try:
                await self._follow(handlers or Handlers())
            except Rewound:
                if not self._survive_restore:
                    raise

    async def _follow(self, handlers: Handlers[T]) -> None:
        start, self._loaded_version = self._loaded_version, ""
        events = follow(
            self._kube,
            self._path,
            self._kind,
            self._params,
            version=start,
            metadata_only=self._metadata_only,
            optional=self._optional,
        )
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Listed):
                    await self._apply_list(event, handlers)
                else:
                    self._apply_change(event, handlers)
                # Or a whole list would stay in memory until the next change.
                del event

    def _apply_change(self, change: Changed[T] | Deleted[T], handlers: Handlers[T]) -> None:
        self.version = _as_number(change.item.metadata.resource_version)
        if isinstance(change, Deleted):
            self._delete(self._key(change.item), change.item, handlers)
        else:
            self._update(change.item, handlers)

    async def _apply_list(self, listed: Listed[T], handlers: Handlers[T]) -> None:
        self.version = _as_number(listed.version)
        handlers.before_list(listed.items)
        if handlers.replace is not None:
            await handlers.replace(listed.items)
        else:
            for key in self._missing_from(listed.items, handlers):
                self._delete(key, None, handlers)
            for item in listed.items:
                self._update(item, handlers)
        handlers.after_list(listed.items)
        self.synced.set()

    def _missing_from(self, items: list[T], handlers: Handlers[T]) -> list[str]:
        """Return the keys of the objects that were deleted while no watch was open."""
        known = self.items if handlers.known_keys is None else handlers.known_keys()
        present = {self._key(item) for item in items}
        return [key for key in dict.fromkeys(known) if key not in present]

    def _update(self, item: T, handlers: Handlers[T]) -> None:
        if not handlers.has_own_store:
            self.items[self._key(item)] = item
        handlers.on_update(item)

    def _delete(self, key: str, final_state: T | None, handlers: Handlers[T]) -> None:
        self.items.pop(key, None)
        handlers.on_delete(key, final_state)
