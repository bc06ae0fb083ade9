"""The APIService that puts the view behind the API server, and the role that lets people ask it."""

from tonnage.api.view import GROUP, VERSION
from tonnage_cli.manifests import Manifest

NAME = f"{VERSION}.{GROUP}"
PATH = f"/apis/apiregistration.k8s.io/v1/apiservices/{NAME}"
SERVICE = "tonnage-view"

_RBAC = "rbac.authorization.k8s.io"
_VIEWER = "tonnage-viewer"


def server_name(namespace: str) -> str:
    """Return the name that the API server expects in the view's certificate."""
    return f"{SERVICE}.{namespace}.svc"


def manifest(namespace: str, port: int) -> Manifest:
    """Return the APIService, without its `caBundle`."""
    return {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": NAME},
        "spec": {
            "group": GROUP,
            "version": VERSION,
            # The lowest, so that `kubectl get` takes any name that another group also has for that group's.
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
            "service": {"name": SERVICE, "namespace": namespace, "port": port},
        },
    }


def viewer_role() -> Manifest:
    """Return the ClusterRole that lets a request through to the view, which then decides what it may see.

    Kubernetes' `view`, `edit` and `admin` roles include it.
    """
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": _VIEWER, "labels": {f"{_RBAC}/aggregate-to-view": "true"}},
        "rules": [
            {"apiGroups": [GROUP], "resources": ["*"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": [GROUP], "resources": ["placements"], "verbs": ["create"]},
        ],
    }


def viewer_binding() -> Manifest:
    """Return the binding of that role to every authenticated user, for those whose roles are their own."""
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": _VIEWER},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": _VIEWER},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}],
    }
