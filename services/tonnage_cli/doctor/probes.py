"""The objects that are sent to the API server to see what becomes of them."""

from collections.abc import Mapping

from tonnage.runtime.settings import Settings
from tonnage.vendors import container_runtimes
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import Manifest

NAME, CONTAINER = "tonnage-doctor", "check"
CARD_LIST = container_runtimes.NVIDIA.variable


def restricted_pod(container: Manifest, spec: Manifest | None = None, *, user: int | None = None) -> Manifest:
    """A pod that meets Pod Security's `restricted` level, and names the amounts that a quota may demand."""
    limits = {"cpu": "500m", "memory": "512Mi"} | container.get("resources", {}).get("limits", {})
    confined = {
        "name": CONTAINER,
        "image": NAME,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    resources = {"limits": limits, "requests": {"cpu": "50m", "memory": "128Mi"}}
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": f"{NAME}-", "labels": {"app.kubernetes.io/name": NAME}},
        "spec": {
            "containers": [confined | container | {"resources": resources}],
            "automountServiceAccountToken": False,
            "securityContext": context | ({"runAsUser": user} if user else {}),
            **(spec or {}),
        },
    }


def count_resource(settings: Settings) -> str:
    """NVIDIA's, unless that vendor is turned off."""
    vendors = Vendors(settings)
    return (vendors["NVIDIA"] if "NVIDIA" in vendors else next(iter(vendors))).spec.count_resource


def slice_pod(settings: Settings) -> Manifest:
    return restricted_pod({"resources": {"limits": {count_resource(settings): "1"}}})


def greedy_pod() -> Manifest:
    """It asks for no card, and names them all as CUDA images do."""
    return restricted_pod({"env": [{"name": CARD_LIST, "value": "all"}]})


def host_path_pod(labels: Mapping[str, str]) -> Manifest:
    """Like the agent's, it mounts a host folder, which only Pod Security's `privileged` level allows."""
    pod = restricted_pod({}, {"volumes": [{"name": "host", "hostPath": {"path": "/var/lib/kubelet"}}]})
    pod["metadata"]["labels"] |= labels
    return pod


def bad_quota(settings: Settings) -> Manifest:
    """Kubernetes accepts it, and the validating webhook denies it whatever the settings."""
    return {"metadata": {"generateName": f"{NAME}-"}, "spec": {"hard": {count_resource(settings): "1"}}}
