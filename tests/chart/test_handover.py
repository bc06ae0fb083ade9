"""From the released chart, which rendered its credentials, to this one, and back, and out of the cluster."""

import json
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tests.chart.api import HOME, Denied, wait
from tests.chart.helm import CHART, NAMESPACE, helm, render
from tests.chart.release import empty_cluster
from tests.support.release import released_source
from tonnage_cli.manifests import api_service
from tonnage_cli.stack.programs import find

REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1"
MUTATING = f"{REGISTRATIONS}/mutatingwebhookconfigurations"
VALIDATING = f"{REGISTRATIONS}/validatingwebhookconfigurations"
DEVICE_POD = {
    "metadata": {"name": "probe"},
    "spec": {
        "containers": [{"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}]
    },
}

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def cluster():
    with empty_cluster() as running:
        yield running


def stored(cluster):
    """By name, the UID and data of each object that holds credentials."""
    query = "?labelSelector=app.kubernetes.io/name=tonnage"
    items = cluster.api("GET", f"{HOME}/secrets{query}")["items"]
    items += cluster.api("GET", f"{HOME}/configmaps{query}&fieldSelector=metadata.name=tonnage-trust")[
        "items"
    ]
    return {item["metadata"]["name"]: (item["metadata"]["uid"], item["data"]) for item in items}


def entries(cluster, kind=MUTATING):
    return {entry["name"]: entry for item in cluster.api("GET", kind)["items"] for entry in item["webhooks"]}


def view_is_registered(cluster):
    listed = cluster.api("GET", api_service.PATH.rpartition("/")[0])["items"]
    return api_service.NAME in [item["metadata"]["name"] for item in listed]


def outcome(cluster):
    """The scheduler that a device pod would get, or else why it would be refused."""
    try:
        return cluster.api("POST", "/api/v1/namespaces/default/pods?dryRun=All", DEVICE_POD)["spec"][
            "schedulerName"
        ]
    except Denied as denied:
        return str(denied)


def until_admitting(cluster):
    wait(lambda: outcome(cluster) == "tonnage-scheduler")


@contextmanager
def every_pod_admitted(cluster):
    """Creates device pods without pause. Then also checks each version that the webhook had meanwhile."""
    outcomes, done = set(), threading.Event()

    def create():
        while not done.wait(0.1):
            outcomes.add(outcome(cluster))

    since = cluster.api("GET", MUTATING)["metadata"]["resourceVersion"]
    (creator := threading.Thread(target=create)).start()
    try:
        yield
    finally:
        done.set()
        creator.join()
    versions = cluster.api.changes(MUTATING, since)
    active = [[entry for entry in version["webhooks"] if entry.get("rules")] for version in versions]

    assert outcomes == {"tonnage-scheduler"}
    assert versions
    assert all(any(entry["failurePolicy"] == "Fail" for entry in each) for each in active)
    assert [
        entry["name"] for each in active for entry in each if "caBundle" not in entry["clientConfig"]
    ] == []


def until_gone(cluster):
    cluster.stop("admission")
    assert not view_is_registered(cluster)
    wait(lambda: not (stored(cluster) or entries(cluster) or entries(cluster, VALIDATING)))
    wait(lambda: not cluster.api("GET", f"{HOME}/pods")["items"])


@pytest.mark.parametrize(
    "flags",
    [["--server-side=true"], ["--server-side=false", "--reuse-values"]],
    ids=["server-side apply", "three-way merge as in Helm 3, with the old values"],
)
def test_an_upgrade_and_a_rollback_change_no_credential_and_refuse_no_pod(cluster, flags):
    source, hooks = released_source(), cluster.hooks_run
    cluster.with_hooks("install", "tonnage", source / "charts" / "tonnage", flags[0])
    cluster.replace("admission", source)
    until_admitting(cluster)
    before, released = stored(cluster), entries(cluster)

    with every_pod_admitted(cluster):
        cluster.with_hooks("upgrade", "tonnage", CHART, *flags)
        # The new pods can start even before the renewer has.
        old = cluster.replace("admission")
        cluster.replace("credentials")
    for pod in old:
        pod.stop()

    # The old values have no `view`.
    assert view_is_registered(cluster) == ("--reuse-values" not in flags)
    if view_is_registered(cluster):
        cluster.replace("view")
        assert cluster.view_answers()
        cluster.stop("view")
    password = cluster.api.secret("tonnage-nats-view")["password"]
    assert cluster.api.secret("tonnage-nats-passwords")["view"] == password

    after = stored(cluster)
    assert len(before) == 13
    assert {name: after[name] for name in before} == before
    assert cluster.hooks_run == hooks + 1
    # The API server calls the entries in order, and the hook added them before Helm did.
    rendered = render()["MutatingWebhookConfiguration", "tonnage"]["webhooks"]
    assert list(entries(cluster)) == [entry["name"] for entry in rendered]
    assert all(entry["objectSelector"] == {} for entry in entries(cluster).values())
    token = cluster.api.secret("tonnage-admission-token")["token"]
    clients = [entry["clientConfig"] for entry in entries(cluster, VALIDATING).values()]
    assert {(each["service"]["path"], each["caBundle"]) for each in clients} == {
        (f"/validate/{token}", before["tonnage-ca"][1]["tls.crt"])
    }

    # Neither the hook nor the renewer has claimed a field that a later upgrade changes or removes.
    settings = {"admission": {"overQuota": "wait", "ignoreNamespaces": ["other"]}}
    with every_pod_admitted(cluster):
        cluster.with_hooks("upgrade", "tonnage", CHART, *flags, values={"settings": settings})
        assert "room.tonnage.io" not in entries(cluster, VALIDATING)
        assert (stored(cluster), cluster.hooks_run) == (after, hooks + 1)

        cluster.with_hooks("rollback", "tonnage", "1")
    cluster.stop("credentials")

    assert (entries(cluster), view_is_registered(cluster)) == (released, False)
    assert {name: stored(cluster)[name] for name in before} == before
    cluster.with_hooks("uninstall", "tonnage")
    until_gone(cluster)


def test_kubectl_applies_the_rendered_chart_twice_without_drift_and_removes_it_whole(cluster):
    def kubectl(*arguments):
        command = [find("kubectl"), "--kubeconfig", cluster.stack.kubeconfig, *arguments, "-f", "-"]
        done = subprocess.run(command, input=manifest, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr + done.stdout

    manifest = helm("template", "tonnage", CHART, "--kube-version", "1.34.3", "--no-hooks")
    kubectl("apply")
    cluster.replace("credentials")
    cluster.replace("admission")
    until_admitting(cluster)
    before = stored(cluster), entries(cluster), entries(cluster, VALIDATING)

    # With its hook, which is an ordinary Job here and runs before each of Argo CD's syncs.
    manifest = helm("template", "tonnage", CHART, "--kube-version", "1.34.3")
    kubectl("apply")
    wait(cluster.run_hooks)

    assert '"event": "stopped"' in cluster.logs("handover").splitlines()[-1]
    assert (stored(cluster), entries(cluster), entries(cluster, VALIDATING)) == before
    # The way in which Flux applies, and looks for drift.
    kubectl("apply", "--server-side", "--force-conflicts")
    kubectl("diff", "--server-side", "--force-conflicts")
    kubectl("delete", "--wait=false")
    until_gone(cluster)
    cluster.stop("credentials")


def test_given_tokens_apply_and_a_second_install_starts_afresh(cluster):
    tokens = {"admission": "a" * 32, "metrics": "m" * 32}
    authorities = set()
    for values in ({}, {"tokens": tokens}):
        cluster.with_hooks("install", "tonnage", CHART, values=values)
        cluster.replace("credentials")
        authorities.add(cluster.api.secret("tonnage-ca")["tls.crt"])
        found = {name: cluster.api.secret(f"tonnage-{name}-token")["token"] for name in tokens}
        registered = json.dumps(entries(cluster, VALIDATING))

        # The renewer is still running, and must not leave anything behind.
        cluster.with_hooks("uninstall", "tonnage")
        until_gone(cluster)
        cluster.stop("credentials")

    assert (found, len(authorities)) == (tokens, 2)
    assert f"/validate/{tokens['admission']}" in registered
    assert cluster.api("GET", f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs")["items"] == []
