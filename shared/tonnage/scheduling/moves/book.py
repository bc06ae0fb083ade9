"""Remembers the kept places from one cycle to the next, and finds the pod that each is for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import Metadata
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.moves.places import EVICT_SECONDS, Place

# For this long a replacement is not moved again, and nothing is moved for its controller's pods.
REST_SECONDS = 600
_REMEMBERED = 16_384


@dataclass
class MoveBook:
    """The moves under way, by their places' keys, and the recent ones. Times are Unix seconds."""

    places: dict[str, Place] = field(default_factory=dict)
    replacements: dict[str, str] = field(default_factory=dict)  # the UID of each, once it exists
    # By the UID of a replacement or of a controller.
    _rests_until: BoundedDict[str, float] = field(default_factory=lambda: BoundedDict(_REMEMBERED))
    _ended: BoundedDict[str, None] = field(default_factory=lambda: BoundedDict(_REMEMBERED))

    def copy(self) -> "MoveBook":
        """Return a book whose places are its own. It shares what is known of earlier moves."""
        return MoveBook(dict(self.places), dict(self.replacements), self._rests_until, self._ended)

    def keep(self, place: Place) -> bool:
        """Keep a place, and return False if it has ended already."""
        if place.key not in self._ended:
            self.places.setdefault(place.key, place)
        return place.key in self.places

    def end(self, key: str) -> None:
        """Stop keeping a place."""
        self.places.pop(key, None)
        self.replacements.pop(key, None)
        self._ended[key] = None

    def rests_until(self, uid: str) -> float:
        """Return until when a replacement, or a controller, takes no part in further moves."""
        return self._rests_until.get(uid, -inf)

    def by_controller(self) -> Counter[str]:
        """Return how many pods of each controller are being moved."""
        return Counter(place.controller for place in self.places.values())

    def update(self, cluster: ClusterView, unbound: Iterable[Metadata], now: float) -> list[Place]:
        """Give the places to the replacements among the `unbound` pods. Return those that have just ended."""
        if not self.places:
            return []
        ended = [place for place in self.places.values() if self._is_over(place, cluster, now)]
        for place in ended:
            self.end(place.key)
        controllers, made = self.by_controller(), defaultdict[str, list[Metadata]](list)
        for pod in unbound:
            if (owner := pod.controller) and owner.uid in controllers:
                made[owner.uid].append(pod)
        present = {pod.uid for pods in made.values() for pod in pods}
        self.replacements = {key: uid for key, uid in self.replacements.items() if uid in present}
        for key, place in self.places.items():
            if key in self.replacements or _stays(place, cluster):
                continue
            self._rests_until[place.controller] = now + REST_SECONDS
            if uid := next(self._could_replace(place, made[place.controller]), None):
                self.replacements[key], self._rests_until[uid] = uid, now + REST_SECONDS
        return ended

    def changes_at(self, now: float) -> float:
        """Return when time alone may next end a place."""
        times = ((each.planned_at + EVICT_SECONDS, each.lapses_at) for each in self.places.values())
        return min((time for both in times for time in both if time > now), default=inf)

    def _is_over(self, place: Place, cluster: ClusterView, now: float) -> bool:
        if now >= place.lapses_at or cluster.pod(self.replacements.get(place.key, "")) is not None:
            return True
        return now >= place.planned_at + EVICT_SECONDS and _stays(place, cluster)

    def _could_replace(self, place: Place, pods: Iterable[Metadata]) -> Iterator[str]:
        taken, moved = set(self.replacements.values()), place.claim
        for pod in pods:
            has_its_name = pod.namespace == moved.namespace and (
                pod.name == moved.name or not place.keeps_name
            )
            if has_its_name and pod.uid not in taken:
                yield pod.uid


def _stays(place: Place, cluster: ClusterView) -> bool:
    """Return whether the pod has yet to be evicted."""
    return (placed := cluster.pod(place.uid)) is not None and not placed[1].leaving
