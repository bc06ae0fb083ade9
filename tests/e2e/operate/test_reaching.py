import json
import socket
import subprocess
from base64 import b64encode
from contextlib import closing

import pytest
import yaml
from aiohttp import web

from tests.e2e.operate.cli import data, error, kubeconfig_with, text
from tests.support.proxy import proxied, refuse
from tests.support.waiting import until
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import find


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def secret(**values):
    async def action(forward):
        return web.json_response({"data": {k: b64encode(v.encode()).decode() for k, v in values.items()}})

    return action


async def test_a_kubeconfig_is_enough(world, stack, tmp_path, closed_port):
    node = await world.add_node()
    token = yaml.safe_load(stack.kubeconfig.read_text())["users"][0]["user"]["token"]
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    plugin = {"exec": {"apiVersion": version, "command": "echo", "args": [credential]}}
    first = kubeconfig_with(stack.kubeconfig, tmp_path / "first", user=plugin)
    (empty := tmp_path / "empty").touch()
    (second := tmp_path / "second").write_text(
        f"clusters: [{{name: dead, cluster: {{server: 'http://127.0.0.1:{closed_port}'}}}}]\n"
        "contexts: [{name: dead, context: {cluster: dead}}]\ncurrent-context: dead"
    )
    several = f"{tmp_path / 'missing'}:{empty}:{first}:{second}"

    assert (await data("top", "--node", node, KUBECONFIG=several))["total"]["cards"] == 1
    line = await error("top", "--context", "dead", KUBECONFIG=several)
    assert f"the cluster at http://127.0.0.1:{closed_port} cannot be reached" in line
    assert "nope" in await error("top", "--context", "nope", KUBECONFIG=several)

    assert f"there is no kubeconfig at {tmp_path}/.kube/config" in await error("quota")
    (tmp_path / ".kube").mkdir()
    first.rename(tmp_path / ".kube/config")
    (stack.models / "solo.yaml").write_text("blocks: [{nodes: [solo]}]")
    await world.until_ready("topology")
    assert await text("topology", "show", "--model", "solo.yaml") == "(no switch)\n`-- solo\n"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"user": {"token": "s3cret"}}, "HTTP 401"),
        ({"user": {"exec": {"apiVersion": "v1", "command": "false"}}}, "exec: process returned 1"),
        ({"user": {"exec": {"apiVersion": "v1", "command": "./no-such-plugin"}}}, "no-such-plugin"),
        ({"users": [{"name": "tonnage", "token": "s3cret"}]}, "Expected key user"),
        ({"user": {"token": "s3cret", "as": "intern"}}, "impersonation is not supported"),
        ({"cluster": {"server": "https://127.0.0.1:1", "proxy-url": "socks5://127.0.0.1:1"}}, "SOCKS proxy"),
        ({"current-context": ""}, "no current context"),
        ({"clusters": 1}, "not shaped like"),
    ],
)
async def test_a_kubeconfig_that_does_not_work(stack, tmp_path, change, words):
    line = await error(
        "top", "--watch", "--kubeconfig", kubeconfig_with(stack.kubeconfig, tmp_path / "k", **change)
    )

    assert (words in line, "s3cret" in line) == (True, False), line


async def test_broken_yaml_is_not_quoted(tmp_path):
    (broken := tmp_path / "k").write_text("users:\n- {token: s3cret: ]")

    assert (
        await error("top", "--kubeconfig", broken)
        == f"error: kubeconfig {broken} is not valid YAML, at line 2"
    )


async def test_a_user_without_rights_is_told_which(stack):
    line = await error("defrag", "--kubeconfig", stack.kubeconfig_of("refit"))

    assert 'cannot get resource "mutatingwebhookconfigurations"' in line
    assert line.endswith("(HTTP 403)")


async def test_only_apply_takes_the_operators_secret(stack, tmp_path):
    async with proxied(stack, stack.kubeconfig, tmp_path) as proxy:
        proxy.on("GET", "/secrets/", refuse(403))
        for command in ("show", "plan", "apply"):
            assert "HTTP 403" in await error("topology", command, "--kubeconfig", proxy.kubeconfig)

    read = [path.rpartition("-")[2] for _, path in proxy.requests if "/secrets/" in path]
    assert read == ["reader", "reader", "operator"]


async def test_a_bus_that_cannot_be_used(stack, tmp_path, closed_port):
    (conf := tmp_path / "nats.conf").write_text(
        f'tls {{cert_file: "{stack.cert_file}", key_file: "{stack.key_file}"}}\n'
        'authorization {users: [{user: me, password: s3cret, permissions: {publish: ["nothing"]}}]}'
    )
    with closing(Ports()) as ports:
        flags = ["-a", "127.0.0.1", "-p", str(ports["nats"]), "-c", conf, "-l", log := tmp_path / "nats.log"]
        good = {"url": f"tls://localhost:{ports['nats']}", "user": "me", "password": "s3cret"}
        good["ca.crt"] = stack.ca_file.read_text()
        cases = {
            'permissions violation for publish to "tonnage.accounting.query"': good,
            "authorization violation": good | {"password": "wrong"},
            "certificate verify failed": good | {"ca.crt": ""},
            f"cannot reach nats at 127.0.0.1:{closed_port}": {
                "url": f"nats://me:s3cret@127.0.0.1:{closed_port}"
            },
            "no pod with app=none is ready": good | {"pods": "app=none"},
            "secret tonnage/tonnage-nats-reader: its url": {},
        }
        with subprocess.Popen([find("nats-server"), *flags]) as server:  # noqa: ASYNC220
            try:
                await until(lambda: log.exists() and "Server is ready" in log.read_text())
                async with proxied(stack, stack.kubeconfig, tmp_path) as proxy:
                    proxy.on("GET", "/apis/view.tonnage.io/", refuse(404))
                    for words, values in cases.items():
                        proxy.on("GET", "/secrets/", secret(**values), times=1)
                        line = await error("quota", "--kubeconfig", proxy.kubeconfig)
                        assert (words in line.lower(), "s3cret" in line) == (True, False), line
            finally:
                server.kill()
