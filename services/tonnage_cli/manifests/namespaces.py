"""The namespace selectors that say where the webhooks and the admission policies apply."""

from tonnage.model import keys
from tonnage.runtime.settings import Settings
from tonnage_cli.manifests import Manifest


def reviewed(settings: Settings) -> Manifest:
    """Return a selector of the namespaces whose device pods admission reviews: all but the exempt ones."""
    return _all_but(list(settings.admission.ignore_namespaces))


def tenants(settings: Settings) -> Manifest:
    """Return a selector of the namespaces that are neither exempt nor the system's."""
    return _all_but([*settings.admission.ignore_namespaces, *settings.admission.system_namespaces])


def not_labelled_exempt() -> Manifest:
    """Return the requirement that an administrator has not exempted the namespace with a label."""
    return {"key": keys.WEBHOOK, "operator": "NotIn", "values": ["ignore"]}


def not_named(names: list[str]) -> Manifest:
    """Return the requirement that the namespace has none of these names."""
    return {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": names}


def _all_but(names: list[str]) -> Manifest:
    return {"matchExpressions": [not_labelled_exempt(), *([not_named(names)] if names else [])]}
