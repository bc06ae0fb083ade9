"""The webhook configurations through which the API server calls the admission service."""

import json
from dataclasses import dataclass

from tonnage.admission import kai
from tonnage.admission.patch import REVIEWED
from tonnage.model import keys
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import NAMESPACE, Manifest, namespaces
from tonnage_cli.manifests.conditions import WITH_QUEUES, only_if, select

_FAIL_CLOSED_SECONDS = 10
# How long a pod that asks for no card waits while the service hangs.
_FAIL_OPEN_SECONDS = 3
# Together the attempts outlast the few seconds for which a lost node's replica stays in the Service. With the
# entries that follow, they must stay under the 34 s that the API server gives a whole create.
_ATTEMPT_SECONDS = 3, 4, 5


@dataclass(frozen=True)
class WebhookInputs:
    """What the webhook configurations need to know about an installation."""

    namespace: str  # Tonnage's own
    resource_names: str  # every device resource, as a CEL list
    reviewed_namespaces: Manifest  # a selector
    tenant_namespaces: Manifest  # a selector
    scheduler_names: str  # Tonnage's own and its aliases, as a CEL list


def mutating(client_config: Manifest, settings: Settings, namespace: str = NAMESPACE) -> Manifest:
    """Return the MutatingWebhookConfiguration for the settings."""
    return assemble_mutating(client_config, _inputs(settings, namespace))


def validating(client_config: Manifest, settings: Settings, namespace: str = NAMESPACE) -> Manifest:
    """Return the ValidatingWebhookConfiguration for the settings."""
    configuration = assemble_validating(client_config, _inputs(settings, namespace))
    return configuration | {"webhooks": select(configuration["webhooks"], settings)}


def assemble_mutating(client_config: Manifest, inputs: WebhookInputs) -> Manifest:
    """Return the mutating configuration, which fails closed for device pods and open for all others.

    No entry may be called `devices` or `others`. Chart 0.1.0 rendered those with a caBundle, which an upgrade
    from that chart removes.
    """
    asks = _asks_for_devices(inputs)
    rules = [_rule("CREATE", "pods"), _rule("UPDATE", "pods/ephemeralcontainers")]
    # The agent needs its view of the cards, and admission must start without itself.
    labelled = f'object.metadata.?labels["{keys.WEBHOOK}"].orValue("") == "ignore"'
    ours = f'request.namespace == "{inputs.namespace}" && {labelled}'
    common = {"clientConfig": client_config, "reinvocationPolicy": "IfNeeded"}
    device_pods = _entry("device-pods", "Fail", rules, {"asks-for-devices": asks}) | common
    device_pods["namespaceSelector"] = inputs.reviewed_namespaces
    other_pods = _entry("other-pods", "Ignore", rules, {"no-devices": f"!({asks})", "not-ours": f"!({ours})"})
    other_pods |= common | {"namespaceSelector": inputs.tenant_namespaces}
    # A URL names one server, so a second attempt would meet the same fate as the first.
    attempts = _with_attempts(device_pods) if "service" in client_config else [device_pods]
    return _configuration("Mutating", [*attempts, other_pods], inputs.namespace)


def assemble_validating(client_config: Manifest, inputs: WebhookInputs) -> Manifest:
    """Return the validating configuration, with conditions on its entries that `select` has yet to apply.

    Every entry must fail open: the error of one that fails closed would show a tenant the secret path.
    """
    asks = _asks_for_devices(inputs)
    not_granted = f'!object.metadata.?annotations["{keys.ASSIGNED_NODE}"].hasValue()'
    quota_headroom = _entry("room", "Ignore", [_rule("CREATE", "pods")], {"asks-for-devices": asks})
    bindings = _entry(
        "bindings", "Ignore", [_rule("CREATE", "pods/binding", "bindings")], {"not-granted": not_granted}
    )
    entries = [
        *only_if(
            [{"admission.overQuota": "deny"}],
            quota_headroom | {"namespaceSelector": inputs.reviewed_namespaces},
        ),
        bindings | {"namespaceSelector": inputs.tenant_namespaces},
        _entry("quotas", "Ignore", [_rule("CREATE UPDATE", "resourcequotas")], {}),
        *only_if(
            WITH_QUEUES,
            _entry("queues", "Ignore", [_rule("CREATE UPDATE", "queues", group="tonnage.io")], {}),
        ),
    ]
    return _configuration(
        "Validating", [entry | {"clientConfig": client_config} for entry in entries], inputs.namespace
    )


def _inputs(settings: Settings, namespace: str) -> WebhookInputs:
    resource_names = json.dumps(list(Vendors(settings).resource_names))
    names = json.dumps([settings.scheduler.name, *settings.admission.scheduler_aliases])
    return WebhookInputs(
        namespace, resource_names, namespaces.reviewed(settings), namespaces.tenants(settings), names
    )


def _with_attempts(entry: Manifest) -> list[Manifest]:
    """Return entries that try the Service several times before `entry` fails closed.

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


def _entry(name: str, failure_policy: str, rules: list[Manifest], conditions: dict[str, str]) -> Manifest:
    entry: Manifest = {
        "name": f"{name}.tonnage.io",
        "failurePolicy": failure_policy,
        "timeoutSeconds": _FAIL_CLOSED_SECONDS if failure_policy == "Fail" else _FAIL_OPEN_SECONDS,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": rules,
    }
    # The API server does not store an empty list, so every server-side apply would count as a change.
    if conditions:
        entry["matchConditions"] = [{"name": key, "expression": text} for key, text in conditions.items()]
    return entry


def _rule(operations: str, *resources: str, group: str = "") -> Manifest:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": operations.split(),
        "resources": list(resources),
    }


def _asks_for_devices(inputs: WebhookInputs) -> str:
    """Return CEL that is true if an init or app container names a device, or KAI's annotations do."""
    in_container = " || ".join(
        f"(has(c.resources.{side}) && c.resources.{side}.exists(name, name in {inputs.resource_names}))"
        for side in ("limits", "requests")
    )
    in_pod = (
        f"(has(object.spec.{field}) && object.spec.{field}.exists(c, has(c.resources) && ({in_container})))"
        for field in ("initContainers", "containers")
    )
    annotated = " || ".join(
        f'object.metadata.?annotations["{key}"].hasValue()' for key in (kai.FRACTION, kai.MEMORY)
    )
    ours = (f'"{kai.SCHEDULER_NAME}"', 'object.spec.?schedulerName.orValue("")')
    as_kai = " && ".join(f"{name} in {inputs.scheduler_names}" for name in ours)
    return " || ".join((*in_pod, f"(({annotated}) && {as_kai})"))
