"""What admission decides about a pod, from the pod and the settings alone."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from tonnage.admission import kai
from tonnage.admission.limits import enforce_limits
from tonnage.admission.opt_out import keep_off_served_nodes, opts_out, plugin_runtimes
from tonnage.admission.patch import Operation, add_gate, annotate, edit_env, from_annotation, pointer
from tonnage.admission.spelling import check_keys
from tonnage.admission.visibility import hiding_variables, is_privileged
from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid, quoted
from tonnage.model.gang import check_no_topology, is_gang_meant, own_gang
from tonnage.model.objects import Container, EnvVar, Pod, Resources
from tonnage.model.policy import Policy
from tonnage.runtime.settings import Settings
from tonnage.vendors.amounts import quantity_or_none
from tonnage.vendors.base import Vendor
from tonnage.vendors.container_runtimes import ContainerRuntime
from tonnage.vendors.hooks import Annotations, ContainerDefaults
from tonnage.vendors.registry import Vendors
from tonnage.workloads.pods import may_be_in_gang

# The API server would send 100,000, and every other pod would wait while each was reviewed.
_MAX_CONTAINERS = 1000
# The names that operators write on every pod of a job, when their gang option is on.
_OPERATORS_SCHEDULERS = "volcano", "scheduler-plugins-scheduler", kai.SCHEDULER_NAME

_Pod = TypeVar("_Pod", bound=Pod)


@dataclass(frozen=True, slots=True)
class Admitted:
    """The outcome of admitting a pod: its patch and warnings, and what it is once patched."""

    patch: list[Operation]  # empty for a pod that was admitted before
    demand: Demand | None  # None unless it goes to our scheduler
    warnings: list[str]
    # The pod with the edits that decide its cards: amounts, annotations, scheduler and runtime class.
    pod: Pod
    # The pod asks for cards without our scheduler, so it may run only on nodes that are not ours.
    kept_off: bool = False


@dataclass(slots=True)
class _Edits:
    patch: list[Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def review(pod: Pod, settings: Settings, vendors: Vendors) -> Admitted:
    """Decide how to change a new pod. Raises `Invalid` to deny the pod.

    A pod that asks for cards gets its vendors' defaults and is sent to Tonnage's scheduler, unless it opts
    out. Every container is kept from seeing cards that it did not ask for.
    """
    _check_containers(pod)
    if pod.metadata.namespace in settings.admission.ignore_namespaces:
        return Admitted([], None, [], pod)
    _check_size(pod.spec.all_containers)
    check_keys(pod.metadata, vendors, vendors.of(vendors.asks(pod, running=True)))
    _check_preemptible(pod)
    is_gang_meant(pod.metadata.annotations)
    if (
        keys.GANG_SIZE not in pod.metadata.annotations
        and not may_be_in_gang(pod)
        and not opts_out(pod, settings)
    ):
        check_no_topology(pod.metadata)
    edits, containers = _Edits(), pod.spec.all_containers
    if opts_out(pod, settings):
        return _without_grant(pod, [ContainerDefaults() for _ in containers], settings, vendors, edits)
    filled, defaults = _fill_in(pod, settings, vendors, edits)
    if (demand := vendors.demand(filled, Policy(), strict=True)) is not None:
        return _with_grant(filled, demand, defaults, settings, vendors, edits)
    if pod.spec.scheduler_name in _OPERATORS_SCHEDULERS:
        # Its operator chose that name for the sake of the pods with cards. This one need not depend on us.
        edits.patch.append({"op": "add", "path": "/spec/schedulerName", "value": "default-scheduler"})
    if gang := own_gang(pod.metadata):
        edits.warnings.append(
            f"this pod asks for no device, so it does not count as a member of gang {gang.name}"
        )
    return _without_grant(filled, defaults, settings, vendors, edits)


def review_ephemeral(pod: Pod, before: Pod, settings: Settings, vendors: Vendors) -> Admitted:
    """Decide how to change a pod's new ephemeral containers, which can ask for no card."""
    edits, old = _Edits(), {container.name for container in before.spec.ephemeral_containers}
    if pod.metadata.namespace in settings.admission.ignore_namespaces:
        return Admitted([], None, [], pod)
    _check_size(pod.spec.ephemeral_containers)
    granted = keys.ASSIGNED_NODE in pod.metadata.annotations
    for index, container in enumerate(pod.spec.ephemeral_containers):
        if container.name not in old:
            if granted:
                _check_not_privileged(container)
            path = f"/spec/ephemeralContainers/{index}"
            _edit_env(container, path, ContainerDefaults(), (), pod.spec.runtime_class_name, vendors, edits)
    return Admitted(edits.patch, None, edits.warnings, pod)


def with_vendor_defaults(pod: _Pod, settings: Settings, vendors: Vendors) -> _Pod:
    """Return a pod with the amounts that admission would fill in. Raises `Invalid` if it would deny them."""
    _check_containers(pod)
    _check_size(pod.spec.all_containers)
    return _fill_in(pod, settings, vendors, _Edits())[0]


def _fill_in(
    pod: _Pod, settings: Settings, vendors: Vendors, edits: _Edits
) -> tuple[_Pod, list[ContainerDefaults]]:
    if limits := kai.slice_limits(pod, settings):
        asked = [ContainerDefaults(limits.get(each.name, {})) for each in pod.spec.all_containers]
        pod = _with_defaults(pod, asked, edits)
    defaults = [_defaults(each, pod.metadata.annotations, vendors) for each in pod.spec.all_containers]
    filled = _with_defaults(pod, defaults, edits)
    if limits and not vendors.asks(filled, running=True):
        raise Invalid("its annotations ask for a share of an NVIDIA card, and that vendor is turned off")
    return filled, defaults


def _without_grant(
    pod: Pod, defaults: list[ContainerDefaults], settings: Settings, vendors: Vendors, edits: _Edits
) -> Admitted:
    """Admit a pod that Tonnage will grant no cards. If it asks for some, keep it off Tonnage's nodes."""
    kept_off = False
    for (path, container), container_defaults in zip(_containers(pod), defaults, strict=True):
        asked = plugin_runtimes(container, settings, vendors)
        kept_off |= bool(asked)
        _edit_env(container, path, container_defaults, asked, pod.spec.runtime_class_name, vendors, edits)
    if kept_off:
        edits.patch += keep_off_served_nodes(pod)
        edits.warnings.append(
            "this pod asks for cards without Tonnage's scheduler, "
            f"so it can run only on nodes that lack the label {keys.SERVED}"
        )
    return Admitted(edits.patch, None, edits.warnings, pod, kept_off)


def _with_grant(
    pod: Pod,
    demand: Demand,
    defaults: list[ContainerDefaults],
    settings: Settings,
    vendors: Vendors,
    edits: _Edits,
) -> Admitted:
    """Admit a pod whose cards Tonnage will grant: enforce its limits, and send it to Tonnage's scheduler."""
    _check_alignment(pod)
    runtime_class = _runtime_class(pod, demand, vendors)
    annotations: dict[str, str] = {}
    for position, ((path, container), container_defaults) in enumerate(
        zip(_containers(pod), defaults, strict=True)
    ):
        _check_not_privileged(container)
        asks = [(ask, vendors[ask.vendor].spec) for ask in demand.asks if ask.container == position]
        asked = {spec.container_runtime for _, spec in asks}
        if plugin_runtimes(container, settings, vendors) - asked:
            raise Invalid(
                f"container {container.name} asks for cards that Tonnage would not charge; "
                "give it a count above 0 of a resource that Tonnage grants"
            )
        for ask, spec in asks:
            enforce_limits(container, ask, spec, pod.metadata.annotations, settings, container_defaults)
        _edit_env(container, path, container_defaults, asked, runtime_class, vendors, edits)
        annotations |= container_defaults.annotations
    edits.warnings += _single_container_warnings(demand, vendors)
    edits.patch += annotate(pod.metadata.annotations, annotations)
    edits.patch += _without_old_allocation(pod, vendors)
    pod = replace(pod, metadata=replace(pod.metadata, annotations=pod.metadata.annotations | annotations))
    if annotations:
        # The added annotations may narrow the pod's choice of cards.
        demand = vendors.demand(pod, Policy()) or demand
    return Admitted(
        edits.patch, demand, edits.warnings, _route_to_scheduler(pod, demand, settings, vendors, edits)
    )


def _containers(pod: Pod) -> Iterator[tuple[str, Container]]:
    """Yield each container with its path in the pod, in the order of `all_containers`."""
    for index, container in enumerate(pod.spec.init_containers):
        yield f"/spec/initContainers/{index}", container
    for index, container in enumerate(pod.spec.containers or ()):
        yield f"/spec/containers/{index}", container


def _defaults(container: Container, annotations: Annotations, vendors: Vendors) -> ContainerDefaults:
    defaults = ContainerDefaults()
    for vendor in vendors:
        added = vendor.normalize(container, annotations)
        defaults.limits |= added.limits
        defaults.env |= added.env
        defaults.annotations |= added.annotations
    return defaults


def _with_defaults(pod: _Pod, defaults: list[ContainerDefaults], edits: _Edits) -> _Pod:
    filled = []
    for (path, container), container_defaults in zip(_containers(pod), defaults, strict=True):
        resources = _with_limits(container.resources, container_defaults.limits)
        for side in ("limits", "requests"):
            if (amounts := getattr(resources, side)) != getattr(container.resources, side):
                edits.patch.append({"op": "add", "path": f"{path}/resources/{side}", "value": amounts})
        filled.append(replace(container, resources=resources))
    inits = len(pod.spec.init_containers)
    spec = replace(pod.spec, init_containers=tuple(filled[:inits]), containers=tuple(filled[inits:]))
    return replace(pod, spec=spec)


def _with_limits(resources: Resources, wanted: dict[str, str]) -> Resources:
    """Return the resources with the `wanted` limits, and with requests that equal them.

    A request that is missing is filled in by the API server, after the patch.
    """
    changed = {
        name: value
        for name, value in wanted.items()
        if name and quantity_or_none(resources.limits.get(name, "")) != quantity_or_none(value)
    }
    requests = {name: value for name, value in changed.items() if name in resources.requests}
    return Resources(resources.limits | changed, resources.requests | requests)


def _edit_env(
    container: Container,
    path: str,
    defaults: ContainerDefaults,
    asked: Collection[ContainerRuntime],
    runtime_class: str | None,
    vendors: Vendors,
    edits: _Edits,
) -> None:
    runtimes = dict.fromkeys(vendor.spec.container_runtime for vendor in vendors)
    hidden = hiding_variables(container, runtimes, asked, runtime_class)
    wanted = {name: EnvVar(name, value) for name, value in (defaults.env | hidden).items()}
    wanted |= {name: from_annotation(name, key) for name, key in defaults.env_from_annotations.items()}
    edits.patch += edit_env(container, path, wanted, defaults.dropped_env)
    for name in dict.fromkeys(variable.name for variable in container.env):
        if name in hidden:
            edits.warnings.append(
                f"container {container.name}: {name} was replaced; it asks for no such card"
            )
        elif name not in wanted and name.startswith(defaults.dropped_env):
            edits.warnings.append(
                f"container {container.name}: {name} was removed; it would override its slice"
            )


def _check_containers(pod: Pod) -> None:
    if not pod.spec.containers:
        raise Invalid("pod has no containers")


def _check_size(containers: tuple[Container, ...]) -> None:
    if len(containers) > _MAX_CONTAINERS:
        raise Invalid(f"pod has more than {_MAX_CONTAINERS} containers")


def _check_not_privileged(container: Container) -> None:
    if is_privileged(container):
        raise Invalid(f"container {container.name} is privileged, so it would see every card on its node")


def _check_preemptible(pod: Pod) -> None:
    for given in (pod.metadata.annotations, pod.metadata.labels):
        if (value := given.get(keys.PREEMPTIBLE, "true")) not in ("true", "false"):
            raise Invalid(f"{keys.PREEMPTIBLE} must be true or false, not {quoted(value)}")


def _check_alignment(pod: Pod) -> None:
    value = pod.metadata.annotations.get(keys.NUMA_ALIGNMENT, "")
    if value not in ("", "strict", "best-effort"):
        raise Invalid(f"{keys.NUMA_ALIGNMENT} must be strict or best-effort, not {quoted(value)}")


def _single_container_warnings(demand: Demand, vendors: Vendors) -> Iterator[str]:
    for spec in (vendor.spec for vendor in vendors.of(demand.asks)):
        if spec.single_container_only and sum(ask.vendor == spec.name for ask in demand.asks) > 1:
            yield f"several containers ask for {spec.name} cards; its plugin is told the cards of only one"


def _runtime_class(pod: Pod, demand: Demand, vendors: Vendors) -> str | None:
    """Return the pod's own RuntimeClass, or else the one that the settings give a vendor of its cards."""
    classes = (vendors[ask.vendor].spec.runtime_class for ask in demand.asks)
    return pod.spec.runtime_class_name or next(filter(None, classes), None)


def _route_to_scheduler(pod: Pod, demand: Demand, settings: Settings, vendors: Vendors, edits: _Edits) -> Pod:
    """Give the pod Tonnage's scheduler and its vendor's RuntimeClass, and return it as it will be stored.

    While queues are on, every such pod is gated, since in a burst each would seem to be within its queue's
    limit. The scheduler lifts the gate.
    """
    name = settings.scheduler.name
    if pod.spec.scheduler_name != name:
        edits.patch.append({"op": "add", "path": "/spec/schedulerName", "value": name})
    if settings.queues.enabled and not pod.spec.node_name:
        edits.patch += add_gate(pod.spec.scheduling_gates, keys.QUEUE)
    runtime = _runtime_class(pod, demand, vendors)
    if runtime and not pod.spec.runtime_class_name:
        edits.patch.append({"op": "add", "path": "/spec/runtimeClassName", "value": runtime})
    return replace(pod, spec=replace(pod.spec, scheduler_name=name, runtime_class_name=runtime))


def _without_old_allocation(pod: Pod, vendors: Vendors) -> Iterator[Operation]:
    """Yield the operations that remove an earlier allocation from the pod.

    A manifest copied from a running pod carries its allocation, and a Binding cannot remove keys.
    """
    written = set(allocation_keys(vendors))
    for key in pod.metadata.annotations:
        if key in written or keys.SLICE_INFIX in key:
            yield {"op": "remove", "path": f"/metadata/annotations/{pointer(key)}"}
    if keys.ASSIGNED_NODE in pod.metadata.labels:
        yield {"op": "remove", "path": f"/metadata/labels/{pointer(keys.ASSIGNED_NODE)}"}


def allocation_keys(vendors: Iterable[Vendor]) -> list[str]:
    """Return the keys of the pod annotations that say what was granted or used, which no tenant may write."""
    common = keys.ASSIGNED_NODE, keys.ASSIGNED_TIME, keys.BIND_PHASE, keys.BIND_TIME, keys.IDLE_SINCE
    of_holds = keys.EARMARK, keys.GANG_SEAT, keys.GRANTED_SCOPE, keys.POSSIBLE_CARDS
    of_gangs = keys.GANG_EARMARK, keys.GANG_EVICTION, keys.GANG_MEMBER, keys.GANG_OWNERS
    return sorted(
        {*common, *of_holds, *of_gangs, *(key for vendor in vendors for key in vendor.spec.written_keys)}
    )
