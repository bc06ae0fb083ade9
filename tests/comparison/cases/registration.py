"""A node's manifest, as its vendors' device plugins would have left it."""

import json
from collections.abc import Sequence

from tests.comparison.model import Card, Json, Node
from tests.comparison.vendors import VENDORS, Vendor

# Name, MiB, percent of the multiprocessors rounded up, compute slices, memory slices, and where it may start.
_MIG_PROFILES = {
    "NVIDIA A100-SXM4-40GB": [
        ("1g.5gb", 4864, 15, 1, 1, range(7)),
        ("2g.10gb", 9984, 29, 2, 2, (0, 2, 4)),
        ("3g.20gb", 20096, 43, 3, 4, (0, 4)),
        ("7g.40gb", 40320, 100, 7, 8, (0,)),
    ],
    "NVIDIA A30": [
        ("1g.6gb", 5952, 25, 1, 1, range(4)),
        ("2g.12gb", 12032, 50, 2, 2, (0, 2)),
        ("4g.24gb", 24192, 100, 4, 4, (0,)),
    ],
}
_JSON_KEYS = {
    "nvidia": "node-nvidia-register",
    "amd": "node-amd-register",
    "biren": "node-biren-register",
    "vastai": "node-va-register",
    "kunlun-vxpu": "node-register-xpu",
    "ascend": "node-register-{}",
}
_COMMA_KEYS = {"hygon": "node-dcu-register", "iluvatar": "node-{}-register"}


def node_manifest(node: Node) -> Json:
    notes, capacity = dict(node.annotations), {"cpu": 64, "pods": 110}
    for word, vendor in VENDORS.items():
        if cards := [card for card in node.cards if card.vendor == word]:
            notes |= _registration(vendor, cards)
            capacity |= _capacity(vendor, cards)
        elif vendor.handshake:
            # The peer would otherwise patch every new node once for each vendor that it lacks.
            notes[vendor.handshake] = "Requesting_2026-01-01 00:00:00"
    if node.links:
        scores = [{"uuid": card, "score": others} for card, others in node.links.items()]
        notes["hami.io/node-nvidia-score"] = json.dumps(scores)
    if cordoned := [card.id for card in node.cards if card.cordoned]:
        notes["hami.io/device-cordon"] = ",".join(cordoned)
    amounts = {name: str(amount) for name, amount in capacity.items()}
    return {
        "metadata": {"name": node.name, "annotations": notes, "labels": dict(node.labels)},
        "status": {"capacity": amounts, "allocatable": amounts},
    }


def _registration(vendor: Vendor, cards: Sequence[Card]) -> dict[str, str]:
    if key := _JSON_KEYS.get(vendor.backend):
        return {f"hami.io/{key.format(vendor.word)}": json.dumps([_entry(card) for card in cards])}
    if key := _COMMA_KEYS.get(vendor.backend):
        rows = [(c.id, *c.size, c.type, c.numa, json.dumps(c.healthy), c.index, c.mode) for c in cards]
        return {f"hami.io/{key.format(vendor.word)}": "".join(",".join(map(str, row)) + ":" for row in rows)}
    if vendor.backend == "metax-sgpu":
        return {"metax-tech.com/node-gpu-devices": json.dumps([_metax_entry(card) for card in cards])}
    if vendor.backend == "enflame-drs":
        devices = [
            {"index": str(c.index), "minor": str(c.index + 1), "capacity": c.size.slots} for c in cards
        ]
        profiles = {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}
        return {"enflame.com/gcu-drs-capacity": json.dumps({"devices": devices, "profiles": profiles})}
    return {}


def _entry(card: Card) -> Json:
    entry: Json = dict(zip(("count", "devmem", "devcore"), card.size, strict=True))
    entry |= {"id": card.id, "index": card.index, "type": card.type, "numa": card.numa}
    entry |= {"mode": card.mode, "health": card.healthy}
    if card.mode == "mig":
        entry["migProfiles"] = [
            {"name": name, "memoryMB": memory, "core": cores, "sliceCount": slices}
            | {"placements": [{"start": start, "size": size} for start in starts]}
            for name, memory, cores, slices, size, starts in _MIG_PROFILES[card.type]
        ]
    if card.group is not None:
        board = {"DeviceStrategy": "die", "AIC": str(card.group)}
        entry["custominfo"] = board if card.vendor == "Vastai" else {"NetworkID": card.group - 1}
    return {key: value for key, value in entry.items() if value}


def _metax_entry(card: Card) -> Json:
    entry: Json = dict(zip(("totalDevCount", "totalVRam", "totalCompute"), card.size, strict=True))
    entry |= {"uuid": card.id, "model": "MXC500", "numa": card.numa}
    entry |= {"healthy": card.healthy, "linkZone": card.group}
    return {key: value for key, value in entry.items() if value}


def _capacity(vendor: Vendor, cards: Sequence[Card]) -> dict[str, int]:
    slots, memory, cores = (sum(column) for column in zip(*(card.size for card in cards), strict=True))
    match vendor.backend:
        case "cambricon" | "mthreads":
            return {vendor.count: slots, vendor.memory: memory // vendor.unit, vendor.cores: cores}
        case "neuron":
            return {vendor.count: len(cards), vendor.cores: cores}
        case "kunlun":
            return {vendor.count: len(cards)}
    return {vendor.count: slots}
