"""The chart's rules, profile and webhook are those of tonnage_cli.manifests, whatever the settings."""

import pytest
import yaml

from tests.chart.cases import CASES
from tests.chart.helm import NAMESPACE, Refused, render
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import kube_scheduler, policies, rbac, webhook
from tonnage_cli.services import SERVICES


@pytest.fixture(params=CASES)
def chart(request):
    return render(CASES[request.param])


@pytest.fixture
def settings(chart, tmp_path):
    return chart.settings(tmp_path)


def unlabelled(manifest):
    return manifest | {"metadata": {k: v for k, v in manifest["metadata"].items() if k != "labels"}}


def test_each_service_has_its_own_rules_and_no_others(chart, settings):
    expected = {
        (each["kind"], each["metadata"]["name"]): each
        for service in SERVICES
        for each in rbac.identity(service, settings, NAMESPACE)
    }
    rest = {key for key in chart if "Role" in key[0]} - expected.keys()

    assert {key: unlabelled(chart[key]) for key in expected} == expected
    assert rest == {
        ("ClusterRoleBinding", "tonnage-kube-scheduler"),
        ("ClusterRoleBinding", "tonnage-volume-scheduler"),
        ("ClusterRole", "tonnage-viewer"),
        ("ClusterRoleBinding", "tonnage-viewer"),
        ("Role", "tonnage-failover"),
        ("RoleBinding", "tonnage-failover"),
        *(
            (kind, "tonnage-credentials")
            for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
        ),
        ("Role", "tonnage-kube-scheduler"),
        ("RoleBinding", "tonnage-kube-scheduler"),
        *((kind, f"tonnage-{user}") for kind in ("Role", "ClusterRole") for user in ("reader", "operator")),
    }


def test_the_profile(chart, settings):
    profile = yaml.safe_load(chart["ConfigMap", "tonnage-kube-scheduler"]["data"]["config.yaml"])
    own = settings.scheduler

    assert profile == kube_scheduler.configuration(
        settings.scheduler_names,
        f"http://{own.listen}",
        Vendors(settings).resource_names,
        own.bind_timeout_seconds,
        tonnage_preempts=settings.evicts,
    ) | {
        "clientConnection": {"qps": 200, "burst": 400},
        "leaderElection": {
            "leaderElect": True,
            "resourceName": "tonnage-scheduler",
            "resourceNamespace": NAMESPACE,
            "retryPeriod": "500ms",
        },
    }


@pytest.mark.parametrize(
    ("cluster", "tag", "seconds"),
    [("1.33.9", "", 3), ("v1.34.0-eks-1a2b3c", "", 120), ("1.35", "v1.31.0", 3), ("1.35", "latest", 3)],
)
def test_only_a_kube_scheduler_that_can_cut_a_backoff_short_gets_a_long_one(cluster, tag, seconds):
    chart = render({"kubeScheduler": {"image": {"tag": tag}}}, cluster)
    text = chart["ConfigMap", "tonnage-kube-scheduler"]["data"]["config.yaml"]

    assert yaml.safe_load(text)["podMaxBackoffSeconds"] == seconds


def test_the_webhooks(chart, settings):
    """The renewer adds the CA, and the path that holds the token."""

    def client(**path):
        return {"service": {"name": "tonnage-admission", "namespace": NAMESPACE, "port": 443} | path}

    assert unlabelled(chart["MutatingWebhookConfiguration", "tonnage"]) == webhook.mutating(
        client(path="/webhook"), settings, NAMESPACE
    )
    assert unlabelled(chart["ValidatingWebhookConfiguration", "tonnage"]) == webhook.validating(
        client(), settings, NAMESPACE
    )


def test_the_policies(chart, settings):
    hamis = [f"system:serviceaccount:kube-system:hami-{name}" for name in ("device-plugin", "scheduler")]
    expected = policies.manifests(settings, hamis, namespace=NAMESPACE)

    assert {key: unlabelled(each) for key, each in chart.items() if "AdmissionPolicy" in key[0]} == {
        (each["kind"], each["metadata"]["name"]): each for each in expected
    }


def test_moving_pods_unasked_is_refused_without_queues():
    unasked = {"settings": {"queues": {"defragment": True}}}
    assert render(unasked | {"queues": {"enabled": True}})
    with pytest.raises(Refused, match=r"needs queues\.enabled"):
        render(unasked)
