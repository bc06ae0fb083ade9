"""The kube-scheduler configuration that hands device pods to the scheduler service."""

import math
from collections.abc import Sequence

from tonnage_cli.manifests import Manifest

_FILTER_SECONDS = 10
# kube-scheduler must outwait the service, so that a slow bind ends with the service's own answer.
_BIND_MARGIN_SECONDS = 10
# A refused pod is retried ahead of a new one only once its backoff is over, so this must outlast a round of
# thousands. From 1.34 it delays no retry while kube-scheduler is idle, unless that pod keeps getting errors.
# An older one would make a woken pod sit it out, so the chart gives that 3 s.
_MAX_BACKOFF_SECONDS = 120
# Fifty times the stock weights, so that the node policy only breaks ties between a pod's preferences.
_PREFERENCES = {
    "NodeAffinity": 100,
    "InterPodAffinity": 100,
    "PodTopologySpread": 100,
    "TaintToleration": 150,
}
# Level with the two stock plugins that score free CPU and memory.
_POLICY_WEIGHT = 2


def stock_configuration() -> Manifest:
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def configuration(
    profiles: Sequence[str], extender_url: str, resource_names: Sequence[str], bind_timeout_seconds: float
) -> Manifest:
    """Everything but the API connection and leader election, which depend on the deployment."""
    extender = {"urlPrefix": extender_url, "nodeCacheCapable": True}
    weights = [{"name": name, "weight": weight} for name, weight in _PREFERENCES.items()]
    # By default it spreads every Deployment, which at that weight would undo binpack.
    only_as_asked = {"name": "PodTopologySpread", "args": {"defaultingType": "List"}}
    scoring = {"plugins": {"score": {"enabled": weights}}, "pluginConfig": [only_as_asked]}
    return stock_configuration() | {
        # kube-scheduler cannot see free slices, so a sample of nodes may miss the only one that fits.
        "percentageOfNodesToScore": 100,
        "podMaxBackoffSeconds": _MAX_BACKOFF_SECONDS,
        "profiles": [{"schedulerName": name} | scoring for name in profiles],
        # An entry has one timeout, hence two entries; a resource may be listed in only one of them.
        "extenders": [
            extender
            | {"filterVerb": "filter", "preemptVerb": "preempt", "httpTimeout": f"{_FILTER_SECONDS}s"}
            | {"prioritizeVerb": "prioritize", "weight": _POLICY_WEIGHT},
            extender
            | {
                "bindVerb": "bind",
                "httpTimeout": f"{math.ceil(bind_timeout_seconds) + _BIND_MARGIN_SECONDS}s",
                "managedResources": [{"name": name, "ignoredByScheduler": True} for name in resource_names],
            },
        ],
    }
