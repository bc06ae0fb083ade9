"""Reads a pod: what it asks for, its allocation annotations, and how far device plugins are with it."""

from collections.abc import MutableMapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.deviceplugin.gang_annotations import read_eviction, read_owners
from tonnage.model import keys
from tonnage.model.devices import Ask, Role
from tonnage.model.gang import NO_OWNER, gang_name, gang_owner, gang_size
from tonnage.model.host import NO_HOST_RESOURCES, HostResources, pod_host_requests
from tonnage.model.objects import Pod
from tonnage.model.pod_info import PodInfo
from tonnage.model.queue import NOT_PREEMPTIBLE, queue_traits
from tonnage.model.scopes import Traits, charged_traits, traits_of
from tonnage.vendors.registry import Vendors
from tonnage.vendors.spec import VendorSpec

_LONGEST_CACHED_SPEC = 4096


class _SpecInfo(Struct, frozen=True):
    """What follows from a pod's spec, wherever the pod runs."""

    asks: tuple[Ask, ...]
    host: HostResources
    traits: Traits
    vendor_specs: list[VendorSpec]
    allocation_keys: list[str]
    shrinks: bool = False


# By encoded spec. Most pods are replicas, and to read each one's request is a fifth of a takeover.
SpecCache = MutableMapping[bytes, _SpecInfo]


def read_pod(vendors: Vendors, pod: Pod, cache: SpecCache | None = None) -> PodInfo:
    """Return all that the ledger needs to know of a pod."""
    meta, spec, annotations = pod.metadata, pod.spec, pod.metadata.annotations
    key = b"" if cache is None else msgspec.json.encode(replace(spec, node_name=""))
    if cache is None or (from_spec := cache.get(key)) is None:
        from_spec = _read_spec(vendors, pod)
        if cache is not None and len(key) <= _LONGEST_CACHED_SPEC and vendors.asks_ignore_annotations(pod):
            cache[key] = from_spec
    phase = annotations.get(keys.BIND_PHASE)
    started = pod.status.start_time is not None or phase == "failed"
    # The first of several plugins to finish reports success for the whole pod.
    plugins_remain = len(from_spec.vendor_specs) > 1 and any(
        annotations.get(vendor.to_allocate_key, "").strip("; ")
        for vendor in from_spec.vendor_specs
        if vendor.lock == keys.LOCK
    )
    gang, traits = gang_name(meta), from_spec.traits + queue_traits(meta)
    return PodInfo(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        version=meta.version,
        node=spec.node_name,
        scheduler="" if spec.scheduling_gates else spec.scheduler_name or "default-scheduler",
        ended=pod.ended,
        shrunk=from_spec.shrinks and pod.init_done,
        started=started,
        allocated=started or (phase == "success" and not plugins_remain),
        asks=from_spec.asks,
        allocations={name: annotations[name] for name in from_spec.allocation_keys if name in annotations},
        host=from_spec.host,
        traits=charged_traits(traits, annotations) if spec.node_name else traits,
        gang=gang,
        priority=spec.priority,
        preempts=eviction.may_preempt(spec),
        leaving=meta.deletion_timestamp is not None,
        grace_seconds=max(spec.termination_grace_period_seconds, meta.deletion_grace_period_seconds or 0),
        preemptible=NOT_PREEMPTIBLE not in traits,
        started_at=eviction.started_at(pod) if spec.node_name and from_spec.asks else 0,
        has_evicted=keys.EARMARK in annotations or keys.GANG_EARMARK in annotations,
        gang_size=gang_size(meta) if gang else 0,
        owner=gang_owner(meta) if gang else NO_OWNER,
        owners=read_owners(annotations) if gang else (),
        eviction=read_eviction(annotations) if gang else None,
    )


def _read_spec(vendors: Vendors, pod: Pod) -> _SpecInfo:
    if not (asks := vendors.asks(pod, running=True)):
        return _SpecInfo((), NO_HOST_RESOURCES, (), [], [])
    specs = [vendor.spec for vendor in vendors.of(asks)]
    allocation_keys = [key for spec in specs for key in (spec.allocated_key, *spec.record_keys)]
    allocation_keys.append(keys.POSSIBLE_CARDS)
    return _SpecInfo(
        asks, pod_host_requests(pod.spec), traits_of(pod.spec), specs, allocation_keys, _shrinks(pod, asks)
    )


def _shrinks(pod: Pod, asks: tuple[Ask, ...]) -> bool:
    """Return whether the pod gives back what its init containers held, once they have finished."""
    # Under this rule a kubelet runs the init containers again without notice, as often as a container exits.
    rules = (rule for container in pod.spec.all_containers for rule in container.restart_policy_rules)
    restarts = any(rule.action == "RestartAllContainers" for rule in rules)
    return not restarts and any(ask.role is Role.INIT for ask in asks)
