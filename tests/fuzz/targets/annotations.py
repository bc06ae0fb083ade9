"""The small formats inside pods, nodes and quotas."""

from contextlib import suppress
from datetime import timedelta
from fractions import Fraction

import msgspec

from tests.builders import ALLOCATED, GPU_POLICY, NODE_POLICY, VENDORS, card, demand, gpu, inventory, pod
from tests.fuzz.target import as_text, check_travels, lines_of, pairs_in, target
from tonnage.accounts.quota_limits import amounts
from tonnage.api.explain import Objection
from tonnage.deviceplugin.node_lock import read_locks, write_lock
from tonnage.explain.kube_scheduler_message import objections
from tonnage.model import keys
from tonnage.model.devices import Selector
from tonnage.model.objects import QuotaSpec, ResourceQuota
from tonnage.model.policy import Policy, read_policy
from tonnage.model.quantity import parse_quantity
from tonnage.vendors.formats.device_list import possibly_listed_cards, read_device_list, write_device_list
from tonnage.vendors.selectors import read_selector
from tonnage_accounting.lock_reaper import _expired
from tonnage_agent.allocation.container_allocation import AllocationReader
from tonnage_agent.errors import Refused, Unservable
from tonnage_agent.kubelet import device_ids
from tonnage_cli.simulation import formats

APPS = gpu(4096, gpucores=30), {"name": "plain"}, gpu(1000, "second", gpu=2)
ASKS = demand(*APPS).asks
CARDS = inventory(card("GPU-a"), card("GPU-b", numa=1), card("GPU-b1", numa=1)).cards
DEVICES = "GPU-a,NVIDIA,4096,30:;;GPU-a,NVIDIA,1000,0:GPU-b,NVIDIA,1000,0:;"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
TIME = "2026-03-01T09:30:00.5+01:00"


@target("3k", "1.5Gi", "-12e+3", ".5m", "100", words="Ki Ei E e- e999 n u")
def quantity(data):
    text = as_text(data)
    hard = {f"limits.{name}": text for name in VENDORS.resource_names}
    limits = amounts(ResourceQuota(spec=QuotaSpec(hard)), VENDORS.quota_charges)
    assert limits
    assert all(-(2**53) <= amount <= 2**53 for amount in limits.values())
    value = parse_quantity(text)
    if not text[-1].isalpha():
        assert value == Fraction(text)
    if value.denominator == 1 and abs(value) < 10**40:
        assert parse_quantity(str(value)) == value


@target(
    lines_of(
        {NODE_POLICY: "spread", GPU_POLICY: "numa, binpack", keys.SCORING_WEIGHTS: "slot=1,core=2,memory=3"}
    ),
    words="mutex topology-aware spread, slot=0 core=0 memory=0",
)
def policy(data):
    lenient = read_policy(pairs_in(data), Policy(), strict=False)
    check_travels(lenient, Policy)
    assert any(lenient.weights)
    assert read_policy(pairs_in(data), Policy(), strict=True) == lenient


@target(
    lines_of(
        {
            "nvidia.com/use-gputype": "a100, L4",
            "nvidia.com/nouse-gpuuuid": "GPU-a,GPU-b",
            "nvidia.com/vgpu-mode": "mig",
            "nvidia.com/numa-bind": "true",
            "baidu.com/use-gpuuuid": "x,y",
            "hami.io/use-xpu-uuid": "y,z",
        }
    ),
    words="nvidia.com/nouse-gputype nvidia.com/use-gpuuuid hami-core F",
)
def selector(data):
    for word in ("NVIDIA", "XPU"):
        names = VENDORS[word].spec.selector_keys
        found = read_selector(pairs_in(data), names, strict=False)
        check_travels(found, Selector)
        assert all((*found.types, *found.not_types, *found.ids, *found.not_ids))
        assert read_selector(pairs_in(data), names, strict=True) == found


@target(DEVICES, DEVICES.replace(";;", ";"), words="GPU-b1 GPU- [1-2]")
def device_list(data):
    text = as_text(data)
    suspected = possibly_listed_cards(text, CARDS, 3)
    assert suspected
    grants = read_device_list(text, ASKS)
    assert {grant.card for grant in grants} & {each.id for each in CARDS} <= {each.id for each in suspected}
    assert [grant.container for grant in grants] == [0, 2, 2]
    assert all(grant.memory >= least for grant, least in zip(grants, (4096, 1000, 1000), strict=True))
    written = write_device_list(grants, 3)
    assert read_device_list(written, ASKS) == grants
    assert [part.uuid for some in formats.read_segments(written) for part in some] == [g.card for g in grants]


@target(DEVICES, f"{TIME},ml,p", refusal=formats.AllocationError)
def simulated_plugin(data):
    with suppress(formats.AllocationError):
        holder = formats.lock_holder(as_text(data))
        assert holder is None or all(holder)
        return
    segments = formats.read_segments(as_text(data))
    assert formats.read_segments(formats.write_segments(segments)) == [*segments, []]
    for segment in filter(None, segments):
        assert len(formats.environment(segment)) == len(segment) + 2


@target(lines_of({ALLOCATED: DEVICES, TO_ALLOCATE: DEVICES}), refusal=(Refused, Unservable))
def agent_turns(data):
    """Each container is served once, in order, with as many cards as it asks for."""
    reader, annotations = AllocationReader(VENDORS), pairs_in(data)
    for ask in ASKS:
        allocation = reader.next_container(pod(*APPS, annotations=annotations), ask.count)
        assert (allocation.ask, len(allocation.cards), allocation.served) == (ask, ask.count, False)
        annotations |= reader.served_annotations(allocation)
    assert annotations[keys.BIND_PHASE] == "success"


@target(lines_of({"held": "GPU-a GPU-b", "free": "GPU-a-0 GPU-b-1 GPU-b1-0 GPU-b1-9", "required": "GPU-a-0"}))
def replica_ids(data):
    given, cards = pairs_in(data), {each.id: each for each in CARDS}
    held, free, required = (given.get(key, "").split()[:640] for key in ("held", "free", "required"))
    chosen = device_ids.preferred_device_ids(held, free, required, len(held), cards)
    assert chosen[: len(required)] == required
    assert set(chosen) <= {*free, *required}
    assert len(set(chosen) - set(required)) == len(chosen) - len(required)
    near = device_ids.cards_on_same_numa_nodes(free, cards)
    assert device_ids.is_numa_aligned([each.id for each in device_ids.cards_of(free, cards)], near, cards)
    for id_ in held:
        own = device_ids.device_ids_of(msgspec.structs.replace(CARDS[0], id=id_))
        assert set(map(device_ids.card_of, own)) == {id_}


@target(
    *(lines_of(write_lock(TIME, "ml", "p.1", "uid", 7, key)) for key in (keys.LOCK, keys.MLU_LOCK)),
    words=f"{keys.VENDORS_LOCK} Z 0000 9999-12-31T23 0001-01-01T00 -23 +99",
)
def node_lock(data):
    annotations = pairs_in(data)
    locks = read_locks(annotations)
    # Whatever it says, a lock that is there counts, and one that names nobody is cleared in the end.
    assert locks.keys() == annotations.keys() & {keys.LOCK, keys.MLU_LOCK, keys.VENDORS_LOCK}
    for key, lock in locks.items():
        assert _expired(lock, timedelta(hours=1))
        if lock.uid and lock.name:
            again = write_lock(lock.time, lock.namespace, lock.name, lock.uid, lock.version, key)
            assert read_locks(again) == {key: lock}


@target(
    "0/5 nodes are available: 1 Insufficient cpu, 2 node(s) had untolerated taint {a: b}, 2 "
    "CardNotHealth on 4 of 4 cards"
    " (container a asked for 1 card). no new claims to deallocate, preemption: 0/5 nodes are available: 5 x.",
    '0/1 nodes are available: persistentvolumeclaim "a" not found.',
    "CardNotHealth on 1 of 4 cards and NumaNotFit on 3 of 4 cards (container a)",
    words="NodeLocked preemption: (container",
)
def scheduler_verdict(data):
    text = as_text(data)[:16_384]
    found, _ = objections(text)
    check_travels(found, list[Objection])
    assert all(each.count >= 0 for each in found)
