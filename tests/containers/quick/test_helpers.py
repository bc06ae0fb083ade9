"""The helper containers' code, on plain folders and loopback."""

import os
import stat
from contextlib import closing

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tonnage.runtime.errors import SettingsError
from tonnage.vendors.registry import Vendors
from tonnage_cli.compose import containers, host, relay, volume
from tonnage_cli.errors import CommandError
from tonnage_cli.manifests import kube_scheduler
from tonnage_cli.stack import credentials, installation
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import Ports

PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture
def stack(tmp_path):
    (root := tmp_path / "stack").mkdir()
    return Stack(root)


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "settings").mkdir()
    (made / "settings.yaml").write_text("{}")
    return made


def test_a_second_run_keeps_the_keys_and_follows_the_settings(stack, folder):
    volume.populate(stack, folder)
    first = stack.kubeconfig.read_text(), stack.key_file.read_text()
    (folder / "settings.yaml").write_text("scheduler: {name: renamed, bindTimeoutSeconds: 7}")

    volume.populate(stack, folder)

    assert (stack.kubeconfig.read_text(), stack.key_file.read_text()) == first
    resources = Vendors(containers.read_settings(stack)).resource_names
    shared = kube_scheduler.configuration(
        ["renamed", "hami-scheduler"], "http://scheduler:9444", resources, 7
    )
    written = yaml.safe_load((stack.state / "kube-scheduler-tonnage.yaml").read_text())
    assert {key: written[key] for key in shared} == shared


def test_a_volume_without_credentials_for_etcd_and_nats_gets_them_and_keeps_the_rest(stack, folder):
    volume.populate(stack, folder)
    kubeconfig = stack.kubeconfig.read_text()
    for path in (*stack.state.glob("etcd*"), *stack.state.glob("nats*")):
        path.unlink()

    volume.populate(stack, folder)

    assert stack.kubeconfig.read_text() == kubeconfig
    assert credentials.etcd_client(stack).get_ca_certs()
    password = credentials.nats_password_file(stack).read_text()
    assert password in credentials.nats_config_file(stack).read_text()
    assert password in containers.nats_context_file(stack).read_text()


def test_a_volume_from_before_the_view_gets_its_keys_and_user_and_keeps_the_rest(stack, folder):
    volume.populate(stack, folder)
    tokens = credentials.tokens_file(stack)
    others = "".join(line for line in tokens.read_text().splitlines(True) if "tonnage-view" not in line)
    tokens.write_text(others)
    for path in (*credentials.view_files(stack), *credentials.front_proxy_files(stack)):
        path.unlink()
    stack.kubeconfig_of("view").unlink()
    certificate = stack.cert_file.read_text()

    volume.populate(stack, folder)

    token = yaml.safe_load(stack.kubeconfig_of("view").read_text())["users"][0]["user"]["token"]
    assert tokens.read_text().startswith(f"{others}{token},system:serviceaccount:tonnage:tonnage-view,")
    assert credentials.view_files(stack).ca.read_text() in stack.ca_file.read_text()
    assert credentials.front_proxy_files(stack).key.exists()
    assert stack.cert_file.read_text() == certificate


def test_bad_settings_leave_the_last_good_ones(stack, folder):
    volume.populate(stack, folder)
    (folder / "settings.yaml").write_text("scheduler: {nmae: x}")

    with pytest.raises(SettingsError, match="nmae"):
        volume.populate(stack, folder)

    assert stack.settings_file.read_text() == "{}"


def test_the_device_configuration_and_models_come_along(stack, folder):
    (folder / "models").mkdir()
    (folder / "models/mine.yaml").write_text("blocks: []")
    (folder / "hami").mkdir()
    (folder / "hami/devices.yaml").write_text(devices := "nvidia: {resourceCountName: example.com/gpu}")
    (folder / "settings.yaml").write_text(
        text := "devices: {configFile: hami/devices.yaml}", encoding="utf-16"
    )

    volume.populate(stack, folder)

    settings = containers.read_settings(stack)
    assert settings.nvidia.resource_count_name == "example.com/gpu"
    assert (stack.models / "mine.yaml").read_text() == "blocks: []"
    config_map = installation.manifests(stack.settings_file, settings, "nats://nats")[0]
    assert config_map["data"] == {"settings.yaml": text, "device-config.yaml": devices}


def test_a_device_configuration_outside_the_folder_is_refused(stack, folder):
    (folder.parent / "devices.yaml").write_text("nvidia: {resourceCountName: example.com/gpu}")
    (folder / "settings.yaml").write_text("devices: {configFile: ../devices.yaml}")

    with pytest.raises(CommandError, match="within the settings folder"):
        volume.populate(stack, folder)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize(("output_owner", "expected"), [(0, 1234), (4321, 4321)])
def test_the_kubeconfig_goes_to_the_folders_owner_or_else_the_checkouts(
    stack, folder, output_owner, expected
):
    volume.populate(stack, folder)
    (output := folder.parent / "output").mkdir()
    os.chown(output, output_owner, output_owner)
    os.chown(checkout := folder / "settings.yaml", 1234, 1234)

    host.write_kubeconfig(stack, output, checkout, "https://127.0.0.1:1")

    exported = Stack(output / "compose")
    assert {path.stat().st_uid for path in (output, *output.rglob("*"))} == {expected}
    assert stat.S_IMODE(exported.kubeconfig.stat().st_mode) == 0o600
    assert yaml.safe_load(exported.kubeconfig.read_text())["clusters"][0]["cluster"]["server"].endswith(":1")


async def test_the_relay_passes_on_spans_and_the_viewers_answer():
    async def refuse(request):
        return web.Response(status=429, body=request.content_type.encode() + await request.read())

    viewer = web.Application()
    viewer.router.add_post("/v1/traces", refuse)
    async with (
        TestServer(viewer) as server,
        TestClient(TestServer(relay.application(f"http://127.0.0.1:{server.port}"))) as client,
    ):
        reply = await client.post("/v1/traces", data=b" spans", headers=PROTOBUF)

        assert (reply.status, await reply.read()) == (429, b"application/x-protobuf spans")


async def test_the_relay_accepts_spans_with_no_viewer():
    with closing(Ports()) as ports:
        async with TestClient(TestServer(relay.application(ports.url("absent")))) as client:
            reply = await client.post("/v1/traces", data=b"spans", headers=PROTOBUF)

            assert (reply.status, await reply.read()) == (200, b"")
