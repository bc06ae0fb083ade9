"""The ValidatingAdmissionPolicies, which the API server enforces even while Tonnage is down.

This is their only source. The chart's files/policies.yaml is written from `specs`, with its blanks left in.
"""

import json
from collections.abc import Sequence

from tonnage.admission.review import allocation_keys
from tonnage.model import agent_report, keys
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import NAMESPACE, Manifest, rbac
from tonnage_cli.manifests.webhook import tenant_namespaces

_VERSION = "admissionregistration.k8s.io/v1"
_GRANTING_SERVICES = "accounting", "scheduler", "refit", "agent"
# A write to a pod's status can change its annotations, and so can either kind of Binding.
_POD_WRITES = "pods", "pods/status", "pods/binding", "bindings"
_PRIORITY_CLASSES = "tonnage-services", "tonnage-agent"
_AGENTS_POD_KEYS = keys.BIND_PHASE, "hami.io/vgpu-devices-to-allocate"
_AGENTS_NODE_KEYS = (
    keys.LOCK,
    keys.LOCK_CONFIRMED,
    "hami.io/node-nvidia-register",
    "hami.io/node-nvidia-score",
    agent_report.KEY,
)


def manifests(
    settings: Settings,
    other_writers: Sequence[str],
    unbound_agents: Sequence[str] = (),
    namespace: str = NAMESPACE,
) -> list[Manifest]:
    """Each policy and its binding.

    `other_writers` are the users who may write allocations besides Tonnage. `unbound_agents` are the UIDs of
    agent identities that belong to no pod, and so to no node: the local stack has one, and the chart none.
    """
    blanks = {
        "$WRITERS": [*(rbac.user_name(name, namespace) for name in _GRANTING_SERVICES), *other_writers],
        "$ALLOCATION_KEYS": allocation_keys(Vendors(settings)),
        "$AGENTS": [rbac.user_name("agent", namespace)],
        "$UNBOUND_AGENTS": unbound_agents,
    }
    text = json.dumps(specs())
    for blank, values in blanks.items():
        text = text.replace(blank, _list(values))
    found = []
    for name, spec in json.loads(text).items():
        binding = {"policyName": name, "validationActions": ["Deny"]}
        if name == "tonnage-cdi":
            binding["matchResources"] = tenant_namespaces(settings)
        if name == "tonnage-priority":
            elsewhere = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [namespace]}
            binding["matchResources"] = {"namespaceSelector": {"matchExpressions": [elsewhere]}}
        for kind, its in (("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)):
            found.append({"apiVersion": _VERSION, "kind": kind, "metadata": {"name": name}, "spec": its})
    return found


def specs() -> dict[str, Manifest]:
    """By name. Each `$BLANK` stands for a CEL list of strings."""
    return {
        "tonnage-allocations": _allocations(),
        "tonnage-agent": _agent(),
        "tonnage-priority": _priority(),
        "tonnage-cdi": _cdi(),
    }


def _allocations() -> Manifest:
    """Only Tonnage and the device plugins may say what a pod was granted."""
    slices = f"key.contains('{keys.SLICE_INFIX}')"
    guarded = (
        f"$ALLOCATION_KEYS + variables.after.filter(key, {slices}) + variables.before.filter(key, {slices})"
    )
    return _spec(
        _rule(["CREATE", "UPDATE"], _POD_WRITES),
        {"not-a-writer": "!(request.userInfo.username in $WRITERS)"},
        _maps("annotations") | {"changed": f"({guarded}).filter(key, {_changed()})"},
        _denial(
            "size(variables.changed) == 0",
            "only Tonnage and the device plugins may write allocation annotations",
            "'only Tonnage and the device plugins may write ' + variables.changed[0]"
            ''' + "; a plugin's account belongs in the chart's allocationPolicy.serviceAccounts"''',
        ),
    )


def _agent() -> Manifest:
    """RBAC cannot tie a DaemonSet's account to one node, but the token of each of its pods names the node."""
    node_key = f"key in {_list(_AGENTS_NODE_KEYS)} || key.startsWith('{keys.DELETED_POD_PREFIX}')"
    may_annotate = f"variables.isNode ? {node_key} : key in {_list(_AGENTS_POD_KEYS)}"
    may_label = f"variables.isNode && key in {_list((keys.SERVED, agent_report.RUNTIME_CLASS_LABEL))}"
    unbound = "request.userInfo.?uid.orValue('') in $UNBOUND_AGENTS"
    same = ("spec", "metadata.?finalizers", "metadata.?ownerReferences")
    return _spec(
        _rule(["UPDATE"], ("pods", "nodes")),
        {"an-agent": f"request.userInfo.username in $AGENTS && !({unbound})"},
        _maps("annotations") | _maps("labels", "Labels") | {"isNode": "request.resource.resource == 'nodes'"},
        _denial(
            "(variables.isNode ? object.metadata.name : dyn(object.spec).?nodeName.orValue('')) in "
            "request.userInfo.?extra['authentication.kubernetes.io/node-name'].orValue([])",
            "the agent may change only the node that its token names, and the pods on that node",
        ),
        _denial(
            " && ".join(
                (
                    *(f"object.{field} == oldObject.{field}" for field in same),
                    _changes_only(may_annotate),
                    _changes_only(may_label, "Labels"),
                )
            ),
            "the agent may change only its own annotations and label",
        ),
    )


def _priority() -> Manifest:
    """Any pod may name any PriorityClass, and with one of ours it would outrank every other tenant's."""
    return _spec(
        _rule(["CREATE"], ("pods",)),
        {},
        {"name": "object.spec.?priorityClassName.orValue('')"},
        _denial(
            f"!(variables.name in {_list(_PRIORITY_CLASSES)})",
            f"the PriorityClasses {' and '.join(_PRIORITY_CLASSES)} are only for Tonnage's own pods",
        ),
    )


def _cdi() -> Manifest:
    """Some runtimes add the devices that these annotations name. A tenant can add one at any time."""
    return _spec(
        _rule(["CREATE", "UPDATE"], _POD_WRITES),
        {},
        _maps("annotations"),
        _denial(
            "variables.after.all(key, !(key.startsWith('cdi.k8s.io/') || key.contains('.cdi.k8s.io/')) "
            f"|| !({_changed()}))",
            "a cdi.k8s.io annotation would give the pod devices that it was not granted",
        ),
    )


def _spec(
    rule: Manifest, conditions: dict[str, str], variables: dict[str, str], *denials: Manifest
) -> Manifest:
    def named(expressions: dict[str, str]) -> list[Manifest]:
        return [{"name": name, "expression": text} for name, text in expressions.items()]

    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": named(conditions),
        "variables": named(variables),
        "validations": list(denials),
    }


def _rule(operations: list[str], resources: Sequence[str]) -> Manifest:
    return {"apiGroups": [""], "apiVersions": ["v1"], "operations": operations, "resources": list(resources)}


def _denial(unless: str, message: str, message_expression: str = "") -> Manifest:
    detail = {"messageExpression": message_expression} if message_expression else {}
    return {"expression": unless, "reason": "Forbidden", "message": message} | detail


def _maps(field: str, suffix: str = "") -> dict[str, str]:
    """The variables `after` and `before`, which hold that field of the metadata."""
    new, old = f"object.metadata.{field}", f"oldObject.metadata.{field}"
    return {
        f"after{suffix}": f"has({new}) ? {new} : {{}}",
        f"before{suffix}": f"oldObject != null && has({old}) ? {old} : {{}}",
    }


def _changed(suffix: str = "") -> str:
    """CEL: `key` was added, changed or removed."""
    return f"variables.after{suffix}[?key] != variables.before{suffix}[?key]"


def _changes_only(allowed: str, suffix: str = "") -> str:
    check = f"all(key, ({allowed}) || !({_changed(suffix)}))"
    return f"variables.after{suffix}.{check} && variables.before{suffix}.{check}"


def _list(texts: Sequence[str]) -> str:
    """With single quotes, so that it can stand in a JSON string. No name or key has a quote."""
    return "[" + ", ".join(f"'{text}'" for text in texts) + "]"
