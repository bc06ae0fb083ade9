"""Each service's ServiceAccount, and the least permissions that the service needs."""

from tonnage.api import view
from tonnage.runtime.settings import Settings
from tonnage.workloads.objects import KINDS
from tonnage_cli.manifests import NAMESPACE, Manifest
from tonnage_cli.manifests.conditions import WITH_EVICTION, WITH_QUEUES, Condition, only_if, select, unless

_RBAC = "rbac.authorization.k8s.io"


def _rule(resource: str, *verbs: str, group: str = "") -> Manifest:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


_TOPOLOGY_PATCHES_NODES: Condition = [
    {"topology.engines": "k8s"},
    {"topology.engines": "slinky", "topology.slinkyDynamicNodes": True},
]
_LEASES = _rule("leases", "get", "create", "patch", group="coordination.k8s.io")

# What each service may do anywhere in the cluster.
CLUSTER_RULES: dict[str, list[Manifest]] = {
    "accounting": [
        _rule("pods", "get", "list", "watch", "patch"),
        _rule("nodes", "list", "watch", "patch"),
        _rule("resourcequotas", "list", "watch"),
        _rule("pods/status", "patch"),
        _rule("resourcequotas/status", "patch"),
        _rule("events", "create"),
        *only_if(
            WITH_QUEUES,
            _rule("queues", "list", "watch", group="tonnage.io"),
            _rule("queues/status", "patch", group="tonnage.io"),
            _rule("namespaces", "list", "watch"),
        ),
    ],
    "scheduler": [
        _rule("pods", "get", "list", "watch", "patch"),
        _rule("pods/binding", "create"),
        _rule("nodes", "get", "list", "watch", "patch"),
        _rule("events", "create"),
        # kube-scheduler's rules read these, so Tonnage's plans must too.
        _rule("namespaces", "get", "list", "watch"),
        _rule("persistentvolumeclaims", "list", "watch"),
        _rule("persistentvolumes", "list", "watch"),
        _rule("storageclasses", "list", "watch", group="storage.k8s.io"),
        # These declare gangs. A Job's deadline also decides whether its pods may backfill.
        *(_rule(kind.plural, "get", "list", "watch", group=kind.group) for kind in KINDS),
        # A `place` request is answered for the pod as the API server would admit it.
        _rule("resourcequotas", "list"),
        _rule("limitranges", "list"),
        _rule("priorityclasses", "list", group="scheduling.k8s.io"),
        _rule("runtimeclasses", "get", group="node.k8s.io"),
        *only_if(
            WITH_EVICTION,
            _rule("pods/eviction", "create"),
            _rule("poddisruptionbudgets", "list", "watch", group="policy"),
        ),
    ],
    # To keep pods that opt out of Tonnage off the nodes that Tonnage serves.
    "admission": [_rule("nodes", "get"), _rule("pods", "get")],
    "refit": [
        _rule("pods", "get", "patch"),
        _rule("tokenreviews", "create", group="authentication.k8s.io"),
        _rule("events", "create"),
    ],
    "agent": [
        _rule("pods", "get", "list", "watch", "patch"),
        _rule("nodes", "get", "list", "watch", "patch"),
        _rule("events", "create"),
        _rule("runtimeclasses", "get", group="node.k8s.io"),
        _rule(view.USE_REPORTS, "create", group=view.GROUP),
    ],
    "view": [
        _rule("subjectaccessreviews", "create", group="authorization.k8s.io"),
        # Only kube-system has it. A binding there would be an object outside the release's namespace.
        _rule("configmaps", "list", "watch") | {"resourceNames": ["extension-apiserver-authentication"]},
        _rule("nodes", "list", "watch"),
        _rule("pods", "get", "list"),
    ],
    "topology": [
        *only_if(_TOPOLOGY_PATCHES_NODES, _rule("nodes", "list", "watch", "patch")),
        *unless(_TOPOLOGY_PATCHES_NODES, _rule("nodes", "list", "watch")),
        *only_if(
            [{"topology.engines": "slinky"}],
            _rule("pods", "list"),
            _rule("configmaps", "get", "create", "patch"),
        ),
        *only_if(
            [{"topology.engines": "nfd"}],
            _rule("nodefeatures", "list", "create", "patch", "delete", group="nfd.k8s-sigs.io"),
            _rule("nodefeaturegroups", "list", "create", "patch", "delete", group="nfd.k8s-sigs.io"),
        ),
    ],
}

# What each service may do in Tonnage's own namespace only.
NAMESPACE_RULES: dict[str, list[Manifest]] = {
    "accounting": [_LEASES],
    "topology": [_LEASES, _rule("configmaps", "get", "create", "patch")],
    # The policy `tonnage-view` narrows these to its own objects, whose names RBAC cannot list beforehand.
    "view": [_LEASES, _rule("configmaps", "get", "list", "create", "patch", "delete")],
}


def cluster_rules(service: str, settings: Settings) -> list[Manifest]:
    """Return the rules of the service's ClusterRole under the settings."""
    return select(CLUSTER_RULES[service], settings)


def account_name(service: str) -> str:
    """Return the name of the service's ServiceAccount, which its roles share."""
    return f"tonnage-{service}"


def user_name(service: str, namespace: str = NAMESPACE) -> str:
    """Return the user name under which the API server knows the service."""
    return f"system:serviceaccount:{namespace}:{account_name(service)}"


def identity(service: str, settings: Settings, namespace: str = NAMESPACE) -> list[Manifest]:
    """Return the service's ServiceAccount, with its roles and their bindings."""
    name = account_name(service)
    account = {"name": name, "namespace": namespace}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        *_role_and_binding("ClusterRole", {"name": name}, cluster_rules(service, settings), account),
        *_role_and_binding("Role", account, select(NAMESPACE_RULES.get(service, ()), settings), account),
    ]


def _role_and_binding(
    kind: str, metadata: Manifest, rules: list[Manifest], account: Manifest
) -> list[Manifest]:
    if not rules:
        return []
    return [
        {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": dict(metadata), "rules": rules},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": f"{kind}Binding",
            "metadata": dict(metadata),
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", **account}],
        },
    ]
