"""The Node Feature Discovery objects that describe a graph."""

from collections.abc import Iterable, Mapping
from typing import Any

from tonnage.model.objects import Metadata
from tonnage_topology.core.graph import Host
from tonnage_topology.core.names import label_value, object_name
from tonnage_topology.core.node_labels import DOMAIN, SUB_DOMAIN, TIERS

Object = dict[str, Any]

API_VERSION = "nfd.k8s-sigs.io/v1alpha1"
# Topograph's own marks, so that its objects are taken over and not doubled.
OWNED = {"app.kubernetes.io/managed-by": "topograph", "topograph.run/engine": "nfd"}
NODE_NAME = "topograph.run/node-name"

_FEATURE = "topograph.network"
_TIER_ELEMENTS = tuple(f"fabric-tier-{tier}" for tier in range(len(TIERS)))
_LABEL_KEYS = dict(zip(_TIER_ELEMENTS, TIERS, strict=True)) | {
    "accelerator-domain": DOMAIN,
    "accelerator-sub-domain": SUB_DOMAIN,
}


def feature_name(node: str) -> str:
    """Return the name of a node's NodeFeature."""
    return object_name("topograph-node", node)


def elements_in(feature: Object) -> dict[str, str]:
    """Return the topology elements, which are tiers and domains, that a NodeFeature holds."""
    level: dict[str, str] = feature
    for key in ("spec", "features", "attributes", _FEATURE, "elements"):
        level = level.get(key) or {}  # type: ignore[assignment]
    return level


def elements_for(host: Host, node: Metadata, source: str, current: Mapping[str, str]) -> dict[str, str]:
    """Return the elements that a node should have. If discovery missed it, it keeps its `current` tiers."""
    if host.tiers is None:
        elements = {key: value for key, value in current.items() if key in _TIER_ELEMENTS}
    else:
        elements = dict(zip(_TIER_ELEMENTS, host.tiers, strict=False))
    stated = node.labels.get(source)
    elements["accelerator-domain"] = stated or host.domain
    elements["accelerator-sub-domain"] = "" if stated else host.sub_domain
    return {key: value for key, value in elements.items() if value}


def node_feature(node: str, elements: Mapping[str, str]) -> Object:
    """Return the NodeFeature that gives a node these elements."""
    # With `system.name`, NFD lists the node in its groups even if no NFD worker runs there.
    attributes = {"system.name": {"elements": {"nodename": node}}, _FEATURE: {"elements": dict(elements)}}
    labels = {"nfd.node.kubernetes.io/node-name": label_value(node)}
    return _object(
        "NodeFeature", feature_name(node), labels, {NODE_NAME: node}, {"features": {"attributes": attributes}}
    )


def feature_groups(all_elements: Iterable[Mapping[str, str]], source: str, stated: set[str]) -> list[Object]:
    """Return a NodeFeatureGroup for each switch and domain. `stated` domains came from the source label."""
    groups = []
    for element, value in sorted({pair for elements in all_elements for pair in elements.items()}):
        key = source if element == "accelerator-domain" and value in stated else _LABEL_KEYS[element]
        match = {"feature": _FEATURE, "matchExpressions": {element: {"op": "In", "value": [value]}}}
        groups.append(
            _object(
                "NodeFeatureGroup",
                object_name(f"topograph-{element}", value),
                {"topograph.run/group-type": element},
                {"topograph.run/label-key": key, "topograph.run/label-value": value},
                {"featureGroupRules": [{"name": f"{element} equals {value}", "matchFeatures": [match]}]},
            )
        )
    return groups


def patch_for(current: Object, wanted: Object) -> Object:
    """Return the merge patch that turns `current` into `wanted`, which is empty if nothing differs.

    The whole spec is replaced, but in the metadata only the keys that `wanted` has are set.
    """
    patch = {"spec": spec} if (spec := _difference(current.get("spec") or {}, wanted["spec"])) else {}
    for section in ("labels", "annotations"):
        have = current["metadata"].get(section) or {}
        if changed := {
            key: value for key, value in wanted["metadata"][section].items() if have.get(key) != value
        }:
            patch.setdefault("metadata", {})[section] = changed
    return patch


def _difference(current: Object, wanted: Object) -> Object:
    patch: Object = {key: None for key, value in current.items() if key not in wanted and value}
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(current.get(key), dict):
            if inner := _difference(current[key], value):
                patch[key] = inner
        elif current.get(key) != value:
            patch[key] = value
    return patch


def _object(
    kind: str, name: str, labels: Mapping[str, str], annotations: Mapping[str, str], spec: Object
) -> Object:
    labels = {**OWNED, "topograph.run/resource": kind.lower(), **labels}
    metadata = {"name": name, "labels": labels, "annotations": dict(annotations)}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
