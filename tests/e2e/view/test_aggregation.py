"""The view behind a real API server: who gets through, and what Kubernetes makes of it."""

import asyncio
import json
import ssl
import subprocess
from base64 import b64encode
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest
import trustme
import yaml

from tests.support import front_proxy
from tests.support.replicas import replica
from tests.support.waiting import until
from tonnage.api.view import GROUP, ROOT, USE_REPORTS, view_path
from tonnage.kube.client import KubeError, Rejected
from tonnage_cli.cluster import administer
from tonnage_cli.doctor.checks import run_check
from tonnage_cli.doctor.gather import gather
from tonnage_cli.manifests import api_service
from tonnage_cli.stack import credentials
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import find
from tonnage_view.use_reports import MAX_BODY

RBAC = "/apis/rbac.authorization.k8s.io/v1"
AUTHENTICATION = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
ADMIN = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}


async def call(world, path, user=None, groups=(), body=None):
    """The status and the body of a request to the API server, as the administrator or in a user's name."""
    config = yaml.safe_load(world.stack.kubeconfig.read_text())
    headers = [("Authorization", f"Bearer {config['users'][0]['user']['token']}")]
    headers += [("Impersonate-User", user)] if user else []
    headers += [("Impersonate-Group", group) for group in groups]
    url, method = config["clusters"][0]["cluster"]["server"] + path, "POST" if body else "GET"
    async with world.http.request(method, url, headers=headers, data=body) as response:
        return response.status, await response.json()


async def status(world, *arguments, **options):
    return (await call(world, *arguments, **options))[0]


async def grant(world, role, name, *, role_kind="ClusterRole", kind="User"):
    binding = {
        "metadata": {"generateName": "grant-"},
        "roleRef": {"kind": role_kind, "name": role},
        "subjects": [{"kind": kind, "name": name}],
    }
    await world.kube.post(f"{RBAC}/namespaces/{world.namespace}/rolebindings", binding, dict)


async def until_status(world, expected, *arguments, **options):
    async def check():
        assert await status(world, *arguments, **options) == expected
        return True

    await until(check, 30)


@asynccontextmanager
async def as_the_api_server(stack, url):
    files = credentials.front_proxy_files(stack)
    tls = ssl.create_default_context(cafile=stack.ca_file)
    tls.load_cert_chain(files.certificate, files.key)
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=tls), headers=ADMIN) as session:
        yield session


def report(node, *slices, **changes):
    return json.dumps({"version": 1, "node": node, "intervalSeconds": 60, "slices": slices} | changes)


@pytest.mark.parametrize("role", ["view", "edit", "own"])
async def test_whoever_may_list_pods_sees_that_namespace_and_no_more(world, role):
    user, own = f"ada-{world.namespace}", view_path("cards", world.namespace)
    assert await status(world, own, user) == 403
    if role == "own":
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
        body = {"metadata": {"name": role}, "rules": rules}
        await world.kube.post(f"{RBAC}/namespaces/{world.namespace}/roles", body, dict)

    await grant(world, role, user, role_kind="Role" if role == "own" else "ClusterRole")

    await until_status(world, 200, own, user)
    assert await status(world, view_path("cards", "default"), user) == 403
    code, refusal = await call(world, view_path("cards"), user)
    assert (code, refusal["kind"], refusal["reason"]) == (403, "Status", "Forbidden")
    assert "may not list pods in all namespaces" in refusal["message"]


async def test_the_last_of_hundreds_of_groups_counts(world):
    groups = [f"team-{number}-{world.namespace}" for number in range(300)]
    await grant(world, "view", groups[-1], kind="Group")
    path = view_path("cards", world.namespace)

    await until_status(world, 200, path, "bob", groups)
    assert await status(world, path, "bob", groups[:-1]) == 403


async def test_the_anonymous_get_nothing(world):
    for path in (ROOT, view_path("cards"), view_path("cards", world.namespace)):
        assert await status(world, path, "system:anonymous") == 403


async def test_a_direct_caller_is_admitted_only_under_a_ca_that_kubernetes_publishes(world):
    authority, server_ca = trustme.CA(), world.stack.ca_file.read_text()

    async def direct(*certificate):
        try:
            async with (
                front_proxy.client(world.urls["view"], server_ca, *certificate) as session,
                session.get(view_path("cards"), headers=ADMIN) as response,
            ):
                return response.status
        except aiohttp.ClientConnectionError:
            return None

    async def admitted():
        return await direct(authority, credentials.FRONT_PROXY_NAME) == 200

    async def refused():
        return not await admitted()

    assert (await direct(), await admitted()) == (401, False)
    key = "requestheader-client-ca-file"
    before = (await world.kube.get(AUTHENTICATION, dict))["data"][key]
    await world.kube.patch(
        AUTHENTICATION, {"data": {key: before + authority.cert_pem.bytes().decode()}}, dict
    )
    try:
        await until(admitted)
        assert await direct(authority, "another-name") == 401
        assert await status(world, view_path("cards")) == 200
    finally:
        await world.kube.patch(AUTHENTICATION, {"data": {key: before}}, dict)
    await until(refused)
    assert await status(world, view_path("cards")) == 200


async def test_discovery_and_the_deletion_of_a_namespace_work_and_nothing_complains(world):
    def resources(*options):
        command = [find("kubectl"), "--kubeconfig", world.stack.kubeconfig, "api-resources", "-o", "name"]
        cache = "--cache-dir", world.stack.root / "kubectl-cache"
        done = subprocess.run([*command, *cache, *options], capture_output=True, text=True, check=True)
        assert done.stderr == ""
        return [name for name in done.stdout.split() if name.endswith(GROUP)]

    async def gone():
        names = (await world.kube.get("/api/v1/namespaces", dict))["items"]
        return doomed not in [item["metadata"]["name"] for item in names]

    doomed = f"{world.namespace}-doomed"
    await world.kube.post("/api/v1/namespaces", {"metadata": {"name": doomed}}, dict)
    await world.kube.delete(f"/api/v1/namespaces/{doomed}")

    assert f"cards.{GROUP}" in await asyncio.to_thread(resources)
    # Backup tools and the garbage collector take whatever can be listed for stored objects.
    assert await asyncio.to_thread(resources, "--verbs=list") == []
    await until(gone)
    for program in ("kube-apiserver", "kube-controller-manager"):
        lines = world.stack.log(program).read_text().splitlines()
        assert [line for line in lines if GROUP in line and "openapi" in line.lower()] == []


async def test_pods_are_scheduled_while_the_view_does_not_answer(world):
    await world.add_node()

    with world.paused("view"):
        await world.add_pod("p", mem=1000)
        assert (await world.running("p"))["spec"]["nodeName"]

    await until_status(world, 200, ROOT)


async def test_without_nats_it_is_ready_and_serves_discovery_but_takes_no_report(world):
    with closing(Ports()) as ports:
        async with (
            replica(world.stack, "view", NATS__URL=ports.url("unused", "nats")) as alone,
            as_the_api_server(world.stack, alone.url) as session,
            session.get(ROOT) as discovery,
            session.post(view_path(USE_REPORTS), data=report("any")) as refusal,
        ):
            assert (discovery.status, refusal.status) == (200, 503)


async def test_the_doctor_notices_when_the_api_server_cannot_use_the_view(world):
    async def finding(expected):
        (found,) = run_check("view", await gather(world.kube, "tonnage", "default"))
        return found.status == expected and found

    before = (await world.kube.get(api_service.PATH, dict))["spec"]["caBundle"]
    wrong = b64encode(trustme.CA().cert_pem.bytes()).decode()
    await world.kube.patch(api_service.PATH, {"spec": {"caBundle": wrong}}, dict)
    try:
        found = await until(lambda: finding("failed"))
    finally:
        await world.kube.patch(api_service.PATH, {"spec": {"caBundle": before}}, dict)

    assert "certificate" in found.message
    assert "no namespace can finish being deleted" in found.message
    await until(lambda: finding("ok"))


async def test_the_view_may_write_only_its_own_lease_and_totals(world):
    maps = "/api/v1/namespaces/tonnage/configmaps"
    leases = "/apis/coordination.k8s.io/v1/namespaces/tonnage/leases"
    own, label = f"tonnage-usage-{world.namespace}", {"metadata": {"labels": {"a": "b"}}}

    async with administer(world.stack.kubeconfig_of("view")) as view:
        await view.post(f"{maps}?dryRun=All", {"metadata": {"name": own}}, dict)
        for write in (
            lambda: view.patch(f"{maps}/tonnage-settings?dryRun=All", label, dict),
            lambda: view.delete(f"{maps}/tonnage-settings?dryRun=All"),
            lambda: view.post(f"{maps}?dryRun=All", {"metadata": {"name": "tonnage-other"}}, dict),
            lambda: view.post(f"{maps}?dryRun=All", {"metadata": {"generateName": "tonnage-"}}, dict),
            lambda: view.patch(f"{leases}/tonnage-accounting?dryRun=All", label, dict),
            lambda: view.post(f"{leases}?dryRun=All", {"metadata": {"name": own}}, dict),
        ):
            with pytest.raises(KubeError, match="the view may write only its own"):
                await write()
        for path in ("/api/v1/namespaces/tonnage/secrets", "/api/v1/namespaces/kube-system/configmaps"):
            with pytest.raises(Rejected, match="403"):
                await view.get(path, dict)


async def test_a_report_reaches_every_replica(world):
    node = await world.add_node()
    await world.add_pod("p", mem=1000)
    uid = (await world.running("p"))["metadata"]["uid"]
    use = {"pod": uid, "container": "app", "memory": 777, "cores": 5, "peakMemory": 777, "peakCores": 5}
    use |= {"card": world.card(node), "observedSeconds": 1}

    async with replica(world.stack, "view") as other, as_the_api_server(world.stack, other.url) as session:

        async def shown():
            assert await status(world, view_path(USE_REPORTS), body=report(node, use)) == 201
            async with session.get(view_path("cards", world.namespace), params={"node": node}) as response:
                return ":777," in await response.text()

        await until(shown)


async def test_a_report_is_refused_from_a_tenant_for_an_unknown_node_and_when_malformed(world):
    node, path, user = await world.add_node(), view_path(USE_REPORTS), f"ada-{world.namespace}"
    await grant(world, "admin", user)
    await until_status(world, 201, path, body=report(node))

    assert await status(world, path, user, body=report(node)) == 403
    assert await status(world, path, user, ["system:masters"], body=report(node)) == 403
    assert await status(world, path, body=report("no-such-node")) == 409
    assert await status(world, path, body=report(node, intervalSeconds=10**6)) == 400
    assert await status(world, path, body="[" * 100_000) == 400
    async with (
        as_the_api_server(world.stack, world.urls["view"]) as session,
        session.post(path, data=report(node) + " " * MAX_BODY) as response,
    ):
        assert (response.status, (await response.json())["kind"]) == (413, "Status")
