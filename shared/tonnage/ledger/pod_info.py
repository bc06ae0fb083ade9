"""What the ledger keeps of the newest view of a pod."""

from collections.abc import MutableMapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.model import keys
from tonnage.model.devices import Ask, Role
from tonnage.model.gang import gang_name
from tonnage.model.host import NO_HOST_RESOURCES, HostResources, pod_host_requests
from tonnage.model.objects import Pod
from tonnage.model.scopes import Traits, charged_traits, traits_of
from tonnage.vendors.registry import Vendors
from tonnage.vendors.spec import VendorSpec

_LONGEST_KEPT = 4096


class PodInfo(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    version: int
    node: str
    scheduler: str  # empty while a gate keeps it from being bound
    ended: bool
    # Its init containers hold cards, which they can give back now that they have finished.
    shrunk: bool
    started: bool  # or refused, by the kubelet
    # Every plugin that finds it through HAMi's lock is done with it.
    allocated: bool
    asks: tuple[Ask, ...]
    allocations: dict[str, str]  # its allocation annotations
    host: HostResources
    traits: Traits
    gang: str
    priority: int
    preempts: bool
    leaving: bool
    grace_seconds: int


class _Needs(Struct, frozen=True):
    """What follows from a pod's spec, wherever it runs."""

    asks: tuple[Ask, ...]
    host: HostResources
    traits: Traits
    specs: list[VendorSpec]
    record_keys: list[str]
    shrinks: bool = False


# By encoded spec. Most pods are replicas, and to read each one's request is a fifth of a takeover.
Known = MutableMapping[bytes, _Needs]


def sight(pod: Pod, vendors: Vendors, known: Known | None = None) -> PodInfo:
    meta, spec, notes = pod.metadata, pod.spec, pod.metadata.annotations
    key = b"" if known is None else msgspec.json.encode(replace(spec, node_name=""))
    if known is None or (needs := known.get(key)) is None:
        needs = _needs(pod, vendors)
        if known is not None and len(key) <= _LONGEST_KEPT and vendors.spec_says_all(pod):
            known[key] = needs
    phase = notes.get(keys.BIND_PHASE)
    started = pod.status.start_time is not None or phase == "failed"
    # The first of several plugins to finish reports success for the whole pod.
    others_remain = len(needs.specs) > 1 and any(
        notes.get(each.to_allocate_key, "").strip("; ") for each in needs.specs if each.lock == keys.LOCK
    )
    return PodInfo(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        version=meta.version,
        node=spec.node_name,
        scheduler="" if spec.scheduling_gates else spec.scheduler_name or "default-scheduler",
        ended=pod.ended,
        shrunk=needs.shrinks and pod.init_done,
        started=started,
        allocated=started or (phase == "success" and not others_remain),
        asks=needs.asks,
        allocations={name: notes[name] for name in needs.record_keys if name in notes},
        host=needs.host,
        traits=charged_traits(needs.traits, notes) if spec.node_name else needs.traits,
        gang=gang_name(meta),
        priority=spec.priority,
        preempts=eviction.may_preempt(spec),
        leaving=meta.deletion_timestamp is not None,
        grace_seconds=max(spec.termination_grace_period_seconds, meta.deletion_grace_period_seconds or 0),
    )


def _needs(pod: Pod, vendors: Vendors) -> _Needs:
    if not (asks := vendors.asks(pod, running=True)):
        return _Needs((), NO_HOST_RESOURCES, (), [], [])
    specs = [vendor.spec for vendor in vendors.of(asks)]
    records = [key for spec in specs for key in (spec.allocated_key, *spec.record_keys)]
    records.append(keys.POSSIBLE_CARDS)
    return _Needs(asks, pod_host_requests(pod.spec), traits_of(pod.spec), specs, records, _shrinks(pod, asks))


def _shrinks(pod: Pod, asks: tuple[Ask, ...]) -> bool:
    """Whether the pod gives back what its init containers held, once they have finished."""
    # Under this rule a kubelet runs them again without notice, as often as a container exits.
    rules = (rule for container in pod.spec.all_containers for rule in container.restart_policy_rules)
    restarts = any(rule.action == "RestartAllContainers" for rule in rules)
    return not restarts and any(ask.role is Role.INIT for ask in asks)
