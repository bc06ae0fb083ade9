"""A case for every pod and pod template in a folder of manifests."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import yaml

from tests.comparison.cases.hardware import random_node
from tests.comparison.model import Case, Json, Node
from tests.comparison.pods import annotations, containers, limits, with_requests
from tests.comparison.vendors import MODE, VENDORS, Vendor


def manifest_cases(folder: Path) -> Iterator[Case]:
    number = 0
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".yaml", ".yml")):
        for position, document in enumerate(yaml.safe_load_all(path.read_text())):
            if (pod := _pod_in(document)) is not None:
                number += 1
                yield _case(f"{path.relative_to(folder)}#{position}", number, pod)


def _pod_in(document: object) -> Json | None:
    if not isinstance(document, dict):
        return None
    spec = document.get("spec") or {}
    if "containers" not in spec:
        return _pod_in(spec.get("template") or spec.get("jobTemplate"))
    meta = {key: value for key, value in (document.get("metadata") or {}).items() if key.endswith("s")}
    pod = {"metadata": meta, "spec": {"schedulerName": "default-scheduler"} | spec}
    for container in containers(pod):
        for amounts in (container.get("resources") or {}).values():
            amounts.update({name: str(amount) for name, amount in amounts.items()})
    return with_requests(pod)


def _case(name: str, number: int, pod: Json) -> Case:
    named = {resource for container in containers(pod) for resource in limits(container)}
    vendors = [vendor for vendor in VENDORS.values() if named & set(vendor.resources)] or [VENDORS["NVIDIA"]]
    flavour = "mig" if annotations(pod).get(MODE) == "mig" else "plain"
    nodes = [random_node(Random(f"{name} {i}"), f"file-{number}-{i}", vendors, flavour) for i in range(2)]
    nodes[0] = _with_named_cards(nodes[0], vendors[0], pod)
    # Twice, so that the second meets a cluster in use.
    return Case(name, vendors[0].backend, tuple(nodes), (pod, pod))


def _with_named_cards(node: Node, vendor: Vendor, pod: Json) -> Node:
    notes = annotations(pod)
    ids = (notes.get(vendor.use_ids) or notes.get(vendor.avoid_ids) or "").split(",")
    renamed = [replace(card, id=name) for card, name in zip(node.cards, filter(None, ids), strict=False)]
    return replace(node, cards=(*renamed, *node.cards[len(renamed) :]))
