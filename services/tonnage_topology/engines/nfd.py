"""Writes a graph as Node Feature Discovery's objects."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Raw

from tonnage.kube.client import Absent, Rejected, segment
from tonnage.kube.listing import list_all
from tonnage.model.objects import Metadata
from tonnage_topology.core import nfd_objects
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.nfd_objects import Object
from tonnage_topology.core.node_labels import selected_hosts
from tonnage_topology.core.params import NfdParams
from tonnage_topology.core.removal_limit import RemovalLimit
from tonnage_topology.core.report import PassFailed
from tonnage_topology.engines.base import Context, Engine, Work

_FEATURES, _GROUPS = "nodefeatures", "nodefeaturegroups"


class NfdEngine(Engine):
    """The `nfd` engine: a NodeFeature for each node, and a NodeFeatureGroup for each switch and domain."""

    def __init__(self, params: NfdParams, context: Context) -> None:
        super().__init__(params, context)
        self._params = params
        self._source = params.source_label

    @property
    def labels_read(self) -> Sequence[str]:
        """The label that states a node's domain, and the labels of the node selector."""
        return [self._source, *self._params.node_selector]

    async def wanted_nodes(self) -> Sequence[Metadata]:
        """Return the nodes that the node selector matches."""
        return self.selected(self._params.node_selector)

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        """Return the creations, patches and deletions that make NFD's objects match `graph`."""
        work = Work()
        have_features, have_groups = await self._existing(_FEATURES), await self._existing(_GROUPS)
        before = {
            node: nfd_objects.elements_in(item)
            for node in self.cache.nodes
            if (item := have_features.get(nfd_objects.feature_name(node)))
        }
        after = {
            node.name: elements
            for node, host in selected_hosts(graph, self.cache.nodes, self._params.node_selector, work.tally)
            if (elements := nfd_objects.elements_for(host, node, self._source, before.get(node.name, {})))
        }
        if not after and self._params.cleanup:
            raise PassFailed(502, "the graph places no selected node, so nothing was changed")
        limit.check(sum(self._loses(node, old, after.get(node)) for node, old in before.items()), len(before))
        stated = {self.cache.nodes[node].labels.get(self._source, "") for node in after}
        groups = nfd_objects.feature_groups(after.values(), self._source, stated)
        self._converge(
            work, _FEATURES, have_features, [nfd_objects.node_feature(*item) for item in after.items()]
        )
        self._converge(work, _GROUPS, have_groups, groups)
        work.headline = f"nodeFeatures={len(after)} nodeFeatureGroups={len(groups)}"
        return work

    def _loses(self, node: str, old: dict[str, str], new: dict[str, str] | None) -> bool:
        """Return whether a node would lose topology if its elements went from `old` to `new`."""
        if new is None:
            return self._params.cleanup
        superseded = {"accelerator-sub-domain"} if self.cache.nodes[node].labels.get(self._source) else set()
        return bool(old.keys() - new.keys() - superseded)

    def _converge(
        self, work: Work, plural: str, existing: dict[str, Object], wanted: Sequence[Object]
    ) -> None:
        """Add to `work` the writes that turn the `existing` objects of one kind into the `wanted` ones."""
        path = self._path(plural)
        for item in wanted:
            name = item["metadata"]["name"]
            if (current := existing.pop(name, None)) is None:
                work.writes[name] = partial(self._create, path, item)
            elif patch := nfd_objects.patch_for(current, item):
                work.writes[name] = partial(self.kube.patch, f"{path}/{name}", patch, Raw, background=True)
            else:
                work.tally.unchanged += 1
        if self._params.cleanup:
            work.writes |= {name: partial(self._delete, f"{path}/{segment(name)}") for name in existing}

    async def _create(self, path: str, item: Object) -> None:
        try:
            await self.kube.post(path, item, Raw, background=True)
        except Rejected as error:
            if error.status != 409:
                raise
            # The object exists without the labels by which it is listed.
            await self.kube.patch(f"{path}/{item['metadata']['name']}", item, Raw, background=True)

    async def _delete(self, path: str) -> None:
        with suppress(Absent):
            await self.kube.delete(path, background=True)

    async def _existing(self, plural: str) -> dict[str, Object]:
        query = {"labelSelector": ",".join(f"{key}={value}" for key, value in nfd_objects.OWNED.items())}
        try:
            listed = await list_all(self.kube, self._path(plural), Object, query)
        except Rejected as error:
            if error.status != 404:
                raise
            raise PassFailed(502, f"the cluster has no {plural}; install Node Feature Discovery") from error
        return {item["metadata"]["name"]: item for item in listed.items}

    def _path(self, plural: str) -> str:
        return f"/apis/{nfd_objects.API_VERSION}/namespaces/{self.settings.nfd_namespace}/{plural}"
