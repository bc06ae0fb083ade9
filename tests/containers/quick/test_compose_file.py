"""docker-compose.yml says what `tonnage up` does. These need no engine."""

import re
from urllib.parse import urlsplit

import pytest
import yaml
from typer.main import get_command

from tests.containers.support import PROJECT, ROOT
from tonnage.runtime.settings import Settings, load_settings
from tonnage_cli.compose import containers
from tonnage_cli.compose.__main__ import app
from tonnage_cli.demo import steps
from tonnage_cli.services import STARTED
from tonnage_cli.stack.configuration import StackConfiguration, arguments
from tonnage_cli.stack.programs import SOURCES

VARIABLE = re.compile(r"\$\{(\w+):-([^}]*)\}")
TEXT = (ROOT / "docker-compose.yml").read_text()
AS_WRITTEN = yaml.safe_load(TEXT)["services"]
SERVICES = yaml.safe_load(VARIABLE.sub(r"\2", TEXT))["services"]
OWN = ROOT / "services/tonnage_cli/compose"
CONFIGURATION = StackConfiguration(containers.STACK, containers.NETWORK, Settings())
HELPERS = [name for name, each in SERVICES.items() if "tonnage_cli.compose" in each.get("entrypoint", ())]


def mounts(service):
    """By target: the source."""
    entries = SERVICES[service].get("volumes", ())
    pairs = ((e["source"], e["target"]) if isinstance(e, dict) else e.split(":")[:2] for e in entries)
    return {target: source for source, target in pairs}


@pytest.mark.parametrize(
    ("service", "flags"),
    [
        ("etcd", CONFIGURATION.etcd_flags()),
        ("nats-server", CONFIGURATION.nats_flags()),
        ("kube-apiserver", CONFIGURATION.kube_apiserver_flags()),
        ("kube-controller-manager", CONFIGURATION.kube_controller_manager_flags()),
        *((name, CONFIGURATION.kube_scheduler_flags(name)) for name in containers.KUBE_SCHEDULERS),
    ],
)
def test_a_program_has_the_shared_flags(service, flags):
    assert SERVICES[service]["command"] == arguments(flags)


@pytest.mark.parametrize("name", STARTED)
def test_a_service_has_the_shared_settings(name):
    telemetry = {
        "TONNAGE_TELEMETRY__LISTEN": "0.0.0.0:9400",
        "TONNAGE_TELEMETRY__OTLP_ENDPOINT": containers.NETWORK.url("trace-relay"),
    } | ({"TONNAGE_TELEMETRY__CARD_METRICS": "false"} if name == "scheduler" else {})
    environ = SERVICES[name]["environment"]

    assert SERVICES[name]["command"] == ["run", name]
    assert environ == CONFIGURATION.service_environ(STARTED[name], CONFIGURATION.nats_url) | telemetry
    assert load_settings(OWN / "settings/settings.yaml", environ).telemetry.card_metrics == (
        name != "scheduler"
    )


def test_the_default_settings_are_the_demos():
    settings = ROOT / mounts("configure")["/host/settings"] / "settings.yaml"

    assert yaml.safe_load(settings.read_text()) == yaml.safe_load(steps.SETTINGS)


@pytest.mark.parametrize("name", HELPERS)
def test_a_helper_takes_its_arguments(name):
    command, *rest = SERVICES[name]["command"]

    assert get_command(app).commands[command].make_context(command, rest).args == []


@pytest.mark.parametrize(
    ("step", "service", "listener"),
    [("configure", "kube-apiserver", "kube-apiserver"), ("seed", "nats-server", "nats")],
)
def test_the_host_is_told_the_published_port(step, service, listener):
    address = AS_WRITTEN[step]["command"][-1].partition("://")[2]

    assert AS_WRITTEN[service]["ports"] == [f"{address}:{containers.NETWORK[listener]}"]


def test_the_client_and_the_relay_name_their_servers():
    viewer = urlsplit(SERVICES["trace-relay"]["command"][1]).hostname

    assert SERVICES["nats"]["environment"]["NATS_CONTEXT"] == str(
        containers.nats_context_file(containers.STACK)
    )
    assert SERVICES["jaeger"]["networks"]["default"]["aliases"] == [viewer]


def test_ports_are_on_loopback_only():
    published = [port for each in SERVICES.values() for port in each.get("ports", ())]

    assert {port.partition(":")[0] for port in published} == {"127.0.0.1"}


def test_only_the_first_step_is_root():
    users = {
        name: each["user"] for name, each in SERVICES.items() if str(containers.STACK.root) in mounts(name)
    }

    assert users.pop("configure") == "0:0"
    assert set(users.values()) == {f"{containers.USER}:{containers.USER}"}
    assert f"\nUSER {containers.USER}:{containers.USER}\n" in (ROOT / "Dockerfile").read_text()


def test_every_image_can_be_overridden():
    assert [name for name, each in AS_WRITTEN.items() if not VARIABLE.fullmatch(each["image"])] == []


def test_versions_agree():
    tags = {name: each["image"].rpartition(":")[2].removeprefix("v") for name, each in SERVICES.items()}
    programs = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "nats-server")
    base = SERVICES["configure"]["build"]["args"]["BASE_IMAGE"]

    assert {name: tags[name] for name in programs} == {name: SOURCES[name].version for name in programs}
    assert SERVICES["scheduler"]["image"] == f"tonnage:{PROJECT['project']['version']}"
    assert f"\nARG BASE_IMAGE={base}\n" in (ROOT / "Dockerfile").read_text()


def test_every_mounted_file_exists():
    # The engine would make a folder of root's in place of a missing one.
    sources = {source for name in SERVICES for source in mounts(name).values() if source.startswith(".")}

    assert [source for source in sources - {"./.tonnage"} if not (ROOT / source).exists()] == []


def test_prometheus_scrapes_each_service():
    config = yaml.safe_load((ROOT / mounts("prometheus")["/etc/tonnage/prometheus.yaml"]).read_text())
    targets = {job["job_name"]: job["static_configs"] for job in config["scrape_configs"]}

    assert targets == {f"tonnage-{name}": [{"targets": [f"{name}:9400"]}] for name in STARTED}
    assert [mounts("prometheus")[file] for file in config["rule_files"]] == [
        "./charts/tonnage/files/alerts.yaml"
    ]


def test_grafana_is_given_prometheus_and_the_dashboard():
    files = mounts("grafana")
    datasources, dashboards = (
        yaml.safe_load((ROOT / files[f"/etc/grafana/provisioning/{kind}/tonnage.yaml"]).read_text())
        for kind in ("datasources", "dashboards")
    )

    assert [(d["url"], d["isDefault"]) for d in datasources["datasources"]] == [
        ("http://prometheus:9090", True)
    ]
    folder = dashboards["providers"][0]["options"]["path"]
    assert files[f"{folder}/tonnage.json"] == "./charts/tonnage/files/dashboard.json"


def test_every_variable_is_documented():
    manual = (ROOT / "docs/tasks/run-in-docker.md").read_text()

    found = set(VARIABLE.findall(TEXT))
    assert [name for name, _ in found if f"`{name}`" not in manual] == []
    assert [value for name, value in found if name.endswith("_IMAGE") and f"`{value}`" not in manual] == []
