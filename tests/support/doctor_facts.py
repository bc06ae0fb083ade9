"""Facts for the checks: a healthy installation, of which each test changes a part."""

import msgspec

from tonnage.model import agent_report
from tonnage.model.objects import KubeObject
from tonnage.runtime.settings import Settings
from tonnage_cli.doctor import objects
from tonnage_cli.doctor.facts import DryRun, Fact, Facts, Installation, Plugin
from tonnage_cli.simulation.nodes import simulated_node

NOT_INSTALLED = {
    "installation": None,
    "workloads": [],
    "pods": [],
    "slice_pod": None,
    "greedy_pod": None,
    "bad_quota": None,
}
SCHEDULER = {"name": "kube-scheduler", "image": "registry.example:5000/kube-scheduler:v1.34.3"}


def node(name="a", *, labels=None, report=(), registered=True, allocatable=None, ready=True, **info):
    """A node of the agent's. `report` changes fields of the agent's report; None means that there is none."""
    made = simulated_node(name, cards=8)
    made["metadata"]["labels"] = {"gpu": "on"} if labels is None else labels
    made["status"]["nodeInfo"] = {"containerRuntimeVersion": "containerd://2.1.4"} | info
    made["status"]["conditions"][0]["status"] = str(ready)
    if not registered:
        made["metadata"]["annotations"] = {}
    if allocatable is not None or not registered:
        made["status"]["capacity"] = made["status"]["allocatable"] = {"nvidia.com/gpu": str(allocatable or 0)}
    if report is not None:
        fields = {"device_list": "envvar", "hami_core": "installed"} | dict(report)
        text = agent_report.write_report(agent_report.AgentReport(**fields))
        made["metadata"]["annotations"][agent_report.KEY] = text
    return msgspec.convert(made, objects.Node)


def bare_node(name="a", **rest):
    """One on which no plugin has run."""
    return node(name, **{"registered": False, "report": None} | rest)


def workload(component, *, kind="Deployment", wanted=2, ready=None, annotations=None, name=None, **pod_spec):
    labels, ready = {"app.kubernetes.io/component": component}, wanted if ready is None else ready
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod_spec},
    }
    status = {"desiredNumberScheduled": wanted, "numberReady": ready}
    if kind != "DaemonSet":
        spec["replicas"], status = wanted, {"readyReplicas": ready}
    metadata = {"name": name or f"tonnage-{component}", "namespace": "gpus", "annotations": annotations or {}}
    made = {"kind": kind, "metadata": metadata, "spec": spec, "status": status}
    return msgspec.convert(made, objects.Workload)


def agent(**rest):
    return workload("agent", kind="DaemonSet", **{"nodeSelector": {"gpu": "on"}} | rest)


def plugin(*nodes, component="", **rest):
    return Plugin(workload(component, kind="DaemonSet", name="plugin", **rest), frozenset(nodes))


def pod(component="", on="a", spec=None, annotations=None, **status):
    labels = {"app.kubernetes.io/component": component}
    metadata = {"name": f"{component}-1", "labels": labels, "annotations": annotations or {}}
    made = {"metadata": metadata, "spec": {"nodeName": on} | (spec or {}), "status": status}
    return msgspec.convert(made, objects.Pod)


def namespaces(**labels):
    names = {"gpus": {}, "default": {}} | labels
    return [msgspec.convert({"metadata": {"name": n, "labels": own}}, KubeObject) for n, own in names.items()]


def operator(**spec):
    return msgspec.convert({"spec": spec}, objects.ClusterPolicy)


def settings(**sections):
    return msgspec.convert(sections, Settings)


def admitted(scheduler="tonnage-scheduler", cards="void"):
    containers = [{"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": cards}]}]
    return DryRun(stored=pod(spec={"schedulerName": scheduler, "containers": containers}))


def facts(version="v1.34.1", **changes):
    values = {
        "installation": Installation("gpus", "prod", objects.WebhookConfiguration()),
        "settings": Settings(),
        "nodes": [node()],
        "namespaces": namespaces(),
        "runtime_classes": [],
        "cluster_policy": None,
        "workloads": [workload("admission"), workload("scheduler", containers=[SCHEDULER]), agent()],
        "pods": [pod("agent")],
        "plugins": [],
        "hami_schedulers": [],
        "mutating_webhooks": [],
        "slice_pod": admitted(),
        "greedy_pod": admitted(),
        "bad_quota": DryRun(refusal='admission webhook "quotas.tonnage.io" denied the request'),
        "host_path_pod": DryRun(stored=pod()),
        "queues": None,
        "view": None,
    } | changes
    return Facts("gpus", "default", version, **{name: Fact(value) for name, value in values.items()})


def before_install(**changes):
    return facts(**NOT_INSTALLED | {"nodes": [bare_node()]} | changes)
