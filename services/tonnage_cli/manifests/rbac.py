"""Each service's identity, and the least it needs."""

from tonnage.runtime.settings import Settings, TopologySettings
from tonnage_cli.manifests import NAMESPACE, Manifest

_RBAC = "rbac.authorization.k8s.io"


def _rule(resource: str, *verbs: str, group: str = "") -> Manifest:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


_EVICTING = _rule("pods/eviction", "create"), _rule("poddisruptionbudgets", "list", group="policy")


def cluster_rules(service: str, settings: Settings) -> list[Manifest]:
    return {
        "accounting": [
            _rule("pods", "get", "list", "watch", "patch"),
            _rule("nodes", "list", "watch", "patch"),
            _rule("resourcequotas", "list", "watch"),
            _rule("pods/status", "patch"),
            _rule("resourcequotas/status", "patch"),
            _rule("events", "create"),
        ],
        "scheduler": [
            _rule("pods", "get", "list", "watch", "patch"),
            _rule("pods/binding", "create"),
            _rule("nodes", "get", "list", "watch", "patch"),
            _rule("events", "create"),
            # `place` answers for a pod as the API server would admit it.
            _rule("namespaces", "get"),
            _rule("resourcequotas", "list"),
            _rule("limitranges", "list"),
            _rule("priorityclasses", "list", group="scheduling.k8s.io"),
            _rule("runtimeclasses", "get", group="node.k8s.io"),
            *(_EVICTING if settings.preemption.enabled else ()),
        ],
        # To keep pods that opt out off the nodes that Tonnage serves.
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
        ],
        "topology": _topology_rules(settings.topology),
    }[service]


def _topology_rules(settings: TopologySettings) -> list[Manifest]:
    slinky = "slinky" in settings.engines
    patches = "k8s" in settings.engines or (slinky and settings.slinky_dynamic_nodes)
    rules = [_rule("nodes", "list", "watch", *(["patch"] if patches else []))]
    if slinky:
        rules += [_rule("pods", "list"), _rule("configmaps", "get", "create", "patch")]
    if "nfd" in settings.engines:
        verbs = "list", "create", "patch", "delete"
        rules += [
            _rule(kind, *verbs, group="nfd.k8s-sigs.io") for kind in ("nodefeatures", "nodefeaturegroups")
        ]
    return rules


def namespace_rules(service: str) -> list[Manifest]:
    """What the service may do in Tonnage's own namespace only."""
    leases = _rule("leases", "get", "create", "patch", group="coordination.k8s.io")
    return {"accounting": [leases], "topology": [leases, _rule("configmaps", "get", "create", "patch")]}.get(
        service, []
    )


def account_name(service: str) -> str:
    return f"tonnage-{service}"


def user_name(service: str, namespace: str = NAMESPACE) -> str:
    return f"system:serviceaccount:{namespace}:{account_name(service)}"


def identity(service: str, settings: Settings, namespace: str = NAMESPACE) -> list[Manifest]:
    """The service's ServiceAccount, with its roles and their bindings."""
    name = account_name(service)
    account = {"name": name, "namespace": namespace}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        *_grant("ClusterRole", {"name": name}, cluster_rules(service, settings), account),
        *_grant("Role", account, namespace_rules(service), account),
    ]


def _grant(kind: str, metadata: Manifest, rules: list[Manifest], account: Manifest) -> list[Manifest]:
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
