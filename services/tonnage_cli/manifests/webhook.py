"""The registration of the admission service's webhooks."""

import json
from collections.abc import Sequence

from tonnage.admission.patch import REVIEWED
from tonnage.model import keys
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import NAMESPACE, Manifest

_FAIL_CLOSED_SECONDS = 10
# What a pod with no card waits while the service hangs.
_FAIL_OPEN_SECONDS = 3
# Together they outlast the few seconds for which a lost node's replica stays in the Service. With the entries
# that follow, they must stay under the 34 s that the API server gives a whole create.
_ATTEMPT_SECONDS = 3, 4, 5


def mutating(client_config: Manifest, settings: Settings, namespace: str = NAMESPACE) -> Manifest:
    """Fails closed for device pods. No other pod depends on the service being up."""
    own, asks = settings.admission, _asks_for(Vendors(settings).resource_names)
    rules = [_rule("CREATE", "pods"), _rule("UPDATE", "pods/ephemeralcontainers")]
    # The agent needs its view of the cards, and admission must start without itself.
    labelled = f'object.metadata.?labels["{keys.WEBHOOK}"].orValue("") == "ignore"'
    ours = f'request.namespace == "{namespace}" && {labelled}'
    entries = [
        _entry("device-pods", "Fail", rules, {"asks-for-devices": asks}) | _except(own.ignore_namespaces),
        _entry("other-pods", "Ignore", rules, {"no-devices": f"!({asks})", "not-ours": f"!({ours})"})
        | tenant_namespaces(settings),
    ]
    common = {"clientConfig": client_config, "reinvocationPolicy": "IfNeeded"}
    devices, others = (entry | common for entry in entries)
    # A URL names one server, so a second attempt would meet the same fate as the first.
    attempts = _with_attempts(devices) if "service" in client_config else [devices]
    return _configuration("Mutating", [*attempts, others], namespace)


def _with_attempts(entry: Manifest) -> list[Manifest]:
    """Entries that try the Service several times before `entry` fails closed.

    The API server never repeats a call, and a call that went to a lost node just times out. So each attempt
    is an entry that fails open. One that is answered marks the pod's status, which makes the later entries
    pass over the pod, and which the API server discards before it stores the pod. A client can send that mark
    too, so a pod that arrives with it meets an entry that fails closed.
    """
    marked = f'object.?status.?reason.orValue("") == "{REVIEWED}"'
    only_marked = [*entry["matchConditions"], {"name": "marked", "expression": marked}]
    unmarked = [*entry["matchConditions"], {"name": "not-marked", "expression": f"!({marked})"}]
    entries = [entry | {"name": "marked-pods.tonnage.io", "matchConditions": only_marked}]
    for number, seconds in enumerate(_ATTEMPT_SECONDS, 1):
        # The API server keeps connections for each path, so a later attempt inherits no dead ones.
        service = entry["clientConfig"]["service"] | {"path": f"/webhook/attempt-{number}"}
        attempt = {
            "name": f"attempt-{number}.tonnage.io",
            "failurePolicy": "Ignore",
            "timeoutSeconds": seconds,
            "clientConfig": entry["clientConfig"] | {"service": service},
            # The first also takes a marked pod, so that it sees the pod again if another webhook changes it.
            "matchConditions": entry["matchConditions"] if number == 1 else unmarked,
        }
        entries.append(entry | attempt)
    return [*entries, entry | {"matchConditions": unmarked}]


def validating(client_config: Manifest, settings: Settings, namespace: str = NAMESPACE) -> Manifest:
    """Every entry must fail open: the error of one that fails closed would show a tenant the secret path."""
    own, asks = settings.admission, _asks_for(Vendors(settings).resource_names)
    not_granted = f'!object.metadata.?annotations["{keys.ASSIGNED_NODE}"].hasValue()'
    entries = [
        _entry("room", "Ignore", [_rule("CREATE", "pods")], {"asks-for-devices": asks})
        | _except(own.ignore_namespaces),
        _entry(
            "bindings", "Ignore", [_rule("CREATE", "pods/binding", "bindings")], {"not-granted": not_granted}
        )
        | tenant_namespaces(settings),
        _entry("quotas", "Ignore", [_rule("CREATE UPDATE", "resourcequotas")], {}),
    ]
    if own.over_quota == "wait":
        del entries[0]
    return _configuration(
        "Validating", [entry | {"clientConfig": client_config} for entry in entries], namespace
    )


def tenant_namespaces(settings: Settings) -> Manifest:
    """Selects the namespaces that are neither exempt nor the system's."""
    return _except((*settings.admission.ignore_namespaces, *settings.admission.system_namespaces))


def _configuration(kind: str, entries: list[Manifest], namespace: str) -> Manifest:
    annotations = {
        # Leads the operator's commands to the rest of the installation.
        "tonnage.io/namespace": namespace,
        # AKS would otherwise edit the namespace selector, and the next upgrade would conflict.
        "admissions.enforcer/disabled": "true",
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": "tonnage", "annotations": annotations},
        "webhooks": entries,
    }


def _entry(name: str, policy: str, rules: list[Manifest], conditions: dict[str, str]) -> Manifest:
    return {
        "name": f"{name}.tonnage.io",
        "failurePolicy": policy,
        "timeoutSeconds": _FAIL_CLOSED_SECONDS if policy == "Fail" else _FAIL_OPEN_SECONDS,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": rules,
        "matchConditions": [{"name": key, "expression": text} for key, text in conditions.items()],
    }


def _rule(operations: str, *resources: str) -> Manifest:
    return {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": operations.split(),
        "resources": list(resources),
    }


def _except(namespaces: Sequence[str]) -> Manifest:
    """Leaves out those namespaces, and the ones that an administrator has labelled."""
    expressions = [_not_in(keys.WEBHOOK, ["ignore"])]
    if namespaces:
        expressions.append(_not_in("kubernetes.io/metadata.name", namespaces))
    return {"namespaceSelector": {"matchExpressions": expressions}}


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
