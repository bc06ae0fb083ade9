"""Credentials that change, proxies, and the limits of aiohttp, on the way to the API server."""

import asyncio
import base64
import datetime
import json
import socket
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
import yaml
from aiohttp import web
from kubernetes_asyncio.config import incluster_config

from tests.support.waiting import until
from tonnage.kube import client, transport
from tonnage.kube.client import JSON, Rejected, Unanswered, connect
from tonnage.kube.transport import proxy_for
from tonnage.model.objects import KubeObject
from tonnage.runtime.errors import SettingsError
from tonnage_cli.stack.credentials import write_keys
from tonnage_cli.stack.layout import Stack

PLUGIN = """
import json, pathlib, sys
token = pathlib.Path(sys.argv[1])
with token.with_name("runs").open("a") as runs:
    runs.write(".")
status = {"token": token.read_text()}
version = "client.authentication.k8s.io/v1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
"""


def connected(kubeconfig=""):
    return connect(str(kubeconfig), qps=1000, burst=1000, timeout=30)


def write_kubeconfig(folder, cluster, user=None):
    config = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (path := folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return path


async def whoami(kube):
    review = await kube.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, dict)
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


class Account:
    """A token and a CA in files, as the kubelet gives them to a pod."""

    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        self.token, self.ca = folder / "token", folder / "ca.crt"
        self.server = yaml.safe_load(world.stack.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        self.token.write_text("expired")
        self.ca.write_bytes(world.stack.ca_file.read_bytes())

    async def become(self, name):
        path = f"/api/v1/namespaces/{self.world.namespace}/serviceaccounts"
        await self.world.kube.post(path, {"metadata": {"name": name}}, KubeObject)
        issued = await self.world.kube.post(f"{path}/{name}/token", {}, dict)
        self.token.write_text(issued["status"]["token"] + "\n")

    def kubeconfig(self, user=None, **cluster):
        cluster = {"server": self.server, "certificate-authority": str(self.ca)} | cluster
        return write_kubeconfig(self.folder, cluster, user or {"tokenFile": str(self.token)})

    def through_plugin(self):
        command = {"command": sys.executable, "args": ["-c", PLUGIN, str(self.token)]}
        return self.kubeconfig({"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}})


@pytest.fixture
def account(world, tmp_path, monkeypatch):
    made = Account(world, tmp_path)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(made.token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(made.ca))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(made.server).hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(made.server).port))
    monkeypatch.setattr(transport, "_RELOAD_SECONDS", 0)
    return made


async def test_a_pod_follows_its_token_and_keeps_the_last_while_the_file_is_away(account, monkeypatch):
    monkeypatch.setattr(incluster_config, "TOKEN_REFRESH_PERIOD", datetime.timedelta())
    await account.become("first")
    async with connected() as kube:
        assert await whoami(kube) == "first"
        await account.become("second")
        assert await whoami(kube) == "second"
        account.token.unlink()
        assert await whoami(kube) == "second"


@pytest.mark.parametrize("source", [lambda account: "", Account.kubeconfig, Account.through_plugin])
async def test_a_refused_token_is_replaced_without_the_caller_knowing(account, source):
    async with connected(source(account)) as kube:
        with pytest.raises(Rejected, match=r"Unauthorized \(HTTP 401"):
            await whoami(kube)
        await account.become("renewed")

        assert await whoami(kube) == "renewed"


async def test_many_refusals_do_not_run_a_credential_plugin_many_times(account, monkeypatch):
    async with connected(account.through_plugin()) as kube:
        monkeypatch.setattr(transport, "_RELOAD_SECONDS", 3600)
        with pytest.raises(Rejected):
            await whoami(kube)
        monkeypatch.setattr(transport, "_RELOAD_SECONDS", 0)
        await account.become("renewed")

        assert set(await asyncio.gather(*(whoami(kube) for _ in range(10)))) == {"renewed"}

    assert (account.folder / "runs").read_text() == ".."


async def test_a_new_ca_is_read_when_the_old_one_fails(account):
    await account.become("pod")
    (other := account.folder / "other").mkdir()
    Stack(other).reset()
    write_keys(Stack(other))
    account.ca.write_bytes(Stack(other).ca_file.read_bytes())
    async with connected() as kube:
        with pytest.raises(Unanswered, match="certificate verify failed"):
            await whoami(kube)
        account.ca.write_bytes(account.world.stack.ca_file.read_bytes())

        assert await whoami(kube) == "pod"


async def test_credentials_for_another_server_are_not_sent_to_this_one(account):
    async with connected(account.kubeconfig()) as kube:
        await account.become("elsewhere")
        account.kubeconfig(server=f"{account.server}/another")

        with pytest.raises(Rejected, match="401"):
            await whoami(kube)


@pytest.mark.parametrize(
    ("cluster", "user", "reason"),
    [
        ({}, {"token": "t", "as": "reader"}, "impersonation"),
        ({"proxy-url": "socks5://unused"}, None, "SOCKS"),
    ],
)
async def test_what_the_library_would_ignore_is_refused(account, cluster, user, reason):
    with pytest.raises(SettingsError, match=reason):
        async with connected(account.kubeconfig(user, **cluster)):
            pass


@asynccontextmanager
async def tunnel_to(server, password):
    """An HTTP proxy that leads only to `server`. Yields its address."""

    async def copy(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
        writer.close()

    async def serve(reader, writer):
        if base64.b64encode(f"me:{password}".encode()) not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 407 No\r\n\r\n")
            writer.close()
            return
        upstream = await asyncio.open_connection(urlsplit(server).hostname, urlsplit(server).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_a_proxy_is_given_its_password_and_no_error_shows_it(account):
    await account.become("far")
    async with tunnel_to(account.server, "right") as proxy:
        async with connected(account.kubeconfig(**{"proxy-url": f"http://me:right@{proxy}"})) as kube:
            assert await whoami(kube) == "far"
        async with connected(account.kubeconfig(**{"proxy-url": f"http://me:wrong@{proxy}"})) as kube:
            with pytest.raises(Unanswered, match="407") as raised:
                await whoami(kube)
    assert "wrong" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "exempt", "direct"),
    [
        ("10.96.0.1:443", "", False),
        ("10.96.0.1:443", ".svc, 10.96.0.0/12", True),
        ("10.96.0.1:443", "10.0.0.0/12", False),
        ("10.96.0.1:443", "10.96.0.1:443", True),
        ("[fd00::1]:443", "fd00::/108", True),
        ("api.corp.example", "*.corp.example", True),
        ("api.notcorp.example", "corp.example", False),
        ("api.corp.example", "other, *", True),
        ("127.0.0.1:6443", "", True),
        ("localhost:6443", "", True),
    ],
)
def test_the_environment_chooses_a_proxy_as_it_does_for_kubectl(host, exempt, direct):
    chosen = proxy_for(f"https://{host}", {"https": "proxy:3128", "no": exempt})

    assert chosen == (None if direct else "http://proxy:3128")


@asynccontextmanager
async def answered_by(handler, folder):
    """For replies that a real server cannot be made to give on cue."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        server = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with connected(write_kubeconfig(folder, {"server": server})) as kube:
            yield kube
    finally:
        await runner.cleanup()


async def lines_of(kube, silence=30):
    return [line async for line in kube.lines("/", {}, accept=JSON, silence=silence)]


@pytest.mark.parametrize("warnings", [["警" * 4096], [chr(0x4E00 + n) for n in range(4096)]])
async def test_the_most_warnings_that_admission_may_give_do_not_hide_a_write(tmp_path, warnings):
    async def warn(request):
        return web.json_response({}, headers=[("Warning", f'299 - "{text}"') for text in warnings])

    async with answered_by(warn, tmp_path) as kube:
        assert await kube.post("/", {}, dict) == {}


async def test_a_page_may_be_large_however_well_it_is_compressed(tmp_path):
    page = {"items": ["x" * 100_000] * 500}

    async def compressed(request):
        (response := web.Response(body=json.dumps(page).encode())).enable_compression(web.ContentCoding.gzip)
        return response

    async with answered_by(compressed, tmp_path) as kube:
        assert await kube.get("/", dict) == page


async def test_a_watch_gives_whole_lines_up_to_a_limit(tmp_path, monkeypatch):
    async def stream(request):
        return web.Response(body=b"x" * (18 << 20) + b"\nshort\nunfinished")

    async with answered_by(stream, tmp_path) as kube:
        assert [len(line) for line in await lines_of(kube)] == [18 << 20, 5]

        monkeypatch.setattr(client, "_MAX_LINE", 1 << 20)
        with pytest.raises(Unanswered, match="a line of over 1 MiB"):
            await lines_of(kube)


@pytest.mark.parametrize("begun", [False, True])
async def test_a_silent_watch_is_given_up(tmp_path, begun):
    async def fall_silent(request):
        if begun:
            await web.StreamResponse().prepare(request)
        await asyncio.Future()

    async with answered_by(fall_silent, tmp_path) as kube:
        with pytest.raises(Unanswered, match="Timeout"):
            await asyncio.wait_for(lines_of(kube, silence=0.1), 20)


async def test_a_watch_does_not_queue_behind_calls_that_have_stalled(tmp_path, monkeypatch, spawn):
    stalled = []

    async def stall(request):
        if request.path == "/stalled":
            stalled.append(request)
            await asyncio.Future()
        return web.Response(body=b"a\n")

    monkeypatch.setattr(transport, "_CONNECTIONS", 1)
    async with answered_by(stall, tmp_path) as kube:
        call = spawn(kube.get("/stalled", dict))
        await until(lambda: stalled)

        assert await lines_of(kube) == [b"a"]
        assert not call.done()


async def test_on_a_connection_that_has_gone_stale_a_read_is_repeated_and_a_write_is_not(tmp_path):
    used, methods = set(), []

    async def once_for_each_connection(request):
        methods.append(request.method)
        if request.transport in used:
            request.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        used.add(request.transport)
        return web.json_response({})

    async with answered_by(once_for_each_connection, tmp_path) as kube:
        assert [await kube.get("/", dict) for _ in range(2)] == [{}, {}]
        with pytest.raises(Unanswered):
            await kube.patch("/", {}, dict)

    assert methods == ["GET", "GET", "GET", "PATCH"]
