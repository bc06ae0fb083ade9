"""What admission decides about a pod, from the pod and the settings alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid, quoted
from tonnage.model.gang import read_gang
from tonnage.model.objects import Container, EnvVar, Pod, Resources
from tonnage.model.policy import Policy
from tonnage.runtime.settings import Settings
from tonnage.vendors.amounts import quantity
from tonnage.vendors.hooks import Annotations, Defaults
from tonnage.vendors.registry import Vendors

Operation = dict[str, object]

# The API server would send 100,000, and every other pod would wait while each was reviewed.
_MAX_CONTAINERS = 1000


@dataclass(frozen=True, slots=True)
class Admitted:
    patch: list[Operation]  # empty for a pod that was admitted before
    demand: Demand | None
    warnings: list[str]
    # As it is stored, in all that decides its cards: amounts, annotations, scheduler and runtime class.
    pod: Pod


@dataclass(slots=True)
class _Edits:
    patch: list[Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    annotations: dict[str, str] = field(default_factory=dict)


def review(pod: Pod, settings: Settings, vendors: Vendors) -> Admitted:
    """Raises `Invalid` to deny the pod."""
    if not pod.spec.containers:
        raise Invalid("pod has no containers")
    if not _ours_to_review(pod, settings):
        return Admitted([], None, [], pod)
    if len(pod.spec.all_containers) > _MAX_CONTAINERS:
        raise Invalid(f"pod has more than {_MAX_CONTAINERS} containers")
    edits, annotations = _Edits(), pod.metadata.annotations
    inits = _with_defaults(pod.spec.init_containers, "/spec/initContainers", annotations, vendors, edits)
    apps = _with_defaults(pod.spec.containers, "/spec/containers", annotations, vendors, edits)
    pod = replace(pod, spec=replace(pod.spec, init_containers=inits, containers=apps))
    demand = vendors.demand(pod, Policy(), strict=True)
    if demand is not None:
        _check_can_be_accounted(pod)
        _check_alignment(pod)
        edits.warnings += _untold(demand, vendors)
        edits.patch += _annotate(annotations, edits.annotations)
        edits.patch += _route(pod, demand, settings, vendors)
        pod = _routed(pod, demand, settings, vendors, edits)
    elif gang := read_gang(pod.metadata):
        edits.warnings.append(
            f"this pod asks for no device, so it does not count as a member of gang {gang.name}"
        )
    return Admitted(edits.patch, demand, edits.warnings, pod)


def _ours_to_review(pod: Pod, settings: Settings) -> bool:
    own = settings.admission
    if pod.metadata.labels.get(keys.WEBHOOK) == "ignore" or pod.metadata.namespace in own.ignore_namespaces:
        return False
    if pod.spec.scheduler_name in ("", settings.scheduler.name, *own.scheduler_aliases):
        return True
    return pod.spec.scheduler_name == "default-scheduler" and own.overwrite_default_scheduler


def _with_defaults(
    containers: tuple[Container, ...], path: str, annotations: Annotations, vendors: Vendors, edits: _Edits
) -> tuple[Container, ...]:
    result = []
    for position, container in enumerate(containers):
        defaults = Defaults()
        for vendor in vendors:
            own = vendor.normalize(container, annotations)
            defaults.limits |= own.limits
            defaults.env |= own.env
            defaults.dropped_env += own.dropped_env
            edits.annotations |= own.annotations
        edits.patch += _set_env(container, f"{path}/{position}/env", defaults.env)
        for index, variable in reversed(list(enumerate(container.env))):
            if variable.name.startswith(defaults.dropped_env):
                edits.patch.append({"op": "remove", "path": f"{path}/{position}/env/{index}"})
                edits.warnings.append(
                    f"container {container.name}: {variable.name} was removed; the device plugin sets it"
                )
        resources = _with_limits(container.resources, defaults.limits)
        for side in ("limits", "requests"):
            if (amounts := getattr(resources, side)) != getattr(container.resources, side):
                edits.patch.append(
                    {"op": "add", "path": f"{path}/{position}/resources/{side}", "value": amounts}
                )
        result.append(replace(container, resources=resources))
    return tuple(result)


def _with_limits(resources: Resources, wanted: dict[str, str]) -> Resources:
    """A request must equal its limit. One that is missing is filled in by the API server, after the patch."""
    changed = {
        name: value
        for name, value in wanted.items()
        if name and quantity(resources.limits.get(name, "")) != quantity(value)
    }
    requests = {name: value for name, value in changed.items() if name in resources.requests}
    return Resources(resources.limits | changed, resources.requests | requests)


def _annotate(present: Annotations, wanted: Annotations) -> Iterator[Operation]:
    if wanted and not present:
        yield {"op": "add", "path": "/metadata/annotations", "value": {}}
    for key, value in wanted.items():
        if present.get(key) != value:
            yield {"op": "add", "path": f"/metadata/annotations/{_pointer(key)}", "value": value}


def _set_env(container: Container, path: str, wanted: dict[str, str]) -> Iterator[Operation]:
    if wanted and not container.env:
        yield {"op": "add", "path": path, "value": []}
    for name, value in wanted.items():
        entry = {"name": name, "value": value}
        # The last entry of a name is the one that counts.
        last = max((index for index, var in enumerate(container.env) if var.name == name), default=None)
        if last is None:
            yield {"op": "add", "path": f"{path}/-", "value": entry}
        elif container.env[last] != EnvVar(name, value):
            yield {"op": "replace", "path": f"{path}/{last}", "value": entry}


def _check_can_be_accounted(pod: Pod) -> None:
    for container in pod.spec.all_containers:
        if container.security_context is not None and container.security_context.privileged:
            raise Invalid(f"container {container.name} is privileged, so it would see every card on its node")
    if pod.spec.node_name:
        raise Invalid(
            "pod has node assigned, which skips the scheduler that grants cards; "
            "use a nodeSelector on kubernetes.io/hostname in place of nodeName"
        )


def _untold(demand: Demand, vendors: Vendors) -> Iterator[str]:
    for spec in (vendor.spec for vendor in vendors.of(demand.asks)):
        if spec.tells_of_one and sum(ask.vendor == spec.word for ask in demand.asks) > 1:
            yield f"several containers ask for {spec.word} cards; its plugin is told the cards of only one"


def _check_alignment(pod: Pod) -> None:
    value = pod.metadata.annotations.get(keys.NUMA_ALIGNMENT, "")
    if value not in ("", "strict", "best-effort"):
        raise Invalid(f"{keys.NUMA_ALIGNMENT} must be strict or best-effort, not {quoted(value)}")


def _route(pod: Pod, demand: Demand, settings: Settings, vendors: Vendors) -> Iterator[Operation]:
    if pod.spec.scheduler_name != settings.scheduler.name:
        yield {"op": "add", "path": "/spec/schedulerName", "value": settings.scheduler.name}
    runtime = next(filter(None, (vendors[ask.vendor].spec.runtime_class for ask in demand.asks)), None)
    if runtime and not pod.spec.runtime_class_name:
        yield {"op": "add", "path": "/spec/runtimeClassName", "value": runtime}
    # A manifest copied from a running pod carries its allocation, and a Binding cannot remove keys.
    stale = [keys.ASSIGNED_NODE, keys.ASSIGNED_TIME, keys.BIND_PHASE, keys.BIND_TIME]
    stale += [keys.GANG_SEAT, keys.EARMARK]
    stale += [key for vendor in vendors for key in vendor.spec.written_keys]
    for key in dict.fromkeys(stale):
        if key in pod.metadata.annotations:
            yield {"op": "remove", "path": f"/metadata/annotations/{_pointer(key)}"}
    if keys.ASSIGNED_NODE in pod.metadata.labels:
        yield {"op": "remove", "path": f"/metadata/labels/{_pointer(keys.ASSIGNED_NODE)}"}


def _routed(pod: Pod, demand: Demand, settings: Settings, vendors: Vendors, edits: _Edits) -> Pod:
    classes = (vendors[ask.vendor].spec.runtime_class for ask in demand.asks)
    runtime = pod.spec.runtime_class_name or next(filter(None, classes), None)
    return replace(
        pod,
        metadata=replace(pod.metadata, annotations=pod.metadata.annotations | edits.annotations),
        spec=replace(pod.spec, scheduler_name=settings.scheduler.name, runtime_class_name=runtime),
    )


def _pointer(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
