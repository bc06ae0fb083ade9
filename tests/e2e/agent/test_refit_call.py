import msgspec
import pytest
from aiohttp import web

from tests.e2e.agent.refit_mock import moved, new_keys
from tests.support.waiting import until
from tonnage.api.refit import RefitRequest
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.allocation.refit_client import request_move
from tonnage_agent.errors import NotMoved

REQUEST = RefitRequest(
    pod_uid="u", pod_namespace="ml", pod_name="a", node_name="n", device_type="NVIDIA", allowed=("GPU-a",)
)


async def call(refit, reply=moved, **settings):
    async def answer():
        return reply()

    refit.answer = answer
    await request_move(msgspec.convert(refit.settings | settings, AgentSettings), REQUEST)


async def test_a_rotated_ca_and_token_are_used_at_once_and_no_connection_stays(refit, tmp_path):
    await call(refit)
    refit.rotate()
    (tmp_path / "token").write_text("second")
    await call(refit)

    assert refit.tokens == ["Bearer first", "Bearer second"]
    await until(lambda: not refit.server.connections, seconds=10)


@pytest.mark.parametrize(
    ("bundle", "reason"),
    [
        ("missing", "cannot be used"),
        ("empty", "cannot be used"),
        ("garbage", "cannot be used"),
        ("other/ca.crt", "CERTIFICATE_VERIFY_FAILED"),
    ],
)
async def test_the_system_store_is_never_trusted(refit, tmp_path, monkeypatch, bundle, reason):
    monkeypatch.setenv("SSL_CERT_FILE", str(refit.keys.ca_file))
    (tmp_path / "empty").touch()
    (tmp_path / "garbage").write_text("not a certificate")
    new_keys(tmp_path / "other")

    with pytest.raises(NotMoved, match=reason):
        await call(refit, refitCaFile=str(tmp_path / bundle))
    assert refit.requests == []


async def test_a_proxy_in_the_environment_is_ignored(refit, monkeypatch):
    # The mock is no proxy, so a call through it would fail.
    monkeypatch.setenv("https_proxy", refit.settings["refitUrl"].replace("https", "http"))
    monkeypatch.setenv("no_proxy", "")

    await call(refit)

    assert len(refit.requests) == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda: web.Response(status=307, headers={"Location": "/refit"}), "HTTP 307"),
        (lambda: web.json_response({"succeeded": True}, status=202), "HTTP 202"),
        (lambda: web.Response(status=403, text="not your node"), "HTTP 403: not your node"),
        (lambda: web.Response(text="<html>"), "JSON is malformed"),
        (lambda: web.Response(text=" " * 100_000), "longer than"),
    ],
)
async def test_any_other_answer_is_a_failure(refit, reply, reason):
    with pytest.raises(NotMoved, match=reason):
        await call(refit, reply)
    assert len(refit.requests) == 1


@pytest.mark.parametrize(
    ("key", "reason"), [("refitUrl", "is not set"), ("refitTokenFile", "cannot be read")]
)
async def test_a_missing_setting_is_named(refit, key, reason):
    with pytest.raises(NotMoved, match=f"agent.{key} .*{reason}"):
        await call(refit, **{key: ""})
