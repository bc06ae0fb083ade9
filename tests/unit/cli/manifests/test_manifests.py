import pytest

from tonnage.runtime.settings import load_settings
from tonnage_cli.manifests import kube_scheduler, rbac, webhook


def test_kube_scheduler_outwaits_the_services_bind_but_not_its_filter():
    deciding, binding = kube_scheduler.configuration(["ours"], "http://x", ["a.io/b"], 44.5)["extenders"]
    assert (deciding["filterVerb"], deciding["httpTimeout"]) == ("filter", "10s")
    assert (binding["bindVerb"], binding["httpTimeout"]) == ("bind", "55s")


def test_only_device_pods_fail_closed_and_never_at_the_secret_path():
    settings = load_settings(None, {})
    entries = webhook.mutating({}, settings)["webhooks"], webhook.validating({}, settings)["webhooks"]

    closed = [[entry["name"] for entry in each if entry["failurePolicy"] == "Fail"] for each in entries]

    assert closed == [["device-pods.tonnage.io"], []]


@pytest.mark.parametrize(
    ("environ", "verbs"),
    [
        ({"ENGINES": "k8s"}, ["list", "watch", "patch"]),
        ({"ENGINES": "slinky"}, ["list", "watch", "patch"]),
        ({"ENGINES": "slinky", "SLINKY_DYNAMIC_NODES": "false"}, ["list", "watch"]),
        ({"ENGINES": "slurm,nfd,graph"}, ["list", "watch"]),
    ],
)
def test_topology_may_patch_nodes_only_for_an_engine_that_does(environ, verbs):
    settings = load_settings(None, {f"TONNAGE_TOPOLOGY__{key}": value for key, value in environ.items()})

    rules = rbac.cluster_rules("topology", settings)

    assert [rule["verbs"] for rule in rules if "nodes" in rule["resources"]] == [verbs]
    assert not [rule for rule in rules if "update" in rule["verbs"]]
