"""Keeps charging for pods that were deleted by force, since their containers still run for a while.

Such a pod's claim lasts for its grace period. Where Tonnage's agent runs, it ends the charge sooner or makes
it last longer, by what it sees on the node. The two speak through the record in `deleted_pod`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from msgspec.structs import replace

from tonnage.ledger.state import WriterState
from tonnage.model.charge import covering_loads
from tonnage.model.claims import Claim, State
from tonnage.model.deleted_pod import RENEWAL_SECONDS, DeletedPod, record_of
from tonnage.model.node_info import NodeInfo
from tonnage.model.pod_info import PodInfo

_COUNTDOWN_SECONDS = 60


@dataclass(slots=True)
class _Charge:
    key: str  # of its claim
    record: DeletedPod
    deadline: float


class Deletions:
    def __init__(self, state: WriterState) -> None:
        self._state = state
        # By pod UID, then by node. A pod in doubt may have been bound to any of several.
        self._charges: dict[str, dict[str, _Charge]] = {}
        # By node, then by pod UID: the records as they were last seen. None is a malformed one.
        self._stored: dict[str, dict[str, DeletedPod | None]] = {}
        # By node that has records: its resourceVersion when they were last seen.
        self.node_versions: dict[str, str] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._charges

    def pod_vanished(self, uid: str, last_seen: PodInfo | None, claims: Sequence[Claim], now: float) -> None:
        """Carries on the charge of `claims`, which a pod had when it was deleted without having ended."""
        for node in sorted({claim.node for claim in claims if claim.cards} & self._state.nodes):
            claim = reduce(_larger, (claim for claim in claims if claim.node == node))
            record = record_of(last_seen, claim, self._state.traits(uid))
            stored = self._stored.get(node, {}).get(uid)
            self._charge(uid, node, replace(record, seen_running=stored.seen_running if stored else ""), now)

    def pod_exists(self, uid: str) -> None:
        for node in sorted(self._charges.get(uid, ())):
            self._release(uid, node, "the pod still exists")

    def pod_ended(self, uid: str, node: str, now: float) -> None:
        """Ends its charge, unless the agent sees it run: Kubernetes fails the pods of a lost node."""
        for charged in sorted(self._charges.get(uid, ())):
            if not self._seen_running(uid, charged):
                self._release(uid, charged, "the pod has ended")
        if uid not in self._charges and (record := self._seen_running(uid, node)):
            self._charge(uid, node, record, now)

    def node_seen(self, info: NodeInfo, now: float) -> None:
        node = info.name
        before, records = self._stored.pop(node, {}), info.deleted_pods
        self.node_versions.pop(node, None)
        if records:
            self._stored[node], self.node_versions[node] = records, info.resource_version
        for uid in sorted(before.keys() - records.keys()):
            self._release(uid, node, "its containers have stopped")
        for uid, record in records.items():
            if record is not None and record != before.get(uid):
                self._record_changed(uid, node, record, now)

    def node_gone(self, node: str) -> None:
        self._stored.pop(node, None)
        self.node_versions.pop(node, None)
        for uid in sorted(self._charges):
            self._release(uid, node, "its node was deleted")

    def expire(self, now: float) -> None:
        for uid, node, charge in list(self._all()):
            if charge.deadline <= now:
                self._release(uid, node, "the pod was deleted by force, and its grace period is over")

    def corrections(self, now: float) -> dict[str, dict[str, DeletedPod | None]]:
        """By node, then by pod UID: the record that belongs there, or None where one is left over."""
        found: dict[str, dict[str, DeletedPod | None]] = {}
        for uid, node, charge in self._all():
            stored, left = self._stored.get(node, {}).get(uid), max(math.ceil(charge.deadline - now), 0)
            # Each new writer begins to count again, so a long wait is counted down in the record too.
            if stored is None or (stored.seconds > left + _COUNTDOWN_SECONDS and not stored.seen_running):
                found.setdefault(node, {})[uid] = replace(charge.record, seconds=left)
        for node, records in self._stored.items():
            for uid in records:
                # The agent may learn of a deletion before the ledger does.
                if node not in self._charges.get(uid, ()) and uid not in self._state.pods:
                    found.setdefault(node, {})[uid] = None
        return found

    def stored(self, node: str) -> Mapping[str, DeletedPod | None]:
        return self._stored.get(node, {})

    def _record_changed(self, uid: str, node: str, record: DeletedPod, now: float) -> None:
        state = self._state
        if (charge := self._charges.get(uid, {}).get(node)) is not None:
            if record.seen_running:
                charge.deadline = max(charge.deadline, now + RENEWAL_SECONDS)
        elif uid in state.gone:
            # Our own write can land after the charge has ended. Only the agent's word begins it again.
            if record.seen_running:
                self._charge(uid, node, record, now)
        elif uid not in state.pods and (uid in self._charges or uid not in state.accounts.claims):
            self._charge(uid, node, record, now)

    def _charge(self, uid: str, node: str, record: DeletedPod, now: float) -> None:
        state, charges = self._state, self._charges.setdefault(uid, {})
        key = f"{uid}/{node}" if charges else uid
        seconds = max(record.seconds, RENEWAL_SECONDS) if record.seen_running else record.seconds
        charges[node] = _Charge(key, record, now + seconds)
        state.deleted[key] = record.traits
        state.terms.pop(key, None)
        state.moves.pop(key, None)
        claim = Claim(
            key,
            record.namespace,
            record.name,
            node,
            State.BOUND,
            (),
            record.cards,
            record.quota,
            leaving=True,
            deleted=True,
        )
        state.put(state.priced(claim), "the pod was deleted by force, and may still be running", "deleted")

    def _release(self, uid: str, node: str, why: str) -> None:
        if (charge := self._charges.get(uid, {}).pop(node, None)) is None:
            return
        if not self._charges[uid]:
            del self._charges[uid]
        del self._state.deleted[charge.key]
        self._state.drop(charge.key, why)

    def _seen_running(self, uid: str, node: str) -> DeletedPod | None:
        record = self._stored.get(node, {}).get(uid)
        return record if record and record.seen_running else None

    def _all(self) -> Iterator[tuple[str, str, _Charge]]:
        return ((uid, node, each) for uid, some in self._charges.items() for node, each in some.items())


def _larger(one: Claim, other: Claim) -> Claim:
    quota = {name: max(one.quota.get(name, 0), other.quota.get(name, 0)) for name in one.quota | other.quota}
    return replace(one, cards=covering_loads(one.cards, other.cards), quota=quota)
