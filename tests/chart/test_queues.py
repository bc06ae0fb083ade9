"""Queues under the chart: turned on by an upgrade, turned off and on again, and uninstalled."""

import itertools
import threading
from contextlib import contextmanager, suppress

import pytest
import stamina

from tests.chart.api import HOME, Denied, wait
from tests.chart.helm import CHART, render
from tests.chart.release import empty_cluster
from tests.support.queued_cluster import queue_json
from tests.support.release import released_source
from tests.support.rules import worker
from tonnage.kube.client import Rejected
from tonnage.model.queue import QUEUES_PATH
from tonnage_cli.cluster import administer
from tonnage_cli.manifests import queue_crd
from tonnage_credentials.gates import lift_gates

ON, OFF = ({"queues": {"enabled": enabled}} for enabled in (True, False))
PODS = "/api/v1/namespaces/default/pods"
OURS, KUEUES = "tonnage.io/queue", "kueue.x-k8s.io/admission"

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def cluster():
    with empty_cluster() as running:
        yield running


def pod(name, *gates):
    spec = {"containers": [worker(1)], "schedulingGates": [{"name": gate} for gate in gates]}
    return {"metadata": {"name": name}, "spec": spec}


def gates_of(stored):
    return [gate["name"] for gate in stored["spec"].get("schedulingGates", [])]


def gates(cluster):
    return {each["metadata"]["name"]: gates_of(each) for each in cluster.api("GET", PODS)["items"]}


def refusal(cluster, path, manifest, method="POST"):
    try:
        cluster.api(method, f"{path}?dryRun=All", manifest)
    except Denied as denied:
        return str(denied)
    return ""


@contextmanager
def pods_arriving(cluster):
    done = threading.Event()

    def create():
        for number in itertools.count():
            # Some arrive when admission's Service has gone and its webhook has not.
            with suppress(Denied):
                cluster.api("POST", PODS, pod(f"arrival-{number}"))
            if done.wait(0.05):
                return

    (creator := threading.Thread(target=create)).start()
    try:
        wait(lambda: gates(cluster).get("arrival-0") == [OURS])
        yield
    finally:
        done.set()
        creator.join()


def test_the_chart_has_the_local_stacks_definition_and_nothing_of_queues_unless_asked():
    defined = render(ON)["CustomResourceDefinition", queue_crd.NAME]

    assert defined["spec"] == queue_crd.manifest()["spec"]
    for chart in (render(), render({"queues": None})):
        assert "queues" not in str([*chart.values(), *chart.hooks.values()])
        assert "tonnage-uninstall" not in chart.hooks.names("ServiceAccount")


def test_people_may_read_queues_and_the_hook_may_only_lift_gates():
    def rights(role):
        return {name: rule["verbs"] for rule in role["rules"] for name in rule["resources"]}

    chart = render(ON)

    for user in ("reader", "operator"):
        assert rights(chart["ClusterRole", f"tonnage-{user}"])["queues"] == ["get", "list", "watch"]
    assert rights(chart.hooks["ClusterRole", "tonnage-uninstall"]) == {
        "pods": ["list", "patch"],
        "mutatingwebhookconfigurations": ["get"],
    }
    assert "tonnage-uninstall" not in chart.hooks.names("Role")


async def test_a_pod_that_cannot_be_changed_fails_the_hook_and_holds_up_no_other(cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    frozen = {"expression": "object.metadata.name != 'a-frozen'", "message": "it is frozen"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [frozen]}
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}
    for kind, spec in (("policies", policy), ("policybindings", binding)):
        path = f"/apis/admissionregistration.k8s.io/v1/validatingadmission{kind}"
        cluster.api("POST", path, {"metadata": {"name": "frozen"}, "spec": spec})
    for name in ("a-frozen", *(f"p{number}" for number in range(40))):
        cluster.api("POST", PODS, pod(name, OURS))
    wait(lambda: refusal(cluster, f"{PODS}/a-frozen", {"metadata": {"labels": {"a": "b"}}}, "PATCH"))

    async with administer(cluster.stack.kubeconfig) as kube:
        with stamina.set_testing(True), pytest.raises(Rejected, match="it is frozen"):
            await lift_gates(kube, 0)
    still_gated = [name for name, left in gates(cluster).items() if left]
    cluster.api("DELETE", PODS)

    assert still_gated == ["a-frozen"]


async def test_queues_outlast_the_value_and_the_release_and_no_gate_does(cluster):
    def upgrade(values):
        cluster.with_hooks("upgrade", "tonnage", CHART, "--reuse-values", values=values)

    def queues():
        return [each["metadata"]["uid"] for each in cluster.api("GET", QUEUES_PATH)["items"]]

    cluster.with_hooks("install", "tonnage", released_source() / "charts" / "tonnage")
    upgrade(ON)
    cluster.replace("credentials")
    cluster.replace("admission")
    mistaken = queue_json("vision", {"guarantee": 2, "limit": 1})
    wait(lambda: "guarantee is more than its limit" in refusal(cluster, QUEUES_PATH, mistaken))
    wait(lambda: not refusal(cluster, PODS, pod("probe")))
    uid = cluster.api("POST", QUEUES_PATH, queue_json("vision", {"guarantee": 4.5}))["metadata"]["uid"]
    for each in (pod("ours"), pod("both", KUEUES)):
        cluster.api("POST", PODS, each)
    with pytest.raises(Denied, match="cannot change once a pod exists"):
        cluster.api("PATCH", f"{PODS}/ours", {"metadata": {"labels": {OURS: "vision"}}})

    # As when `kubectl apply` runs the hook's Job.
    async with administer(cluster.stack.kubeconfig) as kube:
        await lift_gates(kube, 0)
    assert gates(cluster) == {"ours": [OURS], "both": [KUEUES, OURS]}

    for values in (OFF, ON, OFF):
        upgrade(values)
        assert queues() == [uid]

    # The admission pod that runs is still the one with queues on.
    with pods_arriving(cluster):
        cluster.with_hooks("uninstall", "tonnage")

    assert {name: left for name, left in gates(cluster).items() if left} == {"both": [KUEUES]}
    assert queues() == [uid]
    assert "tonnage-uninstall" not in str(cluster.api("GET", f"{HOME}/serviceaccounts"))
    cluster.stop("admission")
    cluster.stop("credentials")

    cluster.with_hooks("install", "tonnage", CHART, values=ON)
    assert queues() == [uid]
