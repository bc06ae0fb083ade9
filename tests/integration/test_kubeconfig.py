"""Kubeconfigs whose credentials come from a plugin or an identity provider, read as kubectl reads them."""

import asyncio
import base64
import json
import time

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tonnage.kube.client import connect_as_user
from tonnage.kube.kubeconfig import from_files
from tonnage.runtime.errors import SettingsError
from tonnage_cli.stack.programs import find

VERSION = "client.authentication.k8s.io/v1"


def kubeconfig(path, user=None, cluster=None):
    """With only the halves that are given, so that they can be in different files."""
    config = {"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}]}
    config |= {"users": [{"name": "u", "user": user}]} if user else {}
    config |= {"clusters": [{"name": "k", "cluster": cluster}]} if cluster else {}
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(config))
    return path


def plugin_in(folder, status, **options):
    """A user whose plugin is named relative to `folder`, and saves its request there."""
    reply = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
    (folder / "bin").mkdir(parents=True)
    (folder / "reply").write_text(reply)
    script = folder / "bin" / "login"
    script.write_text('#!/bin/sh\nprintf %s "$KUBERNETES_EXEC_INFO" > "$HERE/request"\ncat "$HERE/reply"\n')
    script.chmod(0o755)
    plugin = {"apiVersion": VERSION, "command": "./bin/login", "interactiveMode": "Never"}
    return {"exec": plugin | {"env": [{"name": "HERE", "value": str(folder)}]} | options}


@pytest.mark.parametrize("provide", [True, False])
async def test_a_plugin_is_found_and_told_what_kubectl_tells_it(stack, tmp_path, provide):
    given = yaml.safe_load(stack.kubeconfig.read_text())
    home = tmp_path / "the user's"
    user = plugin_in(home, {"token": given["users"][0]["user"]["token"]}, provideClusterInfo=provide)
    cluster = {
        "server": given["clusters"][0]["cluster"]["server"],
        "certificate-authority": "ca.crt",
        "tls-server-name": "localhost",
        "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpus"}}],
    }
    paths = [kubeconfig(tmp_path / "cluster/config", cluster=cluster), kubeconfig(home / "config", user)]
    (tmp_path / "cluster/ca.crt").write_bytes(stack.ca_file.read_bytes())
    environ = {"KUBECONFIG": ":".join(map(str, paths)), "HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    kubectl = await asyncio.create_subprocess_exec(find("kubectl"), "get", "--raw", "/livez", env=environ)
    assert await kubectl.wait() == 0
    kubectls = json.loads((home / "request").read_text())
    (home / "request").unlink()

    async with connect_as_user(paths, "", 30) as (kube, _):
        assert (await kube.get("/api/v1/namespaces/default", dict))["kind"] == "Namespace"

    assert json.loads((home / "request").read_text()) == kubectls
    assert ("cluster" in kubectls["spec"]) == provide


async def test_a_client_certificate_comes_from_a_plugin_or_from_beside_the_users_file(stack, tmp_path):
    pair = {"clientCertificateData": stack.cert_file.read_text(), "clientKeyData": stack.key_file.read_text()}
    cluster = kubeconfig(tmp_path / "cluster/config", cluster={"server": "https://127.0.0.1:1"})
    home = tmp_path / "user"
    from_plugin = plugin_in(home, pair)
    (home / "me.crt").write_text(pair["clientCertificateData"])
    (home / "me.key").write_text(pair["clientKeyData"])

    for user in (from_plugin, {"client-certificate": "me.crt", "client-key": "me.key"}):
        login = await from_files([cluster, kubeconfig(home / "config", user)])

        assert (home / login.configuration.cert_file).read_text() == pair["clientCertificateData"]


@pytest.mark.parametrize(
    ("status", "options", "words"),
    [
        ({}, {}, "neither a token"),
        ({"token": ["s3cret"]}, {}, "not an ExecCredential"),
        ({"token": "s3cret"}, {"apiVersion": f"{VERSION}beta1"}, f"answered with {VERSION}, not"),
        ({}, {"command": "no-such-login", "installHint": "Ask\nthe lab."}, "no-such-login. Ask the lab."),
    ],
)
async def test_a_plugin_that_fails_is_explained_without_its_output(tmp_path, status, options, words):
    user = plugin_in(tmp_path, status, **options)

    with pytest.raises(SettingsError, match=words) as failure:
        await from_files([kubeconfig(tmp_path / "config", user, {"server": "https://127.0.0.1:1"})])

    assert "s3cret" not in str(failure.value)


def id_token(seconds_left):
    claims = json.dumps({"exp": int(time.time()) + seconds_left, "name": "???>>>"})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


@pytest.fixture
async def oidc(tmp_path):
    """Logs in with an id-token, and then checks that the identity provider was never called."""
    calls = []

    async def provider(request):
        calls.append(request.path)
        return web.Response(status=500)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", provider)
    async with Server(app, host="127.0.0.1") as server:

        async def log_in(token):
            settings = {"client-id": "a", "client-secret": "b", "refresh-token": "once", "id-token": token}
            settings["idp-issuer-url"] = str(server.make_url(""))
            user = {"auth-provider": {"name": "oidc", "config": settings}}
            return await from_files([kubeconfig(tmp_path / "k", user, {"server": "https://127.0.0.1:1"})])

        yield log_in
    assert calls == []


async def test_an_oidc_token_is_used_until_it_expires(oidc):
    token = id_token(seconds_left=240)

    assert await (await oidc(token)).authorization() == f"Bearer {token}"


@pytest.mark.parametrize(
    ("token", "words"),
    [(id_token(-1), "has expired; run any kubectl"), ("", "no id-token"), ("a.b", "not a JSON Web Token")],
    ids=["expired", "missing", "malformed"],
)
async def test_kubectls_refresh_token_is_never_spent(oidc, token, words):
    with pytest.raises(SettingsError, match=words):
        await oidc(token)
