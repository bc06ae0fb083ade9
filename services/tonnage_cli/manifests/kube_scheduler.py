"""The kube-scheduler configuration that hands device pods to the scheduler service."""

import math
from collections.abc import Sequence

from tonnage_cli.manifests import Manifest

_FILTER_SECONDS = 10
# kube-scheduler must wait longer than the service, so that a slow bind ends with the service's own answer.
BIND_MARGIN_SECONDS = 10
# A refused pod is retried ahead of a new pod only once its backoff is over, so the backoff must outlast one
# round of retries of thousands of pods. From 1.34 a backoff delays no retry while kube-scheduler is idle,
# unless that pod keeps getting errors.
MAX_BACKOFF_SECONDS = 120
# An older kube-scheduler makes an activated pod wait out its backoff, so the chart gives it a short one.
MAX_BACKOFF_SECONDS_BEFORE_1_34 = 3
# Fifty times the stock weights, so that the node policy only breaks ties between a pod's preferences.
_PREFERENCE_WEIGHTS = {
    "NodeAffinity": 100,
    "InterPodAffinity": 100,
    "PodTopologySpread": 100,
    "TaintToleration": 150,
}
# Level with the two stock plugins that score free CPU and memory.
_POLICY_WEIGHT = 2


def stock_configuration() -> Manifest:
    """Return a configuration that leaves kube-scheduler at its defaults."""
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def configuration(
    profiles: Sequence[str],
    extender_url: str,
    resource_names: Sequence[str],
    bind_timeout_seconds: float,
    *,
    tonnage_preempts: bool = False,
) -> Manifest:
    """Return the configuration of a kube-scheduler that has the scheduler service as its extender.

    The API connection and leader election are left out, because they depend on the deployment.
    """
    return assemble(
        profiles=[profile(name, tonnage_preempts=tonnage_preempts) for name in profiles],
        extender_url=extender_url,
        managed_resources=[managed_resource(name) for name in resource_names],
        bind_timeout=f"{math.ceil(bind_timeout_seconds) + BIND_MARGIN_SECONDS}s",
        max_backoff_seconds=MAX_BACKOFF_SECONDS,
    )


def profile(scheduler_name: str, *, tonnage_preempts: bool) -> Manifest:
    """Return the profile that schedules the pods with that `schedulerName`.

    Where Tonnage preempts, kube-scheduler must not: its victims would be evicted on top of Tonnage's, with no
    regard for gangs, a minimum runtime or a pod that is not preemptible.
    """
    no_preemption = {"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}} if tonnage_preempts else {}
    weights = [{"name": name, "weight": weight} for name, weight in _PREFERENCE_WEIGHTS.items()]
    # By default this plugin spreads every Deployment, which at its raised weight would undo binpack.
    spread_only_as_asked = {"name": "PodTopologySpread", "args": {"defaultingType": "List"}}
    return {
        "schedulerName": scheduler_name,
        "plugins": {"score": {"enabled": weights}} | no_preemption,
        "pluginConfig": [spread_only_as_asked],
    }


def managed_resource(name: str) -> Manifest:
    """Return the entry that has kube-scheduler leave the accounting of a resource to its extender."""
    return {"name": name, "ignoredByScheduler": True}


def assemble(
    *,
    profiles: list[Manifest],
    extender_url: str,
    managed_resources: list[Manifest],
    bind_timeout: str,
    max_backoff_seconds: int,
) -> Manifest:
    """Return the configuration, given the parts that vary between installations."""
    extender = {"urlPrefix": extender_url, "nodeCacheCapable": True}
    return stock_configuration() | {
        # kube-scheduler cannot see free slices, so a sample of nodes may miss the only one that fits.
        "percentageOfNodesToScore": 100,
        "podMaxBackoffSeconds": max_backoff_seconds,
        "profiles": profiles,
        # An entry has one timeout, hence two entries; a resource may be listed in only one of them.
        "extenders": [
            extender
            | {"filterVerb": "filter", "preemptVerb": "preempt", "httpTimeout": f"{_FILTER_SECONDS}s"}
            | {"prioritizeVerb": "prioritize", "weight": _POLICY_WEIGHT},
            extender
            | {"bindVerb": "bind", "httpTimeout": bind_timeout, "managedResources": managed_resources},
        ],
    }
