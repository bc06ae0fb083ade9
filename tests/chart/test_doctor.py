"""The doctor knows the chart's objects, and the values that it proposes silence its findings."""

import functools
import shlex

import msgspec
import pytest
import yaml

from tests.chart.helm import CHART, helm
from tests.support.doctor_facts import bare_node, facts, operator
from tonnage_cli.doctor.checks import run_check
from tonnage_cli.doctor.gather import SETTINGS_READ, offers_nvidia_cards
from tonnage_cli.doctor.objects import Workload
from tonnage_cli.installation import known_settings

OPENSHIFT = {"gpu": "on", "nvidia.com/gpu.present": "true", "node.openshift.io/os_id": "rhcos"}
ALLOWED = {"env": [{"name": "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES", "value": "other, gpus"}]}
NO_NVML = {"problem": "NVML Shared Library Not Found"}


@functools.cache
def installed_with(*options):
    """The facts that come from the chart."""
    text = helm("template", "tonnage", CHART, "--kube-version", "1.34.3", *options)
    objects = [each for each in yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if each]
    kinds = "Deployment", "StatefulSet", "DaemonSet"
    (files,) = (each["data"] for each in objects if each["metadata"]["name"] == "tonnage-settings")
    return {
        "workloads": [msgspec.convert(each, Workload) for each in objects if each["kind"] in kinds],
        "settings": known_settings(files, "the chart", SETTINGS_READ),
    }


@pytest.mark.parametrize(
    ("check", "cluster"),
    [
        ("runtime", {"nodes": [bare_node(osImage="Bottlerocket OS 1.39.1")]}),
        ("runtime", {"nodes": [bare_node(osImage="Container-Optimized OS from Google")]}),
        ("runtime", {"nodes": [bare_node(labels=OPENSHIFT)]}),
        ("runtime", {"nodes": [bare_node(report=NO_NVML)], "runtime_classes": ["nvidia"]}),
        (
            "runtime",
            {
                "nodes": [bare_node()],
                "cluster_policy": operator(cdi={"nriPluginEnabled": True}, toolkit=ALLOWED),
            },
        ),
        ("kube-scheduler", {"version": "v1.36.1"}),
    ],
    ids=["Bottlerocket", "COS", "OpenShift", "k3s", "NRI", "an upgraded cluster"],
)
def test_the_proposed_values_mend_the_finding(monkeypatch, check, cluster):
    monkeypatch.chdir(CHART.parents[1])
    (before,) = run_check(check, facts(**installed_with(), **cluster))
    options = shlex.split(before.fix.partition("--reset-then-reuse-values")[2])

    after = run_check(check, facts(**installed_with(*options), **cluster))

    assert before.status == "failed"
    assert [each for each in after if each.status not in ("ok", "skipped")] == []


def test_the_agent_is_found_and_is_not_its_own_rival():
    chart = installed_with()

    assert facts(**chart).agent.metadata.name == "tonnage-agent"
    assert not any(map(offers_nvidia_cards, chart["workloads"]))
