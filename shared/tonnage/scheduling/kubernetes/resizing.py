"""What kube-scheduler counts for a pod that is being resized in place."""

from functools import partial

from msgspec.structs import replace

from tonnage.model.full_objects import FullContainer, FullContainerStatus, FullPod, FullPodSpec
from tonnage.model.objects import Resources
from tonnage.scheduling.kubernetes.resources import amount, requests_of


def as_counted(pod: FullPod) -> FullPodSpec:
    """Return the pod's spec, in which each container requests the larger of what it wants and what it has.

    A resize that the kubelet has found infeasible does not count, or any tenant could close a node with one.
    """
    spec, status = pod.spec, pod.status
    statuses = {
        each.name: each
        for each in (*status.container_statuses, *status.init_container_statuses)
        if each.resources
    }
    if not statuses:
        return spec
    infeasible = any(
        (condition.type, condition.reason) == ("PodResizePending", "Infeasible")
        for condition in status.conditions
    )
    counted = partial(_counted, statuses, infeasible)
    inits = (counted(each) if each.restart_policy == "Always" else each for each in spec.init_containers)
    return replace(spec, containers=tuple(map(counted, spec.containers or ())), init_containers=tuple(inits))


def _counted(
    statuses: dict[str, FullContainerStatus], infeasible: bool, container: FullContainer
) -> FullContainer:
    if (status := statuses.get(container.name)) is None or status.resources is None:
        return container
    requests = {} if infeasible else dict(requests_of(container.resources))
    for name, quantity in (*status.resources.requests.items(), *status.allocated_resources.items()):
        requests[name] = max(requests.get(name, 0), quantity, key=partial(amount, name))
    return replace(container, resources=Resources(requests=requests))
