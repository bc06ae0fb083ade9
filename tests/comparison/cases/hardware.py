"""Random nodes, with the cards that each vendor ships."""

import json
from dataclasses import replace
from itertools import combinations
from random import Random
from uuid import UUID

from tests.comparison.allocation import DRS_SLOTS
from tests.comparison.model import Card, Load, Node
from tests.comparison.vendors import ASCEND_CHIPS, Vendor

NVIDIA_MODELS = {
    "NVIDIA A100-SXM4-40GB": 40960,
    "NVIDIA A10": 23028,
    "NVIDIA L4": 23034,
    "NVIDIA-Tesla T4": 15360,
    "NVIDIA-Tesla V100-PCIE-32GB": 32768,
    "NVIDIA H100 80GB HBM3": 81559,
}
_MIG_MODELS = {"NVIDIA A100-SXM4-40GB": Load(7, 40960, 100), "NVIDIA A30": Load(4, 24576, 100)}
_MODELS = {
    "hygon": {"DCU-K100_AI": Load(4, 65520, 100), "DCU-Z100L": Load(4, 32768, 100)},
    "amd": {"AMD Instinct MI300X": Load(10, 196608, 304), "AMD Instinct MI210": Load(4, 65536, 104)},
}
_SIZES = {
    "iluvatar": Load(10, 32768, 100),
    "biren": Load(1, 65536, 100),
    "vastai": Load(1, 32768, 100),
    "cambricon": Load(100, 24576, 100),
    "mthreads": Load(100, 49152, 16),
    "metax-gpu": Load(1, 65536, 100),
    "metax-sgpu": Load(16, 65536, 100),
    "enflame-gcu": Load(1, 100, 100),
    "enflame-drs": Load(DRS_SLOTS, 40960, 100),
    "kunlun": Load(100, 98304, 100),
    "kunlun-vxpu": Load(4, 98304, 100),
    "neuron": Load(2, 0, 2),
}
# Cards that a node reports only as a number get their ids from the scheduler, and are always healthy.
_SYNTHETIC = {
    "cambricon": "cambricon-mlu",
    "mthreads": "mthreads",
    "metax-gpu": "metax",
    "enflame-gcu": "GCU",
    "enflame-drs": "enflame-drs",
    "kunlun": "kunlun",
    "neuron": "AWSNeuron",
}
_COUNTS = {
    "kunlun": (8,),
    "kunlun-vxpu": (8,),
    "neuron": (1, 6, 12, 16),
    "ascend": (2, 4, 8),
    "vastai": (2, 4, 8),
    "metax-gpu": (2, 4, 8),
    "metax-sgpu": (1, 2, 4, 8),
    "enflame-gcu": (2, 4, 8),
    "biren": (2, 4, 8),
}


def random_node(rng: Random, name: str, vendors: list[Vendor], flavour: str = "") -> Node:
    """`flavour` is `mig`, `links`, or `plain` for eight sound cards."""
    cards: list[Card] = []
    for vendor in vendors:
        count = 8 if flavour == "plain" else rng.choice(_COUNTS.get(vendor.backend, (1, 2, 2, 3, 4)))
        make = _nvidia if vendor.backend == "nvidia" else _other
        cards += make(rng, name, vendor, count, flavour)
    if flavour != "plain":
        cards = [_worn(rng, card, name) for card in cards]
    node = Node(name, tuple(cards), _links(rng, cards) if flavour == "links" else {})
    for vendor in vendors:
        _describe(rng, node, vendor)
    return node


def _uuid(rng: Random, prefix: str) -> str:
    return f"{prefix}-{UUID(int=rng.getrandbits(128))}"


def _nvidia(rng: Random, _: str, vendor: Vendor, count: int, flavour: str) -> list[Card]:
    if flavour == "mig" and rng.random() < 0.85:
        model, size = rng.choice(list(_MIG_MODELS.items()))
        return [
            Card(_uuid(rng, "GPU"), vendor.word, i, size, model, mode="mig") for i in range(min(count, 2))
        ]
    count = rng.choice((4, 6, 8)) if flavour == "links" else count
    models = rng.sample(list(NVIDIA_MODELS), 2 if rng.random() < 0.3 else 1)
    slots, cores, sockets = rng.choice((2, 3, 10, 10)), rng.choice((100,) * 9 + (200,)), rng.choice((1, 2))
    if flavour == "plain":
        models, slots, cores = ["NVIDIA A100-SXM4-40GB"], 10, 100
    cards = []
    for index in range(count):
        model = rng.choice(models)
        size = Load(slots, NVIDIA_MODELS[model], cores)
        cards.append(Card(_uuid(rng, "GPU"), vendor.word, index, size, model, index * sockets // count))
    return cards


def _other(rng: Random, node: str, vendor: Vendor, count: int, flavour: str) -> list[Card]:
    backend, model = vendor.backend, vendor.word
    if backend in _MODELS:
        models = list(_MODELS[backend].items())
        model, size = models[0] if flavour == "plain" else rng.choice(models)
    elif backend == "ascend":
        size = Load(rng.choice((4, 8)), *ASCEND_CHIPS[vendor.word])
    elif backend == "kunlun-vxpu":
        size = _SIZES[backend]._replace(slots=rng.choice((4, 4, 2)))
    else:
        size = _SIZES[backend]
    grouped = backend in ("vastai", "metax-sgpu") or model.startswith("Ascend910")
    width = rng.choice((0, 2, 4)) if grouped else 0
    cards = []
    for index in range(count):
        card_id = (
            f"{node}-{_SYNTHETIC[backend]}-{index}" if backend in _SYNTHETIC else _uuid(rng, vendor.word)
        )
        numa = index * 2 // count if backend in ("kunlun", "hygon", "metax-sgpu", "amd") else 0
        group = 1 + index // width if width else None
        cards.append(Card(card_id, vendor.word, index, size, model, numa, group=group))
    return cards


def _worn(rng: Random, card: Card, node: str) -> Card:
    healthy = card.id.startswith(node) or rng.random() > 0.06
    return replace(card, healthy=healthy, cordoned=rng.random() < (0.06 if card.vendor == "NVIDIA" else 0.01))


def _links(rng: Random, cards: list[Card]) -> dict[str, dict[str, int]]:
    own = [card for card in cards if card.vendor == "NVIDIA"]
    links: dict[str, dict[str, int]] = {card.id: {} for card in own}
    for a, b in combinations(own, 2):
        score = (rng.choice((20, 30, 50)) if a.numa == b.numa else 10) + 100 * rng.choice((0, 0, 1, 2, 4))
        links[a.id][b.id] = links[b.id][a.id] = score
    return links


def _describe(rng: Random, node: Node, vendor: Vendor) -> None:
    if vendor.backend == "neuron":
        count = sum(card.vendor == vendor.word for card in node.cards)
        kinds = {1: "inf2.xlarge", 6: "inf2.24xlarge", 16: "trn1.32xlarge"}
        node.labels["node.kubernetes.io/instance-type"] = kinds.get(count, "inf2.48xlarge")
    elif vendor.backend == "ascend" and rng.random() < 0.6:
        node.annotations["hami-vnpu-core"] = "true"
    elif vendor.backend == "metax-gpu" and rng.random() < 0.6:
        for table in ("losses", "scores"):
            by_count = {count: 10 * rng.randrange(30) for count in (1, 2, 3, 4)}
            node.annotations[f"metax-tech.com/gpu.topology.{table}"] = json.dumps(by_count)
