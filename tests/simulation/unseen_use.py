"""What containers hold with no grant and no pod to show for it, and from when the ledger must count it.

A pod that is deleted by force runs on for its grace period, and a pod's init containers may run again.
"""

from collections import Counter
from dataclasses import dataclass

from tests.simulation.store import node_of, notes_of, uid_of


@dataclass
class _Deleted:
    node: str
    charge: Counter
    until: float


class UnseenUse:
    def __init__(self, world):
        self._world = world
        self._deleted = {}  # by pod UID
        self._again = {}  # by pod UID: the version at which they began, and what they add

    def deleted_by_force(self, pod, charge, writer):
        self._world.weather.tally["deletion by force"] += 1
        if writer and uid_of(pod) in writer.ledger.accounts.claims:
            until = self._world.loop.now + pod["spec"]["terminationGracePeriodSeconds"]
            self._deleted[uid_of(pod)] = _Deleted(node_of(pod), charge, until)

    def marker_stored(self):
        """A new writer is sure to learn only of the deletions that are recorded before it lists the nodes."""
        for uid, each in list(self._deleted.items()):
            node = self._world.store.objects["nodes"].get(("", each.node))
            if node is None or f"deleted.tonnage.io/{uid}" not in notes_of(node):
                del self._deleted[uid]

    def inits(self, uid, version, more):
        if not more:
            self._again.pop(uid, None)
        elif uid not in self._again:
            self._world.weather.tally["init containers run again"] += 1
            self._again[uid] = version, more

    def owed_by(self, writer):
        now, nodes = self._world.loop.now, self._world.users.nodes
        self._deleted = {uid: d for uid, d in self._deleted.items() if now < d.until and d.node in nodes}
        owed = sum((each.charge for each in self._deleted.values()), Counter())
        for uid, (version, more) in self._again.items():
            if (seen := writer.ledger.pod_info(uid)) and seen.version >= version:
                owed += more
        return owed
