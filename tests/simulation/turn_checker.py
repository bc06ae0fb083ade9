"""Tests promise 6 in a calm cluster: nothing overtakes, and nobody is evicted for nothing.

In a storm a request can be lost, and a later pod then rightly goes first. So each test begins from rest, with
one change.
"""

from collections import Counter, defaultdict

from tests.simulation.broken import Broken
from tests.simulation.gang_checker import gang_of
from tests.simulation.store import has_ended, node_of, uid_of

_EARMARK_TO_EVICTION_SECONDS = 0.5


class TurnChecker:
    def __init__(self, world):
        self._world, self._since = world, world.store.version
        # By UID, the most that each pod has held. Room that an init container gave back was not there before.
        self._peaks = defaultdict(Counter, world.checker.charges)
        self._evicted_at, self._slowest_victim = {}, 0
        world.store.listeners.append(self._written)

    def _written(self, write):
        if (uid := uid_of(write.new or write.old)) in self._world.checker.charges:
            self._peaks[uid] = self._peaks[uid] | self._world.checker.charges[uid]
        if write.actor == "eviction":
            self._evicted_at.setdefault(uid, self._world.loop.now)
        elif uid in self._evicted_at and not has_ended(write.old):
            self._slowest_victim = max(self._slowest_victim, self._world.loop.now - self._evicted_at[uid])

    def check(self):
        """Judge what has happened since this checker was made."""
        world = self._world
        world.store.listeners.remove(self._written)
        writes = [write for write in world.store.history[self._since :] if write.kind == "pods"]
        started = [w.new for w in writes if w.old and w.new and node_of(w.new) and not node_of(w.old)]
        victims = [write.old for write in writes if write.actor == "eviction"]
        # A preemptor gives up on victims that outlast `waitSeconds`, which it counts from its earmark.
        patience = world.settings.preemption.wait_seconds
        gave_up = any(pod["spec"]["terminationGracePeriodSeconds"] > patience for pod in victims)
        gave_up |= self._slowest_victim + _EARMARK_TO_EVICTION_SECONDS > patience
        for victim in () if gave_up else victims:
            if not any(pod["spec"]["priority"] > victim["spec"]["priority"] for pod in started):
                raise Broken("promise 6", f"pod {uid_of(victim)} was evicted, and nothing started for it")
        world.weather.tally["start from rest"] += len(started)
        waiting = [p for p in world.store.objects["pods"].values() if not (node_of(p) or has_ended(p))]
        for pod in waiting:
            if gang_of(pod) or uid_of(pod) in world.users.held_back:
                continue
            # Room that is kept for earlier work can rightly hold up one pod, and not a later, smaller one.
            others = (other for other in waiting + started if other is not pod)
            may_be_behind = any(gang_of(other) or _turn(other) <= _turn(pod) for other in others)
            if may_be_behind and world.settings.reservations.enabled:
                continue
            later = [uid_of(other) for other in started if _turn(other) > _turn(pod) and not gang_of(other)]
            later = [uid for uid in later if uid in world.checker.charges]
            charges = world.checker.charges
            given_back = sum((self._peaks[uid] - charges[uid] for uid in charges.keys() - later), Counter())
            if later and not victims and world.checker.fit([pod], world.users.nodes, later, also=given_back):
                raise Broken("promise 6", f"pod {later[0]} has overtaken pod {uid_of(pod)}")


def _turn(pod):
    """A scheduler that has restarted cannot tell apart the pods of one second."""
    return -pod["spec"]["priority"], pod["metadata"]["creationTimestamp"]
