"""One pod's declaration of its gang, which is read again whenever the pod or an object behind it changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import FullPod
from tonnage.model.timestamps import unix_seconds
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.objects import Kind, T, Undecided
from tonnage.workloads.reading import Reader
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.object_watch import BeingLookedUp, ObjectWatch

# An operator may make a PodGroup after its pods.
POD_GROUP_SECONDS = 60
_MAX_NAME_LENGTH = 253


@dataclass(eq=False)
class Reading:
    """What a pod declares, or why that is not known. It is also the `Lookup` through which it is read."""

    objects: ObjectWatch
    tiers: Sequence[str]
    pod: FullPod
    # An object counts as absent only if it was found so after this time, on the event loop's clock.
    since: float = field(default_factory=loop_time)
    declaration: Declaration | None = None
    problem: Invalid | None = None
    missing: str = ""  # a PodGroup that was waited for in vain
    # It rises whenever the declaration, or an object behind it, has changed.
    revision: int = 0
    _first_seen: float = field(default_factory=unix_time)
    _is_overdue: bool = False
    _consulted: dict[tuple[Kind[Any], str], object] = field(default_factory=dict)
    _is_stale: bool = True

    @property
    def reader(self) -> Reader:
        """A reader for this pod and its fellows."""
        return Reader(self, self.tiers)

    @property
    def is_being_looked_up(self) -> bool:
        """Whether the API server has yet to say if some object exists."""
        return isinstance(self.problem, BeingLookedUp)

    def refresh(self, pod: FullPod) -> None:
        """Bring the reading up to date with this version of its pod, and with the objects."""
        namespace, consulted = pod.metadata.namespace, self._consulted
        is_same = all(
            self.objects.cached(kind, (namespace, name)) is was for (kind, name), was in consulted.items()
        )
        if is_same and pod is self.pod and not self._is_stale:
            return
        before = self.declaration
        self.pod, self.missing, self._consulted, self._is_stale = pod, "", {}, False
        try:
            self.declaration, self.problem = self.reader.declaration(pod), None
        except Invalid as error:
            self.declaration, self.problem = None, error.with_traceback(None)
        self.revision += not is_same or self.declaration != before

    def get(self, kind: Kind[T], name: str, uid: str = "") -> T | None:
        """Return the object, or None if there is none of that name, and of that UID if one is given."""
        if len(name) > _MAX_NAME_LENGTH or "/" in name or "%" in name or name in ("", ".", ".."):
            raise Invalid(f"the pod names a {kind.name} {quoted(name)}, and none can have that name")
        full_name = self.pod.metadata.namespace, name
        self._consulted[kind, name] = cached = self.objects.cached(kind, full_name)
        self._is_stale |= cached is None or uid not in ("", cached.metadata.uid)
        return self.objects.find(kind, full_name, uid, self.since)

    def wait_for(self, kind: Kind[T], name: str) -> T | None:
        """Return an object that may be made after its pods, or None once a minute has passed without it."""
        if (found := self.get(kind, name)) is not None or not self.objects.is_served(kind):
            return found
        created = min(unix_seconds(self.pod.metadata.creation_timestamp) or inf, self._first_seen)
        if unix_time() < created + POD_GROUP_SECONDS:
            raise Undecided(f"it waits up to {POD_GROUP_SECONDS} s for {kind.name} {name} to be made")
        if not self._is_overdue:
            # The watch may be broken, so its silence is not enough.
            self._is_overdue, self.since = True, loop_time()
        if (found := self.get(kind, name)) is None:
            self.missing = f"{kind.name} {name}"
        return found
