"""Follows the objects that declare gangs, and can say for certain that one does not exist.

A watch may lag, and a CRD may be installed at any time. So whenever the cache lacks an object, the API server
is asked for it. Its answer also shows whether the kind is served, and only then is the kind watched.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, Generic

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, segment
from tonnage.kube.informer import Handlers, Informer, NotServed, by_full_name
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import KubeObject
from tonnage.runtime.work_queue import WorkQueue
from tonnage.workloads.objects import JOB, KINDS, Job, Kind, T, Undecided
from tonnage_scheduler.clock import loop_time

_MOST_QUESTIONS = 1024
_MOST_ANSWERS = 65_536
_AT_ONCE = 8
_ASK_AGAIN_SECONDS = 2.0
# How often a kind that pods have named, and that was not served, is looked for again.
_DISCOVERY_SECONDS = 5.0

_Name = tuple[str, str]  # a namespace, and a name in it


class BeingLookedUp(Undecided):
    """The API server has yet to answer, and is likely to in a moment."""


@dataclass(frozen=True, slots=True)
class _Answer:
    """What the API server said of one name."""

    asked_at: float
    uid: str = ""  # of the object, if it exists
    error: str = ""


@dataclass
class _Store(Generic[T]):
    """All that is known of one kind."""

    kind: Kind[T]
    items: dict[_Name, T] = field(default_factory=dict)
    version: str = ""  # the one that is served, once that is known
    is_served: asyncio.Event = field(default_factory=asyncio.Event)
    unserved_at: float = -inf  # when it was last found not to be served


class ObjectWatch:
    """The objects of all `KINDS`. Jobs are followed from the start, and others once a pod names one."""

    def __init__(self, kube: Kube, on_job: Callable[[Job | None, Job | None], object]) -> None:
        """`on_job` is called with the old and the new version of each Job that changes."""
        self._kube, self._on_job = kube, on_job
        self._stores: dict[Kind[Any], _Store[Any]] = {kind: _Store(kind) for kind in KINDS}
        self._answers: BoundedDict[tuple[Kind[Any], _Name], _Answer] = BoundedDict(_MOST_ANSWERS)
        self._asking: set[tuple[Kind[Any], _Name]] = set()
        self._questions = WorkQueue("lookups", limit=_MOST_QUESTIONS, workers=_AT_ONCE, expected=KubeError)
        self._on_change: list[Callable[[bool], object]] = []
        self._answered = asyncio.Event()
        self._serve(self._stores[JOB], JOB.versions[0])

    def on_change(self, listener: Callable[[bool], object]) -> None:
        """Have `listener` called when an object changes or is found absent, with whether it was asked for."""
        self._on_change.append(listener)

    def cached(self, kind: Kind[T], name: _Name) -> T | None:
        """Return an object as the watch last showed it. It is the same object until it changes."""
        store: _Store[T] = self._stores[kind]
        return store.items.get(name)

    def is_served(self, kind: Kind[T]) -> bool:
        """Return whether a kind is known to be served."""
        return self._stores[kind].is_served.is_set()

    def find(self, kind: Kind[T], name: _Name, uid: str, since: float) -> T | None:
        """Return an object, or None if it was found not to exist at some time after `since`.

        Otherwise this raises `Undecided`, and has the API server asked. It never waits.
        """
        if (item := self.cached(kind, name)) is not None and uid in ("", item.metadata.uid):
            return item
        store, answer = self._stores[kind], self._answers.get((kind, name))
        if not store.version and store.unserved_at > -inf and store.unserved_at >= since:
            return None
        is_recent = answer is not None and answer.asked_at >= since
        if answer and is_recent and not answer.error and not (answer.uid and uid in ("", answer.uid)):
            return None
        if answer is None or not is_recent or loop_time() >= answer.asked_at + _ASK_AGAIN_SECONDS:
            self._ask_later(kind, name)
        message = f"it is not yet known whether {kind.name} {name[1]} declares a gang"
        raise Undecided(f"{message}: {answer.error}") if answer and answer.error else BeingLookedUp(message)

    async def next_answer(self) -> None:
        """Return once something that was asked for has been answered, or has been shown by its watch."""
        await self._answered.wait()

    async def run(self) -> None:
        """Watch and ask until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._questions.run(), name="lookups")
            tasks.create_task(self._discover(), name="discovery")
            for store in self._stores.values():
                tasks.create_task(self._follow(store), name=f"{store.kind.plural} watch")

    async def _discover(self) -> None:
        """Notice a CRD that is installed while pods which were taken to be in no gang still wait."""
        while True:
            await asyncio.sleep(_DISCOVERY_SECONDS)
            for store in self._stores.values():
                if not store.version and store.unserved_at > -inf:
                    self._ask_later(store.kind, ("default", "any"))

    async def _follow(self, store: _Store[T]) -> None:
        def put(item: T) -> None:
            self._set(store, (item.metadata.namespace, item.metadata.name), item)

        def remove(key: str, _: T | None) -> None:
            namespace, _slash, name = key.partition("/")
            self._set(store, (namespace, name), None)

        handlers = Handlers(on_update=put, on_delete=remove, known_keys=lambda: map("/".join, store.items))
        while await store.is_served.wait():
            path = f"/apis/{store.kind.group}/{store.version}/{store.kind.plural}"
            informer = Informer(self._kube, path, store.kind.type, key=by_full_name, optional=True)
            with suppress(NotServed):
                await informer.run(handlers)
            store.version = ""
            store.is_served.clear()
            for name in list(store.items):
                self._set(store, name, None)

    def _set(self, store: _Store[T], name: _Name, item: T | None) -> None:
        if item is not None:
            # Most changes are to a status that is not read.
            item.metadata.resource_version = ""
        if (old := store.items.get(name)) == item:
            return
        if item is None:
            del store.items[name]
        else:
            store.items[name] = item
        if isinstance(old, Job | None) and isinstance(item, Job | None):
            self._on_job(old, item)
        self._tell(was_asked_for=self._answers.pop((store.kind, name), None) is not None)

    def _ask_later(self, kind: Kind[T], name: _Name) -> None:
        if (kind, name) not in self._asking and len(self._asking) < _MOST_QUESTIONS:
            self._asking.add((kind, name))
            self._questions.add(partial(self._ask, self._stores[kind], name))

    async def _ask(self, store: _Store[T], name: _Name) -> None:
        asked_at = loop_time()
        try:
            if (uid := await self._uid_of(store, name)) is None:
                store.unserved_at = asked_at
            else:
                self._answers[store.kind, name] = _Answer(asked_at, uid)
        except KubeError as error:
            self._answers[store.kind, name] = _Answer(loop_time(), error=str(error))
            raise
        finally:
            self._asking.discard((store.kind, name))
            self._tell(was_asked_for=True)

    async def _uid_of(self, store: _Store[T], name: _Name) -> str | None:
        """Return an object's UID, "" if it does not exist, or None if its kind is not served."""
        kind, (namespace, own_name) = store.kind, map(segment, name)
        for version in [store.version] if store.version else kind.versions:
            path = f"/apis/{kind.group}/{version}/namespaces/{namespace}/{kind.plural}/{own_name}"
            try:
                uid = (await self._kube.get(path, KubeObject, accept=METADATA)).metadata.uid
            except Absent:
                uid = ""
            except Rejected as error:
                # While its watch runs, such an answer is more likely a proxy's than the truth.
                if error.status != 404 or store.version:
                    raise
                continue
            self._serve(store, version)
            return uid
        return None

    def _serve(self, store: _Store[T], version: str) -> None:
        store.version = version
        store.is_served.set()

    def _tell(self, *, was_asked_for: bool) -> None:
        answered, self._answered = self._answered, asyncio.Event()
        answered.set()
        for listener in self._on_change:
            listener(was_asked_for)
