"""Follows the nodes' labels, which the ledger does not hold."""

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer, by_name
from tonnage.model.objects import KubeObject


async def follow_node_labels(kube: Kube, labels: dict[str, dict[str, str]]) -> None:
    """Keep `labels` equal to each node's labels, by the node's name, until cancelled."""

    def update(node: KubeObject) -> None:
        labels[node.metadata.name] = node.metadata.labels

    informer = Informer(
        kube, "/api/v1/nodes", KubeObject, key=by_name, metadata_only=True, survive_restore=True
    )
    await informer.run(
        Handlers(on_update=update, on_delete=lambda name, _: labels.pop(name, None), known_keys=labels.keys)
    )
