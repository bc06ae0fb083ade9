"""What the API server's built-in admission does to a new pod, as far as it decides where the pod can run.

Each function returns the pod as it would be stored, or raises `Denied` where the pod would be denied.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.full_objects import (
    Affinity,
    AffinityTerm,
    FullContainer,
    FullPod,
    LimitRange,
    LimitRangeItem,
    PriorityClass,
    Requirement,
    RuntimeClass,
    Toleration,
)
from tonnage.model.objects import Metadata, ResourceQuota, Resources
from tonnage.model.quantity import parse_quantity
from tonnage.scheduling.kubernetes.resources import amount, amounts, pod_limits, pod_requests, requests_of

# Every pod is given these, so that it outlasts a short outage of its node.
_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute")
    for key in ("not-ready", "unreachable")
)


class Denied(Exception):
    """The API server would not create the pod."""


@dataclass(frozen=True)
class Namespace:
    """The objects that admission reads for the pods of one namespace."""

    metadata: Metadata
    limit_ranges: Sequence[LimitRange] = ()
    quotas: Sequence[ResourceQuota] = ()


def with_defaults(pod: FullPod, ranges: Sequence[LimitRange], classes: Sequence[PriorityClass]) -> FullPod:
    """Return a pod with all that is filled in before any webhook sees it, except from its RuntimeClass."""
    pod = _with_tolerations(_with_limit_defaults(pod, ranges))
    return _with_label_keys(_with_priority(pod, classes))


def _with_label_keys(pod: FullPod) -> FullPod:
    """Merge each affinity term's `matchLabelKeys` and `mismatchLabelKeys` into the term's selector."""
    labels, affinity = pod.metadata.labels, dict(pod.spec.affinity or {})

    def merged(term: AffinityTerm) -> AffinityTerm:
        if (selector := term.label_selector) is None:
            return term
        sides = ("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys)
        added = (
            Requirement(key, side, (labels[key],)) for side, keys in sides for key in keys if key in labels
        )
        expressions = (*selector.match_expressions, *added)
        return replace(term, label_selector=replace(selector, match_expressions=expressions))

    for kind, rules in affinity.items():
        if rules and kind != "nodeAffinity":
            preferred = tuple(
                replace(each, pod_affinity_term=merged(each.pod_affinity_term))
                for each in pod.spec.preferred(kind)
                if each.pod_affinity_term
            )
            affinity[kind] = Affinity(preferred, tuple(map(merged, pod.spec.terms(kind))))
    return replace(pod, spec=replace(pod.spec, affinity=affinity))


def _with_tolerations(pod: FullPod) -> FullPod:
    stated = pod.spec.tolerations or ()
    added = tuple(
        default
        for default in _DEFAULT_TOLERATIONS
        if not any(
            given.key in ("", default.key) and given.effect in ("", default.effect) for given in stated
        )
    )
    return replace(pod, spec=replace(pod.spec, tolerations=stated + added))


def _with_priority(pod: FullPod, classes: Sequence[PriorityClass]) -> FullPod:
    """Fill in the pod's priority and preemption policy from its PriorityClass.

    A pod that names no class gets the cluster's default, and with it that class's quotas.
    """
    name = pod.spec.priority_class_name
    matching = [
        priority_class
        for priority_class in classes
        if (priority_class.metadata.name == name if name else priority_class.global_default)
    ]
    if not matching:
        if name:
            raise Denied(f"no PriorityClass with name {name} was found")
        return pod
    chosen = min(matching, key=lambda priority_class: priority_class.value)
    spec = replace(
        pod.spec,
        priority_class_name=chosen.metadata.name,
        priority=chosen.value,
        preemption_policy=chosen.preemption_policy,
    )
    return replace(pod, spec=spec)


def with_runtime_class(pod: FullPod, runtime: RuntimeClass) -> FullPod:
    """Return a pod with its RuntimeClass's node selector, tolerations and overhead."""
    spec, selector = pod.spec, pod.spec.node_selector or {}
    for key, value in runtime.scheduling.node_selector.items():
        if selector.get(key, value) != value:
            raise Denied(f"its nodeSelector and RuntimeClass {runtime.metadata.name} differ on {key}")
    spec = replace(
        spec,
        node_selector=selector | runtime.scheduling.node_selector,
        tolerations=(spec.tolerations or ()) + runtime.scheduling.tolerations,
        overhead=runtime.overhead.pod_fixed or spec.overhead,
    )
    return replace(pod, spec=spec)


def _with_limit_defaults(pod: FullPod, ranges: Sequence[LimitRange]) -> FullPod:
    items = [
        item for limit_range in ranges for item in limit_range.spec.limits or () if item.type == "Container"
    ]
    if not items:
        return pod

    def defaulted(container: FullContainer) -> FullContainer:
        limits, requests = container.resources.limits, dict(requests_of(container.resources))
        for item in items:
            limits, requests = item.default | limits, item.default_request | requests
        return replace(container, resources=Resources(limits, requests))

    inits, apps = map(defaulted, pod.spec.init_containers), map(defaulted, pod.spec.containers or ())
    return replace(pod, spec=replace(pod.spec, init_containers=tuple(inits), containers=tuple(apps)))


def check_limits(pod: FullPod, ranges: Sequence[LimitRange]) -> None:
    """Raise `Denied` if a request passes its limit, or if either is outside a LimitRange."""
    sizes = [("Pod", "the pod", pod_requests(pod.spec), pod_limits(pod.spec))]
    for container in pod.spec.all_containers:
        requests, limits = amounts(requests_of(container.resources)), amounts(container.resources.limits)
        if over := [name for name in limits if requests[name] > limits[name]]:
            raise Denied(f"container {container.name} requests more {over[0]} than its limit")
        if unequal := [name for name in requests if _is_extended(name) and requests[name] != limits[name]]:
            raise Denied(f"container {container.name} needs a limit on {unequal[0]} that equals its request")
        sizes.append(("Container", f"container {container.name}", requests, limits))
    for limit_range in ranges:
        for item in limit_range.spec.limits or ():
            for kind, who, requests, limits in sizes:
                if item.type == kind and (rule := _broken_rule(item, requests, limits)):
                    raise Denied(f"LimitRange {limit_range.metadata.name} requires of {who} {rule}")


def _broken_rule(item: LimitRangeItem, requests: dict[str, int], limits: dict[str, int]) -> str | None:
    for name, least in item.min.items():
        if requests.get(name, -1) < amount(name, least):
            return f"a request for {name} of at least {least}"
    for name, most in item.max.items():
        if name not in limits or limits[name] > amount(name, most):
            return f"a limit on {name} of at most {most}"
    for name, ratio in item.max_limit_request_ratio.items():
        if not 0 < limits.get(name, 0) <= requests.get(name, 0) * parse_quantity(ratio):
            return f"a limit on {name} of at most {ratio} times its request"
    return None


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource
