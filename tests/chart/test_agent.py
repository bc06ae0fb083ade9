"""The agent's DaemonSets, with the default values and with each platform's example."""

import json
import subprocess

import pytest
import yaml

from tests.chart.helm import CHART, Refused, render
from tonnage.model.agent_report import OPERATOR_RUNTIME_CLASS, RUNTIME_CLASS_LABEL
from tonnage.runtime.settings import load_settings

EXAMPLES = {path.stem: yaml.safe_load(path.read_text()) for path in (CHART / "examples").glob("*.yaml")}
MOVED = {RUNTIME_CLASS_LABEL: OPERATOR_RUNTIME_CLASS}


def pods(values=None):
    """By DaemonSet."""
    rendered = render(values)
    return {
        name: rendered["DaemonSet", name]["spec"]["template"]["spec"] for name in rendered.names("DaemonSet")
    }


def variables(pod):
    return {each["name"]: each["value"] for each in pod["containers"][0]["env"] if "value" in each}


def host_mounts(pod):
    """The host's path, by the container's."""
    paths = {each["name"]: each["hostPath"]["path"] for each in pod["volumes"] if "hostPath" in each}
    return {
        m["mountPath"]: paths[m["name"]] for m in pod["containers"][0]["volumeMounts"] if m["name"] in paths
    }


def running_on(labels, values=None):
    """The DaemonSets that select a node with these labels."""

    def holds(rule):
        return (labels.get(rule["key"]) in rule["values"]) == {"In": True, "NotIn": False}[rule["operator"]]

    def selects(pod):
        required = (
            pod["affinity"].get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
        )
        terms = required["nodeSelectorTerms"] if required else [{"matchExpressions": []}]
        matched = any(all(map(holds, term["matchExpressions"])) for term in terms)
        return matched and pod["nodeSelector"].items() <= labels.items()

    return [name for name, pod in pods(values).items() if selects(pod)]


def test_the_agents_label_moves_a_node_to_the_operators_runtime(tmp_path):
    assert running_on({"gpu": "on"}) == ["tonnage-agent"]
    assert running_on({"gpu": "on"} | MOVED) == ["tonnage-agent-nvidia"]
    assert running_on(MOVED) == []

    first, second = pods()["tonnage-agent"], pods()["tonnage-agent-nvidia"]
    assert ("runtimeClassName" in first, second["runtimeClassName"]) == (False, "nvidia")
    assert host_mounts(first) == host_mounts(second)
    assert host_mounts(first)["/var/run/cdi"] == "/var/run/cdi"
    assert render().settings(tmp_path, "agent").agent.move_to_operator_runtime
    moved = load_settings(tmp_path / "settings.yaml", variables(second))
    assert (moved.agent.device_list_strategy, moved.agent.runtime_class_name) == ("cdi", "nvidia")
    assert moved.nvidia.runtime_class_name == ""


def test_a_node_has_one_agent_whatever_the_affinity():
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]} for pool in "ab"]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    values = {"agent": {"affinity": {"nodeAffinity": required}}}

    for labels, expected in [({}, "tonnage-agent"), (MOVED, "tonnage-agent-nvidia")]:
        found = [running_on({"gpu": "on", "pool": pool} | labels, values) for pool in "abc"]
        assert found == [[expected], [expected], []]


@pytest.mark.parametrize(
    "values",
    [
        EXAMPLES["k3s"],
        {"settings": {"nvidia": {"runtimeClassName": "nvidia"}}},
        {"deviceConfig": "nvidia: {runtimeClassName: nvidia}"},
        EXAMPLES["k3s"] | {"deviceConfig": 'nvidia: {runtimeClassName: ""}'},
    ],
)
def test_one_value_gives_the_agent_and_the_workloads_their_runtime_class(values, tmp_path):
    assert {name: pod["runtimeClassName"] for name, pod in pods(values).items()} == {
        "tonnage-agent": "nvidia"
    }
    assert running_on({"gpu": "on"} | MOVED, values) == ["tonnage-agent"]
    assert render(values).settings(tmp_path, "admission").nvidia.runtime_class_name == "nvidia"


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_each_example_renders_an_agent_that_can_read_its_settings(name, tmp_path):
    agent = render(EXAMPLES[name]).settings(tmp_path, "agent").agent

    for pod in pods(EXAMPLES[name]).values():
        assert {f"{agent.hook_path}/vgpu", agent.lock_dir} <= host_mounts(pod).keys()
        for container in (*pod["initContainers"], *pod["containers"]):
            context = container["securityContext"]
            assert context.get("allowPrivilegeEscalation") is (None if name == "gke" else False)
            assert container["imagePullPolicy"] == "IfNotPresent"


@pytest.mark.parametrize("name", ["eks-bottlerocket", "gke"])
def test_nothing_is_made_on_a_read_only_root(name):
    [pod] = pods(EXAMPLES[name]).values()

    assert [path for path in host_mounts(pod).values() if path.startswith(("/usr", "/etc"))] == []


def test_the_agent_reaches_the_driver_where_the_variable_gives_it_nothing():
    [bottlerocket], [gke] = pods(EXAMPLES["eks-bottlerocket"]).values(), pods(EXAMPLES["gke"]).values()

    assert host_mounts(bottlerocket)["/var/run/nvidia-container-devices/all"] == "/dev/null"
    assert host_mounts(gke)["/usr/local/nvidia"] == EXAMPLES["gke"]["settings"]["agent"]["driverDir"]
    assert gke["containers"][0]["securityContext"]["privileged"]


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({"deviceListStrategy": "cdi"}, "/etc/cdi"),
        ({"driverFeatures": ["gds"]}, "/etc/cdi"),
        ({"passDeviceSpecs": True, "devDir": "/run/nvidia/driver/dev"}, "/run/nvidia/driver/dev"),
    ],
)
def test_a_host_folder_is_mounted_only_for_a_setting_that_reads_it(settings, folder):
    assert host_mounts(pods({"settings": {"agent": settings}})["tonnage-agent"])[folder] == folder
    assert folder not in host_mounts(pods()["tonnage-agent"])


def test_the_per_node_settings_reach_the_agent_and_a_change_restarts_it():
    def rendered(index):
        text = json.dumps(
            {"nodeconfig": [{"name": "gpu-1", "filterdevices": {"index": [index]}}]}, indent="\t"
        )
        return text, render({"agent": {"nodeConfig": text}})

    (text, one), (_, other) = rendered(0), rendered(1)
    pod = one.pod("agent")
    volume = next(v["name"] for v in pod["volumes"] if v.get("configMap") == {"name": "tonnage-node-config"})
    folder = next(m["mountPath"] for m in pod["containers"][0]["volumeMounts"] if m["name"] == volume)

    assert variables(pod)["TONNAGE_AGENT__NODE_CONFIG_FILE"] == f"{folder}/config.json"
    assert one["ConfigMap", "tonnage-node-config"]["data"] == {"config.json": text}
    assert one["DaemonSet", "tonnage-agent"] != other["DaemonSet", "tonnage-agent"]
    with pytest.raises(Refused, match="give it the text of HAMi's"):
        render({"agent": {"nodeConfig": "config.json"}})


@pytest.mark.parametrize("in_config_map", [False, True])
def test_per_node_settings_that_no_agent_could_parse_stop_the_upgrade(in_config_map):
    def rendered(text):
        text = json.dumps({"data": {"config.json": text}}) if in_config_map else text
        return render({"agent": {"nodeConfig": text}})["ConfigMap", "tonnage-node-config"]["data"]

    text = json.dumps({"nodeconfig": [{"name": "gpu-1", "devicesplitcount": 4}]}, indent="\t")
    assert "gpu-1" in rendered("\ufeff" + text.replace("\n", "\r\n"))["config.json"]
    with pytest.raises(Refused, match=r"agent.nodeConfig cannot be parsed: .*line \d"):
        rendered(text.replace('"gpu-1",', '"gpu-1"'))


def test_each_version_of_hami_core_keeps_a_file_of_its_own(tmp_path):
    (image := tmp_path / "image").mkdir()
    (host := tmp_path / "host").mkdir()
    (target := host / "libvgpu.so").write_text("as an earlier chart left it")

    def install(content):
        (image / "libvgpu.so.v2.10.0").write_text(content)
        subprocess.run(["sh", CHART / "files/install-hami-core.sh", image, target], check=True)
        return host / target.readlink()

    old = install("old")
    inode = old.stat().st_ino
    assert (install("old"), old.stat().st_ino) == (old, inode)
    new = install("new")

    assert [path.read_text() for path in (old, new, target)] == ["old", "new", "new"]
    assert (set(host.iterdir()), new.stat().st_mode & 0o777) == ({old, new, target}, 0o755)
