"""Keeps charging for pods that were deleted by force, since their containers still run for a while.

Such a pod's claim lasts for its grace period. Where Tonnage's agent runs, the agent ends the charge sooner or
makes it last longer, by what it sees on the node. The two communicate through the `DeletedPod` record that is
kept on the node.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from msgspec.structs import replace

from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.pricing import priced
from tonnage.ledger.state import WriterState
from tonnage.model.charge import covering_loads
from tonnage.model.claims import Claim, State, key_on_node
from tonnage.model.deleted_pod import RENEWAL_SECONDS, DeletedPod, record_of
from tonnage.model.node_info import NodeInfo
from tonnage.model.pod_info import PodInfo

_COUNTDOWN_SECONDS = 60


@dataclass(slots=True)
class _Charge:
    """What a deleted pod is charged on one node, and until when."""

    key: str  # of the claim
    record: DeletedPod
    deadline: float


class Deletions:
    """The claims of pods that were deleted by force. `uid in deletions` says whether a pod has one."""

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
        """Carry on the charge of `claims`, which a pod had when it was deleted without having ended."""
        for node in sorted({claim.node for claim in claims if claim.cards} & self._state.node_names):
            claim = reduce(_covering_claim, (claim for claim in claims if claim.node == node))
            record = record_of(last_seen, claim, self._state.traits(uid))
            stored = self._stored.get(node, {}).get(uid)
            self._start_charge(
                uid, node, replace(record, seen_running=stored.seen_running if stored else ""), now
            )

    def pod_exists(self, uid: str) -> None:
        """End the charge that a record began for a pod which turns out to exist."""
        for node in sorted(self._charges.get(uid, ())):
            self._end_charge(uid, node, "the pod still exists")

    def pod_ended(self, uid: str, node: str, now: float) -> None:
        """End the pod's charge, unless the agent sees the pod run: then keep a charge, or begin one.

        Kubernetes fails the pods of a node that it has lost touch with, though they may still be running.
        """
        for charged_node in sorted(self._charges.get(uid, ())):
            if not self._record_seen_running(uid, charged_node):
                self._end_charge(uid, charged_node, "the pod has ended")
        if uid not in self._charges and (record := self._record_seen_running(uid, node)):
            self._start_charge(uid, node, record, now)

    def node_seen(self, info: NodeInfo, now: float) -> None:
        """Take in a node's records. A removed record ends its charge, and a new record may begin one."""
        node = info.name
        before, records = self._stored.pop(node, {}), info.deleted_pods
        self.node_versions.pop(node, None)
        if records:
            self._stored[node], self.node_versions[node] = records, info.resource_version
        for uid in sorted(before.keys() - records.keys()):
            self._end_charge(uid, node, "its containers have stopped")
        for uid, record in records.items():
            if record is not None and record != before.get(uid):
                self._record_changed(uid, node, record, now)

    def node_gone(self, node: str) -> None:
        """End the charges on a node that was deleted."""
        self._stored.pop(node, None)
        self.node_versions.pop(node, None)
        for uid in sorted(self._charges):
            self._end_charge(uid, node, "its node was deleted")

    def expire(self, now: float) -> None:
        """End the charges whose time is up."""
        for uid, node, charge in list(self._all_charges()):
            if charge.deadline <= now:
                self._end_charge(uid, node, "the pod was deleted by force, and its grace period is over")

    def corrections(self, now: float) -> dict[str, dict[str, DeletedPod | None]]:
        """Return what to write to nodes: by node and pod UID, the right record, or None to remove one."""
        corrections: dict[str, dict[str, DeletedPod | None]] = {}
        for uid, node, charge in self._all_charges():
            stored, seconds_left = (
                self._stored.get(node, {}).get(uid),
                max(math.ceil(charge.deadline - now), 0),
            )
            # Each new writer begins to count again, so a long wait is counted down in the record too.
            if stored is None or (
                stored.seconds > seconds_left + _COUNTDOWN_SECONDS and not stored.seen_running
            ):
                corrections.setdefault(node, {})[uid] = replace(charge.record, seconds=seconds_left)
        for node, records in self._stored.items():
            for uid in records:
                # The agent may learn of a deletion before the ledger does.
                if node not in self._charges.get(uid, ()) and uid not in self._state.pods:
                    corrections.setdefault(node, {})[uid] = None
        return corrections

    def stored(self, node: str) -> Mapping[str, DeletedPod | None]:
        """Return the node's records as they were last seen, by pod UID."""
        return self._stored.get(node, {})

    def _record_changed(self, uid: str, node: str, record: DeletedPod, now: float) -> None:
        """Begin or lengthen the charge that a new or changed record calls for.

        This is the only way in which a new writer learns of a pod that was deleted before it took over.
        """
        state = self._state
        if (charge := self._charges.get(uid, {}).get(node)) is not None:
            if record.seen_running:
                charge.deadline = max(charge.deadline, now + RENEWAL_SECONDS)
        elif uid in state.gone:
            # Our own write can land after the charge has ended. Only the agent can begin it again.
            if record.seen_running:
                self._start_charge(uid, node, record, now)
        elif uid not in state.pods and (uid in self._charges or uid not in state.accounts.claims):
            self._start_charge(uid, node, record, now)

    def _start_charge(self, uid: str, node: str, record: DeletedPod, now: float) -> None:
        state, charges = self._state, self._charges.setdefault(uid, {})
        # Only the first node can have the claim under the pod's own UID.
        key = key_on_node(uid, node) if charges else uid
        seconds = max(record.seconds, RENEWAL_SECONDS) if record.seen_running else record.seconds
        charges[node] = _Charge(key, record, now + seconds)
        state.deleted_traits[key] = record.traits
        state.forget_requests(key)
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
        message = "the pod was deleted by force, and may still be running"
        state.put_claim(priced(state, claim), Cause.DELETED_BY_FORCE, message)

    def _end_charge(self, uid: str, node: str, why: str) -> None:
        if (charge := self._charges.get(uid, {}).pop(node, None)) is None:
            return
        if not self._charges[uid]:
            del self._charges[uid]
        del self._state.deleted_traits[charge.key]
        self._state.drop_claim(charge.key, Cause.CONTAINERS_STOPPED, why)

    def _record_seen_running(self, uid: str, node: str) -> DeletedPod | None:
        """Return the pod's record on the node, if the agent has said in it that the pod is running."""
        record = self._stored.get(node, {}).get(uid)
        return record if record and record.seen_running else None

    def _all_charges(self) -> Iterator[tuple[str, str, _Charge]]:
        for uid, by_node in self._charges.items():
            for node, charge in by_node.items():
                yield uid, node, charge


def _covering_claim(one: Claim, other: Claim) -> Claim:
    """Return `one`, charged for whichever of the two claims holds more of each card and account."""
    quota = {name: max(one.quota.get(name, 0), other.quota.get(name, 0)) for name in one.quota | other.quota}
    return replace(one, cards=covering_loads(one.cards, other.cards), quota=quota)
