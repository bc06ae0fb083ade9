"""The registration of the admission service's webhook."""

import json
from collections.abc import Sequence

from tonnage_cli.manifests import NAMESPACE, Manifest


def configuration(
    client_config: Manifest,
    resource_names: Sequence[str],
    *,
    ignore_namespaces: Sequence[str] = (),
    every_pod: bool = False,
    namespace: str = NAMESPACE,
) -> Manifest:
    """Fails closed for device pods. No other pod depends on the service being up."""
    asks = _asks_for(resource_names)
    entries = [("devices.tonnage.io", "Fail", {"name": "asks-for-devices", "expression": asks})]
    if every_pod:
        # Some settings add variables to containers that have no device.
        entries.append(("others.tonnage.io", "Ignore", {"name": "no-devices", "expression": f"!({asks})"}))
    annotations = {
        # Leads the operator's commands to the rest of the installation.
        "tonnage.io/namespace": namespace,
        # AKS would otherwise edit the namespace selector, and the next upgrade would conflict.
        "admissions.enforcer/disabled": "true",
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "tonnage", "annotations": annotations},
        "webhooks": [
            {"name": name, "failurePolicy": policy, "matchConditions": [condition]}
            | _common(client_config, ignore_namespaces)
            for name, policy, condition in entries
        ],
    }


def _common(client_config: Manifest, ignore_namespaces: Sequence[str]) -> Manifest:
    namespaces = [_not_in("hami.io/webhook", ["ignore"])]
    if ignore_namespaces:
        namespaces.append(_not_in("kubernetes.io/metadata.name", ignore_namespaces))
    return {
        "clientConfig": dict(client_config),
        "admissionReviewVersions": ["v1"],
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "timeoutSeconds": 10,
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchExpressions": namespaces},
        "objectSelector": {"matchExpressions": [_not_in("hami.io/webhook", ["ignore"])]},
    }


def _not_in(label: str, values: Sequence[str]) -> Manifest:
    return {"key": label, "operator": "NotIn", "values": list(values)}


def _asks_for(resource_names: Sequence[str]) -> str:
    """CEL: some init or app container names one of the resources."""
    names = json.dumps(list(resource_names))
    in_container = " || ".join(
        f"(has(c.resources.{side}) && c.resources.{side}.exists(name, name in {names}))"
        for side in ("limits", "requests")
    )
    return " || ".join(
        f"(has(object.spec.{field}) && object.spec.{field}.exists(c, has(c.resources) && ({in_container})))"
        for field in ("initContainers", "containers")
    )
