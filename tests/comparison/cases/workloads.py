"""Random pods: their shapes, amounts and annotations."""

from collections.abc import Sequence
from random import Random

from tests.comparison import vendors as names
from tests.comparison.model import Json, Node
from tests.comparison.pods import with_requests
from tests.comparison.vendors import Vendor

Amounts = dict[str, int | str]

# By backend: the choices of count, memory and cores. None leaves the resource out.
_MENUS: dict[str, tuple[Sequence[int | str | None], ...]] = {
    "nvidia": (
        (1, 1, 1, 1, 1, 2, 2, 3, None),
        (None, 1000, 3000, 4096, 8000, 12000, 16000, 20000),
        (None, None, 0, 10, 25, 30, 50, 60, 100),
    ),
    "hygon": ((1, 1, 1, 2), (None, 2000, 8192, 20000), (None, 15, 30, 30, 60)),
    "iluvatar": ((1, 1, 1, 2), (None, 16, 32, 64), (None, 25, 50)),
    "amd": ((1, 1, 1, 2), (None, 8192, 16384, 40000), (None, 1, 25, 33, 50)),
    "cambricon": ((1, 1, 1, 2), (None, 8, 20, 48), (None, 10, 25, 50)),
    "mthreads": ((1, 1, 1, 1, 2), (None, 2, 16, 32, 64), (None, 2, 4, 8)),
    "metax-sgpu": ((1, 1, 1, 2, 4), (None, 4, 16, 32, "2048Mi"), (None, 20, 30, 60)),
    "ascend": ((1, 1, 1, 1, 2, 4), (None, 2000, 6000, 8192, 16384), (None,)),
    "kunlun": ((1, 1, 2, 2, 4, 4, 8, 3), (None,), (None,)),
    "kunlun-vxpu": ((1, 1, 1, 2, 4), (None, 20000, 24576, 24576, 49152), (None,)),
}
_WHOLE_CARDS = ((1, 1, 2, 3, 4), (None,), (None,))
# A container is one letter: app, init or sidecar, in upper case if it asks for cards.
_SHAPES = ("A",) * 14 + (
    "AA",
    "AA",
    "AAA",
    "aA",
    "Aa",
    "AaA",
    "iA",
    "IA",
    "IA",
    "Ia",
    "IAA",
    "SA",
    "SIA",
    "sA",
)
_GPU_POLICIES = (
    "binpack",
    "binpack",
    "spread",
    "mutex",
    "numa",
    "binpack,numa",
    "numa,spread",
    "mutex,binpack",
)


def random_pod(
    rng: Random, vendors: list[Vendor], nodes: Sequence[Node], flavour: str = "", shape: str = ""
) -> Json:
    """With a `shape`, the pod is valid and states no preference."""
    notes = {} if shape else _preferences(rng, vendors[0], nodes, flavour)
    letters = shape or rng.choice(_SHAPES)
    wants: list[Amounts] = []
    for letter in letters:
        chosen = rng.sample(vendors, rng.choice((1, 1, len(vendors)))) if letter.isupper() else []
        wants.append({k: v for vendor in chosen for k, v in _amounts(rng, vendor, notes).items()})
    pod = pod_of(letters, wants, notes)
    if not shape and rng.random() < 0.06:
        _spoil(rng, pod, vendors[0])
    return with_requests(pod)


def pod_of(shape: str, wants: Sequence[Amounts], notes: dict[str, str] | None = None) -> Json:
    spec: Json = {"schedulerName": "default-scheduler"}
    for position, (letter, amounts) in enumerate(zip(shape.lower(), wants, strict=True)):
        container: Json = {"name": f"{letter}{position}", "image": "app"}
        if amounts:
            container["resources"] = {"limits": {name: _canonical(value) for name, value in amounts.items()}}
        if letter == "s":
            container["restartPolicy"] = "Always"
        spec.setdefault("containers" if letter == "a" else "initContainers", []).append(container)
    return {"metadata": {"annotations": notes} if notes else {}, "spec": spec}


def _canonical(amount: int | str) -> str:
    """As the API server spells it."""
    return f"{amount // 1000}k" if isinstance(amount, int) and amount and not amount % 1000 else str(amount)


def _amounts(rng: Random, vendor: Vendor, notes: dict[str, str]) -> Amounts:
    if vendor.backend == "enflame-drs":
        by_size: Amounts = {vendor.memory: rng.choice((4, 20, 20480)), vendor.cores: rng.choice((10, 40))}
        slices: Amounts = {vendor.count: rng.choice((1, 1, 1, 3, 3, 6, 2))}
        return rng.choice((slices, slices, by_size, {vendor.memory: 6}))
    if vendor.backend == "neuron":
        return {rng.choice((vendor.count, vendor.cores)): rng.choice((1, 1, 1, 2, 2, 4, 8))}
    count, memory, cores = map(rng.choice, _MENUS.get(vendor.backend, _WHOLE_CARDS))
    if vendor.backend == "ascend":
        soft = names.VNPU_MODE in notes
        cores = rng.choice((None, 20, 50)) if soft else None
        memory = memory if soft or count == 1 or rng.random() < 0.2 else None
    if names.APP_CLASS in notes and vendor.backend == "metax-sgpu":
        count = 1
    found = {vendor.count: count, vendor.memory: memory, vendor.cores: cores}
    if vendor.backend == "nvidia":
        if rng.random() < 0.2:
            found |= {vendor.memory: None, names.PERCENT: rng.choice((10, 25, 50, 75, 100))}
        found["nvidia.com/priority"] = rng.choice((None,) * 14 + (0, 1))
        found[vendor.count] = count or (None if memory else 1)
    return {name: amount for name, amount in found.items() if name and amount is not None}


def _preferences(rng: Random, vendor: Vendor, nodes: Sequence[Node], flavour: str) -> dict[str, str]:
    cards = [card for node in nodes for card in node.cards if card.vendor == vendor.word]
    ids = [card.id for card in cards]
    offers: list[tuple[float, str, Sequence[str]]] = [
        (0.35, names.NODE_POLICY, ("spread", "spread", "binpack")),
        (0.4, names.GPU_POLICY, _GPU_POLICIES),
        (0.12, names.WEIGHTS, ("slot=1,core=1,memory=3", "slot=0,core=1,memory=0", "slot=5,core=0,memory=1")),
        (0.06, vendor.use_ids, [",".join(rng.sample(ids, (len(ids) + 1) // 2))]),
        (0.06, vendor.avoid_ids, [",".join(rng.sample(ids, (len(ids) + 2) // 3))]),
        (0.08, vendor.use_types, [rng.choice(cards).type.split()[-1].lower(), "A10, T4,K100,MI300"]),
        (0.06, vendor.avoid_types, [rng.choice(cards).type.split()[-1], "H100,Z100"]),
    ]
    if vendor.backend == "nvidia":
        offers += [
            (0.15, names.NUMA_BIND, ("true", "true", "1", "false")),
            (0.3 if flavour == "mig" else 0.03, names.MODE, ("mig", "mig", "hami-core", "hami-core,mig")),
            (0.8 if flavour == "links" else 0.02, names.GPU_POLICY, ("topology-aware",)),
            (0.1 if flavour == "links" else 0, names.GPU_POLICY, ("topology-aware,binpack",)),
        ]
    elif vendor.backend == "metax-sgpu":
        offers += [
            (0.4, names.QOS, ("best-effort", "fixed-share", "burst-share")),
            (0.3, names.APP_CLASS, ("online", "offline")),
            (0.25, "metax-tech.com/sgpu-topology-aware", ("true",)),
        ]
    elif vendor.backend == "ascend":
        offers.append((0.25, names.VNPU_MODE, ("hami-core",)))
    return {key: rng.choice(values) for chance, key, values in offers if key and rng.random() < chance}


def _spoil(rng: Random, pod: Json, vendor: Vendor) -> None:
    """Makes a mistake that the API server lets through."""
    container = pod["spec"]["containers"][-1]
    amounts = container.setdefault("resources", {}).setdefault("limits", {vendor.count: "1"})
    notes = pod["metadata"].setdefault("annotations", {})
    mistakes: list[tuple[Json, str, object]] = [
        (amounts, vendor.count, "0"),
        (amounts, vendor.memory, "16Gi"),
        (amounts, vendor.cores, "150"),
        (amounts, names.PERCENT if vendor.backend == "nvidia" else "", "101"),
        (notes, names.GPU_POLICY, "binpak"),
        (notes, names.NODE_POLICY, "Spred"),
        (notes, names.WEIGHTS, "slot=1"),
        (container, "securityContext", {"privileged": True}),
        (container, "env", [{"name": "CUDA_TASK_PRIORITY", "value": "1"}]),
        (pod["spec"], "nodeName", "elsewhere"),
        (pod["spec"], "schedulerName", "another"),
    ]
    target, key, value = rng.choice([mistake for mistake in mistakes if mistake[1]])
    target[key] = value
    if key == "env" and vendor.backend == "nvidia":
        amounts["nvidia.com/priority"] = "0"
