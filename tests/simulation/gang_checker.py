"""Tests what is promised to gangs."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

from tests.simulation.broken import Broken
from tests.simulation.evictions import is_leaving
from tests.simulation.store import has_ended, key_of, node_of, notes_of, uid_of

GROUP, SIZE = "scheduling.x-k8s.io/pod-group", "tonnage.io/gang-size"
REQUIRED, PREFERRED = "tonnage.io/required-topology", "tonnage.io/preferred-topology"
LEAF = "fabric.topograph.run/tier-0"
# A seat is kept for as long as a bind may take. With this much, no storm outlasts one.
LONG_BIND_SECONDS = 60


def owner_of(pod):
    return "".join(owner["uid"] for owner in pod["metadata"].get("ownerReferences", ()))


def gang_of(pod):
    """No two owners' pods wait under one name together, so each owner's are a gang."""
    name = pod["metadata"]["labels"].get(GROUP)
    return name and (key_of(pod)[0], name, owner_of(pod))


@dataclass
class _Gang:
    members: dict = field(default_factory=dict)  # by UID, those that have not ended and are not leaving
    created: int = 0
    succeeded: int = 0  # ever, though such a pod counts only while it exists
    finished: set = field(default_factory=set)  # the UIDs of a Job's succeeded pods that still exist
    complete: set = field(default_factory=set)  # the UIDs that have been one of enough members
    began: float | None = None
    owed: set = field(default_factory=set)  # the UIDs of those that were seated with the first to be bound

    @property
    def size(self):
        return int(notes_of(next(iter(self.members.values())))[SIZE])

    @property
    def bound(self):
        return [pod for pod in self.members.values() if node_of(pod)]

    @property
    def waiting(self):
        return [pod for pod in self.members.values() if not node_of(pod)]


class GangChecker:
    def __init__(self, world, checker):
        self._world, self._checker = world, checker
        self.gangs = defaultdict(_Gang)

    def written(self, write):
        pod = write.new or write.old
        landed = write.old and not node_of(write.old) and node_of(pod)
        if key := gang_of(pod):
            gang = self.gangs[key]
            gang.created += write.old is None
            gang.members[uid_of(pod)] = pod
            gang.succeeded += bool(
                write.old and not has_ended(write.old) and pod["status"]["phase"] == "Succeeded"
            )
            gang.finished.discard(uid_of(pod))
            if write.new and pod["status"]["phase"] == "Succeeded" and owner_of(pod) and not is_leaving(pod):
                gang.finished.add(uid_of(pod))
            if len(gang.members) >= gang.size:
                gang.complete.update(gang.members)
            if write.new is None or has_ended(pod) or is_leaving(pod):
                del gang.members[uid_of(pod)]
            if landed:
                self._check_binding(gang, pod)
            gang.owed &= {uid_of(each) for each in gang.waiting if gang.bound}
        if landed:
            self._check_seats(pod)

    def after_step(self, accounts):
        """A pod in doubt can block a seat's restoring. `_check_seats` still sees to the room meanwhile."""
        for name, _, owed in () if self._checker.in_doubt() else self._owed():
            if seatless := [uid_of(pod) for pod in owed if uid_of(pod) not in accounts.claims]:
                raise Broken("gang", f"gang {name} has begun, and its member {seatless[0]} holds nothing")

    def unrest(self):
        held_back = self._world.users.held_back
        for (_, name, _), gang in self.gangs.items():
            waiting = [pod for pod in gang.waiting if uid_of(pod) not in held_back]
            if not gang.bound:
                waiting = [pod for pod in waiting if gang.finished and REQUIRED not in notes_of(pod)]
            if any(self.fit(gang, [pod]) for pod in waiting):
                return f"gang {name} has begun, and a member that fits waits"
        for gang in self.whole_and_waiting():
            if all(self.fit(gang, some) for some in combinations(gang.waiting, gang.size)):
                return f"gang {gang_of(gang.waiting[0])[1]} fits and waits"
        return None

    def whole_and_waiting(self):
        for gang in self.gangs.values():
            is_free = gang.members and self._world.users.held_back.isdisjoint(gang.members)
            if is_free and not gang.bound and not gang.succeeded and len(gang.members) >= gang.size:
                yield gang

    def _check_binding(self, gang, pod):
        if gang.began is None:
            gang.began = self._world.loop.now
            self._world.weather.tally["gang begun"] += 1
            gang.owed = set(gang.members) if gang.created == int(notes_of(pod)[SIZE]) else set()
            if uid_of(pod) not in gang.complete:
                raise Broken("gang", f"pod {uid_of(pod)} is bound, and its gang never had all its members")
        if REQUIRED in notes_of(pod):
            # Replacements do not join members that are marked for eviction, but start afresh.
            staying = (each for each in gang.bound if "tonnage.io/gang-eviction" not in notes_of(each))
            # Nor does a member on a deleted node, which only waits to be collected, say where the gang is.
            users = self._world.users
            leaves = {users.leaves[node_of(each)] for each in staying if node_of(each) in users.nodes}
            if len(leaves) > 1 or None in leaves:
                raise Broken("gang", f"pod {uid_of(pod)} is bound outside its gang's domain")

    def _check_seats(self, pod):
        for name, gang, owed in self._owed():
            if not self.fit(gang, owed, rules=False, seated=True):
                raise Broken("gang", f"once pod {uid_of(pod)} is bound, the rest of gang {name} have no room")

    def _owed(self):
        """From its first Binding on, the rest of a gang keep their room, unless users take it away."""
        world = self._world
        if world.users.steady and world.settings.scheduler.bind_timeout_seconds >= LONG_BIND_SECONDS:
            for (_, name, _), gang in self.gangs.items():
                if gang.owed and world.loop.now < gang.began + LONG_BIND_SECONDS / 2:
                    yield name, gang, [gang.members[uid] for uid in sorted(gang.owed)]

    def fit(self, gang, pods, **how):
        users, fit = self._world.users, partial(self._checker.fit, **how)
        if gang is None or REQUIRED not in notes_of(pods[0]):
            return fit(pods, users.nodes)
        leaves = {users.leaves[node_of(pod)] for pod in gang.bound} or set(users.leaves.values()) - {None}
        return any(fit(pods, [node for node in users.nodes if users.leaves[node] == leaf]) for leaf in leaves)
