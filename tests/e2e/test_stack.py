"""What a running stack offers."""

import asyncio
import json
import os
import signal
import subprocess

import psutil
import pytest

from tonnage.kube.client import KubeError
from tonnage_cli.cluster import administer, create, wait_for, wait_for_namespace
from tonnage_cli.stack import processes
from tonnage_cli.stack.control import running_stack
from tonnage_cli.stack.extras import extra_kube_scheduler, extra_replica

PODS = "/api/v1/namespaces/default/pods"
SLICE = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000}

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a stack")
    config = folder / "settings.yaml"
    config.write_text("{scheduler: {name: renamed}, admission: {ignoreNamespaces: [listed]}}")
    with running_stack(folder, nodes=1, config=config) as stack:
        yield stack


@pytest.fixture
async def kube(stack):
    async with administer(stack.kubeconfig) as kube:
        yield kube


def pod(limits=None, labels=None, **spec):
    containers = [{"name": "app", "image": "x", "resources": {"limits": limits}}]
    return {"metadata": {"generateName": "p-", "labels": labels}, "spec": {"containers": containers} | spec}


async def run(kube, manifest):
    name = (await kube.post(PODS, manifest, dict))["metadata"]["name"]

    async def started():
        found = await kube.get(f"{PODS}/{name}", dict)
        return found if found["status"]["phase"] != "Pending" else None

    found = await wait_for(f"{name} to start", started)
    assert found["status"]["phase"] == "Running"
    return found


async def test_each_kind_of_pod_runs_through_its_own_scheduler(kube):
    device, plain = await asyncio.gather(run(kube, pod(SLICE)), run(kube, pod()))
    assert (device["spec"]["schedulerName"], plain["spec"]["schedulerName"]) == (
        "renamed",
        "default-scheduler",
    )
    given = json.loads(device["metadata"]["annotations"]["tonnage.io/simulated-env"])
    assert given["app"]["CUDA_DEVICE_MEMORY_LIMIT_0"] == "1000m"


async def test_one_more_replica_and_kube_scheduler_serve_another_profile(stack, kube):
    with extra_replica(stack, "scheduler", "scheduler-2") as url, extra_kube_scheduler(stack, "second", url):
        found = await run(kube, pod(SLICE, schedulerName="second"))
    assert found["spec"]["schedulerName"] == "second"


def test_the_audit_log_names_the_services_and_no_one_else(stack):
    entries = [json.loads(line) for line in stack.audit_log.read_text().split("\n")[:-1]]
    users = {entry["user"]["username"].removeprefix("system:serviceaccount:tonnage:") for entry in entries}
    assert (
        {"tonnage-accounting"}
        <= users
        <= {
            f"tonnage-{name}"
            for name in ("accounting", "scheduler", "admission", "refit", "topology", "view")
        }
    )
    assert not [entry for entry in entries if entry["responseStatus"]["code"] == 403]


@pytest.mark.parametrize(
    ("service", "question", "answer"),
    [
        ("scheduler", "create pods --subresource binding", "yes"),
        ("scheduler", "update nodes", "no"),
        ("accounting", "create pods --subresource binding", "no"),
        ("accounting", "patch leases --namespace tonnage", "yes"),
        ("accounting", "patch leases --namespace kube-system", "no"),
        ("admission", "list pods", "no"),
    ],
)
def test_each_service_has_its_own_rights(stack, service, question, answer):
    kubectl = [stack.bin / "kubectl", "--kubeconfig", stack.kubeconfig_of(service)]
    command = [*kubectl, "--cache-dir", stack.state / "kubectl", "auth", "can-i", *question.split()]
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == answer


def test_everything_listens_on_loopback_only(stack):
    listening = {
        connection.laddr.ip
        for record in processes.living(stack).values()
        for connection in psutil.Process(record.pid).net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}


async def test_with_admission_away_only_device_pods_are_refused(stack, kube):
    for name, labels in (("listed", None), ("labelled", {"hami.io/webhook": "ignore"})):
        await create(
            kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )
        await wait_for_namespace(kube, name)

    async def accepted(manifest, namespace="default"):
        try:
            await kube.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All&timeout=6s", manifest, dict)
        except KubeError:
            return False
        return True

    (admission,) = stack.status().pids["admission"]
    os.kill(admission, signal.SIGSTOP)
    try:
        outcomes = await asyncio.gather(
            accepted(pod(SLICE)),
            accepted(pod(initContainers=[{"name": "init", "image": "x", "resources": {"limits": SLICE}}])),
            accepted(pod()),
            accepted(pod(SLICE, labels={"hami.io/webhook": "ignore"})),
            accepted(pod(SLICE), "listed"),
            accepted(pod(SLICE), "labelled"),
        )
    finally:
        os.kill(admission, signal.SIGCONT)
    assert outcomes == [False, False, True, False, True, True]


@pytest.mark.parametrize("name", ["nats", "scheduler"])
async def test_what_dies_comes_back_at_the_same_address(stack, kube, name):
    before = stack.status()
    os.kill(before.pids[name][0], signal.SIGKILL)

    async def replaced():
        status = stack.status()
        return status if status.pids[name] not in ([], before.pids[name]) else None

    assert (await wait_for(f"a new {name}", replaced)).urls == before.urls
    await run(kube, pod(SLICE))
