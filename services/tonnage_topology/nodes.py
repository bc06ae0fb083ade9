"""The cluster's nodes, from one informer. Nothing else in this service reads a node."""

from collections.abc import Callable

from msgspec.structs import replace

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer, by_name
from tonnage.model.objects import KubeObject, Metadata
from tonnage_topology.core.from_labels import INSTANCE_KEYS

SLINKY_TOPOLOGY_KEY = "topology.slinky.slurm.net/spec"
_KEPT_ANNOTATIONS = (*INSTANCE_KEYS, SLINKY_TOPOLOGY_KEY)


class NodeCache:
    """Each node's metadata by name, with only the annotations that this service reads."""

    def __init__(self, kube: Kube) -> None:
        self.nodes: dict[str, Metadata] = {}
        self._informer = Informer(kube, "/api/v1/nodes", KubeObject, key=by_name, metadata_only=True)
        self.synced = self._informer.synced

    async def run(self, on_membership: Callable[[], None], on_edit: Callable[[set[str]], None]) -> None:
        """Keep the cache current until cancelled.

        After the first list, `on_membership` is called when a node comes or goes. `on_edit` is given the
        label and annotation keys that someone else changed on a node.
        """

        def updated(node: KubeObject) -> None:
            old, new = self.nodes.get(node.metadata.name), node.metadata
            if old is None or old.uid != new.uid:
                self.nodes[new.name] = _trimmed(new)
                if self.synced.is_set():
                    on_membership()
            elif self.remember(new) and (edited := _changed_keys(old, self.nodes[new.name])):
                on_edit(edited)

        def deleted(name: str, _: KubeObject | None) -> None:
            if self.nodes.pop(name, None) is not None:
                on_membership()

        await self._informer.run(Handlers(on_update=updated, on_delete=deleted, known_keys=self.nodes.keys))

    def remember(self, node: Metadata) -> bool:
        """Store a newer version of a known node, and return whether it was newer.

        The reply to a patch is stored too, so that a pass ahead of the watch does not repeat the patch.
        """
        old = self.nodes.get(node.name)
        if newer := old is not None and old.uid == node.uid and old.version < node.version:
            self.nodes[node.name] = _trimmed(node)
        return newer


def _trimmed(node: Metadata) -> Metadata:
    kept = {key: node.annotations[key] for key in _KEPT_ANNOTATIONS if key in node.annotations}
    return replace(node, annotations=kept)


def _changed_keys(old: Metadata, new: Metadata) -> set[str]:
    pairs = (old.labels.items() ^ new.labels.items()) | (old.annotations.items() ^ new.annotations.items())
    return {key for key, _ in pairs}
