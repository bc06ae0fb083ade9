"""The ValidatingAdmissionPolicies, which the API server enforces even while Tonnage is down."""

from collections.abc import Sequence
from dataclasses import dataclass

from tonnage.admission.review import allocation_keys
from tonnage.api.view import USAGE_CONFIG_MAPS
from tonnage.model import agent_report, keys
from tonnage.model.queue import MIRROR
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import NAMESPACE, Manifest, namespaces, rbac
from tonnage_cli.manifests.conditions import WITH_QUEUES, only_if, select

_VERSION = "admissionregistration.k8s.io/v1"
# The services that write allocation annotations.
GRANTING_SERVICES = "accounting", "scheduler", "refit", "agent"
# A write to a pod's status can change its annotations, and so can either kind of Binding.
_POD_WRITES = "pods", "pods/status", "pods/binding", "bindings"
_PRIORITY_CLASSES = "tonnage-services", "tonnage-agent"
_AGENTS_POD_KEYS = keys.BIND_PHASE, keys.IDLE_SINCE, "hami.io/vgpu-devices-to-allocate"
_AGENTS_NODE_KEYS = (
    keys.LOCK,
    keys.LOCK_CONFIRMED,
    "hami.io/node-nvidia-register",
    "hami.io/node-nvidia-score",
    agent_report.KEY,
)


@dataclass(frozen=True)
class PolicyInputs:
    """What the policies need to know about an installation. All but the first three are CEL lists."""

    namespace: str  # Tonnage's own
    tenant_namespaces: Manifest  # a selector
    view_lease: str  # its name
    writers: str  # the users who may write allocation annotations
    allocation_keys: str  # those annotations
    unbound_agents: str = "[]"  # see `manifests`


def manifests(
    settings: Settings,
    other_writers: Sequence[str],
    unbound_agents: Sequence[str] = (),
    namespace: str = NAMESPACE,
) -> list[Manifest]:
    """Return each policy and its binding, for the settings.

    `other_writers` are the users who may write allocations besides Tonnage. `unbound_agents` are the UIDs of
    agent identities that belong to no pod, and so to no node: the local stack has one, and the chart none.
    """
    writers = [*(rbac.user_name(name, namespace) for name in GRANTING_SERVICES), *other_writers]
    inputs = PolicyInputs(
        namespace,
        namespaces.tenants(settings),
        settings.view.lease_name,
        writers=_cel_list(writers),
        allocation_keys=_cel_list(allocation_keys(Vendors(settings))),
        unbound_agents=_cel_list(unbound_agents),
    )
    return select(assemble(inputs), settings)


def assemble(inputs: PolicyInputs) -> list[Manifest]:
    """Return each policy, followed by its binding, with conditions that `select` has yet to apply."""
    other_namespaces = {"matchExpressions": [namespaces.not_named([inputs.namespace])]}
    return [
        *_policy_and_binding("tonnage-allocations", _allocations(inputs)),
        *_policy_and_binding("tonnage-agent", _agent(inputs)),
        *_policy_and_binding("tonnage-view", _view(inputs)),
        *_policy_and_binding("tonnage-priority", _priority(), other_namespaces),
        *only_if(WITH_QUEUES, *_policy_and_binding("tonnage-queues", _queues())),
        *_policy_and_binding("tonnage-cdi", _cdi(), inputs.tenant_namespaces),
    ]


def _policy_and_binding(name: str, spec: Manifest, selector: Manifest | None = None) -> list[Manifest]:
    binding: Manifest = {"policyName": name, "validationActions": ["Deny"]}
    if selector:
        binding["matchResources"] = {"namespaceSelector": selector}
    specs = {"ValidatingAdmissionPolicy": spec, "ValidatingAdmissionPolicyBinding": binding}
    return [
        {"apiVersion": _VERSION, "kind": kind, "metadata": {"name": name}, "spec": specs[kind]}
        for kind in specs
    ]


def _allocations(inputs: PolicyInputs) -> Manifest:
    """Return the policy that only Tonnage and the device plugins may say what a pod was granted."""
    slices = f"key.contains('{keys.SLICE_INFIX}')"
    guarded = (
        f"{inputs.allocation_keys} + variables.after.filter(key, {slices})"
        f" + variables.before.filter(key, {slices})"
    )
    return _spec(
        _rule(["CREATE", "UPDATE"], _POD_WRITES),
        {"not-a-writer": f"!(request.userInfo.username in {inputs.writers})"},
        _metadata_variables("annotations") | {"changed": f"({guarded}).filter(key, {_changed()})"},
        _denial(
            "size(variables.changed) == 0",
            "only Tonnage and the device plugins may write allocation annotations",
            "'only Tonnage and the device plugins may write ' + variables.changed[0]"
            ''' + "; a plugin's account belongs in the chart's allocationPolicy.serviceAccounts"''',
        ),
    )


def _agent(inputs: PolicyInputs) -> Manifest:
    """Return the policy that an agent may change only its own keys, on its own node and that node's pods.

    RBAC cannot tie a DaemonSet's account to one node, but the token of each of its pods names the node.
    """
    node_key = f"key in {_cel_list(_AGENTS_NODE_KEYS)} || key.startsWith('{keys.DELETED_POD_PREFIX}')"
    may_annotate = f"variables.isNode ? {node_key} : key in {_cel_list(_AGENTS_POD_KEYS)}"
    may_label = f"variables.isNode && key in {_cel_list((keys.SERVED, agent_report.RUNTIME_CLASS_LABEL))}"
    agents = _cel_list([rbac.user_name("agent", inputs.namespace)])
    unbound = f"request.userInfo.?uid.orValue('') in {inputs.unbound_agents}"
    unchanged_fields = ("spec", "metadata.?finalizers", "metadata.?ownerReferences")
    return _spec(
        _rule(["UPDATE"], ("pods", "nodes")),
        {"an-agent": f"request.userInfo.username in {agents} && !({unbound})"},
        _metadata_variables("annotations")
        | _metadata_variables("labels", "Labels")
        | {"isNode": "request.resource.resource == 'nodes'"},
        _denial(
            "(variables.isNode ? object.metadata.name : dyn(object.spec).?nodeName.orValue('')) in "
            "request.userInfo.?extra['authentication.kubernetes.io/node-name'].orValue([])",
            "the agent may change only the node that its token names, and the pods on that node",
        ),
        _denial(
            " && ".join(
                (
                    *(f"object.{field} == oldObject.{field}" for field in unchanged_fields),
                    _changes_only(may_annotate),
                    _changes_only(may_label, "Labels"),
                )
            ),
            "the agent may change only its own annotations and label",
        ),
    )


def _view(inputs: PolicyInputs) -> Manifest:
    """Return the policy that the view may write only its Lease and the ConfigMaps of usage.

    Tenants can reach the view, and its namespace also holds the settings and the ledger's Lease.
    """
    rule = _rule(["CREATE", "UPDATE", "DELETE"], ("configmaps", "leases"))
    return _spec(
        rule | {"apiGroups": ["", "coordination.k8s.io"]},
        {"the-view": f"request.userInfo.username == '{rbac.user_name('view', inputs.namespace)}'"},
        {"name": "request.?name.orValue('')"},
        _denial(
            f"request.resource.resource == 'leases' ? variables.name == '{inputs.view_lease}'"
            f" : variables.name.startsWith('{USAGE_CONFIG_MAPS}')",
            f"the view may write only its own Lease and the ConfigMaps {USAGE_CONFIG_MAPS}*",
        ),
    )


def _priority() -> Manifest:
    """Return the policy that keeps Tonnage's PriorityClasses from other pods.

    Any pod may name any PriorityClass, and with one of Tonnage's it would outrank every other tenant's.
    """
    return _spec(
        _rule(["CREATE"], ("pods",)),
        {},
        {"name": "object.spec.?priorityClassName.orValue('')"},
        _denial(
            f"!(variables.name in {_cel_list(_PRIORITY_CLASSES)})",
            f"the PriorityClasses {' and '.join(_PRIORITY_CLASSES)} are only for Tonnage's own pods",
        ),
    )


def _queues() -> Manifest:
    """Return the policy that a pod stays in its queue, and stays evictable, once it has been created.

    The writer checks a queue's limits only when it grants cards. A Binding's labels and annotations are
    copied to its pod, which this policy cannot see, so a Binding is compared with a pod that has none.
    """
    return _spec(
        _rule(["CREATE", "UPDATE"], _POD_WRITES),
        {"not-a-new-pod": "request.operation == 'UPDATE' || request.kind.kind == 'Binding'"},
        _metadata_variables("annotations")
        | _metadata_variables("labels", "Labels")
        | {
            "ownersAfter": "object.metadata.?ownerReferences.orValue([])",
            "ownersBefore": "oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([])",
        },
        _denial(
            f"variables.afterLabels[?'{keys.QUEUE}'] == variables.beforeLabels[?'{keys.QUEUE}']",
            f"the label {keys.QUEUE} cannot change once a pod exists; create the pod again",
        ),
        _denial(
            f"!({_is_marked_to_stay('after')}) || {_is_marked_to_stay('before')}",
            f"while queues are on, a pod can get {keys.PREEMPTIBLE}: false only when it is created",
        ),
        # The cluster's own DaemonSets must still be able to adopt their orphans, which hold no cards.
        _denial(
            "!variables.ownersAfter.exists(owner, owner.kind == 'DaemonSet')"
            " || variables.ownersBefore.exists(owner, owner.kind == 'DaemonSet')"
            " || dyn(object).?spec.?schedulerName.orValue('') == 'default-scheduler'",
            "while queues are on, a DaemonSet cannot adopt this pod, since it could then not be evicted",
        ),
    )


def _is_marked_to_stay(side: str) -> str:
    """Return CEL that is true if the keys `before` or `after` a write forbid an eviction."""
    annotation, label = (
        f"variables.{side}{each}[?'{keys.PREEMPTIBLE}'].orValue('')" for each in ("", "Labels")
    )
    return f"'false' in [{annotation}, {label}] || '{MIRROR}' in variables.{side}"


def _cdi() -> Manifest:
    """Return the policy that refuses CDI annotations on a pod.

    Some runtimes add the devices that these annotations name. A tenant can add one at any time.
    """
    return _spec(
        _rule(["CREATE", "UPDATE"], _POD_WRITES),
        {},
        _metadata_variables("annotations"),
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


def _metadata_variables(field: str, suffix: str = "") -> dict[str, str]:
    """Return the CEL variables `after` and `before`, which hold that field of the new and old metadata."""
    new, old = f"object.metadata.{field}", f"oldObject.metadata.{field}"
    return {
        f"after{suffix}": f"has({new}) ? {new} : {{}}",
        f"before{suffix}": f"oldObject != null && has({old}) ? {old} : {{}}",
    }


def _changed(suffix: str = "") -> str:
    """Return CEL that is true if `key` was added, changed or removed."""
    return f"variables.after{suffix}[?key] != variables.before{suffix}[?key]"


def _changes_only(allowed: str, suffix: str = "") -> str:
    """Return CEL that is true if every key that changed satisfies the expression `allowed`."""
    check = f"all(key, ({allowed}) || !({_changed(suffix)}))"
    return f"variables.after{suffix}.{check} && variables.before{suffix}.{check}"


def _cel_list(texts: Sequence[str]) -> str:
    """Return the texts as a CEL list. No user name or key holds a quote, so none is escaped."""
    return "[" + ", ".join(f"'{text}'" for text in texts) + "]"
