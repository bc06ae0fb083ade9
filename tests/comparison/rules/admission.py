"""Deliberate differences at admission."""

from tests.comparison import vendors as names
from tests.comparison.allocation import phases, quota_room
from tests.comparison.judge.audit import flaws
from tests.comparison.model import Difference, Step
from tests.comparison.pods import annotations, asks, containers, gpu_policy, limits, roles
from tests.comparison.rules.rule import rule

_GPU_POLICIES = {"binpack", "spread", "numa", "mutex", "topology-aware"}


def _amounts(step: Step) -> list[tuple[str, int]]:
    return [item for container in containers(step.pod) for item in limits(container).items()]


@rule(
    "We deny an amount that no card has; HAMi clamps it, drops the request or lets the pod wait", "admission"
)
def out_of_range(step: Step, found: Difference) -> bool:
    most = {names.PERCENT: 100}
    for vendor in names.VENDORS.values():
        most[vendor.cores] = 16 if vendor.word == "Mthreads" else 100
        most[vendor.memory] = 999_999 // vendor.unit
    # Metax reads a suffix as bytes, Enflame a large number as MiB, and Neuron's cores span devices.
    most |= {"metax-tech.com/vmemory": 999_999 << 20, "enflame.com/gcu-memory": 999_999}
    del most["aws.amazon.com/neuroncore"]
    return any(amount > most.get(name, amount) and name in found.ours for name, amount in _amounts(step))


@rule("We deny a misspelt policy or weights; HAMi falls back to a default, or fails at filter", "admission")
def misspelt_policy(step: Step, found: Difference) -> bool:
    notes = annotations(step.pod)
    weighed = {item.partition("=")[0] for item in notes.get(names.WEIGHTS, "slot,core,memory").split(",")}
    wrong = {
        names.GPU_POLICY: not set(gpu_policy(step.pod)) <= _GPU_POLICIES,
        names.NODE_POLICY: notes.get(names.NODE_POLICY, "spread") not in ("binpack", "spread"),
        names.WEIGHTS: weighed != {"slot", "core", "memory"},
    }
    return any(misspelt and key in found.ours for key, misspelt in wrong.items())


@rule("We deny a pod whose smallest possible slices pass the quota, for every vendor and shape", "admission")
def quota_at_admission(step: Step, found: Difference) -> bool:
    if "exceeding resource quota" not in found.ours:
        return False
    if step.peer.placement and "quota" in flaws(step.case, step.tenants, step.peer.placement):
        return True
    room = quota_room(step.case, step.tenants)
    for phase in phases(roles(step.peer.pod)):
        left = dict(room)
        for ask in (ask for ask in asks(step.peer.pod) if ask.container in phase):
            vendor = ask.vendor
            slots = limits(containers(step.pod)[ask.container]).get(vendor.count, ask.count)
            needs = {
                vendor.memory: ask.count * max(1, ask.memory),
                vendor.cores: ask.count * (ask.cores or 1),
            }
            for name, need in (needs | {vendor.count: slots}).items():
                if need and name in left:
                    left[name] -= need
                    if left[name] < 0:
                        return True
    return False


@rule(
    "A count of 0 asks for nothing; HAMi denies it, or routes the pod and gives it defaults",
    "admission",
    "patch",
)
def count_zero(step: Step, found: Difference) -> bool:
    zeroed = [
        (position, vendor)
        for position, container in enumerate(containers(step.pod))
        for vendor in names.VENDORS.values()
        if limits(container).get(vendor.count) == 0
    ]
    if found.kind == "admission":
        return found.ours == "allowed" and any(vendor.count in found.peer for _, vendor in zeroed)
    if found.subject == "spec schedulerName":
        return bool(zeroed) and not asks(step.pod) and found.peer == "its own"
    if found.subject == f"metadata annotations {names.QOS}":
        return found.ours is None and any(vendor.word == "Metax-SGPU" for _, vendor in zeroed)
    for position, vendor in zeroed:
        own = [f"{position} {kind} {name}" for kind in ("limits", "requests") for name in vendor.resources]
        if found.subject in own:
            return bool(found.ours == limits(containers(step.pod)[position]).get(found.subject.split()[-1]))
        if found.subject == f"{position} env SOL_CONTINER_NAME":
            return found.ours is None
    return False


@rule("When we change a limit we change its request; HAMi leaves a pod that the API server rejects", "patch")
def request_follows_limit(step: Step, found: Difference) -> bool:
    position, kind, name = [*found.subject.split(), ""][:3]
    if kind != "requests":
        return False
    agreed = {limits(containers(side.pod)[int(position)]).get(name) for side in (step.peer, step.ours)}
    return agreed == {found.ours}


@rule(
    "We hide every vendor's cards from containers that ask for none; HAMi does for two, if told to", "patch"
)
def cards_hidden(step: Step, found: Difference) -> bool:
    return found.subject.endswith("_VISIBLE_DEVICES") and set(found.ours or ["absent"]) <= {
        "void",
        "none",
        "",
    }


@rule("We remove variables that would lift a slice's limits; HAMi leaves them", "patch")
def limits_held(step: Step, found: Difference) -> bool:
    lifting = "NVIDIA_VISIBLE_DEVICES", "CUDA_DEVICE_", "CUDA_DISABLE_CONTROL", "GPU_CORE_UTILIZATION_POLICY"
    return found.ours is None and found.subject.partition(" env ")[2].startswith(lifting)


@rule("We keep a pod that asks for cards without our scheduler off our nodes; HAMi lets it land", "patch")
def kept_off(step: Step, found: Difference) -> bool:
    added = found.peer is None and found.ours in ("tonnage.io/served", "DoesNotExist")
    return added and found.subject.startswith("spec affinity nodeAffinity")


@rule("We set a variable once; HAMi appends a second entry with the same final value", "patch")
def env_not_duplicated(step: Step, found: Difference) -> bool:
    return " env " in found.subject and len(found.peer or ()) > 1 and found.ours == found.peer[-1:]


@rule("We allow a 910C pair with a fraction, which HAMi makes of count 1 but denies as count 2", "admission")
def ascend_pair_fraction(step: Step, found: Difference) -> bool:
    if found.ours != "allowed" or "multiple devices" not in found.peer:
        return False
    several = [ask for ask in asks(step.ours.pod) if ask.vendor.backend == "ascend" and ask.count > 1]
    parts = [ask for ask in several if ask.memory < names.ASCEND_CHIPS[ask.vendor.word][0]]
    return {(ask.vendor.word, ask.count) for ask in parts} == {("Ascend910C", 2)}


@rule(
    "HAMi drops a request that is out of range and binds the rest; we withhold that pod's cards", "adoption"
)
def dropped_request(step: Step, found: Difference) -> bool:
    assert step.peer.placement is not None
    served = {one.container for one in step.peer.placement.slices}
    dropped = [limits(one) for position, one in enumerate(containers(step.pod)) if position not in served]
    return found.subject == "claim" and any(amount >= 2**31 for each in dropped for amount in each.values())
