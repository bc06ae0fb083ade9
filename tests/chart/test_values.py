"""Values are declared, used, documented and checked."""

import json
import re
import tomllib

import pytest
import yaml

from tests.chart.helm import CHART, Refused, helm, render
from tonnage_cli.manifests.chart.values_schema import declared_values

ROOT = CHART.parents[1]
DECLARED = declared_values(yaml.safe_load((CHART / "values.yaml").read_text()))
WORKLOADS = "accounting", "scheduler", "admission", "refit", "topology", "view", "console", "agent", "nats"
TEMPLATES = "".join(path.read_text() for path in (CHART / "templates").iterdir())
# `$workload` is the values of whichever workload is being written.
WORKLOAD_KEYS = set(re.findall(r"\$workload\.(\w+)", TEMPLATES))
NOT_THEIRS = {"agent.replicas", "admission.kubeClient", "nats.kubeClient", "console.kubeClient"}
READ = set(re.findall(r"\.Values\.([\w.]+)", TEMPLATES))
READ |= {f"{name}.{key}" for name in WORKLOADS for key in WORKLOAD_KEYS} - NOT_THEIRS


def within(path, others):
    return any(f"{path}.".startswith(f"{other}.") for other in others)


def test_every_value_that_a_template_reads_is_declared():
    assert [path for path in READ if not any(within(each, [path]) for each in DECLARED)] == []


def test_every_declared_value_is_read():
    assert [path for path in DECLARED if not within(path, READ)] == []


def test_every_value_is_documented():
    text = (ROOT / "docs/reference/helm-values.md").read_text()

    def spellings(path):
        name, _, rest = path.partition(".")
        return [f"`{path}`", *([f"`WORKLOAD.{rest}`"] if name in WORKLOADS else [])]

    assert [path for path in DECLARED if not any(each in text for each in spellings(path))] == []


def test_the_chart_has_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert render().pod("accounting")["containers"][0]["image"] == f"tonnage:{version}"


def test_helm_lint_finds_nothing():
    assert "0 chart(s) failed" in helm("lint", "--strict", "--kube-version", "1.34.3", CHART)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"settings": {"admission": {"overQouta": "wait"}}}, "overQouta"),
        ({"settings": {"admission": {"overQuota": "queue"}}}, "overQuota"),
        ({"settings": {"devices": {"custom": [{"name": "A", "resourceCount": "a/b"}]}}}, "resourceCount"),
        ({"settings": {"nats": {"password": "in a ConfigMap"}}}, "password"),
        ({"settings": {"scheduler": {"listen": "0.0.0.0:9444"}}}, "listen"),
        ({"numaRefit": {"casecret": "mine"}}, "casecret"),
        ({"view": {"replicas": 0}}, "replicas"),
        ({"console": {"enabled": True}}, "needs console.proxy"),
        ({"console": {"enabled": True}, "view": {"enabled": False}}, "needs view.enabled"),
        ({"nats": {"replicas": 2}}, "replicas"),
        ({"allocationPolicy": {"actions": ["Deny", "Warn"]}}, "actions"),
        ({"nats": {"external": {"url": "nats://me:secret@bus:4222"}}}, "url"),
        ({"nats": {"external": {"existingSecrets": True}}}, "need nats.external.url"),
        ({"deviceConfig": "device-config.yaml"}, "not a YAML mapping"),
        ({"deviceConfig": "path: device-config.yaml"}, "--set-file"),
        ({"settings": {"amd": {"resourceCountName": "nvidia.com/gpu"}}}, "nvidia.com/gpu is used twice"),
        ({"settings": {"amd": {"resourceCountName": "a'] || true"}}}, "not an extended resource"),
        ({"settings": {"devices": {"disabled": ["nvidia"]}}}, "agent.enabled=false"),
    ],
)
def test_a_mistake_stops_the_install_and_is_named(values, named):
    with pytest.raises(Refused, match=re.escape(named)):
        render(values)


def test_text_stays_text(tmp_path):
    text = 'on\n---\nkind: "Secret" # {{ fail "run" }} <é> \\ \'\n  '
    entry = {"name": "NOTE", "value": text}
    chart = render(
        {
            "deviceConfig": f"  # {{{{ fail 1 }}}}\n---\nnvidia: {{runtimeClassName: {json.dumps(text)}}}\n",
            "settings": {"topology": {"providerParams": {"note": text, "on": "1e3", "big": 10_000_000}}},
            "topology": {"models": {"a.yaml": text}, "podAnnotations": {"note": text}, "env": [entry]},
            "kubeScheduler": {"extraArgs": [text]},
        }
    )
    settings = chart.settings(tmp_path)

    assert settings.topology.provider_params == {"note": text, "on": "1e3", "big": 10_000_000}
    assert settings.nvidia.runtime_class_name == text
    assert chart["ConfigMap", "tonnage-models"]["data"] == {"a.yaml": text}
    assert (
        chart["Deployment", "tonnage-topology"]["spec"]["template"]["metadata"]["annotations"]["note"] == text
    )
    assert entry in chart.pod("topology")["containers"][0]["env"]
    assert chart.pod("scheduler")["containers"][1]["args"][-1] == text
