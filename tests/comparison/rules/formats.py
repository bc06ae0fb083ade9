"""Deliberate differences in annotations and locks."""

from tests.comparison.judge.annotations import misaligned
from tests.comparison.model import Difference, Step
from tests.comparison.pods import asks, roles
from tests.comparison.rules.rule import rule
from tests.comparison.vendors import MIG, VENDORS

# What HAMi writes beside a vendor's lists even when they are empty.
_BESIDE = {
    "cambricon": ("CAMBRICON_DSMLU_ASSIGNED",),
    "metax-sgpu": ("metax-tech.com/gpu-devices-allocated", "metax-tech.com/predicate-time"),
    "enflame-drs": ("enflame.com/gcu-assigned", "enflame.com/gcu-assigned-time"),
    "ascend": ("predicate-time", "huawei.com/{}"),
}


@rule("We write a segment for every container; HAMi leaves some empty ones out", "annotation")
def empty_segments(step: Step, found: Difference) -> bool:
    peer, ours = step.peer.placement, step.ours.placement
    if not (peer and ours and found.peer and found.ours) or misaligned(ours) or not misaligned(peer):
        return False
    if found.subject == MIG:
        owners = {one.segment: one.container for one in peer.slices if one.vendor == "NVIDIA"}
        moved = [item | {"containerIndex": owners[item["containerIndex"]]} for item in found.peer]
        return bool(moved == found.ours)
    if not (isinstance(found.peer, str) and found.subject.endswith(("-allocated", "-to-allocate"))):
        return False
    return list(filter(None, found.peer.split(";"))) == list(filter(None, found.ours.split(";")))


@rule("We lock the node when only init containers ask that vendor; HAMi does not", "lock")
def init_only_lock(step: Step, found: Difference) -> bool:
    kinds, extra = roles(step.pod), found.ours.keys() - found.peer.keys()
    wanted = asks(step.ours.pod)
    early = {ask.vendor.word for ask in wanted} - {
        a.vendor.word for a in wanted if kinds[a.container] == "app"
    }
    lockless = {"Mthreads", "Metax-GPU", "GCU", "Enflame", "kunlun", "AWSNeuron"}
    due = {"cambricon.com/dsmlu.lock" if word == "MLU" else "hami.io/mutex.lock" for word in early - lockless}
    return bool(extra) and extra <= due and found.peer.items() <= found.ours.items()


@rule("We write nothing for a vendor that the pod does not ask; HAMi writes empty lists for it", "annotation")
def unasked_vendor(step: Step, found: Difference) -> bool:
    assert step.peer.placement is not None
    for word in VENDORS.keys() - {ask.vendor.word for ask in asks(step.pod)}:
        vendor = VENDORS[word]
        if set(step.peer.placement.annotations.get(vendor.allocated, "")) == {";"}:
            beside = (key.format(word) for key in _BESIDE.get(vendor.backend, ()))
            if found.subject in (
                vendor.allocated,
                vendor.allocated.replace("allocated", "to-allocate"),
                *beside,
            ):
                return found.ours is None
    return False
