"""Keeps the members of gangs that have succeeded in the accounts, for as long as their pods exist."""

from collections.abc import Set

from tonnage.accounts.changes import SucceededChange
from tonnage.ledger.state import WriterState
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.gang import Succeeded, can_finish, gang_name
from tonnage.model.objects import Metadata, Pod

_MOST_REMEMBERED = 65_536


class SucceededMembers:
    """Keeps `Accounts.succeeded`. Such a pod holds nothing, but the rest of its gang need not wait for it."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        self._versions: dict[str, int] = {}  # by UID: the newest view of each that counts
        self._dropped: BoundedDict[str, None] = BoundedDict(_MOST_REMEMBERED)

    def seen(self, pod: Pod) -> None:
        """Take in a view of a pod. Views may come late, twice or out of order."""
        meta = pod.metadata
        if pod.status.phase != "Succeeded" or meta.uid in self._dropped:
            return
        if meta.version < self._versions.get(meta.uid, 0):
            return
        if not (gang_name(meta) and pod.spec.node_name and can_finish(meta)):
            self.deleted(meta)
        elif (view := self._state.adapter.read_pod(pod)).asks:
            self._versions[meta.uid] = meta.version
            member = Succeeded(view.namespace, view.name, view.node, view.gang, view.owner, view.owners)
            self._state.write(SucceededChange(meta.uid, member))

    def deleted(self, pod: Metadata) -> None:
        """Stop counting a pod."""
        member = self._state.accounts.succeeded.get(pod.uid)
        if member and (member.namespace, member.name) == (pod.namespace, pod.name):
            del self._versions[pod.uid]
            self._dropped[pod.uid] = None
            self._state.write(SucceededChange(pod.uid, None))

    def missing_from(self, present: Set[str], version: int) -> list[Metadata]:
        """Return the members that a list at `version`, of the UIDs `present`, proves to be deleted."""
        return [
            Metadata(member.name, member.namespace, uid)
            for uid, member in self._state.accounts.succeeded.items()
            if uid not in present and self._versions[uid] <= version
        ]
