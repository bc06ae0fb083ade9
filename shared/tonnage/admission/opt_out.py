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
    """A pod that names our scheduler has not opted out, whatever its labels: that scheduler grants cards."""
    name = pod.spec.scheduler_name or "default-scheduler"
    if pod.spec.node_name:
        return True
    if name in settings.scheduler_names:
        return False
    if pod.metadata.labels.get(keys.WEBHOOK) == "ignore":
        return True
    own = settings.admission
    routed = own.overwrite_default_scheduler or not pod.spec.scheduler_name or name in own.scheduler_aliases
    return name != "default-scheduler" or not routed


def plugin_runtimes(container: Container, settings: Settings, vendors: Vendors) -> set[ContainerRuntime]:
    """The runtimes whose cards some device plugin, ours or not, would give the container as it is written."""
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
    found = {
        runtime
        for runtime in runtimes
        if any_of(name for name in others if name.startswith(listed + runtime.stock_resources))
    }
    # Where a share needs no count, only the count reaches a plugin.
    return found | {
        spec.container_runtime
        for spec in specs
        if any_of(spec.resources if spec.needs_count else (spec.count_resource,))
    }


def asks_a_plugin(pod: Pod, settings: Settings, vendors: Vendors) -> bool:
    return any(plugin_runtimes(container, settings, vendors) for container in pod.spec.all_containers)


def keep_off_served_nodes(pod: Pod) -> Iterator[Operation]:
    """Requires a node without the label. Every scheduler reads that, and so does the kubelet."""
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
