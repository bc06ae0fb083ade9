import pytest

from tonnage.runtime.settings import load_settings
from tonnage_cli.manifests import kube_scheduler, rbac, webhook


def test_kube_scheduler_outwaits_the_services_bind_but_not_its_filter():
    deciding, binding = kube_scheduler.configuration(["ours"], "http://x", ["a.io/b"], 44.5)["extenders"]
    assert (deciding["filterVerb"], deciding["httpTimeout"]) == ("filter", "10s")
    assert (binding["bindVerb"], binding["httpTimeout"]) == ("bind", "55s")


@pytest.mark.parametrize(("every_pod", "policies"), [(False, ["Fail"]), (True, ["Fail", "Ignore"])])
def test_other_pods_go_to_the_webhook_only_when_a_setting_changes_them(every_pod, policies):
    manifest = webhook.configuration({"url": "https://x"}, ["a.io/b"], every_pod=every_pod)
    assert [entry["failurePolicy"] for entry in manifest["webhooks"]] == policies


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
