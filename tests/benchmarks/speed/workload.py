"""The nodes and pods of the benchmark. A pod's number decides its shape, so every run has the same ones."""

import random
from dataclasses import dataclass
from math import inf

from tonnage.model import keys
from tonnage_cli.simulation.nodes import card_id, simulated_node

NAMESPACE = "bench"
SCHEDULER = "tonnage-scheduler"
CARDS, SLOTS, CARD_MEMORY = 8, 10, 81920
ALLOCATED, TO_ALLOCATE = "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"
UNSCHEDULABLE = "bench.tonnage.io/unschedulable"


@dataclass(frozen=True)
class Shape:
    cards: int
    percent: int  # of each card's memory and cores
    cpu: int
    gibibytes: int

    @property
    def memory(self):
        return CARD_MEMORY * self.percent // 100


def shape_of(number):
    """Nine in ten share a card, at one of twelve sizes; the rest take one or two whole cards."""
    draw = random.Random(number)
    if draw.random() < 0.9:
        cards, percent = 1, 5 * draw.choices(range(1, 13), (3, 6, 3, 6, 6, 3, 1, 2, 1, 4, 1, 1))[0]
    else:
        cards, percent = draw.choice((1, 1, 1, 2)), 100
    cpu = max(cards * percent * draw.choice((4, 8, 12, 16)) // 100, 1)
    return Shape(cards, percent, cpu, cpu * draw.choice((2, 4, 8)))


def node_name(number):
    return f"gpu-node-{number:05}"


def node(number):
    manifest = simulated_node(node_name(number), cards=CARDS, memory=CARD_MEMORY, model="NVIDIA A100")
    # These stand on every node that HAMi has once seen, so the peer need not spend its start on writing them.
    for vendor in ("", "-biren", "-dcu", "-va", "-xpu"):
        manifest["metadata"]["annotations"][f"hami.io/node-handshake{vendor}"] = (
            "Requesting_2026-01-01 00:00:00"
        )
    return manifest


def pod(name, shape, *, scheduler=SCHEDULER, labels=None, annotations=None):
    limits = {
        "nvidia.com/gpu": str(shape.cards),
        "nvidia.com/gpumem": str(shape.memory),
        "nvidia.com/gpucores": str(min(shape.percent, 100)),
    }
    requests = {"cpu": str(shape.cpu), "memory": f"{shape.gibibytes}Gi"}
    container = {"name": "app", "image": "app", "resources": {"limits": limits, "requests": requests}}
    metadata = {"name": name, "namespace": NAMESPACE, "labels": labels or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"annotations": annotations or {}},
        "spec": {"schedulerName": scheduler, "containers": [container]},
    }


def slices(node, cards, shape):
    return "".join(f"{card_id(node, card)},NVIDIA,{shape.memory},{shape.percent}:" for card in cards) + ";"


class Tenants:
    """Makes pods that are bound already, each on the node with the fewest, and within its cards."""

    def __init__(self):
        self.count = 0
        self._shapes = 0
        self._pods = []
        self._used = []

    def grow(self, nodes, pods):
        self._pods += [0] * (nodes - len(self._pods))
        self._used += [[[] for _ in range(CARDS)] for _ in range(nodes - len(self._used))]
        while self.count < pods:
            if (fewest := min(self._pods)) == inf:
                raise ValueError(f"{nodes} nodes cannot hold {pods} pods")
            for number in [n for n, count in enumerate(self._pods) if count == fewest][: pods - self.count]:
                if tenant := self._tenant(number):
                    yield tenant

    def _tenant(self, number):
        used, name = self._used[number], node_name(number)
        for _ in range(100):
            self._shapes += 1
            shape = shape_of(self._shapes)
            roomy = [n for n, on in enumerate(used) if len(on) < SLOTS and sum(on) + shape.percent <= 100]
            if len(cards := roomy[: shape.cards]) == shape.cards:
                break
        else:
            self._pods[number] = inf  # It is full.
            return None
        for card in cards:
            used[card].append(shape.percent)
        self._pods[number] += 1
        self.count += 1
        label = {keys.ASSIGNED_NODE: name}
        notes = {ALLOCATED: slices(name, cards, shape), TO_ALLOCATE: ";", keys.BIND_PHASE: "success"}
        notes |= {keys.ASSIGNED_TIME: "1767225600", keys.BIND_TIME: "1767225600"}
        manifest = pod(f"tenant-{self.count}", shape, labels=label, annotations=notes | label)
        manifest["spec"]["nodeName"] = name
        return manifest
