"""These share one stack, and the last ones restart it."""

import asyncio
import base64
import json
import stat
import subprocess
import sys
import urllib.request

import pytest
import yaml

from tests.containers.live.project import ABSENT, docker
from tests.containers.support import ROOT
from tests.support.waiting import until
from tonnage_cli.cluster import administer, create
from tonnage_cli.demo.snapshot import take_snapshot
from tonnage_cli.manifests import Manifest, rbac
from tonnage_cli.services import STARTED

pytestmark = pytest.mark.timeout(1200, func_only=False)

SLICE = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}
JOBS = {f"tonnage-{name}" for name in STARTED}


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=10) as reply:
            return json.load(reply)
    except OSError as error:
        raise AssertionError(f"{url}: {error}") from error


def query(project, expression):
    results = fetch(f"{project.url('prometheus')}/api/v1/query?query={expression}")["data"]["result"]
    return {each["metric"]["job"]: float(each["value"][1]) for each in results}


async def get(project, path):
    async with administer(project.host.kubeconfig) as kube:
        return await kube.get(path, Manifest)


async def run_pod(project, name, limits):
    container = {"name": "app", "image": "app", "resources": {"limits": limits}}
    metadata = {"name": name, "namespace": "default"}
    async with administer(project.host.kubeconfig) as kube:
        await create(
            kube,
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}},
        )

        async def started():
            pod = await kube.get(f"/api/v1/namespaces/default/pods/{name}", Manifest)
            assert pod["status"]["phase"] == "Running", pod["status"]
            return pod

        return await until(started, 90)


def test_the_demo_plays_out(played):
    assert [pod.status.phase for pod in played.pods] == ["Running"] * 5
    assert played.granted == 40000


async def test_the_stock_scheduler_takes_other_pods(running):
    assert (await run_pod(running, "plain", {"cpu": 1}))["spec"]["schedulerName"] == "default-scheduler"


def test_the_kubeconfig_is_the_users_alone(running):
    kubeconfig, output = running.host.kubeconfig.stat(), running.host.root.parent.stat()

    assert (kubeconfig.st_uid, stat.S_IMODE(kubeconfig.st_mode)) == (output.st_uid, 0o600)


def test_ports_are_published_on_loopback_only(running):
    publishers = [each for container in running.compose.get_containers() for each in container.Publishers]

    assert {each.URL for each in publishers if each.PublishedPort} == {"127.0.0.1"}


async def test_a_kubeconfig_leads_to_the_settings_and_the_bus(running):
    webhook = await get(
        running, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tonnage"
    )
    home = f"/api/v1/namespaces/{webhook['metadata']['annotations']['tonnage.io/namespace']}"

    settings = (await get(running, f"{home}/configmaps/tonnage-settings"))["data"]["settings.yaml"]
    assert yaml.safe_load(settings) == {"admission": {"overQuota": "wait"}}
    for role in ("reader", "operator"):
        url = base64.b64decode((await get(running, f"{home}/secrets/tonnage-nats-{role}"))["data"]["url"])
        assert url.decode() == f"nats://127.0.0.1:{running.environ['NATS_PORT']}"


def test_the_hosts_command_reaches_the_services(running):
    command = [sys.executable, "-m", "tonnage_cli", "topology", "show"]
    command += ["--kubeconfig", running.host.kubeconfig]

    assert "leaf-0" in subprocess.check_output(command, text=True, timeout=60)


def test_each_service_acts_under_its_own_identity(running, played):
    log, _, _ = running.compose.exec_in_container(
        ["python", "-c", "print(open('/stack/audit.log').read())"], "kubelet"
    )
    entries = [json.loads(line) for line in log.splitlines() if line.endswith("}")]

    users = {rbac.user_name(name) for name in ("accounting", "scheduler", "topology")}
    assert {entry["user"]["username"] for entry in entries} >= users
    assert [entry["requestURI"] for entry in entries if entry["responseStatus"]["code"] == 403] == []


def test_the_nats_command_sees_the_events(played):
    subjects = docker(
        "compose", "run", "--rm", "-T", "nats", "stream", "subjects", "TONNAGE_EVENTS", "--json"
    )

    assert json.loads(subjects.stdout)["tonnage.events.claim.bound"] >= 5


async def test_prometheus_scrapes_every_service_and_loads_the_alerts(running):
    await until(lambda: query(running, "up") == dict.fromkeys(JOBS, 1))

    loaded = fetch(f"{running.url('prometheus')}/api/v1/rules")["data"]["groups"]
    shipped = yaml.safe_load((ROOT / "charts/tonnage/files/alerts.yaml").read_text())["groups"]
    assert {g["name"]: len(g["rules"]) for g in loaded} == {g["name"]: len(g["rules"]) for g in shipped}


async def test_only_accounting_exports_hamis_gauges(running, played):
    await until(lambda: query(running, "up") == dict.fromkeys(JOBS, 1))

    jobs = await until(lambda: query(running, 'count({__name__=~"hami_.*"})by(job)'))
    assert jobs.keys() == {"tonnage-accounting"}


async def test_traces_reach_the_viewer(running, played):
    def heard():
        services = fetch(f"{running.url('jaeger')}/api/services")["data"] or []
        assert set(services) >= {"tonnage-admission", "tonnage-scheduler", "tonnage-accounting"}
        return True

    await until(heard)


@pytest.mark.skipif("grafana" in ABSENT, reason="this engine has no Grafana image")
async def test_grafana_has_the_dashboard(running):
    title = json.loads((ROOT / "charts/tonnage/files/dashboard.json").read_text())["title"]

    found = await until(lambda: fetch(f"{running.url('grafana')}/api/search?type=dash-db"), 120)
    assert [each["title"] for each in found] == [title]


def test_no_service_logged_a_traceback(running, played):
    logs, _ = running.compose.get_logs(*STARTED, "kubelet", "trace-relay")

    assert "Traceback" not in logs, logs[logs.find("Traceback") :][:3000]


async def test_a_service_that_ends_is_restarted(running):
    container = running.compose.get_container("accounting").ID
    docker("exec", container, "python", "-c", "import os; os.kill(1, 15)", check=False)

    await until(lambda: docker("inspect", "--format={{.RestartCount}}", container).stdout == "1\n")
    assert (await run_pod(running, "after-restart", SLICE))["spec"]["schedulerName"] == "tonnage-scheduler"


async def test_up_on_a_running_stack_keeps_its_keys(running):
    before = running.host.kubeconfig.read_text()

    await asyncio.to_thread(running.up)

    assert running.host.kubeconfig.read_text() == before
    await run_pod(running, "after-up", SLICE)


async def test_down_and_up_keep_the_cluster_and_take_new_settings(running, played, monkeypatch, tmp_path):
    (tmp_path / "settings.yaml").write_text("scheduler: {name: renamed}\n")
    monkeypatch.setenv("TONNAGE_SETTINGS_DIR", str(tmp_path))

    await asyncio.to_thread(running.down)
    await asyncio.to_thread(running.up)

    async with administer(running.host.kubeconfig) as kube:
        assert (await take_snapshot(kube, "demo")).granted == played.granted
    assert (await run_pod(running, "after-down", SLICE))["spec"]["schedulerName"] == "renamed"


async def test_down_with_volumes_starts_afresh(running, monkeypatch):
    before = running.host.kubeconfig.read_text()
    monkeypatch.setenv("TONNAGE_NODES", "3")

    await asyncio.to_thread(running.down, "--volumes")
    await asyncio.to_thread(running.up)

    assert running.host.kubeconfig.read_text() != before
    assert (await get(running, "/api/v1/pods"))["items"] == []
    assert len((await get(running, "/api/v1/nodes"))["items"]) == 3
    await run_pod(running, "afresh", SLICE)
