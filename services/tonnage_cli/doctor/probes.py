"""The objects that are sent to the API server to see what becomes of them."""

from collections.abc import Mapping

from tonnage.runtime.settings import Settings
from tonnage.vendors import container_runtimes
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import Manifest

NAME, CONTAINER = "tonnage-doctor", "check"
CARD_LIST = container_runtimes.NVIDIA.variable


def restricted_pod(container: Manifest, spec: Manifest | None = None, *, user: int | None = None) -> Manifest:
    """Return a pod that meets Pod Security's `restricted` level, with the amounts that a quota may need."""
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
    """Return the resource that counts NVIDIA's cards, or another vendor's if NVIDIA is turned off."""
    vendors = Vendors(settings)
    return (vendors["NVIDIA"] if "NVIDIA" in vendors else next(iter(vendors))).spec.count_resource


def slice_pod(settings: Settings) -> Manifest:
    """Return a pod that asks for one card, which the webhook must send to Tonnage's scheduler."""
    return restricted_pod({"resources": {"limits": {count_resource(settings): "1"}}})


def greedy_pod() -> Manifest:
    """Return a pod that asks for no card, and names all cards in its environment as CUDA images do."""
    return restricted_pod({"env": [{"name": CARD_LIST, "value": "all"}]})


def host_path_pod(labels: Mapping[str, str]) -> Manifest:
    """Return a pod that mounts a host folder as the agent does, which only the level `privileged` allows."""
    pod = restricted_pod({}, {"volumes": [{"name": "host", "hostPath": {"path": "/var/lib/kubelet"}}]})
    pod["metadata"]["labels"] |= labels
    return pod


def bad_quota(settings: Settings) -> Manifest:
    """Return a quota that Kubernetes accepts, and that the validating webhook always denies."""
    return {"metadata": {"generateName": f"{NAME}-"}, "spec": {"hard": {count_resource(settings): "1"}}}
