"""What the ledger keeps of the newest view of a pod."""

from msgspec import Struct

from tonnage.model import keys
from tonnage.model.devices import Ask
from tonnage.model.gang import gang_name
from tonnage.model.host import NOTHING, Host, requested
from tonnage.model.objects import Pod
from tonnage.model.scopes import Traits, traits_of
from tonnage.vendors.registry import Vendors


class Sighting(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    version: int
    node: str
    scheduler: str  # empty while a gate keeps it from being bound
    ended: bool
    init_done: bool
    started: bool  # or refused, by the kubelet
    # Every plugin that finds it through HAMi's lock is done with it.
    allocated: bool
    asks: tuple[Ask, ...]
    allocations: dict[str, str]  # its allocation annotations
    host: Host
    traits: Traits
    gang: str
    priority: int
    preempts: bool
    leaving: bool


def sight(pod: Pod, vendors: Vendors) -> Sighting:
    meta, asks = pod.metadata, vendors.asks(pod, running=True)
    specs, phase = [vendor.spec for vendor in vendors.of(asks)], meta.annotations.get(keys.BIND_PHASE)
    started = pod.status.start_time is not None or phase == "failed"
    # The first of several plugins to finish reports success for the whole pod.
    others_remain = len(specs) > 1 and any(
        meta.annotations.get(spec.to_allocate_key, "").strip("; ") for spec in specs if spec.lock == keys.LOCK
    )
    records = [key for spec in specs for key in (spec.allocated_key, *spec.record_keys)]
    return Sighting(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        version=meta.version,
        node=pod.spec.node_name,
        scheduler="" if pod.spec.scheduling_gates else pod.spec.scheduler_name or "default-scheduler",
        ended=pod.ended,
        init_done=pod.init_done,
        started=started,
        allocated=started or (phase == "success" and not others_remain),
        asks=asks,
        allocations={key: meta.annotations[key] for key in records if key in meta.annotations},
        host=requested(pod.spec) if asks else NOTHING,
        traits=traits_of(pod.spec) if asks else (),
        gang=gang_name(meta),
        priority=pod.spec.priority,
        preempts=pod.spec.preemption_policy != "Never",
        leaving=meta.deletion_timestamp is not None,
    )
