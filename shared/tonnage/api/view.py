"""The addresses of the view service, which Kubernetes serves as an aggregated API."""

from urllib.parse import quote

GROUP, VERSION = "view.tonnage.io", "v1"
ROOT = f"/apis/{GROUP}/{VERSION}"
USE_REPORTS = "usereports"
# An admission policy lets the view write only the ConfigMaps whose names start with this.
USAGE_CONFIG_MAPS = "tonnage-usage-"


def view_path(resource: str, namespace: str = "", name: str = "") -> str:
    """Return the path of a resource, or of one item of it. With no namespace, it is the whole cluster's."""
    parts = (*(("namespaces", namespace) if namespace else ()), resource, *((name,) if name else ()))
    return "/".join((ROOT, *(quote(part, safe="") for part in parts)))
