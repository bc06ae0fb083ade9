"""The part of a ResourceQuota that Kubernetes enforces itself, when a pod is created.

That is pods, CPU, memory, storage, and the `requests.` of any other resource. Kubernetes ignores the
`limits.` of a device, which are the ledger's.
"""

from collections import Counter
from collections.abc import Mapping

from tonnage.model.objects import PodSpec, ResourceQuota
from tonnage.model.scopes import covers, traits_of
from tonnage.scheduling.kubernetes.creation import Denied
from tonnage.scheduling.kubernetes.resources import amount, pod_limits, pod_requests, requests_of

_BUILT_IN = "cpu", "memory", "ephemeral-storage"


def charge(spec: PodSpec, quota: ResourceQuota) -> Counter[str]:
    """Return what a pod adds to each key of a quota; nothing if the quota's scopes leave the pod out."""
    if not _in_scope(quota, spec):
        return Counter()
    usage = {"pods": 1, "count/pods": 1}
    for name, requested in pod_requests(spec).items():
        usage[f"requests.{name}"] = requested
        if name in _BUILT_IN or name.startswith("hugepages-"):
            usage[name] = requested
    usage |= {f"limits.{name}": limit for name, limit in pod_limits(spec).items() if name in _BUILT_IN}
    return Counter({key: value for key, value in usage.items() if key in quota.spec.hard})


def check(spec: PodSpec, quota: ResourceQuota, used: Mapping[str, int]) -> None:
    """Raise `Denied` if a quota, of which `used` is taken, would deny a pod."""
    name = quota.metadata.name
    if _in_scope(quota, spec) and (unstated := _unstated_keys(spec, quota)):
        raise Denied(f"failed quota: {name}: every container must specify {', '.join(unstated)}")
    for key, added in sorted(charge(spec, quota).items()):
        if used.get(key, 0) + added > _amount(key, quota.spec.hard[key]):
            raise Denied(f"exceeded quota: {name}, which limits {key} to {quota.spec.hard[key]}")


def reported_use(quota: ResourceQuota) -> dict[str, int]:
    """Return what a quota's status says is used, by key, as whole numbers."""
    return {key: _amount(key, quantity) for key, quantity in quota.status.used.items()}


def _in_scope(quota: ResourceQuota, spec: PodSpec) -> bool:
    return all(covers(scope, traits_of(spec)) for scope in quota.spec.all_scopes)


def _unstated_keys(spec: PodSpec, quota: ResourceQuota) -> list[str]:
    """Return the quota's keys for CPU and memory that some container does not state, as each must."""
    if spec.resources.requests or spec.resources.limits:
        return []
    keys = (side + name for side in ("", "requests.", "limits.") for name in ("cpu", "memory"))
    return [
        key
        for key in keys
        if key in quota.spec.hard
        and any(
            _resource(key)
            not in (container.resources.limits if "limits." in key else requests_of(container.resources))
            for container in spec.all_containers
        )
    ]


def _amount(key: str, quantity: str | int) -> int:
    return amount(_resource(key), quantity)


def _resource(key: str) -> str:
    return key.removeprefix("requests.").removeprefix("limits.")
