"""Pods that ask for cards and do not go through Tonnage's scheduler, and how they are kept off its nodes."""

from collections.abc import Iterable, Iterator

from tonnage.admission.patch import Operation
from tonnage.model import keys
from tonnage.model.objects import Container, NodeSelector, Pod, Requirement
from tonnage.runtime.settings import Settings
from tonnage.vendors.amounts import quantity_or_none
from tonnage.vendors.container_runtimes import ContainerRuntime
from tonnage.vendors.registry import Vendors

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOT_SERVED = {"key": keys.SERVED, "operator": "DoesNotExist"}
_SERVED = {"key": keys.SERVED, "operator": "Exists"}


def opts_out(pod: Pod, settings: Settings) -> bool:
    """Return whether the pod is to be placed without Tonnage's scheduler.

    A pod that names Tonnage's scheduler and no node has not opted out, whatever its labels, since that
    scheduler grants cards.
    """
    name = pod.spec.scheduler_name or "default-scheduler"
    if pod.spec.node_name:
        return True
    if name in settings.scheduler_names:
        return False
    if pod.metadata.labels.get(keys.WEBHOOK) == "ignore":
        return True
    config = settings.admission
    routed = (
        config.overwrite_default_scheduler or not pod.spec.scheduler_name or name in config.scheduler_aliases
    )
    return name != "default-scheduler" or not routed


def plugin_runtimes(container: Container, settings: Settings, vendors: Vendors) -> set[ContainerRuntime]:
    """Return the runtimes whose cards any device plugin, ours or not, would give the container."""
    amounts = container.resources.requests | container.resources.limits
    extended = {name for name in amounts if "/" in name}
    if not extended:
        return set()
    specs = [vendor.spec for vendor in vendors]
    others = extended.difference(vendors.resource_names)

    def any_of(names: Iterable[str]) -> bool:
        return any(name in amounts and quantity_or_none(amounts[name]) != 0 for name in names)

    runtimes, listed = {spec.container_runtime for spec in specs}, settings.admission.other_card_resources
    stock = (*listed, *(start for runtime in runtimes for start in runtime.stock_resources))
    others = {name for name in others if name.startswith(stock)}
    stock_runtimes = {
        runtime
        for runtime in runtimes
        if any_of(name for name in others if name.startswith(listed + runtime.stock_resources))
    }
    # Where a share needs no count, only the count reaches a plugin.
    return stock_runtimes | {
        spec.container_runtime
        for spec in specs
        if any_of(spec.resources if spec.needs_count else (spec.count_resource,))
    }


def asks_a_plugin(pod: Pod, settings: Settings, vendors: Vendors) -> bool:
    """Return whether any container of the pod would get cards from some device plugin."""
    return any(plugin_runtimes(container, settings, vendors) for container in pod.spec.all_containers)


def keep_off_served_nodes(pod: Pod) -> Iterator[Operation]:
    """Yield the operations that require a node without the label of the nodes that Tonnage serves.

    Every scheduler reads a required node affinity, and so does the kubelet.
    """
    selector = {"nodeSelectorTerms": [{"matchExpressions": [_NOT_SERVED]}]}
    if not pod.spec.affinity:
        yield {"op": "add", "path": "/spec/affinity", "value": {"nodeAffinity": {_REQUIRED: selector}}}
        return
    path = "/spec/affinity/nodeAffinity"
    if (nodes := pod.spec.affinity.get("nodeAffinity")) is None:
        yield {"op": "add", "path": path, "value": {_REQUIRED: selector}}
        return
    required = nodes.required_during_scheduling_ignored_during_execution
    if not isinstance(required, NodeSelector):
        yield {"op": "add", "path": f"{path}/{_REQUIRED}", "value": selector}
        return
    # A node need match only one term, so each gets the requirement.
    for index, term in enumerate(required.node_selector_terms or ()):
        expressions = f"{path}/{_REQUIRED}/nodeSelectorTerms/{index}/matchExpressions"
        if not term.match_expressions:
            # An empty term matches no node. It must stay so, even if it is added to while the pod is gated.
            added = [_NOT_SERVED] if term.match_fields else [_NOT_SERVED, _SERVED]
            yield {"op": "add", "path": expressions, "value": added}
        elif Requirement(keys.SERVED, "DoesNotExist") not in term.match_expressions:
            yield {"op": "add", "path": f"{expressions}/-", "value": _NOT_SERVED}
