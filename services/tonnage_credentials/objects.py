"""The Kubernetes objects that hold credentials: where they are, and how they are marked as ours."""

from typing import Any, NamedTuple

from tonnage.api import view
from tonnage.kube.client import Absent, Kube, segment
from tonnage_credentials.core.model import Spec

Manifest = dict[str, Any]

_REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1"
# Helm and Argo CD delete an object that has left the chart's manifest, unless it has these.
_KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}


class Address(NamedTuple):
    """Where an object is on the API server: the path of its collection, and its name."""

    collection: str
    name: str

    @property
    def path(self) -> str:
        """The object's own path."""
        return f"{self.collection}/{segment(self.name)}"


MUTATING = Address(f"{_REGISTRATIONS}/mutatingwebhookconfigurations", "tonnage")
VALIDATING = Address(f"{_REGISTRATIONS}/validatingwebhookconfigurations", "tonnage")
API_SERVICE = Address("/apis/apiregistration.k8s.io/v1/apiservices", f"{view.VERSION}.{view.GROUP}")


def secret_address(spec: Spec, name: str) -> Address:
    """Return the address of a Secret in the installation's namespace."""
    return _in_namespace(spec, "secrets", name)


def trust_address(spec: Spec) -> Address:
    """Return the address of the ConfigMap that gives pods the CAs to trust."""
    return _in_namespace(spec, "configmaps", "tonnage-trust")


def owner_address(spec: Spec) -> Address:
    """Return the address of the Secrets' owner, with which Kubernetes deletes them at an uninstall.

    Every version of the chart has this object. With one that only this version has, a rollback would delete
    the Secrets.
    """
    return _in_namespace(spec, "serviceaccounts", "tonnage-admission")


async def read(kube: Kube, address: Address) -> Manifest:
    """Return the object, or an empty mapping if it does not exist."""
    try:
        return await kube.get(address.path, Manifest)
    except Absent:
        return {}


async def update(kube: Kube, address: Address, current: Manifest, changes: Manifest) -> Manifest:
    """Apply a merge patch, which the API server refuses if the object is no longer as `current` has it."""
    version = {"resourceVersion": current["metadata"]["resourceVersion"]}
    return await kube.patch(
        address.path, changes | {"metadata": changes.get("metadata", {}) | version}, Manifest
    )


def missing_metadata(current: Manifest, owner: Manifest) -> Manifest:
    """Return the metadata that an object still needs to outlive an upgrade and be deleted with its owner."""
    metadata, missing = current.get("metadata", {}), Manifest()
    if not _KEEP.items() <= metadata.get("annotations", {}).items():
        missing["annotations"] = dict(_KEEP)
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    owners = metadata.get("ownerReferences", [])
    if all(reference["uid"] != uid for reference in owners):
        ours = {"apiVersion": "v1", "kind": "ServiceAccount", "name": name, "uid": uid}
        missing["ownerReferences"] = [*(reference for reference in owners if reference["name"] != name), ours]
    return missing


def _in_namespace(spec: Spec, resource: str, name: str) -> Address:
    return Address(f"/api/v1/namespaces/{segment(spec.namespace)}/{resource}", name)
