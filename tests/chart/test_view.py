"""The view and the console in the chart."""

import asyncio
import socket
import subprocess
from contextlib import closing, suppress

import aiohttp
import nats
import pytest

from tests.chart.api import HOME, Denied, wait
from tests.chart.bus import ask, connected
from tests.chart.helm import NAMESPACE, render
from tests.chart.pods import RunningPod
from tests.chart.release import AGENT_NODE, FABRIC_NODES
from tests.support.waiting import until
from tonnage.api import subjects, view
from tonnage_cli.manifests import api_service
from tonnage_cli.stack.ports import LOOPBACK, Ports
from tonnage_cli.stack.programs import find

REGISTRATION = "APIService", api_service.NAME
CONSOLE = {"enabled": True, "proxy": {"image": "proxy:1", "args": ["--upstream=http://127.0.0.1:9447"]}}


def ports(pod):
    return {port["name"]: port["containerPort"] for port in pod["containers"][0]["ports"]}


def test_cert_manager_fills_in_the_api_service_from_the_views_own_certificate():
    chart = render({"certificates": {"certManager": {"enabled": True}}})

    assert chart[REGISTRATION]["spec"] == api_service.manifest(NAMESPACE, 443)["spec"]
    assert chart[REGISTRATION]["metadata"]["annotations"] == {
        "cert-manager.io/inject-ca-from": f"{NAMESPACE}/tonnage-view"
    }
    assert "annotations" not in render()[REGISTRATION]["metadata"]


def test_the_api_server_reaches_the_view_in_the_way_that_it_reaches_admission(tmp_path):
    assert ports(render({"admission": {"port": 10250}}).pod("view"))["https"] == 10250
    assert ports(render({"view": {"port": 8443}}).pod("view"))["https"] == 8443

    chart = render({"admission": {"hostNetwork": True}})
    pod, settings = chart.pod("view"), chart.settings(tmp_path, "view")

    assert pod["hostNetwork"]
    assert not {*ports(pod).values()} & {*ports(chart.pod("admission")).values()}
    assert {settings.view.listen, settings.telemetry.listen} == {f"0.0.0.0:{n}" for n in ports(pod).values()}


def test_the_view_runs_where_admission_does_unless_it_is_placed_itself():
    placed = {"nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}]}
    following = render({"admission": placed}).pod("view")
    own = render({"admission": placed, "view": {"nodeSelector": {"pool": "web"}}}).pod("view")

    assert {key: following[key] for key in placed} == placed
    assert own["nodeSelector"] == {"pool": "web"}
    assert {"operator": "Exists"} not in own["tolerations"]


def test_the_view_starts_without_a_nats_secret_that_the_administrator_has_yet_to_add():
    pod = render({"nats": {"external": {"url": "nats://bus:4222", "existingSecrets": True}}}).pod("view")
    sources = [
        entry["valueFrom"]["secretKeyRef"] for entry in pod["containers"][0]["env"] if "valueFrom" in entry
    ]

    assert sources == [
        {"name": "tonnage-nats-view", "key": key, "optional": True} for key in ("user", "password")
    ]
    assert "tonnage-nats-view" not in str(pod["volumes"])


def test_without_the_binding_kubernetes_roles_and_readers_still_get_through():
    chart = render({"view": {"admitAuthenticated": False}})
    role = chart["ClusterRole", "tonnage-viewer"]

    assert ("ClusterRoleBinding", "tonnage-viewer") not in chart
    assert role["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-view"] == "true"
    assert all(rule in chart["ClusterRole", "tonnage-reader"]["rules"] for rule in role["rules"])


def test_the_console_is_off_by_default_and_otherwise_reachable_only_through_its_proxy(tmp_path):
    peers = [{"namespaceSelector": {"matchLabels": {"name": "ingress"}}}]
    chart = render({"console": CONSOLE | {"port": 8080}, "networkPolicy": {"consoleFrom": peers}})
    pod = chart.pod("console")
    proxy = pod["containers"][1]

    assert [key for key in render() if "console" in key[1]] == []
    assert chart.settings(tmp_path, "console").console.listen == "127.0.0.1:9447"
    assert [port["targetPort"] for port in chart["Service", "tonnage-console"]["spec"]["ports"]] == [8080]
    assert chart["NetworkPolicy", "tonnage-console"]["spec"]["ingress"][1:] == [
        {"ports": [{"port": 8080}], "from": peers}
    ]
    assert CONSOLE["proxy"].items() <= proxy.items()
    assert proxy["securityContext"] == pod["containers"][0]["securityContext"]
    # It has no credentials with which to see more than its users do.
    assert (pod["automountServiceAccountToken"], "secret" in str(pod["volumes"])) == (False, False)
    assert [key for key in chart if "Role" in key[0] and "console" in key[1]] == []


def test_the_proxys_own_settings_replace_the_charts():
    own = {"securityContext": {"readOnlyRootFilesystem": False}, "name": "oauth"}
    pod = render({"console": CONSOLE | {"proxy": CONSOLE["proxy"] | own}}).pod("console")

    assert own.items() <= pod["containers"][1].items()


async def test_nats_starts_before_the_views_password_exists_and_admits_nobody_as_the_view(tmp_path):
    chart = render()
    passwords = chart.secrets()["tonnage-nats-passwords"]
    older = [line for line in passwords["users.conf"].splitlines() if "VIEW" not in line]
    for folder, name, text in (
        ("nats-passwords", "users.conf", "\n".join(older)),
        ("nats", "accounts.conf", chart["ConfigMap", "tonnage-nats"]["data"]["accounts.conf"]),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(text)

    with closing(Ports()) as free:
        options = ["-c", tmp_path / "nats/accounts.conf", "-a", LOOPBACK, "-p", str(free["nats"]), "-js"]
        server = await asyncio.create_subprocess_exec(
            find("nats-server"), *options, "-sd", tmp_path, stderr=subprocess.DEVNULL
        )

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, free["nats"])) == 0

        async def log_in(user, password):
            url = free.url("nats", "nats")
            await (await nats.connect(url, user=user, password=password, allow_reconnect=False)).close()

        try:
            await until(listens)
            await log_in("scheduler", passwords["scheduler"])
            for guess in ("$2a$04$none", "none", ""):
                with pytest.raises(nats.errors.Error, match="Authorization Violation"):
                    await log_in("view", guess)
        finally:
            server.kill()
            await server.wait()


async def test_the_views_nats_user_follows_the_journal_and_reaches_the_scheduler(release):
    async with connected(release, "view", server=1) as client:
        feed = await client.subscribe(subjects.JOURNAL_FEED)

        assert b'"epoch"' in (await feed.next_msg(20)).data
        assert "epoch" in await ask(client, subjects.QUERY)
        for subject in (subjects.PLACE, subjects.EXPLAIN, subjects.QUEUE):
            assert "invalid request" in (await ask(client, subject, ["not a request"]))["error"]
        assert client.errors == []


async def test_the_view_passes_on_the_events_of_the_readers_stream(release, world):
    await world.add_node()
    await world.add_pod("p", mem=1000)

    async def heard():
        answer = await world.kube.get(view.view_path("events", world.namespace), dict)
        return "claim.bound" in str(answer["events"])

    await until(heard)


async def test_an_agent_reports_only_for_the_node_that_its_token_names(release):
    def report(caller, node):
        body = {"version": 1, "node": node, "intervalSeconds": 5, "slices": []}
        try:
            return caller("POST", view.view_path(view.USE_REPORTS), body)["status"]
        except Denied as denied:
            return denied.status

    agent = release.api.as_account("tonnage-agent", pod=release.pod("agent").name)

    async with connected(release, "view", server=2) as other_replica:
        relayed = await other_replica.subscribe(subjects.USE_RELAY)
        await other_replica.flush()
        await until(lambda: report(agent, AGENT_NODE) == "Success" and relayed.pending_msgs)
        assert AGENT_NODE.encode() in (await relayed.next_msg(20)).data

    assert report(agent, FABRIC_NODES[0]) == 403
    assert report(release.api.as_account("tonnage-agent"), AGENT_NODE) == 403
    assert report(release.api, AGENT_NODE) == 403


async def test_the_view_answers_from_the_events_the_scheduler_and_the_writer(release):
    """An operator's command would turn to NATS, and hide it if the view's own account could not."""

    def read(path):
        with suppress(Denied):
            return release.api("GET", path)

    opened = await asyncio.to_thread(wait, lambda: read(f"{view.view_path('events')}?kind=ledger"), 30)

    assert {event["event"] for event in opened["events"]} == {"ledger.opened"}
    assert "work" in await asyncio.to_thread(wait, lambda: read(view.view_path("waiting")), 30)
    assert "quotas" in await asyncio.to_thread(wait, lambda: read(view.view_path("quotas")), 30)


async def test_the_consoles_container_asks_the_view_with_the_token_that_its_proxy_passes_on(release):
    """The test stands in for the proxy, and the variables for the cluster's network."""
    addresses = {"LISTEN": "127.0.0.1:9447", "API_SERVER": release.api.url.replace(LOOPBACK, "localhost")}
    env = [{"name": f"TONNAGE_CONSOLE__{key}", "value": value} for key, value in addresses.items()]
    spec = render({"console": CONSOLE | {"env": env}}).pod("console")
    spec = spec | {"serviceAccountName": "default", "containers": spec["containers"][:1]}
    manifest = {"metadata": {"name": "console", "labels": {"hami.io/webhook": "ignore"}}, "spec": spec}
    stored = release.api("POST", f"{HOME}/pods?dryRun=All", manifest)
    pod = RunningPod(stored, release.api, release.network, release.stack)

    async def status(**headers):
        async with aiohttp.request(
            "GET", f"http://{LOOPBACK}:{pod.port(9447)}/api/overview", headers=headers
        ) as got:
            return got.status

    pod.start()
    try:
        await until(lambda: pod.passes("readinessProbe"))
        assert (await status(), await status(Authorization=f"Bearer {release.api.token}")) == (401, 200)
    finally:
        pod.stop()
