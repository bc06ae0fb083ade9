"""The Kubernetes objects that register Tonnage with a cluster, built by pure functions.

This is their only source. The local stack creates these objects directly, and the subpackage `chart` writes
the same objects into the Helm chart's data files.
"""

from typing import Any

Manifest = dict[str, Any]

NAMESPACE = "tonnage"
