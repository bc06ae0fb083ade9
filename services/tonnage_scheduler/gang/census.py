"""Keeps the pods of every group that pods name, since those without a card never come to filter."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import can_finish
from tonnage.model.objects import Pod
from tonnage.workloads.declaration import Group
from tonnage.workloads.pods import groups_of
from tonnage.workloads.sizing import Fellow

_Key = tuple[str, Group]  # with its namespace
_SUCCEEDED = {"fieldSelector": "status.phase=Succeeded"}


class _Index:
    """Fellows by group, and then by UID."""

    def __init__(self) -> None:
        self.by_group = defaultdict[_Key, dict[str, Fellow]](dict)
        self.keys: dict[str, list[_Key]] = {}  # by UID

    def put(self, pod: Pod, groups: list[Group], fellow: Fellow) -> None:
        self.remove(uid := pod.metadata.uid)
        self.keys[uid] = [(pod.metadata.namespace, group) for group in groups]
        for key in self.keys[uid]:
            self.by_group[key][uid] = fellow

    def remove(self, uid: str) -> None:
        for key in self.keys.pop(uid, ()):
            del self.by_group[key][uid]
            if not self.by_group[key]:
                del self.by_group[key]


class Census:
    """The unfinished pods of each group and, once some gang has needed them, those that have succeeded."""

    def __init__(self, kube: Kube, has_cards: Callable[[Pod], bool], on_change: Callable[[], object]) -> None:
        self._kube, self._has_cards, self._on_change = kube, has_cards, on_change
        self._unfinished, self._succeeded = _Index(), _Index()
        self._needs_succeeded = asyncio.Event()

    def unfinished(self, namespace: str, group: Group) -> Mapping[str, Fellow]:
        """Return, by UID, a group's pods that have not finished and are not being deleted."""
        return self._unfinished.by_group.get((namespace, group), {})

    def succeeded(self, namespace: str, group: Group) -> Mapping[str, Fellow]:
        """Return, by UID, a group's succeeded pods that had no seat. The first call starts their watch."""
        self._needs_succeeded.set()
        return self._succeeded.by_group.get((namespace, group), {})

    def fellow(self, pod: Pod) -> Fellow:
        """Return a pod as a fellow."""
        return Fellow.of(pod, has_cards=self._has_cards(pod))

    def put(self, pod: FullPod) -> None:
        """Take a version of an unfinished pod."""
        if pod.metadata.deletion_timestamp is None and (groups := self._counted_groups(pod)):
            self._unfinished.put(pod, groups, self.fellow(pod))
        else:
            self.remove(pod.metadata.uid)

    def remove(self, uid: str) -> None:
        """Forget a pod that has finished or no longer exists."""
        self._unfinished.remove(uid)

    async def run(self) -> None:
        """Follow the pods that have succeeded, from when that is first needed, until cancelled."""
        await self._needs_succeeded.wait()
        index = self._succeeded
        await Informer(self._kube, "/api/v1/pods", Pod, _SUCCEEDED).run(
            Handlers(
                on_update=self._put_succeeded,
                on_delete=lambda uid, _: index.remove(uid),
                known_keys=lambda: index.keys,
            )
        )

    def _put_succeeded(self, pod: Pod) -> None:
        meta, groups = pod.metadata, self._counted_groups(pod)
        if groups and can_finish(meta) and not (fellow := self.fellow(pod)).needs_seat:
            self._succeeded.put(pod, groups, fellow)
            self._on_change()
        else:
            self._succeeded.remove(meta.uid)

    def _counted_groups(self, pod: Pod) -> list[Group]:
        """Return a pod's groups. A plain Job's pods are alike, so with no card they are in no gang."""
        groups = groups_of(pod)
        return [] if groups.keys() == {"controller"} and not self._has_cards(pod) else list(groups.values())
